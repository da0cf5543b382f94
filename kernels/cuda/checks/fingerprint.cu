// Fingerprints of memory: each word is hashed with its position, and the hashes are added up.
// A block takes CHUNK bytes, with BATCH loads in flight in each thread. MESSAGE reports a change.
// Macros: THREADS, BATCH, CHUNK, MESSAGE.
#include "common/numbers.cuh"

constexpr int ACCESS = 16;

// Each step can be undone, as the multipliers are even, so no two words give one result.
INLINE u64 mixed(u64 word, int place) {
  constexpr u32 MULTIPLIERS[] = {0x85ebca6a, 0xc2b2ae34, 0x9e3779b0};
  u64 x = word + u32(place) * 0x1e3779b97f4a7c15ull;
  UNROLL for (u32 multiplier : MULTIPLIERS) {
    x ^= x >> 32;
    x += u64(u32(x)) * multiplier;
  }
  return x ^ x >> 32;
}

// The fingerprint of this block's chunk. Only the first thread has it.
INLINE u64 chunk_fingerprint(const u8 *data, i64 size) {
  const i64 start = i64(blockIdx.x) * CHUNK;
  const int count = min(size - start, i64(CHUNK));
  data += start;

  // Aligned accesses reach from `body` up to `rest`. The bytes around them are words of their own.
  const int body = min(int(-u64(data) % ACCESS), count);
  const int rest = body + ((count - body) & -ACCESS);
  const int edge = threadIdx.x + (threadIdx.x < body ? 0 : rest - body);
  u64 sum = edge < count ? mixed(data[edge], edge) : 0;
  constexpr int STEP = THREADS * ACCESS;
  NO_UNROLL for (int base = body + threadIdx.x * ACCESS; base < rest; base += BATCH * STEP) {
    Pack<u64, 2> words[BATCH] = {};
    UNROLL for (int i = 0, at = base; i < BATCH; i++, at += STEP) {
      if (at < rest) words[i] = load<2>(reinterpret_cast<const u64 *>(data + at));
    }
    UNROLL for (int i = 0, at = base; i < BATCH; i++, at += STEP) {
      sum += mixed(words[i].at[0], at) + mixed(words[i].at[1], at + 8);
    }
  }

  sum = warp_sum(sum);
  __shared__ u64 of_warp[THREADS / WARP];
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = sum;
  __syncthreads();
  UNROLL for (int warp = 1; warp < THREADS / WARP; warp++) sum += of_warp[warp];
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS)
fingerprint(u64 *out, const u8 *data, i64 size) {
  const u64 found = chunk_fingerprint(data, size);
  if (threadIdx.x == 0) out[blockIdx.x] = found;
}

extern "C" __global__ void __launch_bounds__(THREADS)
check_fingerprint(const u64 *expected, const u8 *data, i64 size) {
  const u64 found = chunk_fingerprint(data, size);
  if (threadIdx.x == 0 && found != expected[blockIdx.x]) {
    __assertfail(MESSAGE, "ragged", 0, "check", sizeof(char));
  }
}
