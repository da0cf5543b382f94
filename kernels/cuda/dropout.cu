// Dropout. The mask follows from the seed and each element's place, so it is never stored.
//
// Defines: those of elementwise.cuh.
#include "elementwise.cuh"

constexpr int WORDS = 4;

// Philox4x32-10, with the upper half of its counter zero.
INLINE Pack<u32, WORDS> philox(u64 counter, u64 key) {
  u32 a = counter, b = counter >> 32, c = 0, d = 0, key_low = key, key_high = key >> 32;
  UNROLL for (int round = 0; round < 10; round++) {
    const u64 of_a = u64(0xD2511F53u) * a, of_c = u64(0xCD9E8D57u) * c;
    a = u32(of_c >> 32) ^ b ^ key_low, b = of_c;
    c = u32(of_a >> 32) ^ d ^ key_high, d = of_a;
    key_low += 0x9E3779B9u, key_high += 0xBB67AE85u;
  }
  return {{a, b, c, d}};
}

extern "C" __global__ void __launch_bounds__(THREADS)
dropout(T *__restrict__ out, const T *__restrict__ x, i64 size, u64 threshold, double scale,
        u64 seed, const u64 *__restrict__ held_seed) {
  if (held_seed) seed = *held_seed;
  const Vector own = read_own(x, size);
  const u64 first = first_element();
  Pack<u32, WORDS> draws[(VECTOR + WORDS - 1) / WORDS];
  UNROLL for (int i = 0; i * WORDS < VECTOR; i++) draws[i] = philox(first / WORDS + i, seed);
  if (VECTOR < WORDS && first % WORDS) {  // Two threads share a draw, and this is the second.
    draws[0].at[0] = draws[0].at[2], draws[0].at[1] = draws[0].at[3];
  }
  write_own(out, size, [&](int i) {
    return draws[i / WORDS].at[i % WORDS] < threshold ? 0 : own[i] * R(scale);
  });
}
