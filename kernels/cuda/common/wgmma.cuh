// Products of halves by a warpgroup of four warps (sm_90a). They run while the warps go on.
//
// The order is: `begin_products`, some `multiply`, `commit_products`, and later `await_products`.
// Until then the sums and both operands are in use. C++ does not know that, so `pin` each tile of
// registers before `begin_products` and after the wait. That keeps other uses of it outside.
#include "common/mbarrier.cuh"
#include "common/shared_tile.cuh"
#include "common/wgmma_shapes.cuh"

constexpr int WARPGROUP_ROWS = 64;

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
// Waits for all committed groups but the LATEST newest.
template <int LATEST = 0> INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(LATEST) : "memory");
}

// Keeps the work that makes `sum` ahead of the next wait. ptxas is free to wait first, which would
// leave the tensor cores idle, but it moves nothing across a loop that it must keep. This one never
// repeats: sums are flushed to zero, so none is the least subnormal.
INLINE void finish_before_waiting(float sum) {
  asm volatile("{ .reg .pred p; AGAIN: setp.eq.b32 p, %0, 1;"
               "  @p nanosleep.u32 0; @p bra.uni AGAIN; }"
               :: "r"(__float_as_uint(sum)) : "memory");
}

// 64 x N sums. Each thread holds 2 x N / 4 of them, and its sum `at(m, n)` is that of `row(m)` and
// `column(n)`. Four neighbouring lanes, a *quad*, share a row.
template <int N> struct Sums {
  static constexpr int COLUMNS = N / 4;
  float regs[N / 2];

  INLINE static int row(int m) {
    return threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % WARP / 4 + 8 * m;
  }
  // The constant part, which is the column of the quad's first lane.
  INLINE static constexpr int first_lanes_column(int n) { return n / 2 * 8 + n % 2; }
  INLINE static int column(int n) { return first_lanes_column(n) + threadIdx.x % 4 * 2; }
  INLINE float &at(int m, int n) { return regs[n / 2 * 4 + 2 * m + n % 2]; }

  // Calls f(sum, m, n) on each.
  template <class F> INLINE void for_each(F f) {
    UNROLL for (int i = 0; i < N / 2; i++) f(regs[i], i / 2 % 2, i / 4 * 2 + i % 2);
  }
  INLINE void pin() {
    UNROLL for (int i = 0; i < N / 2; i++) asm volatile("" : "+f"(regs[i]) :: "memory");
  }

  // Rounds row m times `factor`, and calls put(column, chunk) for this lane's share of its 16-byte
  // chunks. The whole warp must call it.
  template <class Half, class Put> INLINE void put_row(int m, float factor, Put put) {
    static_assert(N % 32 == 0);
    const int lane = threadIdx.x % 4;
    UNROLL for (int first = 0; first < N; first += 32) {
      Pack<u32, 4> pairs;
      UNROLL for (int i = 0; i < 4; i++) {
        const int n = first / 4 + 2 * i;
        pairs.at[i] = pack_pair<Half>(at(m, n) * factor, at(m, n + 1) * factor);
      }
      // Each lane has one pair of four chunks. Transposing the quad gives it all of one chunk.
      UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
        UNROLL for (int i = 0; i < 4; i++) {
          if (i & bit) continue;
          u32 &low = pairs.at[i], &high = pairs.at[i + bit];
          const bool is_high = lane & bit;
          const u32 got = __shfl_xor_sync(ALL_LANES, is_high ? low : high, bit);
          low = is_high ? got : low, high = is_high ? high : got;
        }
      }
      put(first + 8 * lane, bit_cast<Pack<Half, 8>>(pairs));
    }
  }
};

// 64 x K halves in registers, as a left operand. Sums already have its layout.
template <class Half, int K> struct RoundedSums {
  u32 regs[K / 4];

  // Call this only after the wait that frees the registers. ptxas may miscompile an earlier copy.
  INLINE void set(const Sums<K> &sums) {
    UNROLL for (int i = 0; i < K / 4; i++) {
      regs[i] = pack_pair<Half>(sums.regs[2 * i], sums.regs[2 * i + 1]);
    }
  }
  INLINE void pin() {
    UNROLL for (int i = 0; i < K / 4; i++) asm volatile("" : "+r"(regs[i]) :: "memory");
  }
};

// Starts sums += a times b, over 16 of the summed axis. Unless `add`, the old sums are dropped.
template <class Half, int N, bool A_MN_MAJOR, bool B_MN_MAJOR>
INLINE void multiply(Sums<N> &sums, Descriptor<A_MN_MAJOR> a, Descriptor<B_MN_MAJOR> b, bool add) {
  wgmma_from_shared<Half, A_MN_MAJOR, B_MN_MAJOR>(sums.regs, a.bits(), b.bits(), add);
}
// The same, with the 16 columns of `a` from 16 * step on.
template <class Half, int N, int K, bool B_MN_MAJOR>
INLINE void multiply(Sums<N> &sums, const RoundedSums<Half, K> &a, int step,
                     Descriptor<B_MN_MAJOR> b, bool add) {
  wgmma_from_registers<Half, B_MN_MAJOR>(sums.regs, a.regs + 4 * step, b.bits(), add);
}
