"""Reduce the rows of a table that each item names, without gathering them first.

A *strip* of features is summed in registers down a block of the bag's rows, while the same strip of
later rows is prefetched. Long bags are cut into pieces, which are reduced like bags and then folded.
"""

from typing import Literal

import numpy as np
from numba.core import cgutils

from ..interface import Array
from .codegen import Memory, Pointer, Variable, Vector, builder, coerce, repeat, when
from .compiler import Flag, Indices, Kernel, memory_of
from .folds import Fold, combine, identity
from .launch import launch, share_items
from .memory import allocate
from .pieces import cut, fold_items
from .staging import staged
from .target import LANES
from .vectors import (
    copy,
    fma,
    load,
    prefetch,
    splat,
    stack_array,
    store,
    store_upto,
    where,
    whole_vectors,
)

STRIP_REGISTERS = 8
BLOCK_ROWS = 64  # Sums are taken block by block, which keeps their error small.
PIECE_ROWS = 64 * BLOCK_ROWS
ROWS_AHEAD = 16  # Rows between asking for a table's row and reading it.


def embedding_bag(
    table: Array, index: Array, weights: Array | None, offsets: Array, out: Array, *,
    mode: Literal["sum", "mean", "max"],
) -> None:  # fmt: skip
    if out.size == 0:
        return
    element = memory_of(table.dtype).computed
    fold = Fold("value", "max" if mode == "max" else "sum", element)
    if not _launch_bags(fold, table, index, weights, offsets, offsets, mode == "mean", out):
        return
    pieces = cut(offsets, PIECE_ROWS, PIECE_ROWS)
    partials = allocate((len(pieces.starts), out.shape[1]), np.dtype(element))
    _launch_bags(fold, table, index, weights, pieces.starts, pieces.offsets, False, partials)
    totals = allocate((len(pieces.items), out.shape[1]), partials.dtype)
    fold_items(fold, partials, Memory(element, element), pieces.item_offsets, None, None, totals)
    with np.errstate(all="ignore"):
        if mode == "mean":
            totals /= np.diff(pieces.offsets[pieces.item_offsets])[:, None]
        out[pieces.items] = totals


def _launch_bags(
    fold: Fold, table: Array, index: Array, weights: Array | None, starts: Array, offsets: Array,
    average: bool, out: Array,
) -> int:  # fmt: skip
    """Reduce the `offsets[i + 1] - offsets[i]` indices from each `starts[i]`.

    A bag of more than PIECE_ROWS is skipped. Returns 1 if there was such a bag, or else 0.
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


def _register_lanes(fold: Fold) -> int:
    return LANES // 2 if fold.element == "float64" else LANES


@staged
def _strip_size(fold: Fold) -> Vector:
    return coerce(STRIP_REGISTERS * _register_lanes(fold), "int64")


def _locate(
    strip: Pointer, row: Vector, table_rows: Vector, features: Vector, safe_rows: Vector,
    size: Vector, spare: Pointer,
) -> Pointer:  # fmt: skip
    """Where whole vectors of a row's strip may be read: in the table, or else in `spare`."""
    row = row + where(row < 0, table_rows, 0)
    source = strip + row * features
    address = cgutils.alloca_once_value(builder(), source.ir)
    with builder().if_then((row.view("uint64") >= safe_rows).ir, likely=False):
        spare.store(coerce(0, spare.memory.computed, STRIP_REGISTERS * LANES))
        with when(row.view("uint64") < table_rows):
            copy(spare, source, size)
        builder().store(spare.ir, address)
    return Pointer(strip.memory, builder().load(address))


@staged
def _reduce_strip(
    fold: Fold, weighted: bool, strip: Pointer, size: Vector, table_rows: Vector, features: Vector,
    safe_rows: Vector, index: Pointer, weights: Pointer, count: Vector, last: Vector,
    totals: Pointer,
) -> None:  # fmt: skip
    """Combine `size` features of `count` rows into `totals`. `index` may be read up to `last`."""
    lanes = _register_lanes(fold)
    spare = stack_array(strip.memory, STRIP_REGISTERS * LANES)
    for width in range(STRIP_REGISTERS * lanes, 0, -lanes):
        with when((size > width - lanes) & (size <= width)):
            block = {column: Variable(identity(fold, lanes)) for column in range(0, width, lanes)}
            with repeat(count) as at:
                ahead = at + ROWS_AHEAD
                upcoming = strip + index[where(ahead < last, ahead, last)] * features
                prefetch(upcoming, width)
                prefetch(upcoming + (width - 1))  # Rows need not start where a cache line does.
                source = _locate(strip, index[at], table_rows, features, safe_rows, size, spare)
                for column, total in block.items():
                    x, earlier = (source + column).load(lanes), total.get()
                    total.set(fma(x, weights[at], earlier) if weighted else combine(fold, earlier, x))
            for column, total in block.items():
                (totals + column).store(combine(fold, (totals + column).load(lanes), total.get()))


@Kernel
def _reduce_bags(
    fold: Fold, weighted: Flag, table: Pointer, table_rows: int, features: int,
    index: Pointer, indices: int, weights: Pointer, starts: Indices, offsets: Indices, bags: int,
    average: bool, out: Pointer, totals: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Lanes past the last feature spill into the next bag's row, which is written afterwards."""
    first, stop = share_items(offsets, bags, part, parts)
    # The rows that are followed by enough of the table to be read in whole vectors.
    safe_rows = max(table_rows - (whole_vectors(features) - 1) // features, 0)
    for column in range(0, features, LANES):
        store(totals + column, identity(fold, LANES))
    skipped = 0
    for bag in range(first, stop):
        start, length = starts[bag], offsets[bag + 1] - offsets[bag]
        if length > PIECE_ROWS:
            skipped = 1
            continue
        for at in range(start, start + length, BLOCK_ROWS):
            count = min(BLOCK_ROWS, start + length - at)
            for column in range(0, features, _strip_size(fold)):
                size = min(_strip_size(fold), features - column)
                _reduce_strip(
                    fold, weighted, table + column, size, table_rows, features, safe_rows,
                    index + at, weights + at, count, indices - 1 - at, totals + column,
                )  # fmt: skip
        for column in range(0, features, LANES):
            total = load(totals + column) if length else splat(0, totals)
            store(totals + column, identity(fold, LANES))
            if average:
                total = total / max(length, 1)
            store_upto(out + (bag * features + column), total, (stop - bag) * features - column)
    return skipped
