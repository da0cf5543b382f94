// The random numbers of dropout.
#include "common/numbers.cuh"

// Philox4x32-10 of the counter (a, b, c, d).
INLINE Pack<u32, 4> philox(u32 a, u32 b, u32 c, u32 d, u64 key) {
  u32 key_low = key, key_high = key >> 32;
  UNROLL for (int round = 0; round < 10; round++) {
    const u64 of_a = u64(0xD2511F53u) * a, of_c = u64(0xCD9E8D57u) * c;
    a = u32(of_c >> 32) ^ b ^ key_low, b = of_c;
    c = u32(of_a >> 32) ^ d ^ key_high, d = of_a;
    key_low += 0x9E3779B9u, key_high += 0xBB67AE85u;
  }
  return {{a, b, c, d}};
}
