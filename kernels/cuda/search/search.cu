// Binary search of each item's queries among its keys. The queries are divided by merge path, and
// a thread takes one at a time. KEY and QUERY are the two element types.
//
// Macros: THREADS, KEY, QUERY.
#include "copy/pieces.cuh"

// The nearest double, and what the rounding left out. Their sum is exactly the number.
struct Exact {
  double nearest, rest = 0;

  template <class X> INLINE Exact(X x) {
    if constexpr (is_float<X>) {
      nearest = convert<double>(x);
    } else if constexpr (sizeof(X) < 8) {
      nearest = x;
    } else {
      const double high = x ^ (x & 0xffff), low = x & 0xffff;
      nearest = high + low;
      rest = low - (nearest - high);
    }
  }
};

// An exact a < b for any two types, in which NaN is the greatest. Subnormals count.
template <class A, class B> INLINE bool less(A a, B b) {
  if (a != a || b != b) return a == a;
  if constexpr (is_same<A, B>) {
    return greater(b, a);
  } else {
    const Exact x(a), y(b);
    return x.nearest < y.nearest || (x.nearest == y.nearest && x.rest < y.rest);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
segment_search(i64 *__restrict__ out, const KEY *__restrict__ keys,
               const i64 *__restrict__ key_offsets, const QUERY *__restrict__ queries,
               const i64 *offsets, i64 items, int right, int equal) {
  const Pieces pieces(MergePath{offsets, 1}, items);
  const Coord &first = pieces.span.first;
  for (int row = int(threadIdx.x) - pieces.lead; row < pieces.rows; row += THREADS) {
    if (row < 0) continue;
    const i64 item = first.item + pieces.of(row);
    const i64 start = key_offsets[item], length = key_offsets[item + 1] - start;
    const KEY *own = keys + start;
    const auto query = widen(queries[first.row + row]);
    const auto precedes = [&](i64 place) {
      return right ? !less(query, widen(own[place])) : less(widen(own[place]), query);
    };
    // The answer lies from `place` to `place + left`. The steps are the CPU's, so both devices
    // agree even if the keys are out of order.
    i64 place = 0;
    for (i64 left = length; left > 1; left -= left >> 1) {
      if (precedes(place + (left >> 1))) place += left >> 1;
    }
    if (length > 0) place += precedes(place);
    if (equal && (place == length || query != query || less(query, widen(own[place])))) place = -1;
    out[first.row + row] = place;
  }
}
