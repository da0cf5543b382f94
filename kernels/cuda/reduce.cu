// Segment reductions: one kernel for the tiles, and one to join the items that they split.
//
// Defines: those of fold.cuh, and Out.
#include "fold.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
reduce_tiles(Out *out, const T *values, const i64 *offsets, u8 *scratch, i64 items, i64 features,
             i64 spans, int span_length, int slice, u64 empty_bits, double ddof) {
  const Line line{offsets, items, 1, span_length, 0};
  const Tile tile(line, features, slice);
  const Partials partials(scratch, spans, features);
  partials.record_chain(line, tile);
  tile.load(line, values);
  tile.for_each_piece([&](auto team, Piece piece, int column) {
    const States states = fold(tile, team, piece, column);
    if (team.row() > 0 || column < 0) return;
    if (tile.is_head(piece) || tile.is_tail(piece)) return partials.keep(tile, piece, column, states);
    const int rows = piece.end - piece.begin;
    Pack<Out, VECTOR> results;
    UNROLL for (int v = 0; v < VECTOR; v++) {
      results.at[v] = rows ? narrow<Out>(Reducer::finish(states.at[v], rows, ddof))
                           : bit_cast<Out>(empty_bits);
    }
    store(out + (tile.span.first.item + piece.index) * features + tile.first_feature + column, results);
  });
}

extern "C" __global__ void __launch_bounds__(JOIN_THREADS)
reduce_chains(Out *out, const i64 *offsets, u8 *scratch, i64 features, i64 spans, double ddof) {
  Partials(scratch, spans, features).join([&](i64, i64 item, i64 feature, State state) {
    const i64 rows = __ldg(offsets + item + 1) - __ldg(offsets + item);
    out[item * features + feature] = narrow<Out>(Reducer::finish(state, rows, ddof));
  });
}
