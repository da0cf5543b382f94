// Embedding bags: a reduction whose tile holds only where its rows are in the table. The rows go
// from there straight to registers. `find_cuts` runs before this kernel and `reduce_chains` after.
//
// Defines: those of results.cuh, MIN_BLOCKS, Index, WEIGHTED, BATCH (rows in flight in a thread).
#include "segment/results.cuh"

typedef Bytes<VECTOR * sizeof(T)> Unit;
constexpr i64 ROW_OF_ZEROS = -1;
__device__ Unit ZEROS;  // Stands in for such a row: choosing an address does not wait for a load.

// The span's entries of `index` and `weights`.
struct Entries {
  i64 start[SPAN];  // Of the row within the table, in elements.
  R weight[WEIGHTED ? SPAN : 1];

  // A barrier must follow.
  INLINE void load(const Tile &tile, const Index *index, const T *weights, i64 table_rows) {
    constexpr int EACH = SPAN / THREADS;
    const int rows = tile.span.rows();
    Index named[EACH] = {};
    T scales[EACH] = {};
    UNROLL for (int i = 0, at = threadIdx.x; i < EACH; i++, at += THREADS) {
      if (at >= rows) continue;
      named[i] = __ldg(index + tile.span.first.row + at);
      if (WEIGHTED) scales[i] = weights[tile.span.first.row + at];
    }
    UNROLL for (int i = 0, at = threadIdx.x; i < EACH; i++, at += THREADS) {
      const i64 row = named[i];
      start[at] = u64(row) < u64(table_rows) ? row * tile.features : ROW_OF_ZEROS;
      if (WEIGHTED) weight[at] = widen(scales[i]);
    }
  }

  // The states of this thread's rows of a piece, for the features from `table` on.
  template <class SomeTeam> INLINE States fold(SomeTeam, Piece piece, const T *table) const {
    constexpr int STEP = SomeTeam::ROWS;
    States states;
    UNROLL for (State &state : states.at) state = Reducer::start();
    NO_UNROLL for (int row = piece.begin + SomeTeam::row(); row < piece.end; row += BATCH * STEP) {
      // Left opaque, as halves would be unpacked, and so waited for, one load at a time.
      Unit batch[BATCH] = {};
      UNROLL for (int i = 0; i < BATCH; i++) {
        if (i * STEP >= piece.end - row) continue;
        const i64 from = start[row + i * STEP];
        batch[i] = __ldg(from < 0 ? &ZEROS : reinterpret_cast<const Unit *>(table + from));
      }
      UNROLL for (int i = 0; i < BATCH; i++) {
        if (i * STEP >= piece.end - row) break;
        const R scale = WEIGHTED ? weight[row + i * STEP] : 1;
        UNROLL for (int v = 0; v < VECTOR; v++) {
          const R x = widen(bit_cast<Pack<T, VECTOR>>(batch[i]).at[v]);
          if constexpr (WEIGHTED) states.at[v] = multiply_add(scale, x, states.at[v]);
          else Reducer::add(states.at[v], x, 0);
        }
      }
    }
    return states;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
bag_tiles(T *out, const T *table, const Index *index, const T *weights, const i64 *offsets,
          Cut *scratch, i64 features, i64 spans, i64 table_rows) {
  __shared__ Entries entries;
  __shared__ u16 bounds[SPAN + 2];
  const Partials partials(scratch, spans, features);
  Tile tile(partials.cuts, features);
  tile.bounds = bounds;
  const Results results(partials, tile, out, 0, 0);
  entries.load(tile, index, weights, table_rows);
  Line{offsets, 1}.load_bounds(tile.span, bounds);
  tile.share_out([&](auto team, Piece piece, int column) {
    const Piece rows = column < tile.columns ? piece : Piece{};
    States states = entries.fold(team, rows, table + tile.first_feature + column);
    team.share(states, [](State a, State b) { return Reducer::combine(a, b); });
    results.put(team, piece, column, states);
  });
}
