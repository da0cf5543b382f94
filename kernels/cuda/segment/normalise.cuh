// The second half of softmax, or of its logarithm if LOG, and its work on split items.
//
// A split item is read twice. First its pieces are *measured*, and the fix-up leaves their maximum
// and sum in the tail slot of the chain. Then the pieces are *normalised*.
//
// Macros: T, THREADS, COPY_BYTES, LOG, SLICE, VECTOR.
#include "segment/fixup.cuh"

INLINE R normaliser_of(R sum) { return LOG ? log(sum) : reciprocal(sum); }

// Overwrites a piece of the tile with its results. `states` are those of its whole item.
template <class SomeTeam>
INLINE void normalise(const Tile &tile, SomeTeam team, Piece piece, int column, States states) {
  R normaliser[VECTOR];
  UNROLL for (int v = 0; v < VECTOR; v++) {
    const bool is_finite = fabs(states.at[v].row_max) < infinity<R>();
    normaliser[v] = normaliser_of(is_finite ? states.at[v].sum : not_a_number<R>());
  }
  tile.for_each_row(team, piece, column, [&](Packed<VECTOR> x, int, Packed<VECTOR> &cell) {
    cell = Packed<VECTOR>::of([&](int v) {
      const R shifted = x[v] - states.at[v].row_max;
      return LOG ? shifted - normaliser[v] : exponential(shifted) * normaliser[v];
    });
  });
}

// The whole block calls each function. `place` says which piece of the chain is meant.
struct SplitPieces {
  Tile &tile;
  const CarryOuts carry_outs;
  T *out;
  const T *values;

  INLINE Piece start_loading(const Chain &chain, u32 place) const {
    tile.cover(chain.piece(place));
    __syncthreads();  // The tile's earlier rows are no longer needed.
    tile.start_loading(values, 0, tile.span.rows());
    return {0, 0, tile.span.rows()};
  }

  // Returns true in the one warp that completes the chain's total.
  INLINE bool measure(const Chain &chain, u32 place) const {
    const Piece rows = start_loading(chain, place);
    await_copies();
    __syncthreads();
    tile.for_each_column(BlockTeam(), rows, [&](auto team, Piece piece, int column) {
      const States states = fold(tile, team, piece, column);
      if (team.row() > 0 || column >= tile.columns) return;
      store(carry_outs.slot(chain, place) + column, states);
    });
    // The first row of threads lies in the first warp.
    if (threadIdx.x >= WARP) return false;
    return carry_outs.climb(chain, place, false, [&](int column, States states) {
      store(carry_outs.slot(chain, 0) + column, states);
    });
  }

  // Calls await_total() while the piece is loading.
  template <class Await>
  INLINE void normalise(const Chain &chain, u32 place, Await await_total) const {
    __shared__ __align__(16) State totals[SLICE];
    const Piece rows = start_loading(chain, place);
    await_total();
    for (int column = threadIdx.x; column < tile.columns; column += THREADS) {
      totals[column] = load_fresh<1>(carry_outs.slot(chain, 0) + column).at[0];
    }
    await_copies();
    __syncthreads();
    tile.for_each_column(BlockTeam(), rows, [&](auto team, Piece piece, int column) {
      if (column >= tile.columns) return;
      ::normalise(tile, team, piece, column, load<VECTOR>(totals + column));
    });
    __syncthreads();
    tile.store<COPY_BYTES>(tile.cells, out);
  }

  // Does both halves in one launch. Two blocks come here for each piece of the chain, and tickets
  // decide what they do: the earlier half measure, and the rest normalise. So a block waits only
  // for blocks that are already running, and that wait for nothing themselves.
  INLINE void take_turn(const Chain &chain) const {
    __shared__ u32 ticket;
    if (threadIdx.x == 0) ticket = atomicAdd(carry_outs.counter(chain, 1, CarryOuts::TICKETS), 1);
    __syncthreads();
    volatile u32 *has_total = carry_outs.counter(chain, 1, CarryOuts::HAS_TOTAL);
    if (ticket < chain.length) {
      if (!measure(chain, ticket)) return;
      __syncwarp();
      if (threadIdx.x == 0) __threadfence(), *has_total = 1;
    } else {
      normalise(chain, ticket - chain.length, [&] {
        if (threadIdx.x == 0) {
          while (!*has_total) __nanosleep(100);
          __threadfence();
        }
        __syncthreads();
      });
    }
  }
};
