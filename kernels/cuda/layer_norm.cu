// Layer normalisation. A team of TEAM threads takes one row, and keeps its first HELD vectors
// each in registers, so that only very wide rows are read more than once.
//
// Defines: T, THREADS, TEAM (up to a warp, or the whole block), VECTOR, HELD.
#include "numbers.cuh"

typedef Real<T> R;
typedef Pack<T, VECTOR> Vector;

INLINE R team_sum(R x) {
  UNROLL for (int distance = 1; distance < TEAM && distance < WARP; distance *= 2) {
    x += exchange(x, distance);
  }
  if constexpr (TEAM > WARP) {
    __shared__ R of_warp[THREADS / WARP];
    __syncthreads();
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = x;
    __syncthreads();
    x = 0;
    UNROLL for (R part : of_warp) x += part;
  }
  return x;
}

// Without a count of blocks, the compiler spills registers in order to fit more of them.
extern "C" __global__ void __launch_bounds__(THREADS, sizeof(T) == 8 ? 2 : 4)
layer_norm(T *__restrict__ out, const T *__restrict__ x, const T *__restrict__ weight,
           const T *__restrict__ bias, i64 rows, i64 features, double eps) {
  constexpr int STEP = TEAM * VECTOR;
  const i64 row = i64(blockIdx.x) * (THREADS / TEAM) + threadIdx.x / TEAM;
  const i64 end = row < rows ? features : 0;  // A team with no row still joins the shuffles.
  const int first = threadIdx.x % TEAM * VECTOR;
  x += row * features, out += row * features;

  Vector held[HELD];
  UNROLL for (int i = 0; i < HELD; i++) {
    if (first + i * STEP < end) held[i] = load<VECTOR>(x + first + i * STEP);
  }
  auto for_each_vector = [&](auto visit) {
    UNROLL for (int i = 0; i < HELD; i++) {
      if (first + i * STEP < end) visit(held[i], first + i * STEP);
    }
    if constexpr (TEAM == THREADS) {
      for (i64 at = first + HELD * STEP; at < end; at += STEP) visit(load<VECTOR>(x + at), at);
    }
  };

  R sum = 0;
  for_each_vector([&](Vector v, i64) { UNROLL for (T value : v.at) sum += widen(value); });
  const R share = 1 / R(features), pivot = team_sum(sum) * share;
  // The pivot is the mean but for rounding, which the sum of the deviations recovers.
  R deviations = 0, squares = 0;
  for_each_vector([&](Vector v, i64) {
    UNROLL for (T value : v.at) {
      const R deviation = widen(value) - pivot;
      deviations += deviation, squares += deviation * deviation;
    }
  });
  const R residue = team_sum(deviations) * share;
  const R scale = rsqrt(fmax(team_sum(squares) * share - residue * residue, R(0)) + R(eps));

  for_each_vector([&](Vector v, i64 at) {
    const Vector gain = weight ? load<VECTOR>(weight + at) : Vector{};
    const Vector shift = bias ? load<VECTOR>(bias + at) : Vector{};
    UNROLL for (int i = 0; i < VECTOR; i++) {
      const R normal = (widen(v.at[i]) - pivot - residue) * scale;
      v.at[i] = narrow<T>(normal * (weight ? widen(gain.at[i]) : R(1)) + widen(shift.at[i]));
    }
    store(out + at, v);
  });
}
