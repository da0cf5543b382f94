// The slow way to attention's results, a row at a time, for a warp whose sums are not all finite.
//
// A product of tiles cannot leave a hidden pair out. It gives the pair a weight of 0, and 0 times
// NaN is NaN. Here such a pair is skipped. Each lane takes a column to make its weight, and then
// some features to add up the columns.
//
// Scores must have the bits that the tiles give them. An lse made by either way is subtracted from
// scores made by the other, and one last bit of a score of 1e8 is a factor of 3,000 in its weight.
//
// Defines: those of tiles.cuh, HEAD, VALUE_HEAD.
#include "attention/softmax.cuh"
#include "attention/tiles.cuh"

INLINE int lane_number() { return threadIdx.x % WARP; }

template <int SIZE> INLINE R dot_product(const T *a, const T *b) {
  constexpr int N = ALIGNED ? 16 / sizeof(T) : 1;
  R sum = 0;
  _Pragma("unroll 1")
  for (int i = 0; i < SIZE; i += N) {
    const Pack<T, N> x = load<N>(a + i), y = load<N>(b + i);
    UNROLL for (int e = 0; e < N; e++) sum = fma(widen(x.at[e]), widen(y.at[e]), sum);
  }
  return sum;
}

// Gives lane i the dot product of the rows query_at(i) and key_at(i), rounded as by `Pairs::add`.
// The whole warp must call it.
template <class QueryAt, class KeyAt> INLINE R dot_as_in_tiles(QueryAt query_at, KeyAt key_at) {
#if TENSOR_CORES
  auto two = [](const T *row, int feature) -> u32 {
    if (ALIGNED) return feature < HEAD ? *reinterpret_cast<const u32 *>(row + feature) : 0;
    auto one = [&](int i) -> u32 { return i < HEAD ? row[i].bits : 0; };
    return one(feature) | one(feature + 1) << 16;
  };
  // Eight pairs at a time lie on the diagonal of a product, in the top left quarter.
  const int row = lane_number() / SHARERS, own = lane_number() % 8;
  R dot = 0;
  _Pragma("unroll 1")
  for (int first = 0; first < WARP; first += 8) {
    const T *q = query_at(first + row), *k = key_at(first + row);
    Accumulator sums[2] = {};
    _Pragma("unroll 1")
    for (int d = 0; d < HEAD; d += 16) {
      const int i = d + 2 * (lane_number() % SHARERS);
      mma<T>(sums, {{two(q, i), 0, two(q, i + 8), 0}}, {{two(k, i), two(k, i + 8), 0, 0}});
    }
    const R found =
        __shfl_sync(ALL_LANES, row % 2 ? sums[0][1] : sums[0][0], SHARERS * own + own / 2);
    if (lane_number() == first + own) dot = found;
  }
  return dot;
#else
  return dot_product<HEAD>(query_at(lane_number()), key_at(lane_number()));
#endif
}

// One query and one key. A pair is hidden until it is scored.
struct Pair {
  R score = -infinity<R>(), cap_slope = 1;
  R kept = 1;  // Dropout's factor.

  INLINE bool is_hidden() const { return score == -infinity<R>(); }

  INLINE void rate(int head, int query, int key, R dot, R scale) {
    score = rounded_product(dot, scale);
    if constexpr (SCORED) {
      rescore_each(head, [&](auto visit) { visit(score, cap_slope, query, key); });
      kept = is_dropped(head, query, key) ? 0 : scorer.kept_scale;
    }
  }

  // The gradient of its scaled score, as in d_queries.cu.
  INLINE R d_score(R weight, const T *d_out, const T *v, R centre) const {
    if (is_hidden()) return 0;
    return weight * (kept * dot_product<VALUE_HEAD>(d_out, v) - centre) * cap_slope;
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
  INLINE void add(R weight, const Rows &from, int first) {
    _Pragma("unroll 1")
    for (int lane = 0; lane < WARP; lane++) {
      const R factor = __shfl_sync(ALL_LANES, weight, lane);
      if (factor == 0) continue;
      const T *row = from.at(first + lane);
      UNROLL for (int i = 0; i < COUNT; i++) at[i] = fma(factor, widen(row[feature(i)]), at[i]);
    }
  }

  // Then there is nothing to repair, and a computation that has diverged need not crawl.
  INLINE bool is_all_nan() const {
    bool all = true;
    UNROLL for (R sum : at) all &= sum != sum;
    return __all_sync(ALL_LANES, all);
  }

  // Writes finish(sum, feature).
  template <class X, class Finish> INLINE void write(X *to, Finish finish) const {
    UNROLL for (int i = 0; i < COUNT; i++) {
      if (i * WARP + lane_number() < SIZE) to[feature(i)] = narrow<X>(finish(at[i], feature(i)));
    }
  }
};

// One query's sums, about a running softmax of their own. So they need no lse.
template <int SIZE> struct QuerySums {
  RunningSoftmax softmax;
  RowSum<SIZE> row;
  R total = 0;  // Of any other weighted number.

  // Calls add(pair, weight, first) for each run of keys, of which this lane has first + its number.
  // Returns whether there is anything to write: a query that sees no key has its zeros already, and
  // one that `may_stop` has its NaN.
  template <class Add>
  INLINE bool walk(const Geometry &geometry, int head, int query, Range keys, const Rows &q,
                   const Rows &k, R scale, bool may_stop, Add add) {
    _Pragma("unroll 1")
    for (int first = keys.begin; first < keys.end; first += WARP) {
      const int key = first + lane_number();
      const R dot = dot_as_in_tiles([&](int) { return q.at(query); },
                                    [&](int i) { return k.at(min(first + i, keys.end - 1)); });
      Pair pair;
      if (key < keys.end && geometry.sees(query, key)) pair.rate(head, query, key, dot, scale);
      const R shrink = softmax.raise_top<WARP>(pair.score);
      UNROLL for (R &sum : row.at) sum *= shrink;
      total *= shrink;
      add(pair, softmax.weigh(pair.score), first);
      if (may_stop && row.is_all_nan()) return false;
    }
    softmax.sum = row_total<WARP>(softmax.sum), total = row_total<WARP>(total);
    // The vote tells the compiler that the whole warp branches alike on this.
    return __all_sync(ALL_LANES, softmax.saw_a_key());
  }
};

// Calls redo(row) on each of the warp's rows, once it has written its first results.
template <class Redo> INLINE void repair_rows(const Geometry &geometry, int first, Redo redo) {
  __syncwarp();
  _Pragma("unroll 1")
  for (int row = first; row < min(first + WARP_ROWS, geometry.rows); row++) redo(row);
}
