// Finds the ends of all spans ahead of the tiles, so that no tile waits for a search. Also
// clears the counters of fixup.cuh, which follow the coordinates.
// Macros: THREADS, COORD_BYTES, SEARCH_THREADS.
#include "common/merge_path.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
partition(Coord *coords, const i64 *offsets, i64 items, i64 spans, i64 counter_bytes) {
  static_assert(sizeof(Coord) == COORD_BYTES && MergePath::SEARCHERS == SEARCH_THREADS,
                "as the launchers have it");
  MergePath{offsets, 1}.partition(coords, items, spans);
  uint4 *counters = reinterpret_cast<uint4 *>(coords + spans + 1);
  const i64 units = counter_bytes / sizeof(uint4), threads = i64(gridDim.x) * THREADS;
  NO_UNROLL for (i64 i = i64(blockIdx.x) * THREADS + threadIdx.x; i < units; i += threads) {
    counters[i] = {};
  }
}
