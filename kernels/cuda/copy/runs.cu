// Copies evenly spaced runs of rows, in units as in pad.cu. A step on the merge path is a unit.
// With OWN_STEPS each item has its entry of `steps`. Otherwise all have `step`.
// Macros: THREADS, MIN_BLOCKS, BATCH, ONE_WIDE, OWN_STEPS, SPAN, UNIT_BYTES.
#include "copy/pieces.cuh"
#include "copy/row_lookup.cuh"

typedef Bytes<UNIT_BYTES> Unit;

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
copy_runs(Unit *out, const Unit *values, const i64 *offsets, const i64 *starts, const i64 *steps,
          i64 items, i64 row_units, i64 step) {
  const Pieces pieces(MergePath{offsets, row_units}, items);
  const Coord &first = pieces.span.first;
  const RowLookup<SPAN, ONE_WIDE> lookup(first.row, row_units);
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
      const i64 column = lookup.column_of(unit);
      const i64 in_earlier_rows = pieces.from_item_start(piece[i], unit) - column;
      const i64 stepped = in_earlier_rows * (OWN_STEPS ? own_step[i] : step);
      const i64 all_ones_if_outside = -i64(u32(unit) >= u32(units));
      source[i] = (start[i] * lookup.width + stepped + column) | all_ones_if_outside;
    }
    // Test the source, not the unit. Otherwise the compiler moves the sums above into this loop,
    // and each load then waits for the one before it.
    Unit batch[BATCH] = {};
    UNROLL for (int i = 0; i < BATCH; i++) {
      if (source[i] >= 0) batch[i] = __ldg(values + source[i]);
    }
    UNROLL for (int i = 0, unit = base; i < BATCH; i++, unit += THREADS) {
      if (u32(unit) < u32(units)) out[unit] = batch[i];
    }
  }
}
