// Finds the row and column of each unit in a run, with one 64-bit division for the whole run.
#include "common/numbers.cuh"

// For a *window* of UNITS neighbouring units of a (rows, width) array, from `start` on. Units and
// rows count from the window's first. If a row is one unit (ONE_WIDE), this compiles to nothing.
template <int UNITS, bool WIDTH_IS_ONE = false> struct RowLookup {
  static_assert(UNITS <= 1 << 14, "or `row_of` is not exact");
  i64 first_row, first_column, width;
  u32 lead, inverse;

  INLINE RowLookup(i64 start, i64 row_units) : width(WIDTH_IS_ONE ? 1 : row_units) {
    first_row = start / width, first_column = start - first_row * width;
    // A row wider than the window ends in it at most once, so take it for one of UNITS units.
    const u32 narrowed = min(width, i64(UNITS));
    lead = max(first_column - (width - narrowed), i64(0));
    inverse = (0x80000000u + narrowed - 1) / narrowed;
  }
  // Divides by multiplying with the inverse, which is exact for numbers this small.
  INLINE int row_of(int unit) const {
    return WIDTH_IS_ONE ? unit : __umulhi(2 * (unit + lead), inverse);
  }
  INLINE i64 start_of(int row) const { return row * width - first_column; }
  INLINE i64 column_of(int unit) const { return unit - start_of(row_of(unit)); }
};
