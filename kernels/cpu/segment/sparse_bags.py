"""Bags of a float32 table, and the terms of its sparse gradient, for a step that touches few rows.

These take the addresses of a framework's memory: making NumPy's views of it would add a tenth to
such a step.
"""

import ctypes
import math

import numpy as np

from ...host_memory import ALIGNMENT, STREAMED_SIZE
from ...interface import Array
from ..common.codegen import Memory, Operand, Pointer
from ..common.compiler import Flag, Indices, Kernel, helper
from ..common.launch import launch, share_items, share_rows
from ..common.staging import staged
from ..common.vectors import (
    bits_of,
    finish_streams,
    load,
    load_upto,
    prefetch,
    store,
    store_upto,
    stream,
)
from ..copy.moves import copy_spilling
from .embedding_bag import reduce_bags, reduce_long_bags
from .folds import Fold

LINE = ALIGNMENT // 4  # The float32s of a cache line.
AHEAD = 64 * LINE  # A store waits for its line, unless that was asked for so far ahead.
# A training step moves about four times the gradient's bytes, so one of this size leaves the cache.
STREAMED_TERMS = STREAMED_SIZE // 4
LONG_BAG, STRAY = 1, 2  # What a part may meet. The greatest is reported.
_SUM, _FLOAT32 = Fold("value", "sum", "float32"), Memory("float32", "float32")


def sparse_bags(
    table: int, rows: int, features: int, index: int, is_int32: bool, offsets: Array, mean: bool,
    ids: int, out: int,
) -> bool:  # fmt: skip
    bags, count = len(offsets) - 1, offsets.item(-1)
    found = launch(
        _sparse_bags.variant(_SUM, False, _FLOAT32), (count + bags) * (4 * features + 16),
        _SUM, False, table, rows, features, index, is_int32, offsets, bags, mean, ids, out,
        scratch=4 * (features + LINE),
    )  # fmt: skip
    if found == LONG_BAG:
        operands = _view(table, np.float32, rows, features), _view(ids, np.int64, count)
        reduce_long_bags(
            _SUM, *operands, None, offsets, mean, _view(out, np.float32, bags, features)
        )
    return found != STRAY


def sparse_bag_terms(grad: int, features: int, offsets: Array, out: int) -> None:
    size = 4 * features * offsets.item(-1)
    launch(_repeat_rows.variant(), 2 * size, grad, features, offsets, len(offsets) - 1, out)


def _view(address: int, kind: type, *shape: int) -> Array:
    size = np.dtype(kind).itemsize * math.prod(shape)
    return np.ndarray(shape, kind, memoryview((ctypes.c_char * size).from_address(address)))


@staged
def _floats(address: Operand) -> Pointer:
    return Pointer.at(address, _FLOAT32)


@staged
def _integers(address: Operand, bits: int) -> Pointer:
    return Pointer.at(address, Memory(f"int{bits}", "int64"))


@helper
def _copy_ids(index: Pointer, start: int, stop: int, rows: int, out: Indices) -> bool:
    """Returns whether it met a stray."""
    strays = 0
    for at in range(start, stop, LINE):
        ids = load_upto(index + at, stop - at, LINE)
        strays |= bits_of((ids < 0) | (ids >= rows))
        store_upto(out + at, ids, stop - at)
    return strays != 0


@Kernel
def _sparse_bags(
    fold: Fold, weighted: Flag, table: int, rows: int, features: int, index: int, is_int32: bool,
    offsets: Indices, bags: int, mean: bool, copies: int, out: int, totals: Pointer, part: int,
    parts: int,
) -> int:  # fmt: skip
    first, last = share_items(offsets, bags, part, parts)
    start, stop, ids = offsets[first], offsets[last], _integers(copies, 64)
    if is_int32:
        has_strays = _copy_ids(_integers(index, 32), start, stop, rows, ids)
    else:
        has_strays = _copy_ids(_integers(index, 64), start, stop, rows, ids)
    if has_strays:
        return STRAY
    return reduce_bags(
        fold, weighted, _floats(table), rows, features, ids, stop, _floats(table), offsets,
        offsets, bags, mean, _floats(out), totals, part, parts,
    )  # fmt: skip


@Kernel
def _repeat_rows(
    grad: int, features: int, offsets: Indices, bags: int, out: int, part: int, parts: int
) -> int:
    """What spills past the end of one row, the next overwrites."""
    bag, row, stop = share_rows(offsets, bags, part, parts)
    are_lines = features % LINE == 0
    streams = are_lines and out % ALIGNMENT == 0 and 4 * features * offsets[bags] >= STREAMED_TERMS
    while row < stop:
        end, source = min(offsets[bag + 1], stop), _floats(grad) + bag * features
        for at in range(row * features, end * features, features):
            target = _floats(out) + at
            if streams:
                for column in range(0, features, LINE):
                    stream(target + column, load(source + column, LINE))
            elif are_lines:
                for column in range(0, features, LINE):
                    prefetch(target + (column + AHEAD))
                    store(target + column, load(source + column, LINE))
            else:
                available, room = (bags - bag) * features, stop * features - at
                copy_spilling(target, source, features, available, room)
        row, bag = max(row, end), bag + 1
    if streams:
        finish_streams()
    return 0
