// Finding the rows of a run of units with one 64-bit division for the whole run.
#include "common/numbers.cuh"

// UNITS neighbouring units of a (rows, width) array, from `start` on. Its units and rows count
// from its own first ones. If the width is known to be 1, all of this compiles to nothing.
template <int UNITS, bool WIDTH_IS_ONE = false> struct Window {
  static_assert(UNITS <= 1 << 14, "or `row_of` is not exact");
  i64 first_row, first_column, width;
  u32 lead, inverse;

  INLINE Window(i64 start, i64 row_units) : width(WIDTH_IS_ONE ? 1 : row_units) {
    first_row = start / width, first_column = start - first_row * width;
    // A row wider than the window divides it as a row of its width would, ending at one place.
    const u32 narrowed = min(width, i64(UNITS));
    lead = max(first_column - (width - narrowed), i64(0));
    inverse = (0x80000000u + narrowed - 1) / narrowed;
  }
  // A division, exact for numbers this small.
  INLINE int row_of(int unit) const {
    return WIDTH_IS_ONE ? unit : __umulhi(2 * (unit + lead), inverse);
  }
  INLINE i64 start_of(int row) const { return row * width - first_column; }
  INLINE i64 column_of(int unit) const { return unit - start_of(row_of(unit)); }
};
