// The second pass of attention's backward: a block holds keys and walks queries, in one lap for
// each query head of its GQA group. Scores are computed transposed, ready for the next product.
//
//   d_v = sum of weight * d_out
//   d_k = scale * sum of d_score * q
//
// `terms`, `fine` and d_score are those of d_queries.cu. If the scoring has an `extra`,
// that gets the gradients of each key's final scores, summed over the queries of each head.
// D_K and D_V say which results to write, since the widest heads have registers for only one.
//
// Macros: T, HEAD, VALUE_HEAD, SCORED, WARP_ROWS, TILE, STEP, D_K, D_V, MIN_BLOCKS.
#include "attention/derivatives/sweep.cuh"

typedef Walked<HEAD, TILE> Queries;
typedef Walked<VALUE_HEAD, TILE> DOuts;
constexpr int TILE_BYTES = TILE * (Queries::ROW_BYTES + DOuts::ROW_BYTES);
constexpr int TERM_BYTES = TILE * (sizeof(QueryTerms) + (SCORED ? sizeof(FineLse) : 0));

// Thread i loads the QueryTerms or the FineLse of column i. Past `count`, they are those of a query
// that sees no key.
template <class Terms>
INLINE void start_loading_terms(Terms *to, const Terms *from, Order order, int first, int count) {
  const int i = threadIdx.x;
  if (i < count) start_copy<sizeof(Terms)>(to + i, in_global(from) + order.place(first + i));
  else to[i] = {infinity<R>(), 0};
}

// Whether test(column) holds anywhere in the tile. The whole warp must call this.
template <class Test> INLINE bool any_column(Test test) {
  bool found = false;
  UNROLL for (int first = 0; first < TILE; first += WARP) {
    found |= test((first + threadIdx.x % WARP) % TILE);
  }
  return __any_sync(ALL_LANES, found);
}

// Zeroes the rows of the queries that see no key, so that a NaN in them calls for no repair. A band
// never walks those, but a mask can hide all keys from any query. Every warp finds the same ones.
INLINE void clear_keyless_rows(Queries queries, DOuts d_outs, const QueryTerms *terms, int count) {
  auto is_keyless = [&](int row) { return row < min(count, TILE) && !terms[row].saw_a_key(); };
  if (!any_column(is_keyless)) return;
  auto clear = [&](u8 *rows, int row_bytes) {
    NO_UNROLL for (int i = 16 * threadIdx.x; i < TILE * row_bytes; i += 16 * THREADS) {
      if (is_keyless(i / row_bytes)) store_shared(rows + i, Pack<u8, 16>{});
    }
  };
  clear(queries.base, queries.ROW_BYTES), clear(d_outs.base, d_outs.ROW_BYTES);
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention_d_keys(T *d_k, T *d_v, const QueryTerms *terms, const FineLse *fine,
                 AttentionParams params) {
  const int group = params.group;
  __shared__ struct {
    Rows q, k, v, d_out;  // The queries' are those of the first head in the group.
    const QueryTerms *terms;
  } item;
  auto locate = [&](Part s, Order queries, Order keys) {
    item = {rows_of(queries, params.q, s.q_start, s.head * group),
            rows_of(keys, params.k, s.k_start, s.head),
            rows_of(keys, params.v, s.k_start, s.head),
            rows_of(queries, params.d_out, s.q_start, s.head * group),
            terms + s.head * group * params.query_total + s.q_start};
  };
  auto work = [&](const Sweep &sweep) {
    const Walker<Held<HEAD>::ROW_BYTES + Held<VALUE_HEAD>::ROW_BYTES, TILE_BYTES + TERM_BYTES> warp{
        sweep};
    Held<HEAD> keys{warp.held()};
    Held<VALUE_HEAD> values{keys.base + WARP_ROWS * keys.ROW_BYTES};
    auto queries = [](u8 *stage) { return Queries{stage}; };
    auto d_outs = [](u8 *stage) { return DOuts{stage + TILE * Queries::ROW_BYTES}; };
    auto tile_terms = [](u8 *stage) { return reinterpret_cast<QueryTerms *>(stage + TILE_BYTES); };
    auto tile_fine = [&](u8 *stage) {
      return reinterpret_cast<FineLse *>(tile_terms(stage) + TILE);
    };
    auto terms_in = [&](int lap) { return item.terms + lap * params.query_total; };
    auto fine_in = [&](int lap) { return fine + (terms_in(lap) - terms); };
    OutputTile<HEAD> key_sums;
    OutputTile<VALUE_HEAD> value_sums;
    // Only if SCORED: the lap's head, its sums for `extra`, and the pairs of a `Patch` that were
    // hidden in every step.
    int head = SCORED ? sweep.head * group : 0;
    PerRow bias_sums = {};
    u32 never_seen = ~0u;
    bool is_only_masked = false;  // So that `masked_derivative` will do for this tile.

    auto load_rows = [&] {
      keys.start_loading(item.k, warp.first_row(), warp.rows_left());
      if (D_K) values.start_loading(item.v, warp.first_row(), warp.rows_left());
    };
    auto hold_rows = [&] {
      keys.hold();
      if (D_K) values.hold();
    };
    auto load_tile = [&](u8 *stage, int lap, int first, int count) {
      queries(stage).start_loading(item.q.moved(lap * params.q.head_stride), first, count);
      d_outs(stage).start_loading(item.d_out.moved(lap * params.d_out.head_stride), first, count);
      static_assert(TILE <= THREADS);
      if (threadIdx.x >= TILE) return;
      start_loading_terms(tile_terms(stage), terms_in(lap), item.q, first, count);
      if (SCORED) start_loading_terms(tile_fine(stage), fine_in(lap), item.q, first, count);
    };
    auto absorb = [&](u8 *stage, auto step) {
      ScoreTile<step.COLUMNS> weights, d_scores;
      const auto q = queries(stage).operands();
      const auto d_out = d_outs(stage).operands();
      weights.add(keys, q, step.in_tile);
      if (D_K) d_scores.add(values, d_out, step.in_tile);
      const QueryTerms *columns = tile_terms(stage) + step.in_tile;
      auto terms_of = [&](int, int n) {
        const int column = weights.thread_column(n);
        const R remainder = SCORED ? tile_fine(stage)[step.in_tile + column].remainder : 0;
        return FineTerms{columns[column], remainder};
      };
      if constexpr (SCORED) {
        Patch<step.COLUMNS, true> patch{head, warp.first_row(), step.first};
        if (is_only_masked) {
          warp.masked_derivative(step, patch, weights, d_scores, terms_of);
        } else {
          warp.scored_backward(step, patch, weights, d_scores, terms_of, [&] {
            if (D_K) row_sum(bias_sums, d_scores);
          });
        }
        never_seen &= patch.hidden;
      } else {
        warp.softmax_derivative(step, weights, d_scores, terms_of);
      }
      if (D_V) value_sums.add(weights, d_out, step.in_tile, step.live, warp.scratch());
      if (D_K) key_sums.add(d_scores, q, step.in_tile, step.live, warp.scratch());
    };
    auto prepare = [&](u8 *stage, int count) {
      const QueryTerms *own = tile_terms(stage);
      is_only_masked = warp.has_only_a_mask();
      // One test rules out both a coarse lse and a query that sees no key.
      if (!any_column([&](int i) { return fabs(own[i].lse) > LARGEST_FINE_LSE; })) return;
      is_only_masked &= !any_column([&](int i) { return is_coarse(own[i].lse); });
      clear_keyless_rows(queries(stage), d_outs(stage), own, count);
    };
    auto end_lap = [&] {
      if (D_K && scorer.extra) {
        UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
          const R total = sum_over_lanes<ScoreTile<STEP>::LANES>(bias_sums[m]);
          bias_sums[m] = 0;
          if (threadIdx.x % ROW_LANES > 0 || thread_row(m) >= warp.rows_left()) continue;
          *scorer.extra.at<R>(head, 0, warp.place(m)) = total;
        }
      }
      head++;
    };
    warp.walk(group, load_rows, hold_rows, load_tile, absorb, prepare, end_lap);

    if (warp.rows_left() <= 0) return;
    if (SCORED && sweep.block_sees.is_empty()) {
      if (D_K) warp.template write_zeros<HEAD>(d_k, sweep.k_start, params.key_heads);
      if (D_V) warp.template write_zeros<VALUE_HEAD>(d_v, sweep.k_start, params.key_heads);
      return;
    }
    const bool is_spoilt = (D_K && needs_repair(key_sums, warp.rows_left())) ||
                           (D_V && needs_repair(value_sums, warp.rows_left()));
    // A key that no query sees gets 0, whatever the queries beside it held.
    if constexpr (SCORED) {
      UNROLL for (int i = 1; i < ROW_LANES; i *= 2) never_seen &= shuffle_xor(never_seen, i);
    }
    bool is_seen[THREAD_ROWS];
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      if constexpr (SCORED) is_seen[m] = ~never_seen & Patch<GRAIN>::bits_of_row(m);
      else is_seen[m] = !sweep.geometry.sees_nothing(warp.existing_row(m));
    }
    auto times = [&](R factor) {
      return [&, factor](R sum, int m, int) { return is_seen[m] ? sum * factor : 0; };
    };
    const int heads = params.key_heads;
    if (D_K) warp.write(key_sums, d_k, sweep.k_start, heads, times(params.scale));
    if (D_V) warp.write(value_sums, d_v, sweep.k_start, heads, times(times_kept_scale(1)));

    if (!is_spoilt) return;
    repair_rows(sweep.geometry, warp.first_row(), [&](int key) {
      RowSum<HEAD> key_sum;
      RowSum<VALUE_HEAD> value_sum;
      const Range seen = warp.columns();
      NO_UNROLL for (int lap = 0; lap < group; lap++) {
        const Rows q = item.q.moved(lap * params.q.head_stride);
        const Rows d_out = item.d_out.moved(lap * params.d_out.head_stride);
        NO_UNROLL for (int first = seen.begin; first < seen.end; first += WARP) {
          const int query = first + lane_number();
          const R dot = dot_as_in_tiles([&](int i) { return q.at(min(first + i, seen.end - 1)); },
                                        [&](int) { return item.k.at(key); });
          Pair pair;
          if (query < seen.end && sweep.geometry.sees(key, query)) {
            pair.set_score(sweep.head * group + lap, query, key, dot, sweep.scale);
          }
          R weight = 0, d_score = 0;
          if (!pair.is_hidden()) {
            const QueryTerms own = in_global(terms_in(lap))[q.place(query)];
            const bool has_fine = SCORED || own.awaits_repair();
            const FineLse lse = has_fine ? fine_in(lap)[q.place(query)] : FineLse{own.lse, 0};
            weight = weight_of((pair.score - lse.lse) - lse.remainder);
            if (D_K) d_score = pair.d_score(weight, d_out.at(query), item.v.at(key), own.delta);
          }
          if (D_K) key_sum.add(d_score, q, first);
          if (D_V) value_sum.add(weight * pair.kept, d_out, first);
          if ((!D_K || key_sum.is_all_nan()) && (!D_V || value_sum.is_all_nan())) return;
        }
      }
      const i64 place = (sweep.k_start + item.k.place(key)) * heads + sweep.head;
      if (D_K) key_sum.write(d_k + place * HEAD, [&](R sum, int) { return sum * R(params.scale); });
      if (D_V) value_sum.write(d_v + place * VALUE_HEAD, [](R sum, int) { return sum; });
    });
  };
  for_each_sweep<true>(params, locate, work);
}
