// What a query row found in a document: see `Matches` in interface.py.
//
// A match names only the first of its best rows. The others are those whose `dot` with the query
// row is the same. They are counted that way too, so their shares always add up to 1.
//
// Macros: T.
#include "common/packed.cuh"

struct alignas(8) Match {
  int first, ties;
};

// A NaN beats any number, and ties with another.
INLINE bool beats(R a, R b) { return a > b || (a != a && b == b); }
INLINE bool is_tie(R a, R b) { return a == b || (a != a && b != b); }

// This lane's part of a dot product. The whole warp must call the functions from here on.
template <class A, class B> INLINE R lane_dot(const A *a, const B *b, i64 features) {
  R sum = 0;
  _Pragma("unroll 4")
  for (i64 i = threadIdx.x % WARP; i < features; i += WARP) {
    sum = fma(R(widen(a[i])), R(widen(b[i])), sum);
  }
  return sum;
}
INLINE R dot(const T *a, const T *b, i64 features) { return warp_sum(lane_dot(a, b, features)); }

// Calls visit(row) on the rows of `document` that tie with `match.first`, up to `match.ties`.
template <class Visit>
INLINE void for_each_tie(Match match, const T *query, const T *document, int length, i64 features,
                         Visit visit) {
  if (match.ties == 0) return;
  visit(document + match.first * features);
  if (match.ties == 1) return;
  const R best = dot(query, document + match.first * features, features);
  NO_UNROLL for (int row = match.first + 1; row < length && match.ties > 1; row++) {
    if (!is_tie(dot(query, document + row * features, features), best)) continue;
    visit(document + row * features);
    match.ties--;
  }
}

// Calls visit(lane) on each lane that votes, lowest first.
template <class Visit> INLINE void for_each_lane(bool votes, Visit visit) {
  NO_UNROLL for (u32 lanes = __ballot_sync(ALL_LANES, votes); lanes; lanes &= lanes - 1) {
    visit(__ffs(lanes) - 1);
  }
}
template <class X> INLINE X shuffle(X x, int lane) { return __shfl_sync(ALL_LANES, x, lane); }
