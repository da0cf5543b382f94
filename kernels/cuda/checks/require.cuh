// A device-side assertion, for kernels that give a thread to each number that they check.
//
// Macros: THREADS.
#include "common/numbers.cuh"

// Unlike `assert`, this prints the message rather than the source text of its argument.
INLINE void require(bool holds, const char *message) {
  if (!holds) __assertfail(message, "ragged", 0, "check", sizeof(char));
}

INLINE i64 thread_index() { return i64(blockIdx.x) * THREADS + threadIdx.x; }
