"""Launchers for `gather.cu`, `pad.cu`, `unpad.cu` and `segment_ids.cu`."""

import functools
import struct

from ragged.kernels.cuda.common.launch import (
    WIDEST_ACCESS,
    Defines,
    Kernel,
    alignment,
    ceil_div,
    defines,
)
from ragged.kernels.interface import Array

_THREADS = 64
# A span of narrow units is long, and its bounds take much shared memory.
_NARROW_SPAN_THREADS = 128
_BATCH, _NARROW_BATCH = 4, 16  # Units in flight in each thread: of 16 bytes, and of fewer.
# Enough that a span's search for its items is a small part of its traffic.
_SPAN_BYTES = 32 * 1024
_LONGEST_SPAN = 8192
_RUN_BYTES = 16  # As in pad.cu.

_gather = Kernel("copy/gather.cu", "gather")
_pad = Kernel("copy/pad.cu", "pad")
_unpad = Kernel("copy/unpad.cu", "unpad")
_segment_ids = Kernel("copy/segment_ids.cu", "segment_ids")


def span_units(unit: int) -> int:
    """How many units of so many bytes a block takes."""
    return min(_SPAN_BYTES // unit, _LONGEST_SPAN)


def _batch(unit: int) -> int:
    return _BATCH if unit == WIDEST_ACCESS else _NARROW_BATCH


@functools.cache
def _variant(unit: int, index_bytes: int = 8, threads: int = _THREADS) -> Defines:
    index = "i64" if index_bytes == 8 else "int"
    return defines(
        UNIT_BYTES=unit,
        THREADS=threads,
        MIN_BLOCKS=512 // threads,
        BATCH=_batch(unit),
        SPAN=span_units(unit),
        Index=index,
    )


def split_rows(source: Array, out: Array) -> tuple[int, int]:
    """The bytes in a unit, and the units in a row."""
    row_bytes = out.shape[-1] * out.itemsize
    unit = alignment(row_bytes, source.data.ptr, out.data.ptr)
    return unit, row_bytes // unit


def fill_pattern(fill: Array) -> tuple[int, ...]:
    """The widest unit, full of a 0-d NumPy array, as two 64-bit words."""
    return struct.unpack("QQ", fill.tobytes() * (WIDEST_ACCESS // fill.itemsize))


def gather(table: Array, index: Array, out: Array) -> None:
    unit, row_units = split_rows(table, out)
    units = index.size * row_units
    blocks = ceil_div(units, _THREADS * _batch(unit))
    variant = _variant(unit, index.itemsize)
    _gather(variant, blocks, _THREADS, out, table, index, units, row_units, len(table))


def pad(values: Array, offsets: Array, out: Array, *, fill: Array, left: bool) -> None:
    if out.size == 0:
        return
    unit, row_units = split_rows(values, out)
    items, slab_units = len(out), out.shape[1] * row_units
    block_units = _THREADS * _batch(unit)
    pattern = fill_pattern(fill)
    _pad(
        _variant(unit), ceil_div(items * slab_units, block_units), _THREADS,
        out, values, offsets, items, slab_units, row_units, *pattern, left,
        shared=_RUN_BYTES * (block_units // slab_units + 2),
    )  # fmt: skip


def unpad(padded: Array, offsets: Array, out: Array, *, left: bool) -> None:
    if out.size == 0:
        return
    unit, row_units = split_rows(padded, out)
    items, slab_units = len(padded), padded.shape[1] * row_units
    blocks = ceil_div(len(out) * row_units + items, span_units(unit))
    threads = _THREADS if unit == WIDEST_ACCESS else _NARROW_SPAN_THREADS
    variant = _variant(unit, threads=threads)
    _unpad(variant, blocks, threads, out, padded, offsets, items, slab_units, row_units, left)


def segment_ids(offsets: Array, out: Array, *, positions: bool) -> None:
    items = offsets.size - 1
    blocks = ceil_div(out.size + items, span_units(out.itemsize)) if out.size else 0
    _segment_ids(_variant(out.itemsize), blocks, _THREADS, out, offsets, items, positions)
