// Turning the states of pieces into one row of results for each item.
//
// Defines: those of chains.cuh, Out.
#include "segment/chains.cuh"

INLINE Pack<Out, VECTOR> finish(const States &states, i64 rows, double ddof) {
  Pack<Out, VECTOR> results;
  UNROLL for (int v = 0; v < VECTOR; v++) {
    results.at[v] = narrow<Out>(Reducer::finish(states.at[v], rows, ddof));
  }
  return results;
}

// Where a tile's states go: to the output if they are of a whole item, and else to its chain.
struct Results {
  const Partials &partials;
  const Tile &tile;
  Out *out;
  u64 empty_bits;
  double ddof;

  INLINE Results(const Partials &partials, const Tile &tile, Out *all, u64 empty_bits, double ddof)
      : partials(partials), tile(tile), empty_bits(empty_bits), ddof(ddof) {
    partials.clear_counters(tile);
    out = all + (tile.span.first.item * tile.features + tile.first_feature);
  }

  template <class SomeTeam>
  INLINE void put(SomeTeam team, Piece piece, int column, const States &states) const {
    if (team.row() > 0 || column >= tile.columns) return;
    if (tile.is_head(piece) || tile.is_tail(piece)) {
      return partials.keep(tile, piece, column, states);
    }
    Pack<Out, VECTOR> results = finish(states, piece.rows(), ddof);
    UNROLL for (Out &result : results.at) {
      if (piece.rows() == 0) result = bit_cast<Out>(empty_bits);
    }
    store(out + piece.index * tile.features + column, results);
  }
};

extern "C" __global__ void __launch_bounds__(JOIN_THREADS, 1)
reduce_chains(Out *out, Cut *scratch, i64 features, i64 spans, double ddof) {
  Partials(scratch, spans, features).join([&](i64, Cut cut, i64 feature, States states) {
    store(out + cut.item * features + feature, finish(states, cut.before + cut.after, ddof));
  });
}
