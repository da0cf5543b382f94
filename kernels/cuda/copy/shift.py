"""The launcher for `shift.cu`."""

import functools

from ragged.kernels.cuda.common.launch import Defines, Kernel, ceil_div, defines
from ragged.kernels.cuda.copy.rows import fill_pattern, span_units, split_rows
from ragged.kernels.interface import Array

_THREADS = 128

_segment_shift = Kernel("copy/shift.cu", "segment_shift")


@functools.cache
def _variant(unit: int) -> Defines:
    return defines(UNIT_BYTES=unit, THREADS=_THREADS, MIN_BLOCKS=4, BATCH=4, SPAN=span_units(unit))


def segment_shift(
    values: Array, offsets: Array, shifts: Array | int, out: Array, *, fill: Array | None,
    reverse: bool,
) -> None:  # fmt: skip
    if out.size == 0:
        return
    unit, row_units = split_rows(values, out)
    items = offsets.size - 1
    own_shifts, shift = (None, shifts) if isinstance(shifts, int) else (shifts, 0)
    pattern = (0, 0) if fill is None else fill_pattern(fill)
    blocks = ceil_div(len(out) * row_units + items, span_units(unit))
    _segment_shift(
        _variant(unit), blocks, _THREADS,
        out, values, offsets, own_shifts, items, row_units, shift, reverse, fill is None, *pattern,
    )  # fmt: skip
