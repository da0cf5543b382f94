// Attention's weights, recomputed from `lse`: a block holds queries and walks keys. They go to
// the scoring's `extra`, where the launcher has zeroed the pairs that no block walks.
//
// Macros: T, HEAD, TILE, MIN_BLOCKS.
#include "attention/derivatives/sweep.cuh"

typedef Walked<HEAD, TILE> Keys;

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention_weights(const R *lse, AttentionParams params) {
  const int heads = params.heads, group = params.group;
  __shared__ struct { Rows q, k; } item;
  auto locate = [&](Part s, Order queries, Order keys) {
    item = {rows_of(queries, params.q, s.q_start, s.head),
            rows_of(keys, params.k, s.k_start, s.head / group)};
  };
  auto work = [&](const Sweep &sweep) {
    const Walker<Held<HEAD>::ROW_BYTES, TILE * Keys::ROW_BYTES> warp{sweep};
    Held<HEAD> queries{warp.held()};
    HeldQueries own{sweep};

    auto load_rows = [&] {
      queries.start_loading(item.q, warp.first_row(), warp.rows_left());
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        own.set_lse(m, lse[(sweep.q_start + warp.place(m)) * heads + sweep.head]);
      }
    };
    auto load_tile = [&](u8 *stage, int, int first, int count) {
      Keys{stage}.start_loading(item.k, first, count);
    };
    auto absorb = [&](u8 *stage, auto step) {
      ScoreTile<step.COLUMNS> weights;
      weights.add(queries, Keys{stage}, step.in_tile);
      Patch<step.COLUMNS> patch{sweep.head, warp.first_row(), step.first};
      warp.scored_weights(step, patch, weights, [&](int m, int) { return own[m]; });
      if (own.refine(weights)) return;
      patch.drop(weights, scorer.dropout.kept_scale);
      patch.template write<T>(scorer.extra, weights);
    };
    warp.walk(1, load_rows, [&] { queries.hold(), own.start(); }, load_tile, absorb, Nothing{},
              [&] { own.end_lap(); });
  };
  for_each_sweep<false>(params, locate, work);
}
