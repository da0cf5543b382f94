// The first pass of attention's backward: a block holds queries and walks keys.
//
//   centre = d_out . out - d_lse
//   d_score = weight * (d_out . v - centre)
//   d_q = scale * sum of d_score * k
//
// It leaves `terms`, (heads, queries) QueryTerms, for d_keys.cu. Beside them, `fine` gets
// every lse if SCORED, and otherwise the coarse ones. If the scoring has an `extra`, that gets the
// gradient of each pair's final score.
//
// Defines: those of sweep.cuh, MIN_BLOCKS.
#include "attention/sweep.cuh"

typedef Walked<HEAD, TILE> Keys;
typedef Walked<VALUE_HEAD, TILE> Values;

// A query's d_scores must add up to its d_lse. What they miss that by is the error in `centre`,
// from the rounding of `out`. So each lap mends `centre`, and the keys' pass gets it mended.
// The error is largest where dropout scales up the mean of few values, and there a lap is cheap: a
// block of one tile *rehearses*, to mend `centre` for d_q as well.
constexpr bool RECENTRE = SCORED && is_half<T>;

// The dot products of THREAD_ROWS pairs of value rows, by the lanes that share a query. All the
// rows go together, so that their loads overlap.
INLINE void dot(const T *(&a)[THREAD_ROWS], const T *(&b)[THREAD_ROWS], R (&dots)[THREAD_ROWS]) {
  constexpr int N = ALIGNED ? 16 / sizeof(T) : 1, TOGETHER = 8 / THREAD_ROWS;
  _Pragma("unroll TOGETHER")
  for (int first = 0; first < VALUE_HEAD; first += SHARERS * N) {
    const int i = first + threadIdx.x % SHARERS * N;
    if (VALUE_HEAD % (SHARERS * N) && i >= VALUE_HEAD) continue;
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      const Pack<T, N> x = load<N>(in_global(a[m]) + i), y = load<N>(b[m] + i);
      UNROLL for (int e = 0; e < N; e++) dots[m] += widen(x.at[e]) * widen(y.at[e]);
    }
  }
  UNROLL for (R &part : dots) part = row_total<SHARERS>(part);
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention_d_queries(T *d_q, QueryTerms *terms, FineLse *fine, const T *out, const R *lse,
                    const R *d_lse, i64 query_total, const T *q, i64 q_row_stride,
                    i64 q_head_stride, const T *k, i64 k_row_stride, i64 k_head_stride, const T *v,
                    i64 v_row_stride, i64 v_head_stride, const T *d_out, i64 d_out_row_stride,
                    i64 d_out_head_stride, const i64 *q_offsets, const i64 *k_offsets, i64 items,
                    int heads, int group, double scale, Limits limits) {
  __shared__ struct { Rows q, k, v, d_out; } item;
  auto locate = [&](Part s, Order queries, Order keys) {
    item = {rows_of(queries, q, q_row_stride, q_head_stride, s.q_start, s.head),
            rows_of(keys, k, k_row_stride, k_head_stride, s.k_start, s.head / group),
            rows_of(keys, v, v_row_stride, v_head_stride, s.k_start, s.head / group),
            rows_of(queries, d_out, d_out_row_stride, d_out_head_stride, s.q_start, s.head)};
  };
  auto work = [&](const Sweep &sweep) {
    const Walker<Held<HEAD>::ROW_BYTES + Held<VALUE_HEAD>::ROW_BYTES,
                 TILE * (Keys::ROW_BYTES + Values::ROW_BYTES)> warp{sweep};
    Held<HEAD> queries{warp.held()};
    Held<VALUE_HEAD> d_outs{queries.base + WARP_ROWS * queries.ROW_BYTES};
    auto keys = [](u8 *stage) { return Keys{stage}; };
    auto values = [](u8 *stage) { return Values{stage + TILE * Keys::ROW_BYTES}; };
    FineTerms own[THREAD_ROWS];
    UNROLL for (QueryTerms &query : own) query = QueryTerms::blind();
    Gauge gauge{sweep, own};
    Sums<HEAD> sums;
    R d_lses[THREAD_ROWS] = {}, totals[THREAD_ROWS] = {};  // The latter are of d_scores.
    bool is_rehearsal = RECENTRE && scorer.threshold && sweep.block_sees.size() <= TILE;
    auto slot_of = [&](int place) { return sweep.head * query_total + sweep.q_start + place; };
    auto leave_terms = [&](int m) {
      if (threadIdx.x % SHARERS > 0 || thread_row(m) >= warp.rows_left()) return;
      terms[slot_of(warp.place(m))] = own[m];
      if (SCORED) fine[slot_of(warp.place(m))] = {own[m].pivot, own[m].remainder};
    };

    auto load_rows = [&] {
      queries.start_loading(item.q, warp.first_row(), warp.rows_left());
      d_outs.start_loading(item.d_out, warp.first_row(), warp.rows_left());
      const T *d_out_rows[THREAD_ROWS], *out_rows[THREAD_ROWS];
      R lses[THREAD_ROWS], dots[THREAD_ROWS] = {};
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        const i64 place = (sweep.q_start + warp.place(m)) * heads + sweep.head;
        lses[m] = lse[place], d_lses[m] = d_lse ? d_lse[place] : 0;
        d_out_rows[m] = item.d_out.at(warp.existing_row(m));
        out_rows[m] = out + place * VALUE_HEAD;
      }
      dot(d_out_rows, out_rows, dots);
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        gauge.read_lse(m, lses[m]), own[m].centre = dots[m] - d_lses[m];
        if (!SCORED) leave_terms(m);
      }
    };
    auto load_tile = [&](u8 *stage, int, int first, int count) {
      keys(stage).start_loading(item.k, first, count);
      values(stage).start_loading(item.v, first, count);
    };
    auto absorb = [&](u8 *stage, auto step) {
      Pairs<step.COLUMNS> weights, d_scores;
      weights.add(queries, keys(stage), step.in_tile);
      d_scores.add(d_outs, values(stage), step.in_tile);
      auto terms_of = [&](int m, int) { return own[m]; };
      if constexpr (SCORED) {
        Patch<step.COLUMNS> patch{sweep.head, warp.first_row(), step.first};
        warp.weigh_back(step, patch, weights, d_scores, terms_of, [&] {
          if (gauge.take(weights)) return;
          if (scorer.extra && !is_rehearsal) patch.template write<R>(scorer.extra, d_scores);
          if (RECENTRE) patch.for_each([&](int m, int n) { totals[m] += d_scores.at(m, n); });
        });
        if (gauge.is_on || is_rehearsal) return;
      } else {
        warp.weigh(step, weights, d_scores, terms_of);
      }
      sums.add(d_scores, keys(stage), step.in_tile, step.live, warp.scratch());
    };
    auto end_lap = [&] {
      if (gauge.end_lap()) return;
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        if (RECENTRE) own[m].centre += row_total<Pairs<STEP>::LANES>(totals[m]) - d_lses[m];
        totals[m] = 0;
        if (!is_rehearsal) leave_terms(m);
      }
      is_rehearsal = false;
    };
    auto hold_rows = [&] { queries.hold(), d_outs.hold(), gauge.start(); };
    warp.walk(1 + is_rehearsal, load_rows, hold_rows, load_tile, absorb, Nothing{}, end_lap);

    if (warp.rows_left() <= 0) return;
    const bool needs_repair = sums.needs_repair(warp.rows_left());
    warp.write(sums, d_q, sweep.q_start, heads,
               [&](R sum, int m, int) { return own[m].saw_a_key() ? sum * R(scale) : 0; });

    if (!needs_repair) return;
    repair_rows(sweep.geometry, warp.first_row(), [&](int query) {
      const int place = item.q.place(query);
      const QueryTerms left = terms[slot_of(place)];
      QuerySums<HEAD> sums;
      auto add = [&](Pair pair, R weight, int first) {
        const T *value = item.v.at(first + lane_number());
        sums.row.add(pair.d_score(weight, item.d_out.at(query), value, left.centre), item.k, first);
      };
      if (!sums.walk(sweep.geometry, sweep.head, query, warp.columns(), item.q, item.k, sweep.scale,
                     !left.awaits_repair(), add)) return;
      if (left.awaits_repair() && lane_number() == 0) {
        fine[slot_of(place)] = {sums.softmax.top, log_base_two(sums.softmax.sum)};
      }
      const R factor = R(scale) * reciprocal(sums.softmax.sum);
      sums.row.write(d_q + ((sweep.q_start + place) * heads + sweep.head) * HEAD,
                     [&](R sum, int) { return sum * factor; });
    });
  };
  for_each_sweep<false>({q_offsets, k_offsets, items, heads}, scale, limits, locate, work);
}
