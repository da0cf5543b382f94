// Segmented reductions, in three launches: `partition`, this kernel, and `reduce_fixup`.
// Macros: T, THREADS, MIN_BLOCKS, Out.
#include "segment/results.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
reduce_tiles(Out *out, const T *values, const i64 *offsets, Coord *scratch, i64 features, i64 spans,
             u64 empty_bits, double ddof) {
  const CarryOuts carry_outs(scratch, spans, features);
  const Tile tile(carry_outs.coords, features);
  const Results results(carry_outs, tile, out, empty_bits, ddof);
  tile.for_each_piece(values, offsets, [&](auto team, Piece piece, int column) {
    results.put(team, piece, column, fold(tile, team, piece, column));
  });
}
