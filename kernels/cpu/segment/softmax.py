"""Softmax down each item's rows: fold to the maxima, fold to the sums of exponentials, and scale.

All three steps are done on an item while it is in the cache. An item too long for that is cut into
chunks, and each step runs over all the chunks before the next begins.
"""

import numpy as np

from ...host_memory import allocate, suits_streaming
from ...interface import Array
from ..common.codegen import Operand, Pointer, Vector
from ..common.compiler import Flag, Indices, Kernel, helper, memories_of
from ..common.elementary import exp, log
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    as_plain,
    finish_streams,
    join,
    load,
    load_upto,
    local_array,
    permute,
    prefetch,
    splat,
    store,
    store_upto,
    stream,
    viewed_as,
    whole_vectors,
)
from .folds import STRIP, WINDOW, Fold, chunk_rows, fold_rows
from .scalar_folds import fold_scalar_items
from .split import cut, fold_chunks

# Items of one feature are taken in groups that fit the first-level cache; a longer one goes alone.
GROUP_ITEMS = 128
GROUP_ROWS = 2048
GROUP_ROOM = GROUP_ITEMS + LANES
OWNERS = 32  # Each row's item is noted in a byte, this many at once. It is at least WINDOW.
# The most exponentials of one item that scratch keeps between summing and scaling them.
KEPT_VALUES = 1 << 18
# While exponentials are taken of an item that is in the cache, values this far on are prefetched.
LEAD = 1 << 15


def segment_softmax(values: Array, offsets: Array, out: Array, *, log: bool) -> None:
    if out.size == 0:
        return
    longest = chunk_rows(values.shape[1])
    launch_items = _launch_scalars if values.shape[1] == 1 else _launch_rows
    if launch_items(values, offsets, longest, log, out):
        _softmax_long_items(values, offsets, longest, log, out)


def _launch_scalars(values: Array, offsets: Array, longest: int, take_log: bool, out: Array) -> int:
    memory, plain = memories_of(values.dtype)
    element = memory.computed
    options = (Fold("value", "fast_max", element), Fold("value", "sum", element), take_log)
    return launch(
        _softmax_scalars.variant(*options, memory, memory, plain),
        16 * out.size,
        *(*options, values, offsets, len(offsets) - 1, longest, out),
        scratch=2 * (min(len(values), longest) + OWNERS) * max(values.itemsize, 4),
    )


def _launch_rows(values: Array, offsets: Array, longest: int, take_log: bool, out: Array) -> int:
    """Exponentials wait to be scaled in `out` if they fit it, or else in scratch if few enough."""
    rows, features = values.shape
    memory, plain = memories_of(values.dtype)
    element = memory.computed
    fit_scratch = longest * features <= KEPT_VALUES
    streamed = fit_scratch and suits_streaming(out)
    in_out = memory.stored == element and features % LANES == 0 and not streamed
    in_scratch = fit_scratch and not in_out
    total = Fold("kept_exp" if in_out or in_scratch else "exp", "sum", element)
    options = (Fold("value", "fast_max", element), total, take_log)
    scratch_rows = 2 + (min(rows, longest) if in_scratch else 0)
    return launch(
        _softmax_rows.variant(*options, memory, memory, plain),
        16 * out.size,
        *(*options, values, offsets, len(offsets) - 1, features, longest, in_out, streamed, out),
        scratch=scratch_rows * whole_vectors(features) * max(values.itemsize, 4),
    )


@staged
def _normalizer(take_log: bool, total: Vector) -> Vector:
    return log(total) if take_log else 1 / total


@staged
def _normalize(
    take_log: bool, shifted: Vector, exponential: Vector, normalizer: Operand
) -> Operand:
    """A result, from a value less its maximum or from the exponential of that. One is unused."""
    return shifted - normalizer if take_log else exponential * normalizer


@staged
def _as_bytes(pointer: Pointer) -> Pointer:
    return viewed_as(pointer, "uint8")


@helper
def _list_items(offsets: Indices, items: int, bounds: Indices, owners: Pointer) -> int:
    """Count the items that have rows, and give their offsets and each row's place among them.

    What spills past the end of one item, the next overwrites.
    """
    bounds[0], count = offsets[0], 0
    for item in range(items):
        start, stop = offsets[item], offsets[item + 1]
        number = splat(count, owners, OWNERS)
        store(owners + start, number)
        while (start := start + OWNERS) < stop:
            store(owners + start, number)
        bounds[count + 1] = stop
        count += stop > offsets[item]
    store(owners + offsets[items], splat(count, owners, OWNERS))
    return count


@staged
def _spread(per_item: Pointer, owners: Pointer) -> Vector:
    """For each of WINDOW rows, its item's entry. A vector of rows spans at most LANES items."""
    vectors = []
    for row in range(0, WINDOW, LANES):
        first = owners[row].to("int32")
        places = load(owners + row).to("int32") - first
        vectors.append(permute(load(per_item + first), places))
    return join(vectors)


@Kernel
def _softmax_scalars(
    highest: Fold, total: Fold, take_log: Flag, values: Pointer, offsets: Indices, items: int,
    longest: int, out: Pointer, scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Only the folds go item by item. The other steps fill their vectors with a group's rows."""
    size = offsets[items]
    capacity = min(size, longest) + OWNERS
    maxima, totals = local_array(scratch, GROUP_ROOM), local_array(scratch, GROUP_ROOM)
    bounds = local_array(offsets, GROUP_ROOM)
    first, last = share_items(offsets, items, part, parts)
    limit = offsets[last]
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
        exponentials, owners = scratch - start, _as_bytes(scratch + capacity) - start
        count = _list_items(group, count, bounds, owners)

        fold_scalar_items(highest, values, size, bounds, bounds, count, longest, values, 0, maxima)
        for row in range(start, stop, WINDOW):
            prefetch(out + row, WINDOW)
            shifted = load_upto(values + row, size - row, WINDOW) - _spread(maxima, owners + row)
            store(exponentials + row, exp(shifted))
        fold_scalar_items(
            total, exponentials, start + capacity, bounds, bounds, count, longest, scratch, 0,
            totals,
        )  # fmt: skip
        for item in range(0, count, LANES):
            store(totals + item, _normalizer(take_log, load(totals + item)))
        for row in range(start, stop, WINDOW):
            results = load(exponentials + row, WINDOW)
            if take_log:
                results = load_upto(values + row, size - row, WINDOW) - _spread(
                    maxima, owners + row
                )
            results = _normalize(take_log, results, results, _spread(totals, owners + row))
            store_upto(out + row, results, limit - row)
    return skipped


@staged
def _results(
    total: Fold, take_log: bool, x: Vector, maxima: Pointer, normalizers: Pointer, kept: Pointer
) -> Operand:
    shifted = x - maxima.load(x.lanes)
    exponential = kept.load(x.lanes) if total.term == "kept_exp" else exp(shifted)
    return _normalize(take_log, shifted, exponential, normalizers.load(x.lanes))


@helper
def _normalize_rows(
    total: Fold, take_log: bool, values: Pointer, start: int, stop: int, features: int, limit: int,
    maxima: Pointer, totals: Pointer, kept: Pointer, streamed: bool, out: Pointer,
) -> None:  # fmt: skip
    """Write the results from element `start` to `stop`, and perhaps junk from there to `limit`.

    `maxima` and `totals` have room for whole vectors, and `totals` is overwritten. Lanes past the
    last feature spill into the next row, which is written afterwards.
    """
    for column in range(0, features, LANES):
        store(totals + column, _normalizer(take_log, load(totals + column)))
    row, in_strips = start, features & -STRIP
    while row < stop:
        for column in range(0, in_strips, STRIP):
            strip = load(values + (row + column), STRIP)
            strip = _results(
                total, take_log, strip, maxima + column, totals + column, kept + column
            )
            if streamed:
                stream(out + (row + column), strip)
            else:
                store(out + (row + column), strip)
        for column in range(in_strips, features, LANES):
            x = load_upto(values + (row + column), limit - row - column)
            x = _results(total, take_log, x, maxima + column, totals + column, kept + column)
            store_upto(out + (row + column), x, limit - row - column)
        row, kept = row + features, kept + whole_vectors(features)


@Kernel
def _softmax_rows(
    highest: Fold, total: Fold, take_log: Flag, values: Pointer, offsets: Indices, items: int,
    features: int, longest: int, keep_in_out: bool, streamed: bool, out: Pointer,
    scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    padded = whole_vectors(features)
    maxima, totals = scratch, scratch + padded
    first, last = share_items(offsets, items, part, parts)
    limit = offsets[last] * features
    skipped = 0
    for item in range(first, last):
        rows, start = offsets[item + 1] - offsets[item], offsets[item] * features
        if rows > longest:
            skipped = 1
        elif rows > 0:
            x, available = values + start, limit - start
            # Writing to `out` while taking exponentials also hides the wait for its memory.
            kept = as_plain(out + start) if keep_in_out else scratch + 2 * padded
            fold_rows(highest, x, rows, features, available, 0, maxima, maxima, padded, kept)
            fold_rows(total, x, rows, features, available, LEAD, maxima, totals, padded, kept)
            stop = start + rows * features
            _normalize_rows(
                total, take_log, values, start, stop, features, limit, maxima, totals, kept,
                streamed, out,
            )  # fmt: skip
    finish_streams()
    return skipped


def _softmax_long_items(
    values: Array, offsets: Array, longest: int, take_log: bool, out: Array
) -> None:
    features = values.shape[1]
    memory, plain = memories_of(values.dtype)
    element = memory.computed
    chunks = cut(offsets, longest, chunk_rows(features))
    maxima, totals = allocate((2, len(chunks.items), features), np.dtype(element))
    fold_chunks(Fold("value", "max", element), values, memory, chunks, None, maxima)
    total = Fold("exp", "sum", element)
    fold_chunks(total, values, memory, chunks, maxima, totals)
    launch(
        _normalize_chunks.variant(total, take_log, memory, plain, plain, memory, plain),
        8 * features * int(chunks.offsets[-1]),
        *(total, take_log, values, chunks.starts, chunks.offsets, chunks.owners),
        *(len(chunks.starts), features, maxima, totals, out),
        scratch=2 * whole_vectors(features) * maxima.itemsize,
    )


@Kernel
def _normalize_chunks(
    total: Fold, take_log: Flag, values: Pointer, starts: Indices, offsets: Indices,
    owners: Indices, chunks: int, features: int, maxima: Pointer, totals: Pointer, out: Pointer,
    scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    # Narrow rows are joined into ones that fill most of a vector.
    width = features * max(1, LANES // features)
    own_maxima, own_totals = scratch, scratch + whole_vectors(width)
    first, last = share_items(offsets, chunks, part, parts)
    for chunk in range(first, last):
        for column in range(width):
            own = owners[chunk] * features + column % features
            own_maxima[column], own_totals[column] = maxima[own], totals[own]
        start = starts[chunk] * features
        stop = start + (offsets[chunk + 1] - offsets[chunk]) * features
        _normalize_rows(
            total, take_log, values, start, stop, width, stop, own_maxima, own_totals, scratch,
            False, out,
        )  # fmt: skip
    return 0
