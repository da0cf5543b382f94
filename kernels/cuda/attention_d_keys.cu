// The second pass of attention's backward: a block holds keys and walks queries, once for each
// head of the group. Scores are made transposed, so they feed the next product as they lie.
//
//   d_v = sum of weight * d_out
//   d_k = scale * sum of d_score * q
//
// `terms` and d_score are those of attention_d_queries.cu.
//
// Defines: those of attention_sweep.cuh, HEAD, VALUE_HEAD, MIN_BLOCKS, and D_K and D_V (which to
// write: the widest heads have registers for only one).
#include "attention_sweep.cuh"

typedef Walked<HEAD, TILE> Queries;
typedef Walked<VALUE_HEAD, TILE> DOuts;
constexpr int TILE_BYTES = TILE * (Queries::ROW_BYTES + DOuts::ROW_BYTES);

INLINE void start_loading_terms(QueryTerms *to, const QueryTerms *from, Order order, int first,
                                int count) {
  static_assert(TILE <= THREADS);
  const int i = threadIdx.x;
  if (i >= TILE) return;
  if (i < count) start_copy<sizeof(QueryTerms)>(to + i, in_global(from) + order.place(first + i));
  else to[i] = QueryTerms::blind();
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention_d_keys(T *d_k, T *d_v, const QueryTerms *terms, i64 query_total, const T *q,
                 i64 q_row_stride, i64 q_head_stride, const T *k, i64 k_row_stride,
                 i64 k_head_stride, const T *v, i64 v_row_stride, i64 v_head_stride, const T *d_out,
                 i64 d_out_row_stride, i64 d_out_head_stride, const i64 *q_offsets,
                 const i64 *k_offsets, i64 items, int heads, int group, double scale,
                 Limits limits) {
  __shared__ struct {
    Rows q, k, v, d_out;  // The queries' are those of the first head in the group.
    const QueryTerms *terms;
  } item;
  auto locate = [&](Part s, Order queries, Order keys) {
    item = {rows_of(queries, q, q_row_stride, q_head_stride, s.q_start, s.head * group),
            rows_of(keys, k, k_row_stride, k_head_stride, s.k_start, s.head),
            rows_of(keys, v, v_row_stride, v_head_stride, s.k_start, s.head),
            rows_of(queries, d_out, d_out_row_stride, d_out_head_stride, s.q_start, s.head * group),
            terms + s.head * group * query_total + s.q_start};
  };
  auto work = [&](const Sweep &sweep) {
    const Walker<Held<HEAD>::ROW_BYTES + Held<VALUE_HEAD>::ROW_BYTES,
                 TILE_BYTES + TILE * sizeof(QueryTerms)> warp{sweep};
    Held<HEAD> keys{warp.held()};
    Held<VALUE_HEAD> values{keys.base + WARP_ROWS * keys.ROW_BYTES};
    auto queries = [](u8 *stage) { return Queries{stage}; };
    auto d_outs = [](u8 *stage) { return DOuts{stage + TILE * Queries::ROW_BYTES}; };
    auto tile_terms = [](u8 *stage) { return reinterpret_cast<QueryTerms *>(stage + TILE_BYTES); };
    Sums<HEAD> key_sums;
    Sums<VALUE_HEAD> value_sums;

    auto load_rows = [&] {
      keys.start_loading(item.k, warp.first_row(), warp.rows_left());
      if (D_K) values.start_loading(item.v, warp.first_row(), warp.rows_left());
    };
    auto hold_rows = [&] {
      keys.hold();
      if (D_K) values.hold();
    };
    auto load_tile = [&](u8 *stage, int lap, int first, int count) {
      queries(stage).start_loading(item.q.moved(lap * q_head_stride), first, count);
      d_outs(stage).start_loading(item.d_out.moved(lap * d_out_head_stride), first, count);
      start_loading_terms(tile_terms(stage), item.terms + lap * query_total, item.q, first, count);
    };
    auto absorb = [&](u8 *stage, auto step) {
      Pairs<step.COLUMNS> weights, d_scores;
      weights.add(keys, queries(stage), step.in_tile);
      if (D_K) d_scores.add(values, d_outs(stage), step.in_tile);
      const QueryTerms *columns = tile_terms(stage) + step.in_tile;
      warp.weigh(step, weights, d_scores,
                 [&](int, int n) { return columns[weights.thread_column(n)]; });
      if (D_V) value_sums.add(weights, d_outs(stage), step.in_tile, step.live, warp.scratch());
      if (D_K) key_sums.add(d_scores, queries(stage), step.in_tile, step.live, warp.scratch());
    };
    warp.walk(group, load_rows, hold_rows, load_tile, absorb);

    if (warp.rows_left() <= 0) return;
    // A key that no query sees gets 0, whatever the queries beside it held.
    bool is_seen[THREAD_ROWS];
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      is_seen[m] = !sweep.geometry.is_blind(warp.existing_row(m));
    }
    auto times = [&](R factor) {
      return [&, factor](R sum, int m, int) { return is_seen[m] ? sum * factor : 0; };
    };
    if (D_K) warp.write(key_sums, d_k, sweep.k_start, heads, times(scale));
    if (D_V) warp.write(value_sums, d_v, sweep.k_start, heads, times(1));
  };
  for_each_sweep<true>({q_offsets, k_offsets, items, heads}, scale, limits, locate, work);
}
