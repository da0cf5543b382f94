// Numbers the rows: by their item, or by their `positions` in it.
// Macros: THREADS, MIN_BLOCKS.
#include "copy/fill_ragged.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
segment_ids(i64 *out, const i64 *offsets, i64 items, int positions) {
  const Pieces pieces(MergePath{offsets, 1}, items);
  fill_ragged(out, pieces, [&](int piece, int row) {
    return positions ? pieces.from_item_start(piece, row) : pieces.span.first.item + piece;
  });
}
