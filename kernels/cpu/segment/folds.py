"""Folds: turn each value into a term, and combine each item's terms, feature by feature.

Every reduction, softmax and norm is one or two folds. The second measures each value against a
*pivot* that the first found for its item and feature: the mean, say, or the maximum.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..common.codegen import SCALAR, Operand, Pointer, Vector, coerce, is_float
from ..common.compiler import helper
from ..common.elementary import exp
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    load,
    load_upto,
    local_array,
    maximum,
    opaque,
    prefetch_soon,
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


WINDOW = min(4 * LANES, 32)  # Scalars that are folded at once.
# Features that are folded together down an item's rows: enough registers to hide their latency.
STRIP = 4 * LANES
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


def is_pivot(x: Vector, pivot: Operand) -> Operand:
    """The pivot is NaN if any value is."""
    return (x == pivot) | (x != x)


@staged
def terms_of(fold: Fold, x: Vector, pivot: Operand, position: Operand) -> Vector:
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
            result = where(is_pivot(x, pivot), coerce(position, "int64", x.lanes), NOWHERE)
    return result.to(fold.element)


@staged
def load_pivots(fold: Fold, pivots: Pointer, available: Operand, lanes: int) -> Vector:
    """A fold that has no pivots may be given any pointer for them."""
    if fold.term in ("value", "nonzero", "number", "nan"):
        return coerce(0, pivots.memory.computed, lanes)
    return load_upto(pivots, available, lanes) if lanes else pivots.load(SCALAR)


@staged
def _keep(fold: Fold, terms: Vector, kept: Pointer) -> None:
    if fold.term == "kept_exp":
        kept.store(terms)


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
        strip_pivots = load_pivots(fold, pivots + column, STRIP, STRIP)
        strip = identity(fold, STRIP)
        for row in range(first, stop):
            prefetch_soon(ahead, STRIP)
            at, ahead = row * features + column, ahead + STRIP
            strip_terms = terms_of(fold, load(values + at, STRIP), strip_pivots, row)
            _keep(fold, strip_terms, kept + (row * padded + column))
            strip = combine(fold, strip, strip_terms)
        if not fresh:
            strip = combine(fold, load(totals + column, STRIP), strip)
        # Unless the address is opaque, LLVM stores a maximum under a mask, which is slow on AMD.
        store(opaque(totals + column), strip)
    # Lanes past the last feature hold the start of the next row, and are never used.
    for column in range(in_strips, features, LANES):
        lane_pivots = load_pivots(fold, pivots + column, room - column, LANES)
        total = identity(fold, LANES)
        for row in range(first, stop):
            prefetch_soon(ahead, 1)
            at, ahead = row * features + column, ahead + min(LANES, features - column)
            terms = terms_of(fold, load_upto(values + at, available - at), lane_pivots, row)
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
