// Flash attention, forward. A block takes BLOCK_ROWS queries of one item and head, and walks
// the keys that they see tile by tile, so that scores never leave the chip.
//
// Defines: those of attention_task.cuh and of either attention_*_tiles.cuh, HEAD, TILE_KEYS,
// TENSOR_CORES, QUICK (try `absorb_quickly`), SHARED_BYTES, MIN_BLOCKS (to fit on a
// multiprocessor).
#include "attention_task.cuh"
#if TENSOR_CORES
#include "attention_mma.cuh"
#else
#include "attention_exact.cuh"
#endif

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention(T *out, R *lse, const T *q, const T *k, const T *v, const i64 *q_offsets,
          const i64 *k_starts, const i64 *k_lengths, i64 items, int heads, int group,
          i64 q_row_stride, i64 q_head_stride, i64 k_row_stride, i64 k_head_stride,
          i64 v_row_stride, i64 v_head_stride, double scale, int left, int right, int top_left) {
  // In shared memory, since the inner loops have no registers to spare.
  __shared__ Task task;
  if (threadIdx.x < WARP) {
    // Heads vary fastest, since they lie side by side in memory.
    const u32 head = blockIdx.x % heads, key_head = head / group;
    const i64 number = blockIdx.x / heads;
    const BlockNumbers first_number{q_offsets};
    const i64 item = first_number.item_of(number, items);
    if (threadIdx.x == 0) {
      const i64 q_start = __ldg(q_offsets + item), k_start = __ldg(k_starts + item);
      const int queries = __ldg(q_offsets + item + 1) - q_start, keys = __ldg(k_lengths + item);
      const int tiles = (queries + BLOCK_ROWS - 1) / BLOCK_ROWS;
      task.q = {{}, q + q_start * q_row_stride + head * q_head_stride, q_row_stride};
      task.k = {{}, k + k_start * k_row_stride + key_head * k_head_stride, k_row_stride};
      task.v = {{}, v + k_start * v_row_stride + key_head * v_head_stride, v_row_stride};
      task.out = out + (q_start * heads + head) * VALUE_HEAD;
      task.lse = lse + q_start * heads + head;
      task.heads = heads, task.geometry.rows = queries, task.geometry.columns = keys;
      // Last queries first: under a causal mask they have the most work.
      task.first_query = (tiles - 1 - int(number - first_number(item))) * BLOCK_ROWS;
      task.geometry.limit({left, right, top_left});
      task.block_keys = task.geometry.seen_by_any(task.first_query, BLOCK_ROWS);
      task.scale = scale * LOG2_E;
    }
  }
  __syncthreads();
  if (task.first_query >= 0) attend(task);
}
