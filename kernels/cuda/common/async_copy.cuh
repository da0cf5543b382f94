// Copies from global to shared memory that bypass registers where the architecture can (sm_80+).
// The block may read the data after `await_copies` and then a barrier.
#include "common/numbers.cuh"

// A block's dynamic shared memory, aligned. A 32-byte sector of global memory that is copied to an
// unaligned place here is fetched twice, which halves the speed of copies from the L2 cache.
constexpr int CACHE_LINE = 128;
template <class X> INLINE X *dynamic_shared() {
  extern __shared__ __align__(CACHE_LINE) u8 bytes[];
  return reinterpret_cast<X *>(bytes);
}

INLINE u32 shared_address(const void *p) { return __cvta_generic_to_shared(p); }

// Takes a 32-bit address, because constants that are added to one fold into the instruction.
INLINE void start_chunk_copy(u32 to, const void *from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from) : "memory");
}

// Writes zeros, and reads nothing, unless `copy`.
INLINE void start_chunk_copy_or_zero(u32 to, const void *from, bool copy) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(to), "l"(from), "r"(copy ? 16 : 0) : "memory");
}

template <int BYTES> INLINE void start_copy(void *to, const void *from) {
  if constexpr (!SM80_OR_LATER || BYTES < 4) {
    *static_cast<Bytes<BYTES> *>(to) = __ldg(static_cast<const Bytes<BYTES> *>(from));
  } else if constexpr (BYTES == 16) {
    start_chunk_copy(shared_address(to), from);
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                 :: "r"(shared_address(to)), "l"(from), "n"(BYTES) : "memory");
  }
}

// Writes zeros, and reads nothing, unless `copy`.
template <int BYTES> INLINE void start_copy_or_zero(void *to, const void *from, bool copy) {
  if constexpr (!SM80_OR_LATER) {
    *static_cast<Bytes<BYTES> *>(to) =
        copy ? __ldg(static_cast<const Bytes<BYTES> *>(from)) : Bytes<BYTES>{};
  } else if constexpr (BYTES == 16) {
    start_chunk_copy_or_zero(shared_address(to), from, copy);
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(copy ? BYTES : 0)
                 : "memory");
  }
}

INLINE void await_copies() {
  if constexpr (SM80_OR_LATER) asm volatile("cp.async.wait_all;" ::: "memory");
}

// For pipelines: the copies started since the last commit become a group.
INLINE void commit_copies() {
  if constexpr (SM80_OR_LATER) asm volatile("cp.async.commit_group;" ::: "memory");
}
template <int LATEST> INLINE void await_groups_except() {
  if constexpr (SM80_OR_LATER) asm volatile("cp.async.wait_group %0;" :: "n"(LATEST) : "memory");
}
