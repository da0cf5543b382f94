// Embedding bags: a segmented reduction whose tile holds only the places of its rows in the table,
// and their weights if WEIGHTED. The rows go straight to registers, BAG_ROWS at once.
// `partition` runs before this kernel, and `reduce_fixup` after.
// Macros: T, THREADS, MIN_BLOCKS, Index, BAG_ROWS, Reducer, SPAN, VECTOR, WEIGHTED.
#include "segment/results.cuh"

typedef Bytes<VECTOR * sizeof(T)> Unit;
constexpr i64 ROW_OF_ZEROS = -1;
__device__ Unit ZEROS;  // Loaded for such a row, so that no branch comes between the loads.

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
    States states = identity();
    NO_UNROLL
    for (int row = piece.begin + SomeTeam::row(); row < piece.end; row += BAG_ROWS * STEP) {
      // Kept as opaque units. Unpacking halves here would wait for each load in turn.
      Unit batch[BAG_ROWS] = {};
      UNROLL for (int i = 0; i < BAG_ROWS; i++) {
        if (i * STEP >= piece.end - row) continue;
        const i64 from = start[row + i * STEP];
        batch[i] = __ldg(from < 0 ? &ZEROS : reinterpret_cast<const Unit *>(table + from));
      }
      UNROLL for (int i = 0; i < BAG_ROWS; i++) {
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
          Coord *scratch, i64 features, i64 spans, i64 table_rows) {
  __shared__ Entries entries;
  __shared__ u16 bounds[SPAN + 2];
  Tile tile(scratch, features);
  tile.bounds = bounds;
  const Results results(tile, CarryOuts(tile, scratch, spans), out, 0, 0);
  entries.load(tile, index, weights, table_rows);
  MergePath{offsets, 1}.load_bounds(tile.span, bounds);
  tile.distribute_pieces([&](auto team, Piece piece, int column) {
    const Piece rows = column < tile.columns ? piece : Piece{};
    States states = entries.fold(team, rows, table + tile.first_feature + column);
    team.all_reduce(states, [](State a, State b) { return Reducer::combine(a, b); });
    results.put(team, piece, column, states);
  });
}
