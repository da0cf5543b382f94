// Finds the ends of all spans ahead of the tiles, so that no tile waits for a search.
// Macros: THREADS, COORD_BYTES, SEARCH_THREADS.
#include "common/merge_path.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
partition(Coord *coords, const i64 *offsets, i64 items, i64 spans) {
  static_assert(sizeof(Coord) == COORD_BYTES && MergePath::SEARCHERS == SEARCH_THREADS,
                "as the launchers have it");
  MergePath{offsets, 1}.partition(coords, items, spans);
}
