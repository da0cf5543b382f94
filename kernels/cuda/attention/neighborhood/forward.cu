// Neighborhood attention, forward: the loops of attention/forward.cu, over boxes of each item's grid.
//
// Defines: those of attention/forward.cu.
#include "attention/task.cuh"
#if TENSOR_CORES
#include "attention/mma.cuh"
#else
#include "attention/exact.cuh"
#endif

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
neighborhood(T *out, R *lse, const T *q, const T *k, const T *v, const i64 *offsets, i64 items,
             int heads, int group, i64 q_row_stride, i64 q_head_stride, i64 k_row_stride,
             i64 k_head_stride, i64 v_row_stride, i64 v_head_stride, double scale, Limits limits) {
  __shared__ Task task;
  auto begin = [&](Part part) {
    const Order queries = task.geometry.row_order(), keys = task.geometry.column_order();
    task.q = rows_of(queries, q, q_row_stride, q_head_stride, part.q_start, part.head);
    task.k = rows_of(keys, k, k_row_stride, k_head_stride, part.k_start, part.head / group);
    task.v = rows_of(keys, v, v_row_stride, v_head_stride, part.k_start, part.head / group);
    task.out = out + (part.q_start * heads + part.head) * VALUE_HEAD;
    task.lse = lse + part.q_start * heads + part.head;
    task.heads = heads, task.first_query = part.first_row, task.block_keys = part.block_sees;
    task.scale = scale * LOG2_E;
  };
  for_each_part<false>({offsets, offsets, items, heads}, limits, task.geometry, begin,
                       [&] { attend(task); });
}
