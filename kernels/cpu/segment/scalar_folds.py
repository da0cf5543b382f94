"""The folds of items that have one feature, in which lanes run down an item."""

import math

from ..common.codegen import SCALAR, Operand, Pointer, Vector, coerce, is_float
from ..common.compiler import Indices, helper
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    bits_of,
    count_bits,
    first_lanes,
    join,
    load,
    load_upto,
    local_int32s,
    lowest_bit,
    minimum,
    narrow,
    prefetch,
    prefetch_soon,
    reduce_each,
    stack_array,
    store,
    store_upto,
    where,
)
from .folds import (
    NOWHERE,
    RUN_AHEAD,
    RUN_BLOCK,
    WINDOW,
    Fold,
    combine,
    identity,
    is_pivot,
    load_pivots,
    terms_of,
)

# An item is first read as so many values. A longer one is then read a WINDOW at a time.
SHORT_ITEM = 16
# Items of one feature that go through each step together: an int64 has a bit for each.
BATCH = 64
BATCH_TOTALS = BATCH * LANES
UNROLLED = 4  # The first step takes this many items in each turn of its loop.


@staged
def _local_totals(fold: Fold, count: int) -> Pointer:
    return stack_array(fold.element, count)


@staged
def narrow_totals(fold: Fold, totals: Vector, lanes: int) -> Vector:
    return narrow(lambda x, y: combine(fold, x, y), totals, lanes)


@staged
def first_to_lanes(fold: Fold, terms: Vector, count: Operand) -> Vector:
    """LANES partial totals of the first `count` terms."""
    kept = where(first_lanes(count, terms.lanes), terms, identity(fold, terms.lanes))
    return narrow_totals(fold, kept, LANES)


@staged
def reduce_square(fold: Fold, square: Pointer) -> Vector:
    if _asks_yes_or_no(fold):  # Only the first lanes count.
        return join([(square + row * LANES).load(1) for row in range(LANES)])
    rows = [(square + row * LANES).load(LANES) for row in range(LANES)]
    totals = reduce_each(lambda x, y: combine(fold, x, y), rows)
    # Which of two NaNs survives may depend on an item's lane, and so on the number of threads.
    return where(totals != totals, math.nan, totals) if is_float(fold.element) else totals


def _asks_yes_or_no(fold: Fold) -> bool:
    """Then a window's answers are the bits of one integer, and need not be widened."""
    return fold.term in ("position", "nonzero", "nan")


def _fold_answers(fold: Fold, x: Vector, pivot: Operand, start: Operand, count: Operand) -> Vector:
    """The scalar total of the first `count` values of the window `x`, at the position `start`."""
    present = (coerce(1, "int64") << count) - 1
    if fold.term == "position":
        bits = bits_of(is_pivot(x, pivot)) & present
        return where(bits != 0, start + lowest_bit(bits | 1 << WINDOW), NOWHERE)
    bits = bits_of(x != (0 if fold.term == "nonzero" else x)) & present
    totals = {"sum": count_bits(bits), "max": bits != 0, "min": bits == present}
    return coerce(totals[fold.combiner], fold.element)


@staged
def _empty_block(fold: Fold) -> Vector:
    return identity(fold, SCALAR if _asks_yes_or_no(fold) else WINDOW)


@staged
def _add_to_block(fold: Fold, block: Vector, x: Vector, pivot: Operand, start: Operand) -> Vector:
    if _asks_yes_or_no(fold):
        return combine(fold, block, _fold_answers(fold, x, pivot, start, WINDOW))
    return combine(fold, block, terms_of(fold, x, pivot, start))


@staged
def _block_to_lanes(fold: Fold, block: Vector) -> Vector:
    if _asks_yes_or_no(fold):
        return where(first_lanes(1), block, identity(fold, LANES))
    return narrow_totals(fold, block, LANES)


@staged
def _fold_window(
    fold: Fold, run: Pointer, start: Operand, count: Operand, available: Operand, pivot: Operand,
    window: int,
) -> Vector:  # fmt: skip
    """Fold up to `window` scalars from `start` to LANES totals, with no branch on `count`."""
    prefetch_soon(run + RUN_AHEAD, 1)
    x = load_upto(run + start, available - start, window)
    if _asks_yes_or_no(fold):
        return _block_to_lanes(fold, _fold_answers(fold, x, pivot, start, count))
    return first_to_lanes(fold, terms_of(fold, x, pivot, start), count)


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
        run, pivot = values + starts[item], load_pivots(fold, pivots + item, 1, SCALAR)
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
        # those that are not are folded again. Only a whole batch of longer ones skips that step.
        unchecked = count & -UNROLLED if size - starts[first + count - 1] >= SHORT_ITEM else 0
        for place in range(0, 0 if longer == -1 else unchecked, UNROLLED):
            item, totals_at = first + place, partials + place * LANES
            _fold_heads(fold, values, starts + item, lengths + place, pivots + item, totals_at)
        for place in range(unchecked, count):
            item = first + place
            run, available = values + starts[item], size - starts[item]
            pivot = load_pivots(fold, pivots + item, 1, SCALAR)
            totals = _fold_window(fold, run, 0, lengths[place], available, pivot, SHORT_ITEM)
            store(partials + place * LANES, totals)
        while longer:
            place, longer = lowest_bit(longer), longer & (longer - 1)
            item = first + place
            start, length = starts[item], offsets[item + 1] - offsets[item]
            if length > longest:
                skipped = 1
                continue
            pivot = load_pivots(fold, pivots + item, 1, SCALAR)
            totals = _fold_to_lanes(fold, values + start, length, size - start, pivot)
            store(partials + place * LANES, totals)
        for place in range(0, count, LANES):
            totals = reduce_square(fold, partials + place * LANES)
            results = where(load(lengths + place) == 0, empty, totals)
            store_upto(out + (first + place), results, count - place)
    return skipped
