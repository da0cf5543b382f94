"""What a `Scoring` does to a tile of scores: cap, bias, ALiBi, mask, and dropout.

Each attention kernel has one variant that takes `Rules`, and one that takes None, from which these
steps vanish. In the former, each option is a pass over a column of scores while that is in the
first-level cache, and one that is off costs a branch for the whole column.
"""

import math
from typing import NamedTuple

import numpy as np

from ...interface import Array, PerPair, Scoring
from ..common.codegen import SCALAR, Operand, Pointer, Vector, coerce, constant
from ..common.compiler import Bytes, helper, optional
from ..common.elementary import tanh
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import PANEL
from ..common.vectors import (
    fma,
    load,
    load_rows,
    local_array,
    maximum,
    opaque,
    splat,
    store,
    store_rows,
    where,
)
from ..layers.dropout import COUNTERS, WORD, philox
from .batch import Place
from .block import KEY_ROOM, Band, keys_seen
from .tables import NOTHING, Column, Table, as_flags, as_numbers, fetch, table_of

# The size of a buffer for one column. Its rows are PANEL apart, and a pass may overrun them.
COLUMN_SIZE = (KEY_ROOM + LANES) * PANEL
# One counter serves two queries and two keys.
DRAWN_KEYS = 4 * COUNTERS // LANES


class Rules(NamedTuple):
    """A `Scoring` as kernels take it."""

    mask: Table
    bias: Table
    derived: Table
    """The gradient or the tangent of the bias, or the weights."""
    has_slopes: bool
    slopes: Bytes
    heads: int
    softcap: float
    threshold: int
    kept_scale: float
    seed_low: int
    seed_high: int


def rules_of(scoring: Scoring, lse: Array, derived: PerPair | None = None) -> Rules:
    mask, bias, slopes, softcap, threshold, kept_scale, seed = scoring
    # A cap and its inverse must both be normal numbers. These limits are far from any score.
    least = float(np.finfo(lse.dtype).tiny) * 2**24
    return Rules(
        table_of(mask), table_of(bias), table_of(derived),
        slopes is not None, NOTHING if slopes is None else slopes, lse.shape[1],
        softcap and min(max(softcap, least), 1 / least),
        min(threshold, WORD), kept_scale if threshold <= WORD else 0.0, seed & WORD, seed >> 32,
    )  # fmt: skip


class Item(NamedTuple):
    """The rules, and where one item lies in the batch."""

    rules: Rules
    number: int
    row: int
    key_row: int
    keys: int
    position: int
    """The key position of the first query."""


@optional
def scored_item(
    rules: Rules, number: int, row: int, queries: int, key_row: int, keys: int, top_left: bool
) -> Item:
    return Item(rules, number, row, key_row, keys, 0 if top_left else keys - queries)


@helper
def column_of(item: Item, corner: Place, lane: int, queries: int, band: Band) -> Column:
    """The column that begins at `lane` of the tile whose first query and key are at `corner`."""
    count = min(LANES, queries - lane)
    start, stop = keys_seen(band, lane, lane + count)
    query, key = corner.row + lane - item.row, corner.key_row - item.key_row
    return Column(item.number, item.keys, corner.head, query, count, key, start, stop)


@staged
def _distances(first: Operand, like: Pointer) -> Vector:
    """From a key to each query, if the first query sits `first` after it."""
    signed = constant("int32", range(LANES)) + coerce(first, "int32")
    return signed.to(like.memory.computed).intrinsic("fabs")


@helper
def adjust(item: Item, column: Column, scores: Pointer, stride: int, bends: Pointer) -> None:
    """Make a column's scores final, but for the band. With a cap, `bends` gets its slopes."""
    rules, start, stop = item.rules, column.start, column.stop
    entries = local_array(scores, COLUMN_SIZE)
    if rules.softcap:
        cap, inverse = splat(rules.softcap, scores, SCALAR), 1 / rules.softcap
        for key in range(start, stop, 4):
            ratio = tanh(load_rows(scores + key * stride, stride) * inverse)
            store_rows(scores + key * stride, stride, ratio * cap)
            # Never NaN, which would outlast a mask.
            store_rows(bends + key * PANEL, PANEL, maximum(1 - ratio * ratio, 0))
    if rules.bias.given:
        fetch(rules.bias, as_numbers(rules.bias.values, scores), column, entries)
        for key in range(start, stop):
            row, bias = scores + key * stride, load(entries + key * PANEL)
            store(row, where(bias == -math.inf, bias, load(row) + bias))  # It hides a NaN too.
    if rules.has_slopes:
        slope = as_numbers(rules.slopes, scores)[column.item * rules.heads + column.head]
        first = item.position + column.query - column.key
        for key in range(start, stop):
            row = scores + key * stride
            store(row, fma(_distances(first - key, scores), -slope, load(row)))
    if rules.mask.given:
        fetch(rules.mask, as_flags(rules.mask.values, scores), column, entries)
        target = opaque(scores)  # As in `hide`.
        for key in range(start, stop):
            hidden = load(entries + key * PANEL) == 0
            store(target + key * stride, where(hidden, -math.inf, load(scores + key * stride)))


@staged
def _draw_keys(
    target: Pointer, query: Operand, key: Operand, head: Operand, item: Operand,
    threshold: Operand, scale: Operand, seed_low: Operand, seed_high: Operand,
) -> None:  # fmt: skip
    """The factors of LANES queries and DRAWN_KEYS keys, from an even query and an even key."""
    pairs, counters = LANES // 2, range(COUNTERS)
    counter = [
        constant("uint64", (n % pairs for n in counters)) + (query >> 1),
        constant("uint64", (n // pairs for n in counters)) + (key >> 1),
        coerce(head, "uint64", COUNTERS),
        coerce(item, "uint64", COUNTERS),
    ]
    words = philox(counter, [seed_low, seed_high])
    for j in range(DRAWN_KEYS):
        picks = ((i % 2 * 2 + j % 2) * COUNTERS + j // 2 * pairs + i // 2 for i in range(LANES))
        store(target + j * PANEL, where(words.shuffle(picks) < threshold, 0, splat(scale, target)))


@helper
def draw(rules: Rules, column: Column, buffer: Pointer) -> Pointer:
    """Dropout's factors for a column, somewhere in `buffer`, in rows that are PANEL apart.

    A column that begins at an odd query lies across two vectors of them.
    """
    odd_query, odd_key = column.query & 1, column.key & 1
    for lane in range(0, odd_query + column.queries, LANES):
        for row in range((column.start + odd_key) & -2, column.stop + odd_key, DRAWN_KEYS):
            _draw_keys(
                buffer + (row * PANEL + lane), column.query - odd_query + lane,
                column.key - odd_key + row, column.head, column.item,
                rules.threshold, rules.kept_scale, rules.seed_low, rules.seed_high,
            )  # fmt: skip
    return buffer + (odd_key * PANEL + odd_query)


@helper
def multiply(column: Column, values: Pointer, stride: int, factors: Pointer) -> None:
    for key in range(column.start, column.stop):
        row = values + key * stride
        store(row, load(row) * load(factors + key * PANEL))


@optional
def adjust_panel(item: Item, corner: Place, queries: int, band: Band, scores: Pointer) -> None:
    bends = local_array(scores, COLUMN_SIZE)
    for lane in range(0, queries, LANES):
        adjust(item, column_of(item, corner, lane, queries, band), scores + lane, PANEL, bends)


@optional
def drop_panel(item: Item, corner: Place, queries: int, band: Band, weights: Pointer) -> None:
    if item.rules.threshold:
        buffer = local_array(weights, COLUMN_SIZE)
        for lane in range(0, queries, LANES):
            column = column_of(item, corner, lane, queries, band)
            multiply(column, weights + lane, PANEL, draw(item.rules, column, buffer))
