// GELU, VECTOR elements to a thread.
//
// Defines: T, THREADS, VECTOR, APPROXIMATE.
#include "numbers.cuh"

typedef Real<T> R;

INLINE T gelu_of(T value) {
  const R x = widen(value);
  if constexpr (APPROXIMATE) {
    // (1 + tanh(u)) / 2 is the logistic function of 2u, which does not cancel for negative u.
    const R u = R(0.7978845608028654) * x * (1 + R(0.044715) * x * x);
    return narrow<T>(x / (1 + exponential(-2 * u)));
  } else {
    return narrow<T>(R(0.5) * x * (1 + erf(x * R(0.7071067811865476))));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
gelu(T *__restrict__ out, const T *__restrict__ x, i64 size) {
  const i64 at = (i64(blockIdx.x) * THREADS + threadIdx.x) * VECTOR;
  if (at + VECTOR <= size) {
    Pack<T, VECTOR> v = load<VECTOR>(x + at);
    UNROLL for (T &value : v.at) value = gelu_of(value);
    store(out + at, v);
  } else {
    _Pragma("unroll 1")
    for (i64 i = at; i < size; i++) out[i] = gelu_of(x[i]);
  }
}
