// Finds the ends of all spans ahead of the tiles, so that no tile waits for a search. One variant
// serves every reducer and dtype.
//
// Defines: those of common/span.cuh, CUT_BYTES, CUT_THREADS.
#include "common/span.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
find_cuts(Cut *cuts, const i64 *offsets, i64 items, i64 spans) {
  static_assert(sizeof(Cut) == CUT_BYTES && Line::SEARCHERS == CUT_THREADS,
                "as the launcher has it");
  const i64 index = (i64(blockIdx.x) * THREADS + threadIdx.x) / Line::SEARCHERS;
  const Cut cut = Line{offsets, 1}.cut(min(index, spans), items);
  if (index <= spans && threadIdx.x % Line::SEARCHERS == 0) cuts[index] = cut;
}
