// The slow way to attention's results, a row at a time, for a warp whose sums are not all finite.
//
// A product of tiles cannot leave a hidden pair out. It gives the pair a weight of 0, and 0 times
// NaN is NaN. Here such a pair is skipped. Each lane first makes the weight of one column, and then
// sums some of the features over all 32 columns.
//
// Scores must have the very bits that the tiles give them, since an lse that was made in one way is
// subtracted from scores that were made in the other. For a score of 1e8, a difference in the last
// bit changes the weight by a factor of 3,000.
//
// Macros: T, HEAD, VALUE_HEAD, ALIGNED, SCORED, TENSOR_CORES, WARP_ROWS.
#include "attention/patch.cuh"
#include "attention/softmax.cuh"

INLINE int lane_number() { return threadIdx.x % WARP; }

template <int SIZE> INLINE R dot_product(const T *a, const T *b) {
  constexpr int N = ALIGNED ? 16 / sizeof(T) : 1;
  R sum = 0;
  NO_UNROLL for (int i = 0; i < SIZE; i += N) {
    const Pack<T, N> x = load<N>(a + i), y = load<N>(b + i);
    UNROLL for (int e = 0; e < N; e++) sum = fma(widen(x.at[e]), widen(y.at[e]), sum);
  }
  return sum;
}

// Gives lane i the dot product of the rows query_at(i) and key_at(i), rounded as in a ScoreTile.
// The whole warp must call it.
template <class QueryAt, class KeyAt> INLINE R dot_as_in_tiles(QueryAt query_at, KeyAt key_at) {
#if TENSOR_CORES
  auto two = [](const T *row, int feature) -> u32 {
    if (ALIGNED) return feature < HEAD ? *reinterpret_cast<const u32 *>(row + feature) : 0;
    auto one = [&](int i) -> u32 { return i < HEAD ? row[i].bits : 0; };
    return one(feature) | one(feature + 1) << 16;
  };
  // Eight pairs at a time lie on the diagonal of a product, in the top left quarter.
  const int row = lane_number() / ROW_LANES, own = lane_number() % 8;
  R dot = 0;
  NO_UNROLL for (int first = 0; first < WARP; first += 8) {
    const T *q = query_at(first + row), *k = key_at(first + row);
    Accumulator sums[2] = {};
    NO_UNROLL for (int d = 0; d < HEAD; d += 16) {
      const int i = d + 2 * (lane_number() % ROW_LANES);
      mma<T>(sums, {{two(q, i), 0, two(q, i + 8), 0}}, {{two(k, i), two(k, i + 8), 0, 0}});
    }
    const R found =
        __shfl_sync(ALL_LANES, row % 2 ? sums[0][1] : sums[0][0], ROW_LANES * own + own / 2);
    if (lane_number() == first + own) dot = found;
  }
  return dot;
#else
  return dot_product<HEAD>(query_at(lane_number()), key_at(lane_number()));
#endif
}

// One query and one key. A pair is hidden until it is scored.
struct Pair {
  R score = -infinity<R>(), d_softcap = 1;
  R kept = 1;  // Dropout's factor.

  INLINE bool is_hidden() const { return score == -infinity<R>(); }

  INLINE void set_score(int head, int query, int key, R dot, R scale) {
    score = rounded_product(dot, scale);
    if constexpr (SCORED) {
      scorer.apply([&](auto option) { option({score, d_softcap, head, query, key}); });
      kept = scorer.dropout(head, query, key);
    }
  }

  // The gradient of its scaled score, as in d_queries.cu.
  INLINE R d_score(R weight, const T *d_out, const T *v, R delta) const {
    if (is_hidden()) return 0;
    return weight * (kept * dot_product<VALUE_HEAD>(d_out, v) - delta) * d_softcap;
  }
};

// One row of SIZE features, dealt out to the lanes. The whole warp must call each method.
template <int SIZE> struct RowSum {
  static constexpr int COUNT = (SIZE + WARP - 1) / WARP;
  R at[COUNT] = {};

  // Spare lanes repeat the last feature.
  INLINE static int feature(int i) { return min(i * WARP + lane_number(), SIZE - 1); }

  // Adds the rows of `from` from `first` on, each times its lane's weight, unless that is 0.
  // A loop over the bits of a ballot would make ptxas guard the whole kernel against divergence.
  template <class Source> INLINE void add(R weight, const Source &from, int first) {
    NO_UNROLL for (int lane = 0; lane < WARP; lane++) {
      const R factor = __shfl_sync(ALL_LANES, weight, lane);
      if (factor == 0) continue;
      const T *row = from.at(first + lane);
      UNROLL for (int i = 0; i < COUNT; i++) at[i] = fma(factor, widen(row[feature(i)]), at[i]);
    }
  }

  // Such a row needs no repair. Stopping there keeps a run that has diverged from being slow too.
  INLINE bool is_all_nan() const {
    bool all = true;
    UNROLL for (R sum : at) all &= sum != sum;
    return __all_sync(ALL_LANES, all);
  }

  // Writes finish(sum, feature) for each of the `wanted` features.
  template <class X, class Finish>
  INLINE void write(X *to, Finish finish, Range wanted = {0, SIZE}) const {
    UNROLL for (int i = 0; i < COUNT; i++) {
      if (!wanted.covers(i * WARP + lane_number(), 1)) continue;
      to[feature(i)] = narrow<X>(finish(at[i], feature(i)));
    }
  }
};

// One query's sums. They have an online softmax of their own, so they need no lse.
template <int SIZE> struct QuerySums {
  OnlineSoftmax softmax;
  RowSum<SIZE> row;
  R total = 0;  // Of any other weighted number.

  // Calls add(pair, weight, first) for each run of 32 keys; lane i has key first + i. Returns false
  // if the first results can stand: the zeros of a query that sees no key, or, if `may_stop`, a row
  // that is NaN throughout.
  template <class Queries, class Keys, class Add>
  INLINE bool walk(const Geometry &geometry, int head, int query, Range keys, const Queries &q,
                   const Keys &k, R scale, bool may_stop, Add add) {
    NO_UNROLL for (int first = keys.begin; first < keys.end; first += WARP) {
      const int key = first + lane_number();
      const R dot = dot_as_in_tiles([&](int) { return q.at(query); },
                                    [&](int i) { return k.at(min(first + i, keys.end - 1)); });
      Pair pair;
      const bool is_seen = key < keys.end && geometry.sees(query, key);
      if (is_seen) pair.set_score(head_of(head, query), query_of(query), key, dot, scale);
      const R rescale = softmax.update_max<WARP>(pair.score);
      UNROLL for (R &sum : row.at) sum *= rescale;
      total *= rescale;
      add(pair, softmax.add(pair.score), first);
      if (may_stop && row.is_all_nan()) return false;
    }
    softmax.row_sum = sum_over_lanes<WARP>(softmax.row_sum), total = sum_over_lanes<WARP>(total);
    // The vote tells the compiler that the whole warp branches alike on this.
    return __all_sync(ALL_LANES, softmax.saw_a_key());
  }
};

// Calls redo(row) on each of the warp's rows, once it has written its first results.
template <class Redo> INLINE void repair_rows(const Geometry &geometry, int first, Redo redo) {
  __syncwarp();
  NO_UNROLL for (int row = first; row < min(first + WARP_ROWS, geometry.rows); row++) redo(row);
}
