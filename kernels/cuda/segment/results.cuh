// Turns the states of pieces into one row of results, of type Out, for each item.
// Macros: FIXUP_THREADS, Out, VECTOR.
#include "segment/fixup.cuh"

// The state of a whole item goes to the output. That of a split item's piece is a carry-out.
struct Results {
  const CarryOuts &carry_outs;
  const Tile &tile;
  Out *out;
  u64 empty_bits;
  double ddof;

  INLINE Results(const CarryOuts &carry_outs, const Tile &tile, Out *all, u64 empty_bits,
                 double ddof)
      : carry_outs(carry_outs), tile(tile), empty_bits(empty_bits), ddof(ddof) {
    carry_outs.clear_counters(tile);
    out = all + (tile.span.first.item * tile.features + tile.first_feature);
  }

  template <class SomeTeam>
  INLINE void put(SomeTeam team, Piece piece, int column, const States &states) const {
    if (team.row() > 0 || column >= tile.columns) return;
    if (tile.is_head(piece) || tile.is_tail(piece)) {
      return carry_outs.keep(tile, piece, column, states);
    }
    Pack<Out, VECTOR> results = finish<Out>(states, piece.rows(), ddof);
    UNROLL for (Out &result : results.at) {
      if (piece.rows() == 0) result = bit_cast<Out>(empty_bits);
    }
    store(out + piece.index * tile.features + column, results);
  }
};

extern "C" __global__ void __launch_bounds__(FIXUP_THREADS, 1)
reduce_fixup(Out *out, Coord *scratch, i64 features, i64 spans, double ddof) {
  CarryOuts(scratch, spans, features).fix_up([&](i64, Coord at, i64 feature, States states) {
    store(out + at.item * features + feature, finish<Out>(states, at.before + at.after, ddof));
  });
}
