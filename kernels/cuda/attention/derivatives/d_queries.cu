// The first pass of attention's backward: a block holds queries and walks keys.
//
//   delta = d_out . out - d_lse
//   d_score = weight * (d_out . v - delta)
//   d_q = scale * sum of d_score * k
//
// It leaves each query's lse and delta in `terms`, which is (heads, queries), for d_keys.cu. Beside
// them, `fine` gets every lse if SCORED, and otherwise the coarse ones. If the scoring has an
// `extra`, that gets the gradient of each pair's final score.
//
// Macros: T, HEAD, VALUE_HEAD, ALIGNED, SCORED, WARP_ROWS, TILE, STEP, MIN_BLOCKS.
#include "attention/derivatives/sweep.cuh"

typedef Walked<HEAD, TILE> Keys;
typedef Walked<VALUE_HEAD, TILE> Values;

// `out` has been rounded to halves, so `delta` has an error, which dropout magnifies. But a query's
// d_scores must add up to its d_lse, and what they miss that by is the error. So the lap ends by
// correcting `delta`, and the keys' pass gets the corrected one.
//
// The error is largest for a query with few keys, where a lap is also cheap. So with dropout, a
// block that has a single tile first makes a dry run, to correct `delta` for d_q as well.
constexpr bool CORRECT_DELTA = SCORED && is_half<T>;

// The dot products of THREAD_ROWS pairs of value rows, by the lanes that share a query. All the
// rows go together, so that their loads overlap.
INLINE void dot(const T *(&a)[THREAD_ROWS], const T *(&b)[THREAD_ROWS], PerRow &dots) {
  constexpr int N = ALIGNED ? 16 / sizeof(T) : 1, TOGETHER = 8 / THREAD_ROWS;
  _Pragma("unroll TOGETHER")
  for (int first = 0; first < VALUE_HEAD; first += ROW_LANES * N) {
    const int i = first + threadIdx.x % ROW_LANES * N;
    if (VALUE_HEAD % (ROW_LANES * N) && i >= VALUE_HEAD) continue;
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      const Pack<T, N> x = load<N>(in_global(a[m]) + i), y = load<N>(b[m] + i);
      UNROLL for (int e = 0; e < N; e++) dots[m] += widen(x.at[e]) * widen(y.at[e]);
    }
  }
  UNROLL for (R &part : dots) part = sum_over_lanes<ROW_LANES>(part);
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention_d_queries(T *d_q, QueryTerms *terms, FineLse *fine, const T *out, const R *lse,
                    const R *d_lse, AttentionParams params) {
  const int heads = params.heads, group = params.group;
  __shared__ struct { Rows q, k, v, d_out; } item;
  auto locate = [&](Part s, Order queries, Order keys) {
    item = {rows_of(queries, params.q, s.q_start, s.head),
            rows_of(keys, params.k, s.k_start, s.head / group),
            rows_of(keys, params.v, s.k_start, s.head / group),
            rows_of(queries, params.d_out, s.q_start, s.head)};
  };
  auto work = [&](const Sweep &sweep) {
    const Walker<Held<HEAD>::ROW_BYTES + Held<VALUE_HEAD>::ROW_BYTES,
                 TILE * (Keys::ROW_BYTES + Values::ROW_BYTES)> warp{sweep};
    Held<HEAD> queries{warp.held()};
    Held<VALUE_HEAD> d_outs{queries.base + WARP_ROWS * queries.ROW_BYTES};
    auto keys = [](u8 *stage) { return Keys{stage}; };
    auto values = [](u8 *stage) { return Values{stage + TILE * Keys::ROW_BYTES}; };
    HeldQueries own{sweep};
    OutputTile<HEAD> sums;
    PerRow d_lses = {}, d_score_sums = {};
    bool is_dry_run = CORRECT_DELTA && scorer.dropout && sweep.block_sees.size() <= TILE;
    bool is_only_masked = false;  // So that `masked_derivative` will do.
    auto slot_of = [&](int row) { return sweep.head * params.query_total + sweep.q_start + row; };
    auto leave_terms = [&](int m) {
      if (threadIdx.x % ROW_LANES > 0 || thread_row(m) >= warp.rows_left()) return;
      terms[slot_of(warp.place(m))] = own[m];
      if (SCORED) fine[slot_of(warp.place(m))] = {own[m].lse, own[m].remainder};
    };

    auto load_rows = [&] {
      queries.start_loading(item.q, warp.first_row(), warp.rows_left());
      d_outs.start_loading(item.d_out, warp.first_row(), warp.rows_left());
      const T *d_out_rows[THREAD_ROWS], *out_rows[THREAD_ROWS];
      PerRow lses, dots = {};
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        const i64 place = (sweep.q_start + warp.place(m)) * heads + sweep.head;
        lses[m] = lse[place], d_lses[m] = d_lse ? d_lse[place] : 0;
        d_out_rows[m] = item.d_out.at(warp.existing_row(m));
        out_rows[m] = out + place * VALUE_HEAD;
      }
      dot(d_out_rows, out_rows, dots);
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        own.set_lse(m, lses[m]), own[m].delta = dots[m] - d_lses[m];
        if (!SCORED) leave_terms(m);
      }
    };
    auto load_tile = [&](u8 *stage, int, int first, int count) {
      keys(stage).start_loading(item.k, first, count);
      values(stage).start_loading(item.v, first, count);
    };
    auto absorb = [&](u8 *stage, auto step) {
      ScoreTile<step.COLUMNS> weights, d_scores;
      weights.add(queries, keys(stage), step.in_tile);
      d_scores.add(d_outs, values(stage), step.in_tile);
      auto terms_of = [&](int m, int) { return own[m]; };
      if constexpr (SCORED) {
        Patch<step.COLUMNS> patch{sweep.head, warp.first_row(), step.first};
        if (is_only_masked) {
          warp.masked_derivative(step, patch, weights, d_scores, terms_of);
          if (CORRECT_DELTA) row_sum(d_score_sums, d_scores);
        } else {
          warp.scored_backward(step, patch, weights, d_scores, terms_of, [&] {
            if (own.refine(weights)) return;
            if (scorer.extra && !is_dry_run) patch.template write<R>(scorer.extra, d_scores);
            if (CORRECT_DELTA) row_sum(d_score_sums, d_scores);
          });
          if (own.is_refining || is_dry_run) return;
        }
      } else {
        warp.softmax_derivative(step, weights, d_scores, terms_of);
      }
      sums.add(d_scores, keys(stage), step.in_tile, step.live, warp.scratch());
    };
    auto end_lap = [&] {
      if (own.end_lap()) return;
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        if (CORRECT_DELTA) {
          const R error = sum_over_lanes<ScoreTile<STEP>::LANES>(d_score_sums[m]) - d_lses[m];
          if (error == error) own[m].delta += error;  // A NaN is left to the repair.
        }
        d_score_sums[m] = 0;
        if (!is_dry_run) leave_terms(m);
      }
      is_dry_run = false;
    };
    auto hold_rows = [&] {
      queries.hold(), d_outs.hold(), own.start();
      is_only_masked = warp.has_only_a_mask() && !own.is_refining;
    };
    warp.walk(1 + is_dry_run, load_rows, hold_rows, load_tile, absorb, Nothing{}, end_lap);

    if (warp.rows_left() <= 0) return;
    // The keys' pass has other tiles, and may load these queries although nothing shows them.
    if (SCORED && sweep.block_sees.is_empty()) {
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) leave_terms(m);
    }
    const bool is_spoilt = needs_repair(sums, warp.rows_left());
    warp.write(sums, d_q, sweep.q_start, heads,
               [&](R sum, int m, int) { return own[m].saw_a_key() ? sum * R(params.scale) : 0; });

    if (!is_spoilt) return;
    repair_rows(sweep.geometry, warp.first_row(), [&](int query) {
      const int place = item.q.place(query);
      const QueryTerms left = terms[slot_of(place)];
      QuerySums<HEAD> sums;
      auto add = [&](Pair pair, R weight, int first) {
        const T *value = item.v.at(first + lane_number());
        sums.row.add(pair.d_score(weight, item.d_out.at(query), value, left.delta), item.k, first);
      };
      if (!sums.walk(sweep.geometry, sweep.head, query, warp.columns(), item.q, item.k, sweep.scale,
                     !left.awaits_repair(), add)) return;
      if (left.awaits_repair() && lane_number() == 0) {
        fine[slot_of(place)] = {sums.softmax.row_max, log_base_two(sums.softmax.row_sum)};
      }
      const R factor = R(params.scale) * reciprocal(sums.softmax.row_sum);
      sums.row.write(d_q + ((sweep.q_start + place) * heads + sweep.head) * HEAD,
                     [&](R sum, int) { return sum * factor; });
    });
  };
  for_each_sweep<false>(params, locate, work);
}
