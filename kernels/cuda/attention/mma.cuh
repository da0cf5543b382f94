// Attention on tensor cores. Each warp owns WARP_ROWS queries, and keeps their scores and
// outputs in registers. The block loads its next tile of keys and values meanwhile.
//
// Defines: those of forward.cu.
#include "attention/task.cuh"

typedef Walked<HEAD, TILE_KEYS> KeyRows;
typedef Walked<VALUE_HEAD, TILE_KEYS> ValueRows;
constexpr int QUERY_BLOCKS = ROW_BLOCKS, KEY_BLOCKS = TILE_KEYS / 16;

// Shared memory: each warp's queries, later its outputs; then two stages of keys and values.
constexpr int WARP_BYTES =
    WARP_ROWS * (HEAD > VALUE_HEAD ? KeyRows::ROW_BYTES : ValueRows::ROW_BYTES);
constexpr int TILE_BYTES = TILE_KEYS * (KeyRows::ROW_BYTES + ValueRows::ROW_BYTES);
constexpr int STAGE_BYTES = TILE_BYTES + Mask<TILE_KEYS>::BYTES;
static_assert(WARPS * WARP_BYTES + 2 * STAGE_BYTES == SHARED_BYTES, "as the launcher has it");
static_assert((WARP_BYTES | STAGE_BYTES) % CACHE_LINE == 0, "as the swizzle needs");
static_assert(!(QUICK && SCORED), "`absorb_quickly` only scales");

struct Stage {
  KeyRows keys;
  ValueRows values;
  Mask<TILE_KEYS> mask;

  INLINE Stage(u8 *base)
      : keys{base}, values{base + TILE_KEYS * KeyRows::ROW_BYTES}, mask{base + TILE_BYTES} {}

  INLINE void start_loading(const Task &task, int first, int end) const {
    load_up_to<TILE_KEYS>(end - first, [&](int count) {
      keys.start_loading(task.k, first, count), values.start_loading(task.v, first, count);
    });
    mask.fill(task.geometry, first);
  }
};

struct WarpState {
  const Task &task;
  const int first_query;
  Held<HEAD> queries;
  Sums<VALUE_HEAD> outputs = {};
  RunningSoftmax softmax[QUERY_BLOCKS][2];
  bool pivots_are_modest = false;  // Every query of the warp has a finite top, and not a huge one.

  typedef Accumulator Scores[QUERY_BLOCKS][2];  // Of one block of keys.
  typedef Fragment Weights[QUERY_BLOCKS];

  // Scores COUNT blocks of keys, from block `first` on.
  template <int COUNT> INLINE void score(const Stage &stage, int first, Scores *scores) const {
    UNROLL for (int d = 0; d < KeyRows::BLOCKS; d++) {
      Fragment q[QUERY_BLOCKS];
      UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) q[m] = queries.block(m, d);
      UNROLL for (int n = first; n < first + COUNT; n++) {
        const Fragment k = stage.keys.right_transposed(n, d);
        UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) mma<T>(scores[n][m], q[m], k, d == 0);
      }
    }
  }

  // Calls visit(score, m, half, key) on this thread's scores. Keys count from its first one.
  template <class Visit> INLINE static void for_each_score(Scores &scores, Visit visit) {
    UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) {
      UNROLL for (int i = 0; i < 8; i++) {
        visit(scores[m][i / 4][i % 4], m, i / 2 % 2, i / 4 * 8 + i % 2);
      }
    }
  }

  // The same scores, numbered as in `Pairs`.
  INLINE static auto each_of(Scores &scores) {
    return [&](int m, int n) -> float & { return scores[m / 2][n / 2][m % 2 * 2 + n % 2]; };
  }

  INLINE static void round_to_halves(const Scores &from, Weights &to) {
    UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) to[m] = as_left_operand<T>(from[m]);
  }

  // Takes in a tile of keys that every query sees, without moving the pivots: softmax is the same
  // about any pivot, so long as the weights fit in a half. That spares the search for the top score
  // and the rescaling of the outputs. On any other tile it changes nothing and returns false.
  INLINE bool absorb_quickly(const Stage &stage, int first_key) {
    const Range all = task.geometry.seen_by_all(first_query);
    const bool is_unmasked = first_key >= all.begin && first_key + TILE_KEYS <= all.end;
    if (!pivots_are_modest || !is_unmasked) return false;
    constexpr float LARGEST_SUM = 1 << 14;
    constexpr int TOGETHER = HOLD ? 1 : KEY_BLOCKS;
    Scores scores[KEY_BLOCKS];
    Weights weights[KEY_BLOCKS];
    float sums[QUERY_BLOCKS][2];
    UNROLL for (int n = 0; n < KEY_BLOCKS; n++) {
      if (n % TOGETHER == 0) score<TOGETHER>(stage, n, scores);
      for_each_score(scores[n], [&](float &s, int m, int half, int key) {
        s = power_of_two(fmaf(s, task.scale, -softmax[m][half].top));
        sums[m][half] = n == 0 && key == 0 ? s : sums[m][half] + s;
      });
      round_to_halves(scores[n], weights[n]);
    }
    bool fits = true;
    UNROLL for (auto &pair : sums) fits &= pair[0] + pair[1] < LARGEST_SUM;
    if (!__all_sync(ALL_LANES, fits)) return false;
    UNROLL for (int i = 0; i < 2 * QUERY_BLOCKS; i++) {
      softmax[i / 2][i % 2].sum += sums[i / 2][i % 2];
    }
    UNROLL for (int n = 0; n < KEY_BLOCKS; n++) outputs.add_block(weights[n], stage.values, n);
    return true;
  }

  // Takes in any tile of keys. Blocks of keys that no query sees are skipped, and only those that
  // some query does not see are masked.
  INLINE void absorb(const Stage &stage, int first_key) {
    const Range any = task.geometry.seen_by_any(first_query);
    const Range all = task.geometry.seen_by_all(first_query);
    if (max(first_key, any.begin) >= min(first_key + TILE_KEYS, any.end)) return;
    auto is_live = [&](int n) {
      return first_key + 16 * n < any.end && first_key + 16 * (n + 1) > any.begin;
    };
    Scores scores[KEY_BLOCKS];
    float best[QUERY_BLOCKS][2];
    UNROLL for (auto &pair : best) pair[0] = pair[1] = -infinity<float>();
    UNROLL for (int n = 0; n < KEY_BLOCKS; n++) {
      if (!is_live(n)) continue;
      score<1>(stage, n, scores);
      for_each_score(scores[n], [&](float &s, int, int, int) { s = task.scaled(s); });
      const int block = first_key + 16 * n;
      if constexpr (SCORED) Patch<16>{task.head, first_query, block}.rescore(each_of(scores[n]));
      if (block < all.begin || block + 16 > all.end) {
        const int my_key = block + 2 * (threadIdx.x % SHARERS);
        for_each_score(scores[n], [&](float &s, int m, int half, int key) {
          const int row = thread_row(2 * m + half);
          stage.mask.seen_by(task.geometry, first_query, row).censor(my_key, key, s);
        });
      }
      for_each_score(scores[n], [&](float &s, int m, int half, int) {
        best[m][half] = fmaxf(best[m][half], s);
      });
    }

    // Past this, the rounding of a score is no longer small beside 1.
    constexpr float LARGEST_MODEST_TOP = 1 << 12;
    bool modest = true;
    float shrink[QUERY_BLOCKS][2];
    UNROLL for (int i = 0; i < 2 * QUERY_BLOCKS; i++) {
      shrink[i / 2][i % 2] = softmax[i / 2][i % 2].raise_top<SHARERS>(best[i / 2][i % 2]);
      modest &= fabsf(softmax[i / 2][i % 2].top) < LARGEST_MODEST_TOP;
    }
    pivots_are_modest = __all_sync(ALL_LANES, modest);
    if (first_key > any.begin) {  // The outputs of a warp's first tile are still 0.
      UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) {
        UNROLL for (auto &block : outputs.blocks[m]) {
          UNROLL for (int i = 0; i < 8; i++) block[i / 4][i % 4] *= shrink[m][i / 2 % 2];
        }
      }
    }

    UNROLL for (int n = 0; n < KEY_BLOCKS; n++) {
      if (!is_live(n)) continue;
      for_each_score(scores[n], [&](float &s, int m, int half, int) {
        s = softmax[m][half].weigh(s);
      });
      if constexpr (SCORED) {
        Patch<16> patch{task.head, first_query, first_key + 16 * n};
        patch.draw(), patch.drop(each_of(scores[n]));
      }
      Weights weights;
      round_to_halves(scores[n], weights);
      outputs.add_block(weights, stage.values, n);
    }
  }

#if SPLIT
  INLINE void write() {
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      RunningSoftmax &s = softmax[m / 2][m % 2];
      const int query = first_query + thread_row(m);
      task.finish<SHARERS>(s, query);
      if (query >= task.geometry.rows) continue;
      outputs.write_row(m, task.out_row(query),
                        [&](float sum, int) { return s.saw_a_key() ? times_kept_scale(sum) : 0; });
    }
  }
#else
  INLINE void write() {
    __syncwarp();
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      RunningSoftmax &s = softmax[m / 2][m % 2];
      task.finish<SHARERS>(s, first_query + thread_row(m));
      const float share = times_kept_scale(reciprocal(s.sum));
      outputs.stage_row(m, queries.base, [&](const float *o, int) {
        const u32 pair = pack_pair<T>(o[0] * share, o[1] * share);
        return s.saw_a_key() ? pair : 0;
      });
    }
    __syncwarp();
    outputs.write_staged(task.geometry.rows - first_query, queries.base,
                         [&](int row) { return task.out_row(first_query + row); });
  }
#endif
};

INLINE void attend(const Task &task) {
  u8 *shared = dynamic_shared<u8>();
  // Passing through a shuffle tells the compiler that the whole warp branches alike on this.
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
  WarpState state{task, task.first_query + warp * WARP_ROWS, {shared + warp * WARP_BYTES}};
  auto stage = [&](int i) { return Stage(shared + WARPS * WARP_BYTES + i * STAGE_BYTES); };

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
    for (int current = 0;; key += TILE_KEYS, current ^= 1) {
      const int next = key + TILE_KEYS;
      if (next < task.block_keys.end) {
        stage(current ^ 1).start_loading(task, next, task.block_keys.end);
      }
      if (!(QUICK && state.absorb_quickly(stage(current), key))) state.absorb(stage(current), key);
      if (next >= task.block_keys.end) break;
      // One barrier serves twice: the next stage is full, and every warp is done with this one.
      await_copies();
      __syncthreads();
    }
  }
  if (!has_queries()) return;
  const bool needs_repair = state.outputs.needs_repair(task.geometry.rows - state.first_query);
  state.write();
  if (needs_repair) task.repair(state.first_query);
}
