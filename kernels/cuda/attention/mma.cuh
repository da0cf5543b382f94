// The forward pass on tensor cores. Each warp owns WARP_ROWS queries, and keeps their scores and
// outputs in registers. The block loads its next tile of keys and values meanwhile.
// If LAZY_RESCALE, a warp tries `absorb_lazily` on each tile first.
//
// Macros: T, HEAD, VALUE_HEAD, SCORED, SPLIT_KV, WARP_ROWS, TILE, HOLD, LAZY_RESCALE, SHARED_BYTES.
#include "attention/task.cuh"

typedef Walked<HEAD, TILE> KeyRows;
typedef Walked<VALUE_HEAD, TILE> ValueRows;
constexpr int KEY_BLOCKS = TILE / 16;

// Shared memory: each warp's queries, later its outputs; then two stages of keys and values.
constexpr int QUERY_BYTES = HEAD > VALUE_HEAD ? KeyRows::ROW_BYTES : ValueRows::ROW_BYTES;
constexpr int WARP_BYTES = WARP_ROWS * QUERY_BYTES, HELD_BYTES = BLOCK_ROWS * QUERY_BYTES;
constexpr int TILE_BYTES = TILE * (KeyRows::ROW_BYTES + ValueRows::ROW_BYTES);
constexpr int STAGE_BYTES = TILE_BYTES + Mask<TILE>::BYTES;
static_assert(HELD_BYTES + 2 * STAGE_BYTES == SHARED_BYTES, "as the launcher has it");
static_assert((WARP_BYTES | STAGE_BYTES) % CACHE_LINE == 0, "as the swizzle needs");
static_assert(!(LAZY_RESCALE && SCORED), "`absorb_lazily` applies no option");

struct Stage {
  KeyRows keys;
  ValueRows values;
  Mask<TILE> mask;

  INLINE Stage(u8 *base)
      : keys{base}, values{base + TILE * KeyRows::ROW_BYTES}, mask{base + TILE_BYTES} {}

  INLINE void start_loading(const Task &task, int first, int end) const {
    load_up_to<TILE>(end - first, [&](int count) {
      keys.start_loading(task.k, first, count), values.start_loading(task.v, first, count);
    });
    mask.fill(task.geometry, first);
  }
};

struct WarpState {
  const Task &task;
  const int first_query;
  Held<HEAD> queries;
  OutputTile<VALUE_HEAD> outputs;
  OnlineSoftmax softmax[THREAD_ROWS];
  bool maxima_are_modest = false;  // Every query's row_max is finite, and not huge.

  // Takes in a tile of keys without updating any row_max, or changes nothing and returns false.
  //
  // Softmax gives the same result whatever is subtracted from a row's scores. So the old row_max
  // will do, as long as the weights fit in a half. That spares the search for a new one, and the
  // rescaling of the outputs. The tile must need no mask.
  INLINE bool absorb_lazily(const Stage &stage, int first_key) {
    const Range all = task.geometry.seen_by_all(first_query);
    const bool is_unmasked = first_key >= all.begin && first_key + TILE <= all.end;
    if (!maxima_are_modest || !is_unmasked) return false;
    constexpr float LARGEST_SUM = 1 << 14;
    // Queries that are not held in registers are read once, for all blocks of keys together.
    constexpr int TOGETHER = HOLD ? 1 : KEY_BLOCKS;
    HalfWeights weights[KEY_BLOCKS];
    PerRow sums;
    UNROLL for (int block = 0; block < KEY_BLOCKS; block += TOGETHER) {
      ScoreTile<16 * TOGETHER> scores;
      scores.add_from_block(queries, stage.keys, block);
      for_each(scores, [&](float &s, int m, int n) {
        s = power_of_two(fmaf(s, task.scale, -softmax[m].row_max));
        sums[m] = block == 0 && n == 0 ? s : sums[m] + s;
      });
      UNROLL for (int n = 0; n < TOGETHER; n++) scores.round_block(n, weights[block + n]);
    }
    bool fits = true;
    UNROLL for (int m = 0; m < THREAD_ROWS; m += 2) fits &= sums[m] + sums[m + 1] < LARGEST_SUM;
    if (!__all_sync(ALL_LANES, fits)) return false;
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) softmax[m].row_sum += sums[m];
    UNROLL for (int n = 0; n < KEY_BLOCKS; n++) outputs.add_block(weights[n], stage.values, n);
    return true;
  }

  // Takes in any tile of keys, by a step of the online softmax. A block of 16 keys is skipped if no
  // query of the warp sees it, and is masked only if some query does not see all of it.
  INLINE void absorb(const Stage &stage, int first_key) {
    const Range any = task.geometry.seen_by_any(first_query);
    const Range all = task.geometry.seen_by_all(first_query);
    if (max(first_key, any.begin) >= min(first_key + TILE, any.end)) return;
    auto is_live = [&](int block) {
      return first_key + 16 * block < any.end && first_key + 16 * (block + 1) > any.begin;
    };
    ScoreTile<16> tiles[KEY_BLOCKS];
    PerRow tile_max, rescale;
    UNROLL for (float &largest : tile_max) largest = -infinity<float>();
    UNROLL for (int block = 0; block < KEY_BLOCKS; block++) {
      ScoreTile<16> &scores = tiles[block];
      if (!is_live(block)) {  // Without `opaque`, live blocks would be zeroed too.
        for_each(scores, [](float &s, int, int) { s = opaque(0.f); });
        continue;
      }
      scores.add_from_block(queries, stage.keys, block);
      scale_scores(scores, task.scale);
      const int key = first_key + 16 * block;
      if constexpr (SCORED) Patch<16>{task.head, first_query, key}.apply_options(scores);
      if (key < all.begin || key + 16 > all.end) {
        const int own_key = key + scores.thread_column(0);
        for_each(scores, [&](float &s, int m, int n) {
          const auto seen = stage.mask.seen_by(task.geometry, first_query, thread_row(m));
          seen.hide_unless_seen(own_key, scores.thread_column(n) - scores.thread_column(0), s);
        });
      }
      row_max(tile_max, scores);
    }

    // Past this, the rounding error of a score is no longer small beside 1.
    constexpr float LARGEST_MODEST_MAX = 1 << 12;
    bool modest = true;
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      rescale[m] = softmax[m].update_max<ROW_LANES>(tile_max[m]);
      modest &= fabsf(softmax[m].row_max) < LARGEST_MODEST_MAX;
    }
    maxima_are_modest = __all_sync(ALL_LANES, modest);
    if (first_key > any.begin) scale_rows(outputs, rescale);  // At the first tile they are still 0.

    UNROLL for (int block = 0; block < KEY_BLOCKS; block++) {
      if (!is_live(block)) continue;
      ScoreTile<16> &scores = tiles[block];
      for_each(scores, [&](float &s, int m, int) { s = softmax[m].add(s); });
      if constexpr (SCORED) {
        Patch<16> patch{task.head, first_query, first_key + 16 * block};
        patch.draw(), patch.drop(scores);
      }
      HalfWeights weights;
      scores.round_block(0, weights);
      outputs.add_block(weights, stage.values, block);
    }
  }

  INLINE void write() {
#if SPLIT_KV
    task.write(outputs, softmax, first_query);
#else
    __syncwarp();
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      task.finish(softmax[m], first_query + thread_row(m));
      const float factor = times_kept_scale(reciprocal(softmax[m].row_sum));
      outputs.stage_row(m, queries.base, [&](float low, float high, int) {
        const u32 pair = pack_pair<T>(low * factor, high * factor);
        return softmax[m].saw_a_key() ? pair : 0;
      });
    }
    __syncwarp();
    outputs.write_staged(task.geometry.rows - first_query, queries.base,
                         [&](int row) { return task.out_row(first_query + row); });
#endif
  }
};

INLINE void attend(const Task &task) {
  u8 *shared = dynamic_shared<u8>();
  // Passing through a shuffle tells the compiler that the whole warp branches alike on this.
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
  WarpState state{task, task.first_query + warp * WARP_ROWS, {shared + warp * WARP_BYTES}};
  auto stage = [&](int i) { return Stage(shared + HELD_BYTES + i * STAGE_BYTES); };

  auto has_queries = [&] { return state.first_query < task.geometry.rows; };

  if (int key = task.block_keys.begin; key < task.block_keys.end) {
    if (has_queries()) {
      state.queries.start_loading(task.q, state.first_query,
                                  task.geometry.rows - state.first_query);
    }
    stage(0).start_loading(task, key, task.block_keys.end);
    await_copies();
    __syncthreads();
    if (has_queries()) state.queries.hold();
    for (int current = 0;; key += TILE, current ^= 1) {
      const int next = key + TILE;
      if (next < task.block_keys.end) {
        stage(current ^ 1).start_loading(task, next, task.block_keys.end);
      }
      const bool is_done = LAZY_RESCALE && state.absorb_lazily(stage(current), key);
      if (!is_done) state.absorb(stage(current), key);
      if (next >= task.block_keys.end) break;
      // One barrier serves twice: the next stage is full, and every warp is done with this one.
      await_copies();
      __syncthreads();
    }
  }
  if (!has_queries()) return;
  const bool is_spoilt = needs_repair(state.outputs, task.geometry.rows - state.first_query);
  state.write();
  if (is_spoilt) task.repair(state.first_query);
}
