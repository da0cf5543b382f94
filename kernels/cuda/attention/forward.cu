// Flash attention, forward. A block takes BLOCK_ROWS queries of one item and head, and walks
// the keys that they see tile by tile, so that scores never leave the chip.
//
// Macros: T, TENSOR_CORES, MIN_BLOCKS.
#include "attention/lookahead.cuh"
#if TENSOR_CORES
#include "attention/mma.cuh"
#else
#include "attention/exact.cuh"
#endif

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention(T *out, R *lse, AttentionParams params) {
  // In shared memory, since the inner loops have no registers to spare.
  __shared__ Task task;
  // From block to block heads vary fastest, since they lie side by side in memory.
  auto begin = [&](Part part) { task.locate(params, out, lse, part); };
  for_each_part<false, true>(params, params.heads, task.geometry, begin, [&] { attend(task); });
}
