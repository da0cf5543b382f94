// Attention in plain float32 or float64 arithmetic, for those dtypes and for halves on sm_75.
//
// Defines: those of forward.cu.
#include "attention/task.cuh"

typedef VectorRows<HEAD, 1, true> KeyRows;  // Queries too.
typedef VectorRows<VALUE_HEAD, SHARERS, false> ValueRows;
typedef Pairs<TILE_KEYS> Scores;
static_assert((BLOCK_ROWS + TILE_KEYS) * KeyRows::ROW_BYTES + TILE_KEYS * ValueRows::ROW_BYTES +
                  Mask<TILE_KEYS>::BYTES + WARPS * Scores::SCRATCH_BYTES == SHARED_BYTES,
              "as the launcher has it");

INLINE void attend(const Task &task) {
  const KeyRows queries{dynamic_shared<u8>()};
  const KeyRows keys{queries.base + BLOCK_ROWS * KeyRows::ROW_BYTES};
  const ValueRows values{keys.base + TILE_KEYS * KeyRows::ROW_BYTES};
  const Mask<TILE_KEYS> mask{values.base + TILE_KEYS * ValueRows::ROW_BYTES};
  const int warp = threadIdx.x / WARP, first_query = task.first_query + warp * WARP_ROWS;
  const KeyRows warp_queries{queries.base + warp * WARP_ROWS * KeyRows::ROW_BYTES};
  u8 *scratch = mask.base + mask.BYTES + warp * Scores::SCRATCH_BYTES;
  const Range block_sees = task.block_keys;
  const Range warp_sees = task.geometry.seen_by_any(first_query);

  Sums<VALUE_HEAD> outputs;
  RunningSoftmax softmax[THREAD_ROWS];
  for (int first_key = block_sees.begin; first_key < block_sees.end; first_key += TILE_KEYS) {
    if (first_key == block_sees.begin) {
      const int count = min(task.geometry.rows - task.first_query, BLOCK_ROWS);
      const int rows = (count + WARP_ROWS - 1) / WARP_ROWS * WARP_ROWS;
      queries.start_loading<THREADS>(task.q, task.first_query, count, rows, threadIdx.x);
    } else {
      __syncthreads();
    }
    const int count = block_sees.end - first_key;
    keys.start_loading<THREADS>(task.k, first_key, count, TILE_KEYS, threadIdx.x);
    values.start_loading<THREADS>(task.v, first_key, count, TILE_KEYS, threadIdx.x);
    mask.fill(task.geometry, first_key);
    await_copies();
    __syncthreads();
    const int live_keys = min(warp_sees.end - first_key, TILE_KEYS);
    if (live_keys <= 0 || first_key + TILE_KEYS <= warp_sees.begin) continue;

    Scores scores;
    scores.add(warp_queries, keys, 0);
#if SCORED
    Patch<TILE_KEYS> patch{task.head, first_query, first_key};
    patch.for_each([&](int m, int n) { scores.at(m, n) = task.scaled(scores.at(m, n)); });
    patch.rescore(each_of(scores));
#endif
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      const auto seen = mask.seen_by(task.geometry, first_query, thread_row(m));
      R best = -infinity<R>();
      UNROLL for (int n = 0; n < Scores::THREAD_COLUMNS; n++) {
        const bool is_seen = seen.has(first_key, Scores::thread_column(n));
        R &score = scores.at(m, n);
        score = !is_seen ? -infinity<R>() : SCORED ? score : task.scaled(score);
        best = fmax(best, score);
      }
      const R shrink = softmax[m].raise_top<SHARERS>(best);
      UNROLL for (Vector &output : outputs.vectors[m]) {
        UNROLL for (R &number : output.at) number *= shrink;
      }
      UNROLL for (R &score : scores.numbers[m]) score = softmax[m].weigh(score);
      if (!SCORED) scores.share_row(m, scratch);
    }
#if SCORED
    patch.draw(), patch.drop(each_of(scores));
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) scores.share_row(m, scratch);
#endif
    __syncwarp();
    outputs.add_shared<Scores>(scratch, values, 0, live_keys);
  }

  const bool needs_repair = outputs.needs_repair(task.geometry.rows - first_query);
  UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
    const int query = first_query + thread_row(m);
    task.finish<SHARERS>(softmax[m], query);
    if (query >= task.geometry.rows) continue;
    const R share = times_kept_scale(SPLIT ? 1 : reciprocal(softmax[m].sum));
    outputs.write_row(m, task.out_row(query),
                      [&](R sum, int) { return softmax[m].saw_a_key() ? sum * share : R(0); });
  }
  if (needs_repair) task.repair(first_query);
}
