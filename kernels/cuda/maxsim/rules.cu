// MaxSim's derivatives, from its matches. Each element of a result has one owner, which sums its
// terms in a fixed order. Warps work alone, each on a *strip* of STRIP features.
// Macros: T, THREADS, STRIP, WARP_ROWS.
#include "maxsim/match.cuh"
#include "common/search.cuh"

INLINE i64 warp_number() { return i64(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP; }

INLINE i64 item_of(i64 row, const i64 *offsets, i64 items) {
  return last_item_up_to<WARP>(row, items, [&](i64 item) { return offsets[item]; });
}

// A weighted sum of rows, in STRIP of their features.
struct Strip {
  i64 first, features;
  R sums[STRIP / WARP] = {};

  INLINE i64 feature(int i) const { return first + i * WARP + threadIdx.x % WARP; }
  INLINE void add(R weight, const T *row) {
    UNROLL for (int i = 0; i < STRIP / WARP; i++) {
      if (feature(i) < features) sums[i] += weight * widen(row[feature(i)]);
    }
  }
  template <class X> INLINE void write(X *row) const {
    UNROLL for (int i = 0; i < STRIP / WARP; i++) {
      if (feature(i) < features) row[feature(i)] = narrow<X>(sums[i]);
    }
  }
};

// A warp takes one strip of one query row, and one of `splits` shares of that query's pairs.
// `partials` is (splits, rows, features).
extern "C" __global__ void __launch_bounds__(THREADS, 1)
query_gradient(const T *__restrict__ queries, const T *__restrict__ documents,
               const i64 *__restrict__ query_offsets, const i64 *__restrict__ document_offsets,
               const i64 *__restrict__ candidates, const Match *__restrict__ found,
               const i64 *__restrict__ match_offsets, i64 features,
               const i64 *__restrict__ pair_offsets, const R *__restrict__ grad,
               R *__restrict__ partials, i64 query_count, i64 rows, i64 splits) {
  const i64 strips = (features + STRIP - 1) / STRIP;
  const i64 row = warp_number() / strips % rows, split = warp_number() / strips / rows;
  if (split >= splits) return;
  const i64 query = item_of(row, query_offsets, query_count), stop = pair_offsets[query + 1];
  Strip strip = {warp_number() % strips * STRIP, features};
  for (i64 base = pair_offsets[query] + split * WARP; base < stop; base += splits * WARP) {
    // Each lane looks up a pair, so that the warp waits once for 32 of them.
    const i64 pair = base + threadIdx.x % WARP, place = row - query_offsets[query];
    const Match own = pair < stop ? found[match_offsets[pair] + place] : Match{};
    const i64 *bounds = document_offsets + (own.ties ? candidates[pair] : 0);
    const i64 start = bounds[0];
    const int length = own.ties ? bounds[1] - start : 0;
    const R share = own.ties ? grad[pair] / own.ties : 0;
    for_each_lane(own.ties, [&](int lane) {
      const R weight = shuffle(share, lane);
      for_each_tie({shuffle(own.first, lane), shuffle(own.ties, lane)}, queries + row * features,
                   documents + shuffle(start, lane) * features, shuffle(length, lane), features,
                   [&](const T *best) { strip.add(weight, best); });
    });
  }
  strip.write(partials + (split * rows + row) * features);
}

// A warp takes one strip of WARP_ROWS document rows. For each it goes through the matches of the
// pairs that have its document, and adds the query rows that chose it.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
document_gradient(const T *__restrict__ queries, const T *__restrict__ documents,
                  const i64 *__restrict__ query_offsets, const i64 *__restrict__ document_offsets,
                  const i64 *__restrict__ owners, const Match *__restrict__ found,
                  const i64 *__restrict__ match_offsets, i64 features,
                  const i64 *__restrict__ uses, const i64 *__restrict__ use_offsets,
                  const R *__restrict__ grad, T *__restrict__ out, i64 document_count, i64 rows) {
  const i64 strips = (features + STRIP - 1) / STRIP, first_row = warp_number() / strips * WARP_ROWS;
  i64 item = 0, start = 0, stop = 0;
  NO_UNROLL for (i64 row = first_row; row < min(first_row + WARP_ROWS, rows); row++) {
    if (row >= stop) {
      item = item_of(row, document_offsets, document_count);
      start = document_offsets[item], stop = document_offsets[item + 1];
    }
    const int place = row - start;
    Strip strip = {warp_number() % strips * STRIP, features};
    for (i64 use = use_offsets[item]; use < use_offsets[item + 1]; use++) {
      const i64 pair = uses[use], first = match_offsets[pair];
      const i64 count = match_offsets[pair + 1] - first, query_start = query_offsets[owners[pair]];
      for (i64 base = 0; base < count; base += WARP) {
        const i64 i = base + threadIdx.x % WARP;
        const Match own = i < count ? found[first + i] : Match{};
        const bool may_choose = own.ties > 1 ? own.first <= place : own.ties && own.first == place;
        for_each_lane(may_choose, [&](int lane) {
          const T *query = queries + (query_start + base + lane) * features;
          const i64 best = start + shuffle(own.first, lane);
          if (best == row || is_tie(dot(query, documents + row * features, features),
                                    dot(query, documents + best * features, features))) {
            strip.add(grad[pair] / shuffle(own.ties, lane), query);
          }
        });
      }
    }
    strip.write(out + row * features);
  }
}

// A warp takes one pair.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
score_tangent(const T *__restrict__ queries, const T *__restrict__ documents,
              const i64 *__restrict__ query_offsets, const i64 *__restrict__ document_offsets,
              const i64 *__restrict__ candidates, const Match *__restrict__ found,
              const i64 *__restrict__ match_offsets, i64 features, const i64 *__restrict__ owners,
              const R *__restrict__ t_queries, const T *__restrict__ t_documents,
              R *__restrict__ out, i64 pairs) {
  const i64 pair = warp_number();
  if (pair >= pairs) return;
  const i64 first = match_offsets[pair], count = match_offsets[pair + 1] - first;
  R total = 0;
  for (i64 i = 0; i < count; i++) {
    const Match match = found[first + i];
    if (match.ties == 0) break;
    const i64 query = (query_offsets[owners[pair]] + i) * features;
    const i64 *bounds = document_offsets + candidates[pair];
    R sum = 0;
    auto add = [&](const T *best) {
      if (t_queries) sum += lane_dot(t_queries + query, best, features);
      if (t_documents) sum += lane_dot(queries + query, t_documents + (best - documents), features);
    };
    for_each_tie(match, queries + query, documents + bounds[0] * features, bounds[1] - bounds[0],
                 features, add);
    total += sum / match.ties;
  }
  total = warp_sum(total);
  if (threadIdx.x % WARP == 0) out[pair] = total;
}
