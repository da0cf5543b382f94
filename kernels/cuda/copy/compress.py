"""The launcher for `compress.cu`."""

import functools

import numpy as np

from ragged.kernels.cuda.common import launch
from ragged.kernels.cuda.common.launch import WIDEST_ACCESS, Defines, Kernel, ceil_div, defines
from ragged.kernels.cuda.copy.rows import span_units, split_rows
from ragged.kernels.interface import Array

_THREADS = 128
_TILE = _THREADS * WIDEST_ACCESS  # In rows.
_GROUP, _GROUP_THREADS = 32, 1024  # In tiles, and a warp for each.
_INT64 = np.dtype(np.int64)

_count_kept = Kernel("copy/compress.cu", "count_kept")
_scan_groups = Kernel("copy/compress.cu", "scan_groups")
_copy_kept = Kernel("copy/compress.cu", "copy_kept")


@functools.cache
def _variant(unit: int, one_wide: bool) -> Defines:
    return defines(
        UNIT_BYTES=unit,
        THREADS=_THREADS,
        BATCH=4 if unit == WIDEST_ACCESS else 8,
        GROUP=_GROUP,
        PART=span_units(unit),
        ONE_WIDE=one_wide,
    )


def compress(values: Array, keep: Array, out: Array) -> None:
    if out.size == 0 or values.size == 0:
        return
    unit, row_units = split_rows(values, out)
    variant, rows = _variant(unit, row_units == 1), len(values)
    tiles = ceil_div(keep.data.ptr % WIDEST_ACCESS + rows, _TILE)
    groups = ceil_div(tiles, _GROUP)
    parts = ceil_div(min(_TILE, len(out)) * row_units, span_units(unit))
    scratch = launch.empty((groups * (1 + _GROUP),), _INT64, out)
    _count_kept(variant, groups, _GROUP_THREADS, scratch, keep, rows)
    _scan_groups(variant, 1, _GROUP_THREADS, scratch, groups)
    _copy_kept(
        variant, tiles * parts, _THREADS,
        out, values, keep, scratch, rows, len(out), row_units, groups, parts,
    )  # fmt: skip
