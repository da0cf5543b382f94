"""The launcher for `runs.cu`."""

import functools

from ragged.kernels.cuda.common.launch import WIDEST_ACCESS, Defines, Kernel, ceil_div, defines
from ragged.kernels.cuda.copy.rows import span_units, split_rows
from ragged.kernels.interface import Array

# A unit in flight also holds its item's start and step, so more threads take fewer units each.
_THREADS = 128

_copy_runs = Kernel("copy/runs.cu", "copy_runs")


@functools.cache
def _variant(unit: int, own_steps: bool, one_wide: bool) -> Defines:
    return defines(
        UNIT_BYTES=unit,
        THREADS=_THREADS,
        MIN_BLOCKS=4,
        BATCH=4 if unit == WIDEST_ACCESS else 8,
        SPAN=span_units(unit),
        OWN_STEPS=own_steps,
        ONE_WIDE=one_wide,
    )


def copy_runs(
    values: Array, offsets: Array, starts: Array | None, steps: Array | int, out: Array
) -> None:
    if out.size == 0:
        return
    unit, row_units = split_rows(values, out)
    items = offsets.size - 1
    own_steps, step = (None, steps) if isinstance(steps, int) else (steps, 0)
    blocks = ceil_div(len(out) * row_units + items, span_units(unit))
    _copy_runs(
        _variant(unit, own_steps is not None, row_units == 1), blocks, _THREADS,
        out, values, offsets, starts, own_steps, items, row_units, step,
    )  # fmt: skip
