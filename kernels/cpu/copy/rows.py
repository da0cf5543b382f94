"""Kernels that move rows or number them. They see only bytes, so one variant serves all dtypes."""

from typing import NamedTuple

import numpy as np

from ...host_memory import HUGE_PAGE, MAPPED_SIZE, zero_lazily
from ...interface import Array
from ..common.codegen import Pointer
from ..common.compiler import Bytes, Indices, Kernel, helper, memory_of
from ..common.launch import first_reaching, launch, share
from ..common.target import LANES
from ..common.vectors import (
    copy,
    lane_numbers,
    load,
    local_array,
    prefetch,
    splat,
    store,
    store_upto,
)

PATTERN = 64  # Bytes written at a time by a fill: a multiple of every element size.
NUMBERS = 2 * LANES  # Row numbers written at a time: enough for most short items.
GATHER_AHEAD = 16  # Rows between asking for a table's row and copying it.


def segment_ids(offsets: Array, out: Array, *, positions: bool) -> None:
    launch(_number_rows.variant(), out.nbytes, offsets, len(offsets) - 1, out, positions)


@helper
def _item_of_row(offsets: Indices, items: int, row: int) -> int:
    return first_reaching(offsets, items, 0, row + 1) - 1


@Kernel
def _number_rows(
    offsets: Indices, items: int, out: Indices, positions: bool, part: int, parts: int
) -> int:
    row, stop = share(offsets[items], part, parts)
    item = _item_of_row(offsets, items, row)
    while row < stop:
        item_stop = min(offsets[item + 1], stop)
        numbers = lane_numbers(NUMBERS) + (row - offsets[item])
        if not positions:
            numbers = splat(item, out, NUMBERS)
        # What spills past the item's end is overwritten by the items that follow.
        while row < item_stop:
            store_upto(out + row, numbers, stop - row)
            numbers += NUMBERS if positions else 0
            row += NUMBERS
        row = item_stop
        item += 1
    return 0


def gather(table: Array, index: Array, out: Array) -> None:
    kernel = _gather.variant(memory_of(index.dtype, "int64"))
    row_bytes = out.shape[1] * out.itemsize
    cost = 2 * out.nbytes + 16 * len(index)
    launch(kernel, cost, table, len(table), index, len(index), out, row_bytes)


@helper
def _fill(target: Bytes, size: int, pattern: Bytes) -> None:
    filler = load(pattern, PATTERN)
    for byte in range(0, size, PATTERN):
        store_upto(target + byte, filler, size - byte)


@helper
def _copy_row(target: Bytes, source: Bytes, size: int) -> None:
    """Scalars are the commonest rows, and a copy of a known size is one instruction."""
    if size == 4:
        copy(target, source, 4)
    elif size == 8:
        copy(target, source, 8)
    else:
        copy(target, source, size)


@helper
def _gather_scalars(
    table: Bytes, table_rows: int, index: Pointer, start: int, stop: int, out: Bytes, size: int
) -> int:
    """Copy rows up to the first whose index is negative or out of range, and return that row.

    The loop is so short that many loads are in flight with no prefetch.
    """
    for row in range(start, stop):
        source = index[row]
        if np.uint64(source) >= np.uint64(table_rows):
            return row
        copy(out + row * size, table + source * size, size)
    return stop


@Kernel
def _gather(
    table: Bytes,
    table_rows: int,
    index: Pointer,
    rows: int,
    out: Bytes,
    row_bytes: int,
    part: int,
    parts: int,
) -> int:
    zeros = local_array(out, PATTERN)
    store(zeros, splat(0, out, PATTERN))
    start, stop = share(rows, part, parts)
    if row_bytes == 4:
        start = _gather_scalars(table, table_rows, index, start, stop, out, 4)
    elif row_bytes == 8:
        start = _gather_scalars(table, table_rows, index, start, stop, out, 8)
    elif row_bytes == 2:
        start = _gather_scalars(table, table_rows, index, start, stop, out, 2)
    elif row_bytes == 1:
        start = _gather_scalars(table, table_rows, index, start, stop, out, 1)
    for row in range(start, stop):
        prefetch(table + index[min(row + GATHER_AHEAD, stop - 1)] * row_bytes)
        source = index[row]
        if source < 0:
            source += table_rows
        if 0 <= source < table_rows:
            _copy_row(out + row * row_bytes, table + source * row_bytes, row_bytes)
        else:
            _fill(out + row * row_bytes, row_bytes, zeros)
    return 0


class Padded(NamedTuple):
    """The rows of a batch, back to back in `values`, and `width` to an item in `padded`."""

    values: Bytes
    offsets: Indices
    padded: Bytes
    items: int
    width: int
    row_bytes: int
    left: bool


def pad(values: Array, offsets: Array, out: Array, *, fill: Array, left: bool) -> None:
    if out.size:
        items, width, features = out.shape
        fill = np.asarray(fill)
        zeroed = (
            out.nbytes >= MAPPED_SIZE
            and not any(fill.tobytes())
            and zero_lazily(out, sparse=out.nbytes - values.nbytes > items * HUGE_PAGE)
        )
        layout = (values, offsets, out, items, width, features * out.itemsize, left)
        launch(_pad.variant(), out.nbytes, layout, fill, 0 if zeroed else out.itemsize)


@Kernel
def _pad(layout: Padded, fill: Bytes, fill_size: int, part: int, parts: int) -> int:
    """A `fill_size` of 0 leaves the padding as it is."""
    values, offsets, out, items, width, row_bytes, left = layout
    pattern = local_array(out, PATTERN)
    for byte in range(PATTERN if fill_size else 0):
        pattern[byte] = fill[byte & (fill_size - 1)]
    filled_row = row_bytes if fill_size else 0
    # Rows are counted through the whole of `out`, so a part may begin and end inside an item.
    start, stop = share(items * width, part, parts)
    filled = start
    for item in range(start // width, (stop + width - 1) // width):
        length = min(offsets[item + 1] - offsets[item], width)
        head = item * width + (width - length if left else 0)
        first, last = max(head, start), min(head + length, stop)
        if first < last:
            _fill(out + filled * row_bytes, (first - filled) * filled_row, pattern)
            source = values + (offsets[item] + first - head) * row_bytes
            copy(out + first * row_bytes, source, (last - first) * row_bytes)
            filled = last
    _fill(out + filled * row_bytes, (stop - filled) * filled_row, pattern)
    return 0


def unpad(padded: Array, offsets: Array, out: Array, *, left: bool) -> None:
    items, width, features = padded.shape
    layout = (out, offsets, padded, items, width, features * out.itemsize, left)
    launch(_unpad.variant(), 2 * out.nbytes, layout)


@Kernel
def _unpad(layout: Padded, part: int, parts: int) -> int:
    out, offsets, padded, items, width, row_bytes, left = layout
    row, stop = share(offsets[items], part, parts)
    item = _item_of_row(offsets, items, row)
    while row < stop:
        item_stop = min(offsets[item + 1], stop)
        position = width - (offsets[item + 1] - row) if left else row - offsets[item]
        source = padded + (item * width + position) * row_bytes
        copy(out + row * row_bytes, source, (item_stop - row) * row_bytes)
        row = item_stop
        item += 1
    return 0
