// Attention's weights, remade from `lse`: a block holds queries and walks keys. They go to the
// scoring's `extra`, where the launcher has zeroed the pairs that no block walks.
//
// Defines: those of sweep.cuh, MIN_BLOCKS. SCORED is 1.
#include "attention/sweep.cuh"

typedef Walked<HEAD, TILE> Keys;

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention_weights(const R *lse, const T *q, i64 q_row_stride, i64 q_head_stride, const T *k,
                  i64 k_row_stride, i64 k_head_stride, const i64 *q_offsets, const i64 *k_offsets,
                  i64 items, int heads, int group, double scale, Limits limits) {
  __shared__ struct { Rows q, k; } item;
  auto locate = [&](Part s, Order queries, Order keys) {
    item = {rows_of(queries, q, q_row_stride, q_head_stride, s.q_start, s.head),
            rows_of(keys, k, k_row_stride, k_head_stride, s.k_start, s.head / group)};
  };
  auto work = [&](const Sweep &sweep) {
    const Walker<Held<HEAD>::ROW_BYTES, TILE * Keys::ROW_BYTES> warp{sweep};
    Held<HEAD> queries{warp.held()};
    FineTerms own[THREAD_ROWS];
    UNROLL for (QueryTerms &query : own) query = QueryTerms::blind();
    Gauge gauge{sweep, own};

    auto load_rows = [&] {
      queries.start_loading(item.q, warp.first_row(), warp.rows_left());
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        const i64 place = (sweep.q_start + warp.place(m)) * heads + sweep.head;
        gauge.read_lse(m, lse[place]);
      }
    };
    auto load_tile = [&](u8 *stage, int, int first, int count) {
      Keys{stage}.start_loading(item.k, first, count);
    };
    auto absorb = [&](u8 *stage, auto step) {
      Pairs<step.COLUMNS> weights;
      weights.add(queries, Keys{stage}, step.in_tile);
      Patch<step.COLUMNS> patch{sweep.head, warp.first_row(), step.first};
      warp.reweigh(step, patch, weights, [&](int m, int) { return own[m]; });
      if (gauge.take(weights)) return;
      patch.drop(each_of(weights), scorer.kept_scale);
      patch.template write<T>(scorer.extra, weights);
    };
    warp.walk(1, load_rows, [&] { queries.hold(), gauge.start(); }, load_tile, absorb, Nothing{},
              [&] { gauge.end_lap(); });
  };
  for_each_sweep<false>({q_offsets, k_offsets, items, heads}, scale, limits, locate, work);
}
