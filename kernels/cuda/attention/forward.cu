// Flash attention, forward. A block takes BLOCK_ROWS queries of one item and head, and walks
// the keys that they see tile by tile, so that scores never leave the chip.
//
// If SPLIT, `pieces` blocks share those keys, and leave what combine.cu joins.
//
// Defines: those of task.cuh, HEAD, TILE_KEYS, QUICK (try `absorb_quickly`),
// SHARED_BYTES, MIN_BLOCKS (to fit on a multiprocessor).
#include "attention/task.cuh"
#if TENSOR_CORES
#include "attention/mma.cuh"
#else
#include "attention/exact.cuh"
#endif

// An equal share of the tiles of `keys`. The last pieces may be empty.
INLINE Range piece_of(Range keys, int piece, int pieces) {
  if (keys.is_empty()) return keys;
  const int size = ((keys.size() - 1) / (pieces * TILE_KEYS) + 1) * TILE_KEYS;
  return {keys.begin + piece * size, min(keys.begin + (piece + 1) * size, keys.end)};
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention(Output *out, R *lse, const T *q, const T *k, const T *v, const i64 *q_offsets,
          const i64 *k_starts, const i64 *k_lengths, i64 items, int heads, int group,
          i64 q_row_stride, i64 q_head_stride, i64 k_row_stride, i64 k_head_stride,
          i64 v_row_stride, i64 v_head_stride, double scale, Limits limits, int pieces) {
  if (!SPLIT) pieces = 1;
  // In shared memory, since the inner loops have no registers to spare.
  __shared__ Task task;
  if (threadIdx.x < WARP) {
    // Heads vary fastest, since they lie side by side in memory.
    const u32 head = blockIdx.x % heads, key_head = head / group;
    const u32 piece = blockIdx.x / heads % pieces;
    const i64 number = blockIdx.x / heads / pieces;
    const BlockNumbers first_number{q_offsets};
    const i64 item = first_number.item_of(number, items);
    if (threadIdx.x == 0) {
      const i64 q_start = __ldg(q_offsets + item), k_start = __ldg(k_starts + item);
      const int queries = __ldg(q_offsets + item + 1) - q_start, keys = __ldg(k_lengths + item);
      const int tiles = (queries + BLOCK_ROWS - 1) / BLOCK_ROWS;
      task.q = {{}, q + q_start * q_row_stride + head * q_head_stride, q_row_stride};
      task.k = {{}, k + k_start * k_row_stride + key_head * k_head_stride, k_row_stride};
      task.v = {{}, v + k_start * v_row_stride + key_head * v_head_stride, v_row_stride};
      // In the results, each piece of a head has the place of a head.
      const int slots = heads * pieces;
      const u32 slot = head * pieces + piece;
      task.out = out + (q_start * slots + slot) * VALUE_HEAD;
      task.lse = lse + q_start * slots * LSE_NUMBERS + slot * LSE_NUMBERS;
      task.heads = slots, task.geometry.rows = queries, task.geometry.columns = keys;
      if (SCORED) task.head = head;
      // Last queries first: under a causal mask they have the most work.
      task.first_query = (tiles - 1 - int(number - first_number(item))) * BLOCK_ROWS;
      task.geometry.limit(limits, item);
      task.block_keys = task.geometry.walked_from(task.first_query);
      if (SPLIT) task.block_keys = piece_of(task.block_keys, piece, pieces);
      task.scale = scale * SCORE_FACTOR;
    }
  }
  __syncthreads();
  if (task.first_query >= 0) attend(task);
}
