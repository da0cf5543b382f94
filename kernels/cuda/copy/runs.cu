// Copying evenly spaced runs of rows, in opaque units as in rows.cu. Units stand in for rows on
// the line, so that spans are equal however wide a row is.
//
// Defines: those of pieces.cuh, UNIT_BYTES, BATCH (units in flight in each thread), MIN_BLOCKS,
// OWN_STEPS (`steps` counts, and not `step`), ONE_WIDE (a row is one unit).
#include "copy/pieces.cuh"
#include "copy/row_lookup.cuh"

typedef Bytes<UNIT_BYTES> Unit;

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
copy_runs(Unit *out, const Unit *values, const i64 *offsets, const i64 *starts, const i64 *steps,
          i64 items, i64 row_units, i64 step) {
  const Pieces pieces(Line{offsets, row_units}, items);
  const Cut &first = pieces.span.first;
  const Window<SPAN, ONE_WIDE> window(first.row, row_units);
  const int units = pieces.rows;
  out += first.row;
  NO_UNROLL for (int base = int(threadIdx.x) - pieces.lead; base < units; base += BATCH * THREADS) {
    // Each stage starts all its loads before the next stage waits for any.
    int piece[BATCH] = {};
    i64 start[BATCH] = {}, own_step[BATCH] = {};
    UNROLL for (int i = 0, unit = base; i < BATCH; i++, unit += THREADS) {
      if (u32(unit) >= u32(units)) continue;
      piece[i] = pieces.of(unit);
      const i64 item = first.item + piece[i];
      start[i] = starts ? __ldg(starts + item) : item;
      if (OWN_STEPS) own_step[i] = __ldg(steps + item);
    }
    i64 source[BATCH];
    UNROLL for (int i = 0, unit = base; i < BATCH; i++, unit += THREADS) {
      const i64 column = window.column_of(unit);
      const i64 in_earlier_rows = pieces.from_item_start(piece[i], unit) - column;
      const i64 stepped = in_earlier_rows * (OWN_STEPS ? own_step[i] : step);
      const i64 all_ones_if_outside = -i64(u32(unit) >= u32(units));
      source[i] = (start[i] * window.width + stepped + column) | all_ones_if_outside;
    }
    // Testing the source, not the unit, keeps the compiler from moving the sums above in here,
    // where each wait for a start would also wait for the unit before.
    Unit batch[BATCH] = {};
    UNROLL for (int i = 0; i < BATCH; i++) {
      if (source[i] >= 0) batch[i] = __ldg(values + source[i]);
    }
    UNROLL for (int i = 0, unit = base; i < BATCH; i++, unit += THREADS) {
      if (u32(unit) < u32(units)) out[unit] = batch[i];
    }
  }
}
