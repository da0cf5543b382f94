// Shifts or rolls the rows of each item, in units as in pad.cu. A step on the merge path is a unit.
// Each item has its entry of `shifts`, or `shift` if that is null.
// Macros: THREADS, MIN_BLOCKS, BATCH, UNIT_BYTES.
#include "copy/pieces.cuh"

typedef Bytes<UNIT_BYTES> Unit;

// The shift within [-length, length] that has the same effect. Few need the slow division.
INLINE i64 reduced(i64 shift, i64 length, bool wraps) {
  if (shift >= -length && shift <= length) return shift;
  return wraps ? shift % length : shift < 0 ? -length : length;
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
segment_shift(Unit *out, const Unit *values, const i64 *offsets, const i64 *shifts, i64 items,
              i64 row_units, i64 shift, int reverse, int wraps, u64 fill_low, u64 fill_high) {
  const Pieces pieces(MergePath{offsets, row_units}, items);
  const Coord &first = pieces.span.first;
  const Unit fill = bit_cast<Unit>(Pack<u64, 2>{fill_low, fill_high});
  const int units = pieces.rows;
  out += first.row;
  NO_UNROLL for (int base = int(threadIdx.x) - pieces.lead; base < units; base += BATCH * THREADS) {
    i64 source[BATCH];  // Negative in the gap, and outside the span.
    UNROLL for (int i = 0, unit = base; i < BATCH; i++, unit += THREADS) {
      source[i] = -1;
      if (u32(unit) >= u32(units)) continue;
      const i64 item = first.item + pieces.of(unit);
      const i64 start = __ldg(offsets + item), stop = __ldg(offsets + item + 1);
      const i64 by = reduced(shifts ? __ldg(shifts + item) : shift, stop - start, wraps);
      const i64 from = first.row + unit - (reverse ? -by : by) * row_units;
      const int laps = (from < start * row_units) - (from >= stop * row_units);
      if (wraps || !laps) source[i] = from + laps * (stop - start) * row_units;
    }
    Unit batch[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      batch[i] = source[i] >= 0 ? __ldg(values + source[i]) : fill;
    }
    UNROLL for (int i = 0, unit = base; i < BATCH; i++, unit += THREADS) {
      if (u32(unit) < u32(units)) out[unit] = batch[i];
    }
  }
}
