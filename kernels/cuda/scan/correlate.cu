// Correlation and convolution, item by item. A team of TEAM threads sums one result, in 64 bits.
// Neighbouring results read nearly the same values, so those come from the L1 cache.
//
// Macros: T, THREADS, TEAM.
#include "scan/item_of.cuh"

typedef Choose<is_float<T>, double, u64> Total;

template <class X> INLINE Total total_of(X x) {
  if constexpr (is_float<X>) return convert<double>(widen(x));
  else return x;
}

template <class X> INLINE X rounded(Total total) {
  if constexpr (is_float<X>) return narrow<X>(convert<Real<X>>(total));
  else return total;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
correlate(T *__restrict__ out, const T *__restrict__ x, const T *__restrict__ taps,
          const i64 *x_offsets, const i64 *tap_offsets, const i64 *offsets, const i64 *lags,
          i64 items, i64 rows, i64 shared_taps, int step) {
  static_assert(TEAM == 1 || TEAM == WARP || TEAM == THREADS);
  constexpr int RESULTS = THREADS / TEAM;
  // Two threads search for the block's first and last item, and the others only between those.
  __shared__ i64 ends[2];
  const i64 first_row = i64(blockIdx.x) * RESULTS;
  if (threadIdx.x < 2) {
    ends[threadIdx.x] = item_of(offsets, first_row + threadIdx.x * (RESULTS - 1), 0, items);
  }
  __syncthreads();
  const i64 row = first_row + threadIdx.x / TEAM;
  if (row >= rows) return;
  const i64 item = item_of(offsets, row, ends[0], ends[1] + 1);
  const i64 length = x_offsets[item + 1] - x_offsets[item];
  const i64 count = tap_offsets ? tap_offsets[item + 1] - tap_offsets[item] : shared_taps;
  const i64 place = row - offsets[item] + lags[item];
  x += x_offsets[item] + place;
  if (tap_offsets) taps += tap_offsets[item];

  // The taps that meet a value of the item.
  const i64 low = step > 0 ? -place : place - length + 1, high = min(low + length, count);
  Total total = 0;
  _Pragma("unroll 4")
  for (i64 k = max(low, i64(0)) + threadIdx.x % TEAM; k < high; k += TEAM) {
    total += total_of(x[step * k]) * total_of(taps[k]);
  }
  if constexpr (TEAM >= WARP) total = warp_sum(total);
  if constexpr (TEAM > WARP) {
    __shared__ Total of_warps[THREADS / WARP];
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = total;
    __syncthreads();
    total = warp_sum(threadIdx.x < THREADS / WARP ? of_warps[threadIdx.x] : 0);
  }
  if (threadIdx.x % TEAM == 0) out[row] = rounded<T>(total);
}
