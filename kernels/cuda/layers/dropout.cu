// Dropout. The mask follows from the seed and each element's index, so it is never stored.
// Macros: T, THREADS.
#include "layers/elementwise.cuh"
#include "common/philox.cuh"

constexpr int WORDS = 4;

extern "C" __global__ void __launch_bounds__(THREADS)
dropout(T *__restrict__ out, const T *__restrict__ x, i64 size, u64 threshold, double scale,
        u64 seed, const u64 *__restrict__ held_seed) {
  if (held_seed) seed = *held_seed;
  const Vector own = read_own(x, size);
  const u64 first = first_element();
  Pack<u32, WORDS> draws[(VECTOR + WORDS - 1) / WORDS];
  UNROLL for (int i = 0; i * WORDS < VECTOR; i++) {
    const u64 counter = first / WORDS + i;
    draws[i] = philox(counter, counter >> 32, 0, 0, seed);
  }
  if (VECTOR < WORDS && first % WORDS) {  // Two threads share a draw, and this is the second.
    draws[0].at[0] = draws[0].at[2], draws[0].at[1] = draws[0].at[3];
  }
  write_own(out, size, [&](int i) {
    return draws[i / WORDS].at[i % WORDS] < threshold ? 0 : own[i] * R(scale);
  });
}
