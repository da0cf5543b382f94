// How the warps of a warp-specialised block wait for each other (sm_90).
#include "common/async_copy.cuh"

constexpr int WARPGROUP = 4 * WARP;

// Passing through a shuffle tells the compiler that the whole warp has the same value. It then
// keeps what follows from that value in uniform registers, where wgmma takes its descriptors.
INLINE int uniform(int x) { return __shfl_sync(ALL_LANES, x, 0); }

// True in one lane of the warp. ptxas knows that; after `lane == 0` it loops around each bulk copy.
INLINE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// A warpgroup's registers for each thread. The kernel needs __launch_bounds__(threads, 1).
template <int COUNT> INLINE void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT) : "memory");
}
template <int COUNT> INLINE void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT) : "memory");
}

// What each of `consumers` warpgroups may have, beside one that has `loader`. They share what the
// block got at its launch, and counts are multiples of 8.
__host__ __device__ constexpr int consumer_registers(int consumers, int loader) {
  const int warpgroups = consumers + 1, at_launch = 65536 / (warpgroups * WARPGROUP) / 8 * 8;
  return (warpgroups * at_launch - loader) / consumers / 8 * 8;
}

// Named barriers. `threads` counts those that wait and those that only arrive. Number 0 is taken.
INLINE void sync_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" :: "r"(barrier), "r"(threads) : "memory");
}
INLINE void arrive_at(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" :: "r"(barrier), "r"(threads) : "memory");
}

// Orders ordinary accesses to shared memory, cp.async included, before wgmma and bulk copies.
INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// An mbarrier in shared memory. A phase ends once all arrivals and all expected bytes have come.
struct Barrier {
  u32 address;

  // A __syncthreads must follow.
  INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :: "r"(address), "r"(arrivals) : "memory");
  }
  INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(address) : "memory");
  }
  INLINE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(address), "r"(bytes) : "memory");
  }
  // Arrives when this thread's cp.async copies so far have landed.
  INLINE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(address) : "memory");
  }
  // Waits for the end of the latest phase of this parity. On a new barrier, 1 passes at once.
  INLINE void wait(u32 parity) const {
    asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                 "  @!p bra AGAIN; }" :: "r"(address), "r"(parity) : "memory");
  }
};

// A place in a ring of DEPTH buffers, which writers fill and readers drain in the same order.
// Each thread has its own copy, and advances it once for every use, from task to task.
template <int DEPTH> struct Ring {
  static constexpr int BYTES = 16 * DEPTH;  // Of its barriers: "full" and "free" for each stage.
  u32 barriers;
  u32 uses = 0;

  INLINE void init(int writers, int reading_warps) const {
    UNROLL for (int i = 0; i < DEPTH; i++) {
      Barrier{barriers + 16 * i}.init(writers), Barrier{barriers + 16 * i + 8}.init(reading_warps);
    }
    fence_async_proxy();  // Bulk copies report to these barriers.
  }

  INLINE u32 stage() const { return uses % DEPTH; }
  INLINE void advance() { uses++; }

  // A writer waits until the stage is free, fills it, and arrives at `full()`.
  INLINE void wait_until_free() const { free().wait((uses / DEPTH + 1) % 2); }
  INLINE Barrier full() const { return {barriers + 16 * stage()}; }

  // A reader waits until it is full, and then each warp releases it. One lane arrives for all, so
  // a __syncwarp or a wait for products must come between the warp's last read and `release`.
  INLINE void wait_until_full() const { full().wait(uses / DEPTH % 2); }
  INLINE void release() const {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %1, 0;"
                 "  @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :: "r"(free().address), "r"(threadIdx.x % WARP) : "memory");
  }

 private:
  INLINE Barrier free() const { return {barriers + 16 * stage() + 8}; }
};
