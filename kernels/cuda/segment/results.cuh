// Turns the states of pieces into one row of results, of type Out, for each item.
// Macros: FIXUP_THREADS, ONE_LAUNCH, Out, RADIX, VECTOR.
#include "segment/fixup.cuh"

// The state of a whole item goes to the output. That of a split item's piece is a carry-out.
struct Results {
  const Tile &tile;
  const CarryOuts carry_outs;
  Out *out;
  u64 empty_bits;
  double ddof;

  INLINE Results(const Tile &tile, const CarryOuts &carry_outs, Out *all, u64 empty_bits,
                 double ddof)
      : tile(tile), carry_outs(carry_outs), out(all + tile.first_feature), empty_bits(empty_bits),
        ddof(ddof) {}

  INLINE void put_whole(Piece piece, int column, const States &states) const {
    Pack<Out, VECTOR> results = finish<Out>(states, piece.rows(), ddof);
    UNROLL for (Out &result : results.at) {
      if (piece.rows() == 0) result = bit_cast<Out>(empty_bits);
    }
    Out *first = out + tile.span.first.item * tile.features;
    store(first + piece.index * tile.features + column, results);
  }

  template <class SomeTeam>
  INLINE void put(SomeTeam team, Piece piece, int column, const States &states) const {
    if (team.row() > 0 || column >= tile.columns) return;
    if (tile.is_head(piece) || tile.is_tail(piece)) {
      store(carry_outs.slot(tile.index, tile.is_head(piece)) + column, states);
    } else {
      put_whole(piece, column, states);
    }
  }

  INLINE void climb(const Chain &chain, u32 place, bool leaves_are_done) const {
    carry_outs.climb(chain, place, leaves_are_done, [&](int column, const States &states) {
      store(out + chain.item * tile.features + column, finish<Out>(states, chain.rows, ddof));
    });
  }

  // The fix-up within the tiles' own launch. The whole block calls this after its last `put`.
  INLINE void fix_up(const Span &span) const {
    if (!span.has_head() && !span.has_tail()) return;
    __syncthreads();
    const int warp = threadIdx.x / WARP;
    if (warp == 0 ? span.has_head() : warp == 1 && span.has_tail()) {
      const Chain chain(span, tile.index, warp == 1);
      climb(chain, tile.index - chain.owner, false);
    }
  }
};

#if !ONE_LAUNCH
// The fix-up as a launch of its own. The grid has a warp for each tile.
extern "C" __global__ void __launch_bounds__(FIXUP_THREADS, 1)
reduce_fixup(Out *out, Coord *scratch, i64 features, i64 spans, double ddof) {
  const Tile tile(blockIdx.x * (FIXUP_THREADS / WARP) + threadIdx.x / WARP, features);
  if (tile.index >= spans) return;
  const Coord coord = scratch[tile.index];
  if (coord.before == 0) return;
  const Chain chain(coord, tile.index);
  // The warp at place 1 takes the first RADIX leaves, and those at its multiples take the others.
  const u32 place = tile.index - chain.owner;
  if (place != 1 && place % RADIX) return;
  Results(tile, CarryOuts(tile, scratch, spans), out, 0, ddof).climb(chain, place, true);
}
#endif
