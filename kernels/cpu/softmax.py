"""Softmax down each item's rows: fold to the peaks, fold to the sums of exponentials, and scale.

All three steps are done on an item while it is in the cache. An item too long for that is cut into
pieces, and each step runs over all the pieces before the next begins.
"""

import numpy as np

from ..interface import Array
from .codegen import Memory, Pointer, Vector
from .compiler import Indices, Kernel, helper, memory_of
from .elementary import exp, log
from .folds import WINDOW, Fold, fold_rows, fold_scalar_items
from .launch import launch, share_items
from .memory import allocate
from .pieces import cut, fold_pieces, piece_rows
from .staging import staged
from .target import LANES
from .vectors import load, load_upto, local_array, prefetch, splat, store, store_upto

# Items of one feature are taken in groups that fit the first-level cache; a longer one goes alone.
GROUP_ITEMS = 128
GROUP_ROWS = 2048
LONGEST_SCALAR_ITEM = 1 << 15


def segment_softmax(values: Array, offsets: Array, out: Array, *, log: bool) -> None:
    if out.size == 0:
        return
    rows, features = values.shape
    memory = memory_of(values.dtype)
    element = memory.computed
    peak = Fold("value", "peak", element)
    if features == 1:
        kernel, total, longest = (
            _softmax_scalars,
            Fold("value", "sum", element),
            LONGEST_SCALAR_ITEM,
        )
        workspace = 2 * (min(rows, longest) + WINDOW)
    else:
        kernel, total, longest = _softmax_rows, Fold("exp", "sum", element), piece_rows(features)
        workspace = 2 * (features + LANES)
    skipped = launch(
        kernel.variant(peak, total, memory, memory, Memory(element, element)),
        16 * out.size,
        *(peak, total, values, offsets, len(offsets) - 1, features, longest, log, out),
        scratch=workspace * max(values.itemsize, 4),
    )
    if skipped:
        _softmax_long_items(values, offsets, longest, log, out)


@staged
def _normalizer(total: Vector, take_log: Vector) -> Vector:
    return take_log.select(log(total), 1 / total)


@helper
def _normalize(x: Vector, peak: Vector, normalizer: Vector, take_log: bool) -> Vector:
    result: Vector = (x - peak) - normalizer if take_log else exp(x - peak) * normalizer
    return result


@helper
def _spread(per_item: Pointer, offsets: Indices, items: int, per_row: Pointer) -> None:
    """Copy each item's value to its rows. What spills over, the next item overwrites."""
    for item in range(items):
        repeated = splat(per_item[item], per_item, WINDOW)
        row = offsets[item]
        store(per_row + row, repeated)
        while row + WINDOW < offsets[item + 1]:
            row += WINDOW
            store(per_row + row, repeated)


@Kernel
def _softmax_scalars(
    peak: Fold, total: Fold, values: Pointer, offsets: Indices, items: int, features: int,
    longest: int, take_log: bool, out: Pointer, scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Each item's peak and normalizer are spread over its rows, so that the arithmetic runs over a
    whole group at once, with full vectors, however short the items are."""
    size = offsets[items]
    capacity = min(size, longest) + WINDOW
    per_item = local_array(scratch, GROUP_ITEMS)
    first, last = share_items(offsets, items, part, parts)
    skipped = 0
    while first < last:
        group, start = offsets + first, offsets[first]
        count = min(GROUP_ITEMS, last - first)
        while count > 1 and group[count] - start > GROUP_ROWS:
            count >>= 1
        first += count
        stop = group[count]
        if stop - start > longest:
            skipped = 1
            continue
        # Both are indexed by row, like `values`.
        spread, exponentials = scratch - start, scratch + capacity - start

        fold_scalar_items(peak, values, size, group, group, count, longest, values, 0, per_item)
        _spread(per_item, group, count, spread)
        for row in range(start, stop, LANES):
            shifted = load_upto(values + row, size - row) - load(spread + row)
            store(exponentials + row, exp(shifted))
            if take_log:
                store(spread + row, shifted)
        limit = start + capacity
        fold_scalar_items(
            total, exponentials, limit, group, group, count, longest, scratch, 0, per_item
        )
        for item in range(0, count, LANES):
            store(per_item + item, _normalizer(load(per_item + item), take_log))
        # Either way one buffer holds the unnormalized results, and the other is free.
        results, normalizers = (spread, exponentials) if take_log else (exponentials, spread)
        _spread(per_item, group, count, normalizers)
        for row in range(start, stop, LANES):
            result, normalizer = load(results + row), load(normalizers + row)
            result = result - normalizer if take_log else result * normalizer
            store_upto(out + row, result, stop - row)
    return skipped


@helper
def _normalize_rows(
    values: Pointer, start: int, stop: int, features: int, limit: int,
    peaks: Pointer, totals: Pointer, take_log: bool, out: Pointer,
) -> None:  # fmt: skip
    """Write the results from element `start` to `stop`, and perhaps junk from there to `limit`.

    `peaks` and `totals` have room for whole vectors, and `totals` is overwritten. Lanes past the
    last feature spill into the next row, which is written afterwards.
    """
    for column in range(0, features, LANES):
        store(totals + column, _normalizer(load(totals + column), take_log))
    row = start
    while row < stop:
        for column in range(0, features, LANES):
            at = row + column
            prefetch(values + (at + stop - start))
            x = load_upto(values + at, limit - at)
            result = _normalize(x, load(peaks + column), load(totals + column), take_log)
            store_upto(out + at, result, limit - at)
        row += features


@Kernel
def _softmax_rows(
    peak: Fold, total: Fold, values: Pointer, offsets: Indices, items: int, features: int,
    longest: int, take_log: bool, out: Pointer, scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    peaks, totals = scratch, scratch + ((features + LANES - 1) & -LANES)
    first, last = share_items(offsets, items, part, parts)
    limit = offsets[last] * features
    skipped = 0
    for item in range(first, last):
        rows, start = offsets[item + 1] - offsets[item], offsets[item] * features
        if rows > longest:
            skipped = 1
        elif rows > 0:
            fold_rows(peak, values + start, rows, features, limit - start, peaks, peaks)
            fold_rows(total, values + start, rows, features, limit - start, peaks, totals)
            stop = start + rows * features
            _normalize_rows(values, start, stop, features, limit, peaks, totals, take_log, out)
    return skipped


def _softmax_long_items(
    values: Array, offsets: Array, longest: int, take_log: bool, out: Array
) -> None:
    features = values.shape[1]
    memory = memory_of(values.dtype)
    element = memory.computed
    pieces = cut(offsets, longest, piece_rows(features))
    peaks, totals = allocate((2, len(pieces.items), features), np.dtype(element))
    fold_pieces(Fold("value", "max", element), values, memory, pieces, None, peaks)
    fold_pieces(Fold("exp", "sum", element), values, memory, pieces, peaks, totals)
    plain = Memory(element, element)
    launch(
        _normalize_pieces.variant(memory, plain, plain, memory, plain),
        8 * features * int(pieces.offsets[-1]),
        *(values, pieces.starts, pieces.offsets, pieces.owners, len(pieces.starts), features),
        *(peaks, totals, take_log, out),
        scratch=2 * (features + LANES) * peaks.itemsize,
    )


@Kernel
def _normalize_pieces(
    values: Pointer, starts: Indices, offsets: Indices, owners: Indices, pieces: int,
    features: int, peaks: Pointer, totals: Pointer, take_log: bool, out: Pointer,
    scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    # Narrow rows are joined into ones that fill most of a vector.
    width = features * max(1, LANES // features)
    row_peaks, row_totals = scratch, scratch + ((width + LANES - 1) & -LANES)
    first, last = share_items(offsets, pieces, part, parts)
    for piece in range(first, last):
        for column in range(width):
            own = owners[piece] * features + column % features
            row_peaks[column], row_totals[column] = peaks[own], totals[own]
        start = starts[piece] * features
        stop = start + (offsets[piece + 1] - offsets[piece]) * features
        _normalize_rows(values, start, stop, width, stop, row_peaks, row_totals, take_log, out)
    return 0
