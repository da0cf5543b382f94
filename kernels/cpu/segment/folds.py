"""Folds: turn each value into a term, and combine each item's terms, feature by feature.

Every reduction, softmax and norm is one or two folds. The second measures each value against a
*pivot* that the first found for its item and feature: the mean, say, or the maximum.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..common.codegen import SCALAR, Operand, Pointer, Vector, coerce, is_float
from ..common.compiler import Indices, helper
from ..common.elementary import exp
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    bits_of,
    count_bits,
    first_lanes,
    lane_numbers,
    load,
    load_upto,
    local_array,
    local_int32s,
    lowest_bit,
    maximum,
    minimum,
    narrow,
    opaque,
    prefetch,
    prefetch_soon,
    reduce_each,
    stack_array,
    store,
    store_upto,
    where,
    whole_vectors,
)

Term = Literal[
    "value", "nonzero", "number", "nan", "deviation", "squared_deviation", "exp", "kept_exp",
    "position",
]  # fmt: skip
# "fast_max" is a quicker "max" that may or may not pass a NaN on.
Combiner = Literal["sum", "prod", "min", "max", "fast_max"]


class Fold(NamedTuple):
    term: Term
    combiner: Combiner
    element: str
    """The type of the terms and totals."""


# An item of scalars is first read as SHORT_ITEM values. A longer one is read WINDOW at a time.
SHORT_ITEM = 16
WINDOW = min(4 * LANES, 32)
# Features that are folded together down an item's rows: enough registers to hide their latency.
STRIP = 4 * LANES
# Items of one feature that go through each step together: an int64 has a bit for each.
BATCH = 64
BATCH_TOTALS = BATCH * LANES
UNROLLED = 4  # The first step takes this many items in each turn of its loop.
# Sums are taken block by block, which keeps their error small. A block of scalars has this many.
RUN_BLOCK = 64 * WINDOW
# A block of an item with several features has this many rows.
ROW_BLOCK = 256
# The most values that are folded in one go: about what the second-level cache holds.
CHUNK_VALUES = 1 << 17
# It follows that an item of more than one block has fewer features than this.
SPARE_TOTALS = CHUNK_VALUES // ROW_BLOCK
# How far ahead to prefetch, in elements.
RUN_AHEAD = 1024
# The "position" of a value that is not the pivot: beyond every row, with room to add to it.
NOWHERE = 1 << 62


def chunk_rows(features: int) -> int:
    """The longest item to fold in one go: at most 64 blocks, whose totals are added in sequence."""
    block = RUN_BLOCK if features == 1 else ROW_BLOCK
    return max(32, min(64 * block, CHUNK_VALUES // features))


@staged
def identity(fold: Fold, lanes: int) -> Vector:
    if is_float(fold.element):
        least, greatest = -math.inf, math.inf
    else:
        limits = np.iinfo(fold.element)
        least, greatest = limits.min, limits.max
    neutral = {"sum": 0, "prod": 1, "min": greatest, "max": least, "fast_max": least}
    return coerce(neutral[fold.combiner], fold.element, lanes)


@staged
def combine(fold: Fold, total: Vector, term: Vector) -> Vector:
    if fold.combiner in ("sum", "prod"):
        return total + term if fold.combiner == "sum" else total * term
    if fold.combiner == "fast_max":
        return maximum(term, total)
    replaces = term < total if fold.combiner == "min" else term > total
    return where(replaces | (term != term) if is_float(fold.element) else replaces, term, total)


def _is_pivot(x: Vector, pivot: Operand) -> Operand:
    """The pivot is NaN if any value is."""
    return (x == pivot) | (x != x)


@staged
def _terms(fold: Fold, x: Vector, pivot: Operand, position: Operand) -> Vector:
    match fold.term:
        case "value":
            result = x
        case "nonzero":
            result = x != 0
        case "number":
            result = where(x == x, x, 0)
        case "nan":
            result = x != x
        case "deviation":
            result = x - pivot
        case "squared_deviation":
            result = (x - pivot) * (x - pivot)
        case "exp" | "kept_exp":
            result = exp(x - pivot)
        case "position":
            result = where(_is_pivot(x, pivot), coerce(position, "int64", x.lanes), NOWHERE)
    return result.to(fold.element)


@staged
def _load_pivots(fold: Fold, pivots: Pointer, available: Operand, lanes: int) -> Vector:
    """A fold that has no pivots may be given any pointer for them."""
    if fold.term in ("value", "nonzero", "number", "nan"):
        return coerce(0, pivots.memory.computed, lanes)
    return load_upto(pivots, available, lanes) if lanes else pivots.load(SCALAR)


@staged
def _keep(fold: Fold, terms: Vector, kept: Pointer) -> None:
    if fold.term == "kept_exp":
        kept.store(terms)


@staged
def _local_totals(fold: Fold, count: int) -> Pointer:
    return stack_array(fold.element, count)


@staged
def _narrow(fold: Fold, totals: Vector, lanes: int) -> Vector:
    return narrow(lambda x, y: combine(fold, x, y), totals, lanes)


@staged
def _reduce_each(fold: Fold, square: Pointer) -> Vector:
    rows = [(square + row * LANES).load(LANES) for row in range(LANES)]
    totals = reduce_each(lambda x, y: combine(fold, x, y), rows)
    # Which of two NaNs survives may depend on an item's lane, and so on the number of threads.
    return where(totals != totals, math.nan, totals) if is_float(fold.element) else totals


@staged
def _fold_window(
    fold: Fold, run: Pointer, start: Operand, count: Operand, available: Operand, pivot: Operand,
    window: int,
) -> Vector:  # fmt: skip
    """Fold up to `window` scalars from `start` to LANES totals, with no branch on `count`."""
    prefetch_soon(run + RUN_AHEAD, 1)
    x = load_upto(run + start, available - start, window)
    terms = _terms(fold, x, pivot, lane_numbers(window) + start)
    return _narrow(fold, where(first_lanes(count, window), terms, identity(fold, window)), LANES)


def _asks_yes_or_no(fold: Fold) -> bool:
    """Then a whole window's answers are the bits of one integer, and need not be widened."""
    return fold.term == "position" or (fold.term in ("nonzero", "nan") and fold.combiner == "sum")


@staged
def _empty_block(fold: Fold) -> Vector:
    return identity(fold, SCALAR if _asks_yes_or_no(fold) else WINDOW)


@staged
def _add_to_block(fold: Fold, block: Vector, x: Vector, pivot: Operand, start: Operand) -> Vector:
    """Fold in the whole window `x`, which begins at the position `start`."""
    if not _asks_yes_or_no(fold):
        return combine(fold, block, _terms(fold, x, pivot, start))
    if fold.term == "position":
        bits = bits_of(_is_pivot(x, pivot))
        return minimum(block, where(bits != 0, start + lowest_bit(bits | 1 << WINDOW), NOWHERE))
    return block + count_bits(bits_of(x != (0 if fold.term == "nonzero" else x)))


@staged
def _block_to_lanes(fold: Fold, block: Vector) -> Vector:
    if _asks_yes_or_no(fold):
        return where(first_lanes(1), block, identity(fold, LANES))
    return _narrow(fold, block, LANES)


@helper
def _fold_to_lanes(fold: Fold, run: Pointer, length: int, available: int, pivot: Operand) -> Vector:
    """Fold `length` adjacent scalars to LANES partial totals. `available` may be read."""
    whole = length & -WINDOW
    totals = _fold_window(fold, run, whole, length - whole, available, pivot, WINDOW)
    done = 0
    while done < whole:
        block = _empty_block(fold)
        block_stop = min(done + RUN_BLOCK, whole)
        while done < block_stop:
            prefetch(run + (done + RUN_AHEAD), WINDOW)
            block = _add_to_block(fold, block, load(run + done, WINDOW), pivot, done)
            done += WINDOW
        totals = combine(fold, totals, _block_to_lanes(fold, block))
    return totals


@staged
def _note_lengths(offsets: Pointer, items: Operand, noted: Pointer) -> Operand:
    """Note a vector of lengths, cut to SHORT_ITEM, and give a bit for each that is cut."""
    prefetch(offsets + RUN_AHEAD // 2, LANES)
    lengths = load_upto(offsets + 1, items) - load_upto(offsets, items)
    store(noted, minimum(lengths, SHORT_ITEM))
    return bits_of(lengths > SHORT_ITEM)


@staged
def _fold_heads(
    fold: Fold, values: Pointer, starts: Pointer, lengths: Pointer, pivots: Pointer, out: Pointer
) -> None:
    """Fold the first window of each of UNROLLED items. All those windows must lie in `values`."""
    for item in range(UNROLLED):
        run, pivot = values + starts[item], _load_pivots(fold, pivots + item, 1, SCALAR)
        totals = _fold_window(fold, run, 0, lengths[item], SHORT_ITEM, pivot, SHORT_ITEM)
        store(out + item * LANES, totals)


@helper
def fold_scalar_items(
    fold: Fold,
    values: Pointer,
    size: int,
    starts: Indices,
    offsets: Indices,
    items: int,
    longest: int,
    pivots: Pointer,
    empty: Operand,
    out: Pointer,
) -> int:
    """Fold items of one feature, LANES items at a time so that they share their last steps.

    Item `i` is the `offsets[i + 1] - offsets[i]` values from `starts[i]`, which ascend. One that
    has more than `longest` is skipped, leaving junk in `out`. Returns 1 if any was, or else 0.
    """
    partials, lengths = _local_totals(fold, BATCH_TOTALS), local_int32s(BATCH)
    skipped = 0
    for first in range(0, items, BATCH):
        count, longer = min(BATCH, items - first), 0
        for place in range(0, count, LANES):
            bits = _note_lengths(offsets + (first + place), count - place, lengths + place)
            longer |= bits << place
        # Branches on length would be mispredicted. So every item is taken for a short one, and
        # those that are not are folded again.
        unchecked = count & -UNROLLED if size - starts[first + count - 1] >= SHORT_ITEM else 0
        for place in range(0, unchecked, UNROLLED):
            item, totals_at = first + place, partials + place * LANES
            _fold_heads(fold, values, starts + item, lengths + place, pivots + item, totals_at)
        for place in range(unchecked, count):
            item = first + place
            run, available = values + starts[item], size - starts[item]
            pivot = _load_pivots(fold, pivots + item, 1, SCALAR)
            totals = _fold_window(fold, run, 0, lengths[place], available, pivot, SHORT_ITEM)
            store(partials + place * LANES, totals)
        while longer:
            place, longer = lowest_bit(longer), longer & (longer - 1)
            item = first + place
            start, length = starts[item], offsets[item + 1] - offsets[item]
            if length > longest:
                skipped = 1
                continue
            pivot = _load_pivots(fold, pivots + item, 1, SCALAR)
            totals = _fold_to_lanes(fold, values + start, length, size - start, pivot)
            store(partials + place * LANES, totals)
        for place in range(0, count, LANES):
            totals = _reduce_each(fold, partials + place * LANES)
            results = where(load(lengths + place) == 0, empty, totals)
            store_upto(out + (first + place), results, count - place)
    return skipped


@helper
def _fold_few_rows(
    fold: Fold, values: Pointer, first: int, stop: int, features: int, available: int,
    ahead: Pointer, pivots: Pointer, kept: Pointer, fresh: bool, totals: Pointer, room: int,
) -> None:  # fmt: skip
    """Fold the rows from `first` to `stop` into `totals`, and prefetch as many from `ahead`.

    The prefetches go in memory order, which is quicker than strip by strip.
    """
    in_strips, padded = features & -STRIP, whole_vectors(features)
    for column in range(0, in_strips, STRIP):
        strip_pivots = _load_pivots(fold, pivots + column, STRIP, STRIP)
        strip = identity(fold, STRIP)
        for row in range(first, stop):
            prefetch_soon(ahead, STRIP)
            at, ahead = row * features + column, ahead + STRIP
            strip_terms = _terms(fold, load(values + at, STRIP), strip_pivots, row)
            _keep(fold, strip_terms, kept + (row * padded + column))
            strip = combine(fold, strip, strip_terms)
        if not fresh:
            strip = combine(fold, load(totals + column, STRIP), strip)
        # Unless the address is opaque, LLVM stores a maximum under a mask, which is slow on AMD.
        store(opaque(totals + column), strip)
    # Lanes past the last feature hold the start of the next row, and are never used.
    for column in range(in_strips, features, LANES):
        lane_pivots = _load_pivots(fold, pivots + column, room - column, LANES)
        total = identity(fold, LANES)
        for row in range(first, stop):
            prefetch_soon(ahead, 1)
            at, ahead = row * features + column, ahead + min(LANES, features - column)
            terms = _terms(fold, load_upto(values + at, available - at), lane_pivots, row)
            _keep(fold, terms, kept + (row * padded + column))
            total = combine(fold, total, terms)
        if not fresh:
            total = combine(fold, load_upto(totals + column, room - column), total)
        store_upto(opaque(totals + column), total, room - column)


@helper
def rows_at_a_time(features: int) -> int:
    """Wide rows are read strip by strip. Taking few at a time keeps that close to memory order."""
    return 8 if features > 64 else 32


@helper
def fold_rows(
    fold: Fold, values: Pointer, rows: int, features: int, available: int, lead: int,
    pivots: Pointer, out: Pointer, room: int, kept: Pointer,
) -> None:  # fmt: skip
    """Fold one item, of 1 to `chunk_rows(features)` rows, into `features` totals.

    `available` values may be read, and those at least `lead` later are prefetched. `pivots` and
    `out` have `room` elements, and junk may be written to those after the totals. A "kept_exp" fold
    also writes its terms to `kept`, in rows that are padded to whole vectors.
    """
    step = rows_at_a_time(features)
    lead = max(lead, step * features)
    spare = local_array(out, SPARE_TOTALS)
    for block in range(0, rows, ROW_BLOCK):
        totals, block_stop = spare if block else out, min(block + ROW_BLOCK, rows)
        first = block
        while first < block_stop:
            stop = min(first + step, block_stop)
            _fold_few_rows(
                fold, values, first, stop, features, available, values + (first * features + lead),
                pivots, kept, first == block, totals, room,
            )  # fmt: skip
            first = stop
        for column in range(0, features if block else 0, LANES):
            total = combine(fold, load_upto(out + column, room - column), load(spare + column))
            store_upto(opaque(out + column), total, room - column)
