// Lists the tiles of the items that a persistent kernel takes, by a counting sort in one block.
//
// A task's work follows the columns of its item, so items with the most columns come first. Then
// the last tasks are the shortest, and all blocks end together. Items of like size come in any
// order, which changes no result. Rows are queries, or keys if `transposed`.
//
// Macros: THREADS.
#include "attention/params.cuh"
#include "attention/sm90/schedule.cuh"

constexpr int PER_LANE = 8, BUCKETS = PER_LANE * WARP;

// Eight buckets for each doubling: a float's exponent and the first three bits of its fraction.
INLINE int bucket_of(int columns) {
  return BUCKETS - 1 - (__float_as_int(columns) - __float_as_int(1) >> 20);
}

extern "C" __global__ void __launch_bounds__(THREADS)
attention_schedule(Schedule *schedule, AttentionParams params, int block_rows, int transposed) {
  __shared__ int places[BUCKETS];  // First each bucket's tiles, and then its next free place.
  auto for_each_taken_item = [&](auto visit) {
    _Pragma("unroll 4") for (i64 item = threadIdx.x; item < params.items; item += THREADS) {
      const i64 q_start = __ldg(params.q_offsets + item);
      const int queries = __ldg(params.q_offsets + item + 1) - q_start;
      const int keys = __ldg(params.k_lengths + item);
      if (!takes(params, queries, keys)) continue;
      const int tiles = ((transposed ? keys : queries) - 1) / block_rows + 1;
      const int first = atomicAdd(places + bucket_of(transposed ? queries : keys), tiles);
      visit(ScheduledTile{q_start, 0, queries, keys, int(item), first}, tiles);
    }
  };

  if (threadIdx.x < BUCKETS) places[threadIdx.x] = 0;
  __syncthreads();
  for_each_taken_item([](ScheduledTile, int) {});
  for (i64 item = threadIdx.x; item < params.items; item += THREADS) params.redo[item] = 0;
  __syncthreads();

  if (threadIdx.x < WARP) {
    int *own = places + PER_LANE * threadIdx.x, end = 0;
    UNROLL for (int i = 0; i < PER_LANE; i++) end += own[i];
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      const int before = __shfl_up_sync(ALL_LANES, end, distance);
      if (threadIdx.x >= distance) end += before;
    }
    if (threadIdx.x == WARP - 1) *schedule = {end, 0};
    UNROLL for (int i = PER_LANE - 1; i >= 0; i--) own[i] = end -= own[i];
  }
  __syncthreads();

  for_each_taken_item([&](ScheduledTile tile, int tiles) {
    tile.k_start = params.page_table ? tile.item * params.most_pages : params.k_offsets[tile.item];
    NO_UNROLL for (int i = 0; i < tiles; i++) schedule->list()[tile.first_tile + i] = tile;
  });
}
