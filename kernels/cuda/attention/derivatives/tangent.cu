// Attention's tangent, in one pass: a block holds queries and walks keys.
//
//   share = weight * scale * (t_q . k + q . t_k)
//   t_lse = sum of share
//   t_out = sum of (share * v + weight * t_v) - t_lse * out
//
// If SCORED, a score's tangent passes through the softcap and then gains the tangent of the bias,
// which is the scoring's `extra`. Dropout applies to both terms of the last sum.
//
// Macros: T, HEAD, VALUE_HEAD, SCORED, WARP_ROWS, TILE, STEP, MIN_BLOCKS.
#include "attention/derivatives/sweep.cuh"

typedef Walked<HEAD, TILE> Keys;
typedef Walked<VALUE_HEAD, TILE> Values;
constexpr int TILE_BYTES = TILE * (Keys::ROW_BYTES + Values::ROW_BYTES);
// A warp holds q and t_q. At the end that memory takes its rows of `out`, and then of `t_out`.
constexpr int HELD_ROW_BYTES =
    Held<HEAD>::ROW_BYTES + Held<(HEAD > VALUE_HEAD ? HEAD : VALUE_HEAD)>::ROW_BYTES;

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention_tangent(T *t_out, R *t_lse, const T *out, const R *lse, AttentionParams params) {
  const int heads = params.heads, group = params.group;
  __shared__ struct { Rows q, k, v, t_q, t_k, t_v, out; } item;
  auto locate = [&](Part s, Order queries, Order keys) {
    item = {rows_of(queries, params.q, s.q_start, s.head),
            rows_of(keys, params.k, s.k_start, s.head / group),
            rows_of(keys, params.v, s.k_start, s.head / group),
            rows_of(queries, params.t_q, s.q_start, s.head),
            rows_of(keys, params.t_k, s.k_start, s.head / group),
            rows_of(keys, params.t_v, s.k_start, s.head / group),
            rows_of(queries, {out, i64(heads) * VALUE_HEAD, VALUE_HEAD}, s.q_start, s.head)};
  };
  auto work = [&](const Sweep &sweep) {
    const Walker<HELD_ROW_BYTES, 2 * TILE_BYTES> warp{sweep};
    Held<HEAD> queries{warp.held()}, t_queries{queries.base + WARP_ROWS * queries.ROW_BYTES};
    // A stage is a tile of keys and values, and then one of their tangents.
    auto keys = [](u8 *tile) { return Keys{tile}; };
    auto values = [](u8 *tile) { return Values{tile + TILE * Keys::ROW_BYTES}; };
    auto place = [&](int m) { return (sweep.q_start + warp.place(m)) * heads + sweep.head; };
    HeldQueries own{sweep};
    bool is_only_masked = false;  // So that `masked_derivative` will do.
    PerRow totals = {};
    OutputTile<VALUE_HEAD> sums;

    auto load_rows = [&] {
      queries.start_loading(item.q, warp.first_row(), warp.rows_left());
      t_queries.start_loading(item.t_q, warp.first_row(), warp.rows_left());
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) own.set_lse(m, lse[place(m)]);
    };
    auto load_tile = [&](u8 *tile, int, int first, int count) {
      u8 *t_tile = tile + TILE_BYTES;
      keys(tile).start_loading(item.k, first, count);
      values(tile).start_loading(item.v, first, count);
      keys(t_tile).start_loading(item.t_k, first, count);
      values(t_tile).start_loading(item.t_v, first, count);
    };
    auto absorb = [&](u8 *tile, auto step) {
      u8 *t_tile = tile + TILE_BYTES;
      ScoreTile<step.COLUMNS> weights, shares;
      weights.add(queries, keys(tile), step.in_tile);
      shares.add(t_queries, keys(tile), step.in_tile);
      shares.add(queries, keys(t_tile), step.in_tile);
      auto terms_of = [&](int m, int) { return own[m]; };
      if constexpr (SCORED) {
        Patch<step.COLUMNS> patch{sweep.head, warp.first_row(), step.first};
        if (is_only_masked) {
          for_each(shares, [&](R &x, int, int) { x *= R(params.scale); });
          warp.masked_derivative(step, patch, weights, shares, terms_of);
          row_sum(totals, shares);
        } else {
          warp.scored_weights(step, patch, weights, terms_of);
          if (own.refine(weights)) return;
          for_each(shares, [&](R &x, int m, int n) {
            x *= R(params.scale) * patch.d_softcap.at(m, n);
          });
          if (scorer.extra) patch.add_from(scorer.extra, shares);
          for_each(shares, [&](R &x, int m, int n) {
            x = patch.is_hidden(m, n) ? 0 : weights.at(m, n) * x;
          });
          row_sum(totals, shares);
          patch.drop(shares), patch.drop(weights);
        }
      } else {
        warp.softmax_derivative(step, weights, shares, terms_of);
        for_each(shares, [&](R &x, int, int) { x *= R(params.scale); });
        row_sum(totals, shares);
      }
      sums.add(shares, values(tile), step.in_tile, step.live, warp.scratch());
      sums.add(weights, values(t_tile), step.in_tile, step.live, warp.scratch());
    };
    auto hold_rows = [&] {
      queries.hold(), t_queries.hold(), own.start();
      is_only_masked = warp.has_only_a_mask() && !own.is_refining;
    };
    warp.walk(1, load_rows, hold_rows, load_tile, absorb, Nothing{}, [&] { own.end_lap(); });

    if (warp.rows_left() <= 0) return;
    const bool is_spoilt = needs_repair(sums, warp.rows_left());
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      totals[m] = sum_over_lanes<ScoreTile<STEP>::LANES>(totals[m]);
      if (threadIdx.x % ROW_LANES == 0 && thread_row(m) < warp.rows_left()) {
        t_lse[place(m)] = own[m].saw_a_key() ? totals[m] : 0;
      }
    }
    const Held<VALUE_HEAD> outs{warp.held()};
    __syncwarp();
    outs.start_loading(item.out, warp.first_row(), warp.rows_left());
    await_copies();
    __syncwarp();
    warp.write(sums, t_out, sweep.q_start, heads, [&](R sum, int m, int feature) {
      const R result = times_kept_scale(sum) - totals[m] * outs.number(thread_row(m), feature);
      return own[m].saw_a_key() ? result : 0;
    });

    if (!is_spoilt) return;
    repair_rows(sweep.geometry, warp.first_row(), [&](int query) {
      const i64 place = (sweep.q_start + item.q.place(query)) * heads + sweep.head;
      QuerySums<VALUE_HEAD> sums;
      auto add = [&](Pair pair, R weight, int first) {
        R share = 0;
        if (const int key = first + lane_number(); !pair.is_hidden()) {
          share = dot_product<HEAD>(item.t_q.at(query), item.k.at(key)) +
                  dot_product<HEAD>(item.q.at(query), item.t_k.at(key));
          share *= R(params.scale) * pair.d_softcap;
          if (SCORED && scorer.extra) share += scorer.extra.read<R>(sweep.head, query, key);
          share *= weight;
        }
        sums.total += share;
        sums.row.add(share * pair.kept, item.v, first);
        sums.row.add(weight * pair.kept, item.t_v, first);
      };
      if (!sums.walk(sweep.geometry, sweep.head, query, warp.columns(), item.q, item.k, sweep.scale,
                     !is_coarse(lse[place]), add)) return;
      const R inverse = reciprocal(sums.softmax.row_sum), total = sums.total * inverse;
      if (lane_number() == 0) t_lse[place] = total;
      sums.row.write(t_out + place * VALUE_HEAD, [&](R sum, int feature) {
        return sum * inverse - total * widen(item.out.at(query)[feature]);
      });
    });
  };
  for_each_sweep<false>(params, locate, work);
}
