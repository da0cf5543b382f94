// Segment reductions: after `find_cuts`, one kernel for the tiles and one for the items they split.
//
// Defines: those of chains.cuh, Out, MIN_BLOCKS.
#include "chains.cuh"

INLINE Pack<Out, VECTOR> finish(const States &states, i64 rows, double ddof) {
  Pack<Out, VECTOR> results;
  UNROLL for (int v = 0; v < VECTOR; v++) {
    results.at[v] = narrow<Out>(Reducer::finish(states.at[v], rows, ddof));
  }
  return results;
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
reduce_tiles(Out *out, const T *values, const i64 *offsets, Cut *scratch, i64 features, i64 spans,
             u64 empty_bits, double ddof) {
  const Partials partials(scratch, spans, features);
  const Tile tile(partials.cuts, features);
  partials.clear_counters(tile);
  out += tile.span.first.item * tile.features + tile.first_feature;
  tile.for_each_piece(values, offsets, [&](auto team, Piece piece, int column) {
    const States states = fold(tile, team, piece, column);
    if (team.row() > 0 || column >= tile.columns) return;
    if (tile.is_head(piece) || tile.is_tail(piece)) {
      return partials.keep(tile, piece, column, states);
    }
    Pack<Out, VECTOR> results = finish(states, piece.rows(), ddof);
    UNROLL for (Out &result : results.at) {
      if (piece.rows() == 0) result = bit_cast<Out>(empty_bits);
    }
    store(out + piece.index * tile.features + column, results);
  });
}

extern "C" __global__ void __launch_bounds__(JOIN_THREADS, 1)
reduce_chains(Out *out, Cut *scratch, i64 features, i64 spans, double ddof) {
  Partials(scratch, spans, features).join([&](i64, Cut cut, i64 feature, States states) {
    store(out + cut.item * features + feature, finish(states, cut.before + cut.after, ddof));
  });
}
