"""Reduce the rows of a table that each item names, without gathering them first.

A *strip* of features is summed in registers down a block of the bag's rows, while the same strip of
later rows is prefetched. Long bags are cut into chunks, which are reduced like bags and folded.
"""

from typing import Literal, NamedTuple

import numpy as np
from numba.core import cgutils

from ...host_memory import allocate
from ...interface import Array
from ..common.codegen import (
    Memory,
    Operand,
    Pointer,
    Variable,
    Vector,
    builder,
    coerce,
    repeat,
    when,
)
from ..common.compiler import Flag, Indices, Kernel, helper, memory_of
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import register_lanes
from ..common.vectors import fma, prefetch_soon, stack_array, store_upto, where, whole_vectors
from .folds import Fold, combine, identity
from .split import cut, fold_items

STRIP_REGISTERS = 8
BLOCK_ROWS = 64  # Sums are taken block by block, which keeps their error small.
CHUNK_ROWS = 64 * BLOCK_ROWS
# How far ahead the table's rows are prefetched: so many bytes, but at most so many rows.
BYTES_AHEAD, MOST_AHEAD = 8192, 32


def embedding_bag(
    table: Array, index: Array, weights: Array | None, offsets: Array, out: Array, *,
    mode: Literal["sum", "mean", "max"],
) -> None:  # fmt: skip
    if out.size == 0:
        return
    fold = Fold("value", "max" if mode == "max" else "sum", memory_of(table.dtype).computed)
    if _launch_bags(fold, table, index, weights, offsets, offsets, mode == "mean", out):
        reduce_long_bags(fold, table, index, weights, offsets, mode == "mean", out)


def reduce_long_bags(
    fold: Fold, table: Array, index: Array, weights: Array | None, offsets: Array, average: bool,
    out: Array,
) -> None:  # fmt: skip
    """Fill in the bags that `reduce_bags` skipped."""
    element, chunks = fold.element, cut(offsets, CHUNK_ROWS, CHUNK_ROWS)
    partials = allocate((len(chunks.starts), out.shape[1]), np.dtype(element))
    _launch_bags(fold, table, index, weights, chunks.starts, chunks.offsets, False, partials)
    totals = allocate((len(chunks.items), out.shape[1]), partials.dtype)
    fold_items(fold, partials, Memory(element, element), chunks.item_offsets, None, None, totals)
    with np.errstate(all="ignore"):
        if average:
            totals /= np.diff(chunks.offsets[chunks.item_offsets])[:, None]
        out[chunks.items] = totals


def _launch_bags(
    fold: Fold, table: Array, index: Array, weights: Array | None, starts: Array, offsets: Array,
    average: bool, out: Array,
) -> int:  # fmt: skip
    """Reduce the `offsets[i + 1] - offsets[i]` indices from each `starts[i]`.

    A bag of more than CHUNK_ROWS is skipped. Returns 1 if there was such a bag, or else 0.
    """
    bags, features = out.shape
    reading, weighted = memory_of(table.dtype), weights is not None
    memories = (reading, memory_of(index.dtype, "int64"), reading, memory_of(out.dtype))
    return launch(
        _reduce_bags.variant(fold, weighted, *memories, Memory(fold.element, fold.element)),
        int(offsets[-1]) * (features * table.itemsize + 16) + out.nbytes + 32 * bags,
        *(fold, weighted, table, *table.shape, index, len(index)),
        *(weights if weighted else table, starts, offsets, bags, average, out),
        scratch=whole_vectors(features) * max(table.itemsize, 4),
    )


class Strip(NamedTuple):
    """`size` features of every row of the table."""

    start: Pointer
    size: Vector
    rows: Vector
    row_stride: Vector
    safe_rows: Vector
    """How many rows are followed by enough of the table to be read in whole vectors."""


@staged
def _strip_size(fold: Fold) -> Operand:
    return coerce(STRIP_REGISTERS * register_lanes(fold.element), "int64")


@staged
def _strip_bytes(table: Pointer, size: Operand) -> Operand:
    return size * table.itemsize


def _locate(strip: Strip, index: Vector) -> Pointer:
    """Where whole vectors of a row may be read: in the table, or else in a copy or in zeros."""
    source = strip.start + index * strip.row_stride
    address = cgutils.alloca_once_value(builder(), source.ir)
    with builder().if_then((index.view("uint64") >= strip.safe_rows).ir, likely=False):
        spare = stack_array(source.memory, STRIP_REGISTERS * LANES)
        spare.store(coerce(0, spare.memory.computed, STRIP_REGISTERS * LANES))
        # Not `copy`: for the sake of its call, LLVM would keep one of the totals in memory.
        with when(index.view("uint64") < strip.rows), repeat(strip.size) as at:
            spare.opaque()[at] = source[at]
        builder().store(spare.ir, address)
    return Pointer(strip.start.memory, builder().load(address))


def _reduce_block(
    fold: Fold, strip: Strip, columns: range, index: Pointer, weights: Pointer | None,
    count: Vector, ahead: Pointer,
) -> dict[int, Variable]:  # fmt: skip
    """The totals of `count` rows from each of `columns` on, or zeros if there are no rows."""
    initial = where(count > 0, identity(fold, columns.step), 0)
    totals = {column: Variable(initial) for column in columns}
    with repeat(count) as at:
        upcoming = strip.start + ahead[at] * strip.row_stride
        prefetch_soon(upcoming, columns.stop)
        prefetch_soon(upcoming + (columns.stop - 1), 1)  # A row need not start a cache line.
        source = _locate(strip, index[at])
        weight = None if weights is None else weights[at]
        for column, total in totals.items():
            x, earlier = (source + column).load(columns.step), total.get()
            total.set(combine(fold, earlier, x) if weight is None else fma(x, weight, earlier))
    return totals


def _finish(totals: dict[int, Variable], divisor: Vector, out: Pointer, room: Vector) -> None:
    with when(divisor > 1):
        for total in totals.values():
            total.set(total.get() / divisor)
    *inner, last = totals
    for column in inner:
        (out + column).store(totals[column].get())
    store_upto(out + last, totals[last].get(), room - last)


@staged
def _reduce_strip(
    fold: Fold, weighted: bool,
    table: Pointer, size: Operand, table_rows: Operand, features: Operand, safe_rows: Operand,
    index: Pointer, weights: Pointer, count: Operand, ahead: Pointer,
    earlier: Pointer, continues: Operand, ends: Operand,
    divisor: Operand, out: Pointer, room: Operand,
) -> None:  # fmt: skip
    """Reduce one strip of one block. Between the blocks of a bag, its totals wait in `earlier`."""
    strip = Strip(table, size, table_rows, features, safe_rows)
    lanes, scales = register_lanes(fold.element), weights if weighted else None
    registers = (size + (lanes - 1)) >> (lanes.bit_length() - 1)
    for width in range(STRIP_REGISTERS, 0, -1):
        with when(registers == width):
            columns = range(0, width * lanes, lanes)
            totals = _reduce_block(fold, strip, columns, index, scales, count, ahead)
            with when(continues):
                for column, total in totals.items():
                    total.set(combine(fold, (earlier + column).load(lanes), total.get()))
            with builder().if_else(ends.ir) as (last_block, more_blocks):
                with last_block:
                    _finish(totals, divisor, out, room)
                with more_blocks:
                    for column, total in totals.items():
                        (earlier + column).store(total.get())


@helper
def reduce_bags(
    fold: Fold, weighted: Flag, table: Pointer, table_rows: int, features: int,
    index: Pointer, indices: int, weights: Pointer, starts: Indices,
    offsets: Indices, bags: int, average: bool, out: Pointer, totals: Pointer, part: int,
    parts: int,
) -> int:  # fmt: skip
    """Lanes past the last feature spill into the next bag's row, which is written afterwards."""
    first, stop = share_items(offsets, bags, part, parts)
    safe_rows = max(table_rows - (whole_vectors(features) - 1) // features, 0)
    strip_bytes = _strip_bytes(table, min(_strip_size(fold), features))
    rows_ahead, skipped = min(BYTES_AHEAD // strip_bytes, MOST_AHEAD), 0
    for bag in range(first, stop):
        start, length = starts[bag], offsets[bag + 1] - offsets[bag]
        if length > CHUNK_ROWS:
            skipped = 1
            continue
        done = 0
        while True:
            at, count = start + done, min(BLOCK_ROWS, length - done)
            ahead = index + min(at + rows_ahead, indices - count)
            column = 0
            while column < features:
                size = min(_strip_size(fold), features - column)
                _reduce_strip(
                    fold, weighted, table + column, size, table_rows, features, safe_rows,
                    index + at, weights + at, count, ahead, totals + column, done > 0,
                    done + count == length, length if average else 1,
                    out + (bag * features + column), (stop - bag) * features - column,
                )  # fmt: skip
                column += size
            done += count
            if done == length:
                break
    return skipped


_reduce_bags = Kernel(reduce_bags)
