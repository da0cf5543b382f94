// The forward pass in plain float32 or float64 arithmetic, for those and for halves on sm_75.
//
// Macros: HEAD, VALUE_HEAD, SCORED, PAGED, DECODE, WARPS, WARP_ROWS, TILE, SHARED_BYTES.
#include "attention/lookahead.cuh"

typedef VectorRows<HEAD, 1, true> KeyRows;  // Queries too.
typedef VectorRows<VALUE_HEAD, ROW_LANES, false> ValueRows;
typedef ScoreTile<TILE> Scores;
static_assert((BLOCK_ROWS + TILE) * KeyRows::ROW_BYTES + TILE * ValueRows::ROW_BYTES +
                  Mask<TILE>::BYTES + WARPS * Scores::SCRATCH_BYTES == SHARED_BYTES,
              "as the launcher has it");

INLINE void attend(const Task &task) {
  const KeyRows queries{dynamic_shared<u8>()};
  const KeyRows keys{queries.base + BLOCK_ROWS * KeyRows::ROW_BYTES};
  const ValueRows values{keys.base + TILE * KeyRows::ROW_BYTES};
  const Mask<TILE> mask{values.base + TILE * ValueRows::ROW_BYTES};
  const int warp = threadIdx.x / WARP, first_query = task.first_query + warp * WARP_ROWS;
  const KeyRows warp_queries{queries.base + warp * WARP_ROWS * KeyRows::ROW_BYTES};
  u8 *scratch = mask.base + mask.BYTES + warp * Scores::SCRATCH_BYTES;
  const Range block_sees = task.block_keys;
  const Range warp_sees = task.geometry.seen_by_any(first_query);

  OutputTile<VALUE_HEAD> outputs;
  OnlineSoftmax softmax[THREAD_ROWS];
  PageLookahead<1> pages;
  if (!block_sees.is_empty()) pages.look_up(task.k, block_sees.begin);
  for (int first_key = block_sees.begin, next; first_key < block_sees.end; first_key = next) {
    next = block_mask.next_tile(first_key, block_sees.end);
    if (first_key == block_sees.begin) {
      const int count = min(task.geometry.rows - task.first_query, BLOCK_ROWS);
      const int rows = (count + WARP_ROWS - 1) / WARP_ROWS * WARP_ROWS;
      queries.start_loading<THREADS>(task.q, task.first_query, count, rows, threadIdx.x);
    }
    pages.publish(task.k, 0);
    if (first_key > block_sees.begin || (DECODE && PAGED)) __syncthreads();
    pages.look_up(task.k, next);
    const int count = block_sees.end - first_key;
    auto start_loading = [&](auto tile, const KeySource &from) {
      const auto source = pages.source(from, 0, first_key);
      tile.template start_loading<THREADS>(source, first_key, count, TILE, threadIdx.x);
    };
    start_loading(keys, task.k), start_loading(values, task.v);
    mask.fill(task.geometry, first_key);
    await_copies();
    __syncthreads();
    const int live_keys = min(warp_sees.end - first_key, TILE);
    if (live_keys <= 0 || first_key + TILE <= warp_sees.begin) continue;
    const TileCells cells = block_mask.of_warp(first_query, first_key);
    if (!cells.shows_any()) continue;

    Scores scores;
    Patch<TILE> patch{SCORED ? task.head : 0, first_query, first_key};
    scores.add(warp_queries, keys, 0);
    scale_scores(scores, task.scale);
    if (SCORED) patch.apply_options(scores, cells.hides_any());
    for_each_unseen<TILE>(mask, task.geometry, first_query, first_key,
                          [&](int m, int n) { scores.at(m, n) = -infinity<R>(); });
    PerRow tile_max, rescale;
    UNROLL for (R &largest : tile_max) largest = -infinity<R>();
    row_max(tile_max, scores);
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      rescale[m] = softmax[m].update_max<ROW_LANES>(tile_max[m]);
    }
    scale_rows(outputs, rescale);
    for_each(scores, [&](R &score, int m, int) { score = softmax[m].add(score); });
    if (SCORED) patch.draw(), patch.drop(scores);
    outputs.add(scores, values, 0, live_keys, scratch);
  }

  const bool is_spoilt = needs_repair(outputs, task.geometry.rows - first_query);
  task.write(outputs, softmax, first_query);
  if (is_spoilt) task.repair(first_query);
}
