// The first pass of attention's backward: a block holds queries and walks keys.
//
//   centre = d_out . out - d_lse
//   d_score = weight * (d_out . v - centre)
//   d_q = scale * sum of d_score * k
//
// It leaves `terms`, (heads, queries) QueryTerms, for attention_d_keys.cu.
//
// Defines: those of attention_sweep.cuh, HEAD, VALUE_HEAD, MIN_BLOCKS.
#include "attention_sweep.cuh"

typedef Walked<HEAD, TILE> Keys;
typedef Walked<VALUE_HEAD, TILE> Values;

// The dot product of two rows of values, by the lanes that share a query.
INLINE R dot(const T *a, const T *b) {
  constexpr int N = ALIGNED ? 16 / sizeof(T) : 1;
  R part = 0;
  _Pragma("unroll 4")
  for (int first = 0; first < VALUE_HEAD; first += SHARERS * N) {
    const int i = first + threadIdx.x % SHARERS * N;
    if (VALUE_HEAD % (SHARERS * N) && i >= VALUE_HEAD) continue;
    const Pack<T, N> x = load<N>(a + i), y = load<N>(b + i);
    UNROLL for (int e = 0; e < N; e++) part += widen(x.at[e]) * widen(y.at[e]);
  }
  return row_total<SHARERS>(part);
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention_d_queries(T *d_q, QueryTerms *terms, const T *out, const R *lse, const R *d_lse,
                    i64 query_total, const T *q, i64 q_row_stride, i64 q_head_stride, const T *k,
                    i64 k_row_stride, i64 k_head_stride, const T *v, i64 v_row_stride,
                    i64 v_head_stride, const T *d_out, i64 d_out_row_stride, i64 d_out_head_stride,
                    const i64 *q_offsets, const i64 *k_offsets, i64 items, int heads, int group,
                    double scale, int left, int right, int top_left) {
  const Sweep &sweep =
      find_sweep<false>(q_offsets, k_offsets, items, heads, group, scale, left, right, top_left);
  if (sweep.is_spare()) return;
  const Walker<Held<HEAD>::ROW_BYTES + Held<VALUE_HEAD>::ROW_BYTES,
               TILE * (Keys::ROW_BYTES + Values::ROW_BYTES)> warp{sweep};
  Held<HEAD> queries{warp.held()};
  Held<VALUE_HEAD> d_outs{queries.base + WARP_ROWS * queries.ROW_BYTES};
  auto keys = [](u8 *stage) { return Keys{stage}; };
  auto values = [](u8 *stage) { return Values{stage + TILE * Keys::ROW_BYTES}; };
  QueryTerms own[THREAD_ROWS];
  UNROLL for (QueryTerms &query : own) query = QueryTerms::blind();
  Sums<HEAD> sums;

  auto load_rows = [&] {
    const Rows d_out_rows = sweep.of_queries(d_out, d_out_row_stride, d_out_head_stride);
    queries.start_loading(sweep.of_queries(q, q_row_stride, q_head_stride), warp.first_row(),
                          warp.rows_left());
    d_outs.start_loading(d_out_rows, warp.first_row(), warp.rows_left());
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      const int query = warp.existing_row(m);
      const i64 place = (sweep.q_start + query) * heads + sweep.head;
      own[m].pivot = QueryTerms::pivot_of(lse[place]);
      own[m].centre = dot(d_out_rows.at(query), out + place * VALUE_HEAD);
      if (d_lse) own[m].centre -= d_lse[place];
    }
    // Only now, as a store would hold up the loads after it.
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      if (threadIdx.x % SHARERS > 0 || thread_row(m) >= warp.rows_left()) continue;
      terms[sweep.head * query_total + sweep.q_start + warp.existing_row(m)] = own[m];
    }
  };
  auto load_tile = [&](u8 *stage, int, int first, int count) {
    keys(stage).start_loading(sweep.of_keys(k, k_row_stride, k_head_stride), first, count);
    values(stage).start_loading(sweep.of_keys(v, v_row_stride, v_head_stride), first, count);
  };
  auto absorb = [&](u8 *stage, auto step) {
    Pairs<step.COLUMNS> weights, d_scores;
    weights.add(queries, keys(stage), step.in_tile);
    d_scores.add(d_outs, values(stage), step.in_tile);
    warp.weigh(step, weights, d_scores, [&](int m, int) { return own[m]; });
    sums.add(d_scores, keys(stage), step.in_tile, step.live, warp.scratch());
  };
  warp.walk(1, load_rows, [&] { queries.hold(), d_outs.hold(); }, load_tile, absorb);

  if (warp.rows_left() <= 0) return;
  warp.write(sums, d_q, sweep.q_start, heads,
             [&](R sum, int m, int) { return own[m].saw_a_key() ? sum * R(scale) : 0; });
}
