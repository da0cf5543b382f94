// Copying evenly spaced runs of rows, in opaque units as in convert.cu.
//
// Defines: those of fill.cuh, UNIT_BYTES, MIN_BLOCKS, OWN_STEPS (`steps` counts, and not `step`).
#include "fill.cuh"

typedef Bytes<UNIT_BYTES> Unit;

// A unit is at start * row_units + stepped * step + rest. Only the first two wait for a load.
struct Source {
  i64 start, step, stepped, rest;
};

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
copy_runs(Unit *out, const Unit *values, const i64 *offsets, const i64 *starts, const i64 *steps,
          i64 items, i64 row_units, i64 step) {
  auto locate = [&](Place at) {
    const i64 start = starts ? __ldg(starts + at.item) : at.item;
    const i64 in_earlier_rows = at.from_start - at.column;
    return OWN_STEPS ? Source{start, __ldg(steps + at.item), in_earlier_rows, at.column}
                     : Source{start, 0, 0, in_earlier_rows * step + at.column};
  };
  fill_ragged(out, Line{offsets, row_units}, items, locate, [&](Source from) {
    const i64 stepped = OWN_STEPS ? from.stepped * from.step : 0;
    return __ldg(values + (from.start * row_units + stepped + from.rest));
  });
}
