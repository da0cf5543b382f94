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
  } else if constexpr (is_half<T>) {
    // erfc would take longer than the memory does. This is a minimax fit of the base-2 log of the
    // normal tail; the tail is then good to 4e-6 of itself up to 4, and falls steadily after.
    constexpr float FIT[] = {-1.6018935e-6f, 5.7523076e-5f, -9.0273829e-4f, 8.4141748e-3f,
                             -5.3796465e-2f, -0.45860495f,  -1.1512008f,    -1};
    float log_tail = FIT[0];
    UNROLL for (int i = 1; i < 8; i++) log_tail = log_tail * fabsf(x) + FIT[i];
    const float tail = power_of_two(log_tail);
    return narrow<T>(x * (x < 0 ? tail : 1 - tail));
  } else {
    return narrow<T>(R(0.5) * x * erfc(x * R(-0.7071067811865476)));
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
