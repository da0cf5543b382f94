// Segment reductions: `find_cuts`, this kernel for the tiles, then `reduce_chains`.
//
// Defines: those of results.cuh, MIN_BLOCKS.
#include "segment/results.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
reduce_tiles(Out *out, const T *values, const i64 *offsets, Cut *scratch, i64 features, i64 spans,
             u64 empty_bits, double ddof) {
  const Partials partials(scratch, spans, features);
  const Tile tile(partials.cuts, features);
  const Results results(partials, tile, out, empty_bits, ddof);
  tile.for_each_piece(values, offsets, [&](auto team, Piece piece, int column) {
    results.put(team, piece, column, fold(tile, team, piece, column));
  });
}
