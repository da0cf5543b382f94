// A warp's tiles, and the operations on them. Both kinds of tiles offer the same names:
//
//   Held        the warp's own rows, in shared memory or in registers
//   Walked      rows in shared memory that the whole block uses, one for each column
//   ScoreTile   a number for each row and column, in registers
//   OutputTile  each row's features, in registers
//
// ROW_LANES lanes share each row of a tile in registers, and a lane has a part of THREAD_ROWS rows.
// Its number at(m, n) lies in row thread_row(m) and column thread_column(n).
//
// Macros: TENSOR_CORES, TILE.
#include "attention/geometry.cuh"
#if TENSOR_CORES
#include "attention/mma_tiles.cuh"
#else
#include "attention/exact_tiles.cuh"
#endif

typedef R PerRow[THREAD_ROWS];

// Calls visit(number, m, n) on each of this thread's numbers.
template <class Tile, class Visit> INLINE void for_each(Tile &tile, Visit visit) {
  UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
    UNROLL for (int n = 0; n < Tile::THREAD_COLUMNS; n++) visit(tile.at(m, n), m, n);
  }
}

// These two fold only this thread's numbers into each row's result so far.
template <class Tile> INLINE void row_max(PerRow &maxima, Tile &tile) {
  for_each(tile, [&](R x, int m, int) { maxima[m] = fmax(maxima[m], x); });
}
template <class Tile> INLINE void row_sum(PerRow &sums, Tile &tile) {
  for_each(tile, [&](R x, int m, int) { sums[m] += x; });
}

template <class Tile> INLINE void scale_rows(Tile &tile, const PerRow &factors) {
  for_each(tile, [&](R &x, int m, int) { x *= factors[m]; });
}

// Turns dot products into scaled scores.
template <class Tile> INLINE void scale_scores(Tile &tile, R scale) {
  for_each(tile, [&](R &x, int, int) { x = rounded_product(x, scale); });
}

// Calls hide(m, n) on each of this thread's pairs that lie outside the band or the window.
template <int COLUMNS, class Hide>
INLINE void for_each_unseen(Mask<TILE> mask, const Geometry &geometry, int first_row,
                            int first_column, Hide hide) {
  UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
    const auto seen = mask.seen_by(geometry, first_row, thread_row(m));
    UNROLL for (int n = 0; n < ScoreTile<COLUMNS>::THREAD_COLUMNS; n++) {
      if (!seen.has(first_column, ScoreTile<COLUMNS>::thread_column(n))) hide(m, n);
    }
  }
}

// Whether any sum of the warp's first `count` rows is not finite. A bad number in a walked row
// shows in every row, and a bad weight in every feature. So it tests one row and one feature.
template <int SIZE> INLINE bool needs_repair(OutputTile<SIZE> &sums, int count) {
  R probe = 0;
  UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
    R own = probe;
    UNROLL for (int n = 0; n < (m == 0 ? sums.THREAD_COLUMNS : 1); n++) {
      own = fma(sums.at(m, n), R(0), own);
    }
    if (thread_row(m) < count) probe = own;
  }
  return __any_sync(ALL_LANES, probe != probe);
}
