// The forward pass's shared memory, and the warpgroup that fills it.
//
// Queries come by bulk copies. So do keys and values, unless GATHER: then all 128 threads load them
// by cp.async, which can follow a page table. Each has a ring of QUERY_STAGES or STAGES tiles.
//
// Macros: T, HEAD, PAGED, GATHER, WARPS, TILE, QUERY_STAGES, STAGES, SHARED_BYTES.
#include "attention/sm90/tasks.cuh"
#include "common/tma.cuh"

typedef SharedTile<BLOCK_ROWS, HEAD> QueryTile;
typedef SharedTile<TILE, HEAD> KeyTile;
static_assert(QUERY_STAGES * QueryTile::BYTES + 2 * STAGES * KeyTile::BYTES == SHARED_BYTES);
static_assert(GATHER || !PAGED);

// Each thread's own places in the rings.
struct Pipeline {
  TaskRing tasks;
  Ring<QUERY_STAGES> queries;
  Ring<STAGES> keys, values;

  INLINE Pipeline() {
    __shared__ u64 barriers[(TaskRing::BYTES + Ring<QUERY_STAGES + 2 * STAGES>::BYTES) / 8];
    tasks.barriers = shared_address(barriers), queries.barriers = tasks.barriers + tasks.BYTES;
    keys.barriers = queries.barriers + queries.BYTES, values.barriers = keys.barriers + keys.BYTES;
  }
  INLINE void init() const {
    constexpr int WRITERS = GATHER ? WARPGROUP : 1;
    tasks.init(1, WARPS), queries.init(1, WARPS);
    keys.init(WRITERS, WARPS), values.init(WRITERS, WARPS);
  }

  INLINE QueryTile query_tile() const {
    return QueryTile{aligned_dynamic_shared()}[queries.stage()];
  }
  INLINE KeyTile key_tile() const { return first_key_tile()[keys.stage()]; }
  INLINE KeyTile value_tile() const { return first_key_tile()[STAGES + values.stage()]; }

 private:
  INLINE static KeyTile first_key_tile() {
    return {aligned_dynamic_shared() + QUERY_STAGES * QueryTile::BYTES};
  }
};

// Keys are walked from the last to the first. So under a causal mask one tile covers the diagonal.
INLINE Range key_tile_of(Range keys, int number) {
  const int end = keys.end - number * TILE;
  return {max(end - TILE, keys.begin), end};
}

struct Maps {
  const TensorMap &q, &k, &v;
};

// Eight threads take a row, and rows after `keys` become zeros.
INLINE void start_gathering(KeyTile to, const AttentionParams &params, const Strided &array,
                            const Task &task, int key_head, Range keys, Divisor by_page) {
#if PAGED
  const PagedRows from{rows_of({}, array, 0, key_head), params.page_table + task.k_start, by_page,
                       params.page_size, keys.end - 1};
#else
  const Rows from = rows_of({}, array, task.k_start, key_head);
#endif
  const int chunk = threadIdx.x % 8, first = threadIdx.x / 8;
  const u32 address = to.chunk_address(first, chunk);
  UNROLL for (int i = 0; i < TILE; i += WARPGROUP / 8) {
    const int key = keys.begin + first + i;
    const T *source = from.at(min(key, keys.end - 1)) + 8 * chunk;
    UNROLL for (int panel = 0; panel < to.PANELS; panel++) {
      start_chunk_copy_or_zero(address + 128 * i + panel * to.PANEL_BYTES, source + panel * PANEL,
                               key < keys.end);
    }
  }
}

// The first warp calls this, and the other three too if GATHER.
INLINE void run_loader(Pipeline pipeline, Schedule *schedule, const AttentionParams &params,
                       Maps maps) {
  const bool is_first_warp = !GATHER || uniform(threadIdx.x / WARP) == 0;
  const Divisor by_page = Divisor::of(PAGED ? params.page_size : 1);
  struct Place {
    const Task *task;
    int key_head, tile;
  };
  auto load = [&](Ring<STAGES> &ring, KeyTile to, const TensorMap &map, const Strided &array,
                  Place at) {
    const Range keys = key_tile_of(at.task->columns, at.tile);
    if constexpr (GATHER) {
      ring.wait_until_free();
      start_gathering(to, params, array, *at.task, at.key_head, keys, by_page);
      ring.full().arrive_after_copies();
    } else {
      fill_stage(ring, to, map, at.task->k_start + keys.begin, keys.size(), at.key_head);
    }
    ring.advance();
  };
  auto load_queries = [&](const Task &task) {
    fill_stage(pipeline.queries, pipeline.query_tile(), maps.q, task.q_start + task.first_row,
               task.geometry.rows - task.first_row, task.head);
    pipeline.queries.advance();
  };

  // Values lag one tile behind keys, as the consumers use them, from task to task too.
  Place lagging{};
  auto load_lagging_values = [&] {
    if (lagging.task) load(pipeline.values, pipeline.value_tile(), maps.v, params.v, lagging);
  };
  TaskRing publishing = pipeline.tasks;
  if (is_first_warp) publish_next<false>(publishing, schedule, params);
  for (;; pipeline.tasks.advance()) {
    const Task &task = await_task(pipeline.tasks);
    const int tiles = uniform(task.tiles);
    if (tiles == 0) break;
    const int key_head = u32(task.head) / params.group;
    NO_UNROLL for (int tile = 0; tile < tiles; tile++) {
      // Late enough to keep the longest tasks first, and early enough to hide the claim's latency.
      if (is_first_warp && tile == tiles - 1) publish_next<false>(publishing, schedule, params);
      load(pipeline.keys, pipeline.key_tile(), maps.k, params.k, {&task, key_head, tile});
      load_lagging_values();
      if (is_first_warp && tile == 0) load_queries(task);
      lagging = {&task, key_head, tile};
    }
  }
  load_lagging_values();
  if (GATHER) await_copies();  // A thread's arrivals must not outlive it.
}
