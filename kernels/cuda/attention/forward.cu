// Flash attention, forward. A block takes BLOCK_ROWS queries of one item and head, and walks
// the keys that they see tile by tile, so that scores never leave the chip.
//
// If SPLIT_KV, `num_splits` blocks share those keys, and combine.cu joins their results.
//
// Macros: VALUE_HEAD, SCORED, PAGED, SPLIT_KV, TENSOR_CORES, TILE, MIN_BLOCKS.
#include "attention/task.cuh"
#if TENSOR_CORES
#include "attention/mma.cuh"
#else
#include "attention/exact.cuh"
#endif

// An equal share of the tiles of `keys`. The last splits may be empty.
INLINE Range share_of(Range keys, int split, int num_splits) {
  if (keys.is_empty()) return keys;
  const int size = ((keys.size() - 1) / (num_splits * TILE) + 1) * TILE;
  return {keys.begin + split * size, min(keys.begin + (split + 1) * size, keys.end)};
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention(Output *out, R *lse, AttentionParams params) {
  // In shared memory, since the inner loops have no registers to spare.
  __shared__ Task task;
  // Each split of each head takes a block, and has the place of a head in the results.
  const int num_splits = SPLIT_KV ? params.num_splits : 1, slots = params.heads * num_splits;
  auto begin = [&](Part part) {
    // From block to block heads vary fastest, since they lie side by side in memory.
    const u32 split = SPLIT_KV ? u32(part.head) / params.heads : 0;
    const u32 head = part.head - split * params.heads, key_head = head / params.group;
    auto keys_in = [&](const Strided &array) -> KeySource {
      const Order order = task.geometry.column_order();
#if PAGED
      return {rows_of(order, array, 0, key_head), params.page_table + part.k_start,
              Divisor::of(params.page_size), params.page_size, task.geometry.columns - 1};
#else
      return rows_of(order, array, part.k_start, key_head);
#endif
    };
    task.q = rows_of(task.geometry.row_order(), params.q, part.q_start, head);
    task.k = keys_in(params.k), task.v = keys_in(params.v);
    const i64 first_result = part.q_start * slots + (head * num_splits + split);
    task.out = out + first_result * VALUE_HEAD, task.lse = lse + first_result * LSE_NUMBERS;
    task.slots = slots, task.first_query = part.first_row;
    task.block_keys = SPLIT_KV ? share_of(part.block_sees, split, num_splits) : part.block_sees;
    task.scale = params.scale * SCORE_FACTOR;
    if (SCORED) task.head = head;
  };
  for_each_part<false>(params, slots, task.geometry, begin, [&] { attend(task); });
}
