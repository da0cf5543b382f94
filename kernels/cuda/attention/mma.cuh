// The forward pass on tensor cores. The block loads its next tiles of keys and values into a ring
// of STAGES, while its warps work on the present one as mma_warp.cuh says.
//
// Macros: SCORED, DECODE, WARP_ROWS, VALUE_SLICES, TILE, STAGES, SHARED_BYTES.
#include "attention/mma_warp.cuh"

// Shared memory: each warp's queries, later its outputs; then the stages.
constexpr int WARP_BYTES = WARP_ROWS * QUERY_BYTES, HELD_BYTES = BLOCK_ROWS * QUERY_BYTES;
static_assert(HELD_BYTES + STAGES * Stage::BYTES == SHARED_BYTES, "as the launcher has it");
static_assert((WARP_BYTES | Stage::BYTES) % CACHE_LINE == 0, "as the swizzle needs");

INLINE Stage stage(int i) { return Stage(dynamic_shared<u8>() + HELD_BYTES + i * Stage::BYTES); }

// With two stages. Where many queries share the keys, arithmetic hides the next tile's copies.
INLINE void walk_double_buffered(const Task &task, WarpState &state) {
  int key = task.block_keys.begin;
  stage(0).start_loading(task, task.k, task.v, key);
  await_copies();
  __syncthreads();
  if (state.has_queries()) state.queries.hold();
  for (int current = 0;; current ^= 1) {
    const int next = block_mask.next_tile(key, task.block_keys.end);
    if (next < task.block_keys.end) stage(current ^ 1).start_loading(task, task.k, task.v, next);
    state.take_in(stage(current), key);
    if (next >= task.block_keys.end) break;
    // One barrier serves twice: the next stage is full, and every warp is done with this one.
    await_copies();
    __syncthreads();
    key = next;
  }
}

// The first keys of the present tile, number 0, and of the STAGES tiles that the block takes next.
struct TileQueue {
  int firsts[STAGES + 1];  // Unless SCORED, no tile is skipped, and only the first is kept.
  const int end;

  INLINE TileQueue(Range keys) : firsts{keys.begin}, end(keys.end) {
    if constexpr (SCORED) {
      UNROLL for (int i = 0; i < STAGES; i++) firsts[i + 1] = block_mask.next_tile(firsts[i], end);
    }
  }
  // An index that is no constant would take the array out of the registers, so this selects.
  INLINE int operator[](int i) const {
    if (!SCORED) return firsts[0] + i * TILE;
    int first = firsts[0];
    UNROLL for (int j = 1; j <= STAGES; j++) first = i == j ? firsts[j] : first;
    return first;
  }
  INLINE void advance() {
    if constexpr (SCORED) {
      UNROLL for (int i = 0; i < STAGES; i++) firsts[i] = firsts[i + 1];
      firsts[STAGES] = block_mask.next_tile(firsts[STAGES], end);
    } else {
      firsts[0] += TILE;
    }
  }
};

// Decoding has little arithmetic, so it keeps STAGES - 1 tiles on their way at all times.
INLINE void walk_pipelined(const Task &task, WarpState &state) {
  constexpr int AHEAD = STAGES - 1;
  const Range keys = task.block_keys;
  PageLookahead<STAGES> pages[STAGES], &next_pages = pages[AHEAD];
  auto start_loading = [&](int slot, int first) {
    if (first < keys.end) {
      stage(slot).start_loading(task, next_pages.source(task.k, slot, first),
                                next_pages.source(task.v, slot, first), first);
    }
    commit_copies();  // Even if there are none, so that the waits count alike.
  };
  TileQueue tiles(keys);
  UNROLL for (int i = 0; i < STAGES; i++) pages[i].look_up(task.k, tiles[i]);
  UNROLL for (int i = 0; i < AHEAD; i++) pages[i].publish(task.k, i);
  __syncthreads();
  NO_UNROLL for (int i = 0; i < AHEAD; i++) start_loading(i, tiles[i]);

  for (int full = 0, free = AHEAD; tiles[0] < keys.end; tiles.advance()) {
    const int key = tiles[0];
    next_pages.publish(task.k, free);
    next_pages.look_up(task.k, tiles[STAGES]);
    await_groups_except<AHEAD - 1>();
    __syncthreads();
    start_loading(free, tiles[AHEAD]);
    if (key == keys.begin && state.has_queries()) state.queries.hold();
    state.take_in(stage(full), key);
    free = full, full = full == AHEAD ? 0 : full + 1;
  }
}

INLINE void attend(const Task &task) {
  // Passing through a shuffle tells the compiler that the whole warp branches alike on this.
  const int number = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
  const int warp = number / VALUE_SLICES, slice = number % VALUE_SLICES;
  WarpState state{task, task.first_query + warp * WARP_ROWS, slice,
                  {dynamic_shared<u8>() + warp * WARP_BYTES}};
  if (!task.block_keys.is_empty()) {
    if (state.has_queries() && slice == 0) {
      state.queries.start_loading(task.q, state.first_query,
                                  task.geometry.rows - state.first_query);
    }
    if constexpr (DECODE) walk_pipelined(task, state);
    else walk_double_buffered(task, state);
  }
  if (!state.has_queries()) return;
  const bool is_spoilt = needs_repair(state.outputs, task.geometry.rows - state.first_query);
  state.write();
  if (is_spoilt) task.repair(state.first_query, slice);
}
