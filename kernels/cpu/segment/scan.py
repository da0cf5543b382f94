"""Running sums and products down each item's rows. Totals have 64 bits, whatever the dtype.

A long item is cut at fixed distances from its own start. Its chunks are folded, their totals are
scanned, and then each chunk is scanned on from the total of those before it.
"""

from typing import Literal

import numpy as np

from ...host_memory import allocate
from ...interface import Array
from ..common.codegen import SCALAR, Memory, Pointer, Vector, coerce, is_float
from ..common.compiler import Flag, Indices, Kernel, memory_of
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    join,
    load,
    load_upto,
    narrow,
    prefetch,
    store,
    store_upto,
    whole_vectors,
)
from .folds import RUN_AHEAD, Fold, chunk_rows, combine
from .scaled_products import multiply_items
from .split import cut, fold_each_chunk

# Scalars that are scanned at once. Most short items fit, so their length costs no branch.
SCAN_WINDOW = 16
# Cutting costs a second reading, so it is for items of more values than this.
LONGEST_VALUES = 1 << 20
_NEVER_CUT = np.iinfo(np.int64).max


def segment_scan(values: Array, offsets: Array, out: Array, *, op: Literal["sum", "prod"]) -> None:
    if out.size == 0:
        return
    if out.dtype.kind == "u":  # Wrapping sums and products are the same bits, signed or not.
        out = out.view(np.int64)
    fold = Fold("value", op, "int64" if out.dtype.kind == "i" else "float64")
    features = values.shape[1]
    longest = max(LONGEST_VALUES // features, chunk_rows(features))
    if _launch_scan(fold, values, offsets, offsets, longest, None, out):
        _scan_long_items(fold, values, offsets, longest, out)


def _memory(fold: Fold, array: Array) -> Memory:
    return Memory(memory_of(array.dtype).stored.replace("uint64", "int64"), fold.element)


def _neutral(fold: Fold) -> float:
    """Adding 0.0 would change -0.0, and adding -0.0 changes nothing."""
    return -0.0 if fold.combiner == "sum" else 1.0


def _is_ordered(fold: Fold) -> bool:
    """A product of floats may overflow if it is regrouped, even where a zero has come before."""
    return fold.combiner == "prod" and is_float(fold.element)


def _scan_long_items(fold: Fold, values: Array, offsets: Array, longest: int, out: Array) -> None:
    features = values.shape[1]
    chunks = cut(offsets, longest, chunk_rows(features))
    totals = allocate((len(chunks.starts), features), np.dtype(fold.element))
    if _is_ordered(fold):
        multiply_items(values, chunks.starts, chunks.offsets, np.ones(()), totals)
    else:
        fold_each_chunk(fold, values, _memory(fold, values), chunks, None, totals)
    running = allocate(totals.shape, totals.dtype)
    _launch_scan(fold, totals, chunks.item_offsets, chunks.item_offsets, _NEVER_CUT, None, running)
    carries = np.roll(running, 1, axis=0)
    carries[chunks.item_offsets[:-1]] = _neutral(fold)
    _launch_scan(fold, values, chunks.starts, chunks.offsets, _NEVER_CUT, carries, out)
    if _is_ordered(fold):
        # An item is done again in order if a chunk left the range that its running total is in.
        in_range = (np.isfinite(totals) & (abs(totals) >= np.finfo(np.float64).tiny)).all(axis=1)
        for item in chunks.items[np.unique(chunks.owners[~in_range])]:
            start, stop = offsets[item : item + 2]
            alone = np.array([0, stop - start])
            _launch_scan(fold, values[start:stop], alone, alone, _NEVER_CUT, None, out[start:stop])


def _launch_scan(
    fold: Fold, values: Array, starts: Array, offsets: Array, longest: int, carries: Array | None,
    out: Array,
) -> int:  # fmt: skip
    """Scan the `offsets[i + 1] - offsets[i]` rows from each `starts[i]`, on from `carries[i]`.

    With no carries, the items lie back to back. One of more than `longest` rows is skipped, which
    leaves junk in `out`. Returns 1 if there was such an item, or else 0.
    """
    items, features = len(offsets) - 1, values.shape[1]
    totals = Memory(fold.element, fold.element)
    memories = (_memory(fold, values), totals, _memory(fold, out))
    cost = int(offsets[-1]) * features * (values.itemsize + out.itemsize) + 32 * items
    arguments = (
        *(fold, values, values.size, features, starts, offsets, items, longest),
        *(values if carries is None else carries, carries is not None, out),
    )
    if features == 1 and not _is_ordered(fold):
        return launch(_scan_scalars.variant(fold, *memories), cost, *arguments)
    wide = features > LANES
    kernel = _scan_rows.variant(fold, *memories, wide, totals)
    return launch(kernel, cost, *arguments, wide, scratch=8 * whole_vectors(features))


@staged
def _neutral_total(fold: Fold, lanes: int) -> Vector:
    return coerce(_neutral(fold), fold.element, lanes)


@staged
def _scan_window(fold: Fold, x: Vector, carry: Vector) -> Vector:
    """Scan each register in doubling steps, then pass totals on. Lanes only affect later ones."""
    lanes = LANES // 2
    neutral = _neutral_total(fold, lanes)
    carry, registers = coerce(carry, fold.element, lanes), []
    for first in range(0, x.lanes, lanes):
        register = x.shuffle(range(first, first + lanes))
        for size in (1 << level for level in range(lanes.bit_length() - 1)):
            # The upper half of each group of 2 * size lanes takes the last lane of the lower half.
            picks = ((lane & -size) - 1 if lane & size else lanes + lane for lane in range(lanes))
            register = combine(fold, register.shuffle(picks, neutral), register)
        registers.append(combine(fold, carry, register))
        carry = combine(fold, carry, register.shuffle([lanes - 1] * lanes))
    return join(registers)


@staged
def _last_lane(x: Vector) -> Vector:
    return narrow(lambda lower, upper: upper, x, SCALAR)


@Kernel
def _scan_scalars(
    fold: Fold, values: Pointer, size: int, features: int, starts: Indices, offsets: Indices,
    items: int, longest: int, carries: Pointer, carried: bool, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """What spills past the end of one item, the next overwrites."""
    first, last = share_items(offsets, items, part, parts)
    skipped = 0
    for item in range(first, last):
        at, length = starts[item], offsets[item + 1] - offsets[item]
        if length > longest:
            skipped = 1
            continue
        stop = at + length
        limit = stop if carried else offsets[last]
        carry = carries[item] if carried else _neutral_total(fold, SCALAR)
        while True:
            prefetch(values + (at + RUN_AHEAD))
            totals = _scan_window(fold, load_upto(values + at, size - at, SCAN_WINDOW), carry)
            store_upto(out + at, totals, limit - at)
            at += SCAN_WINDOW
            if at >= stop:
                break
            carry = _last_lane(totals)
    return skipped


@Kernel
def _scan_rows(
    fold: Fold, values: Pointer, size: int, features: int, starts: Indices, offsets: Indices,
    items: int, longest: int, carries: Pointer, carried: bool, out: Pointer, wide: Flag,
    totals: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """The first vector's totals stay in registers, since narrow rows would wait for memory.

    Lanes past the last feature spill into the next row, which is written afterwards.
    """
    first, last = share_items(offsets, items, part, parts)
    skipped = 0
    for item in range(first, last):
        at, rows = starts[item] * features, offsets[item + 1] - offsets[item]
        if rows > longest:
            skipped = 1
            continue
        stop = at + rows * features
        limit = stop if carried else offsets[last] * features
        for column in range(0, features if wide else 1, LANES):
            carry = _neutral_total(fold, LANES)
            if carried:
                carry = load_upto(carries + (item * features + column), features - column)
            store(totals + column, carry)
        head = load(totals)
        while at < stop:
            head = combine(fold, head, load_upto(values + at, size - at))
            store_upto(out + at, head, limit - at)
            for column in range(LANES, features if wide else 0, LANES):
                x = load_upto(values + (at + column), size - at - column)
                total = combine(fold, load(totals + column), x)
                store(totals + column, total)
                store_upto(out + (at + column), total, limit - at - column)
            at += features
    return skipped
