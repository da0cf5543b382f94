// Copies from global to shared memory that bypass registers where the architecture can (sm_80+).
// Their data is there for the block to read after `await_copies` and then a barrier.
#include "common/numbers.cuh"

// A block's dynamic shared memory. Where a 32-byte sector of global memory lands astride two
// sectors here, it is fetched twice, which halves the speed of copies from the L2 cache.
constexpr int CACHE_LINE = 128;
template <class X> INLINE X *dynamic_shared() {
  extern __shared__ __align__(CACHE_LINE) u8 bytes[];
  return reinterpret_cast<X *>(bytes);
}

INLINE u32 shared_address(const void *p) { return __cvta_generic_to_shared(p); }

// Constants that are added to a 32-bit address, unlike a pointer, fold into the instruction.
INLINE void start_chunk_copy(u32 to, const void *from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from) : "memory");
}

template <int BYTES> INLINE void start_copy(void *to, const void *from) {
#if __CUDA_ARCH__ >= 800
  if constexpr (BYTES == 16) {
    start_chunk_copy(shared_address(to), from);
  } else if constexpr (BYTES >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                 :: "r"(shared_address(to)), "l"(from), "n"(BYTES) : "memory");
  } else
#endif
    *static_cast<Bytes<BYTES> *>(to) = __ldg(static_cast<const Bytes<BYTES> *>(from));
}

INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
