"""What a `Scoring` does to a tile of scores: cap, bias, ALiBi, mask, and dropout.

Each attention kernel has one variant that takes `ScoreMods`, and one that takes None, from which
these steps vanish. Each option is a small record with one function, which makes a pass over a
column of scores while that is in the first-level cache. One that is off costs a branch per column.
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
    cast_like,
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
from .batch import Item, Place
from .block import KEY_ROOM, Band, keys_seen
from .mask_map import NO_MAP, MaskMap, may_hide
from .tables import NOTHING, Column, Table, as_flags, fetch, table_of

# The size of a buffer for one column. Its rows are PANEL apart, and a pass may overrun them.
COLUMN_SIZE = (KEY_ROOM + LANES) * PANEL
# One counter serves two queries and two keys.
DRAWN_KEYS = 4 * COUNTERS // LANES


class Alibi(NamedTuple):
    given: bool
    slopes: Bytes
    heads: int


class Dropout(NamedTuple):
    """It is off if `threshold` is 0."""

    threshold: int
    kept_scale: float
    seed_low: int
    seed_high: int


class ScoreMods(NamedTuple):
    """A `Scoring` as kernels take it, with the options in the order in which they apply."""

    softcap: float
    bias: Table
    alibi: Alibi
    mask: Table
    dropout: Dropout
    derived: Table
    """The gradient or the tangent of the bias, or the weights."""
    mask_map: MaskMap


def mods_of(
    scoring: Scoring | None, lse: Array, derived: PerPair | None = None, mask_map: MaskMap = NO_MAP
) -> ScoreMods:
    mask, bias, slopes, softcap, threshold, kept_scale, seed = scoring or Scoring()
    if softcap:  # It and its inverse must both be normal. These limits are far from any score.
        least = float(np.finfo(lse.dtype).tiny) * 2**24
        softcap = min(max(softcap, least), 1 / least)
    alibi = Alibi(slopes is not None, NOTHING if slopes is None else slopes, lse.shape[1])
    kept_scale = kept_scale if threshold <= WORD else 0.0
    dropout = Dropout(min(threshold, WORD), kept_scale, seed & WORD, seed >> 32)
    return ScoreMods(
        softcap, table_of(bias), alibi, table_of(mask), dropout, table_of(derived), mask_map
    )


NO_MODS = mods_of(None, NOTHING[:, None])


@helper
def column_of(item: Item, corner: Place, lane: int, queries: int, band: Band) -> Column:
    """The column that begins at `lane` of the tile whose first query and key are at `corner`."""
    count = min(LANES, queries - lane)
    start, stop = keys_seen(band, lane, lane + count)
    query, key = corner.row + lane - item.row, corner.key_row - item.key_row
    return Column(item.number, item.band.keys, corner.head, query, count, key, start, stop)


@staged
def distances(first: Operand, like: Pointer) -> Vector:
    """From one position to a run of them, which begins `first` after it."""
    signed = constant("int32", range(LANES)) + coerce(first, "int32")
    return signed.to(like.memory.computed).intrinsic("fabs")


@helper
def _soft_cap(cap: float, column: Column, scores: Pointer, stride: int, slopes: Pointer) -> None:
    """`slopes` gets the derivatives. They are never NaN, which a later mask could not remove."""
    for key in range(column.start, column.stop, 4):
        ratio = tanh(load_rows(scores + key * stride, stride) * (1 / cap))
        store_rows(scores + key * stride, stride, ratio * splat(cap, scores, SCALAR))
        store_rows(slopes + key * PANEL, PANEL, maximum(1 - ratio * ratio, 0))


@helper
def _add_bias(bias: Table, column: Column, scores: Pointer, stride: int, buffer: Pointer) -> None:
    """A bias of -inf hides even a score of NaN."""
    fetch(bias, cast_like(bias.values, scores), column, buffer)
    for key in range(column.start, column.stop):
        row, entry = scores + key * stride, load(buffer + key * PANEL)
        store(row, where(entry == -math.inf, entry, load(row) + entry))


@helper
def _add_alibi(alibi: Alibi, column: Column, scores: Pointer, stride: int, position: int) -> None:
    slope = cast_like(alibi.slopes, scores)[column.item * alibi.heads + column.head]
    first = position + column.query - column.key
    for key in range(column.start, column.stop):
        row = scores + key * stride
        store(row, fma(distances(first - key, scores), -slope, load(row)))


@helper
def _apply_mask(mask: Table, column: Column, scores: Pointer, stride: int, buffer: Pointer) -> None:
    fetch(mask, as_flags(mask.values, scores), column, buffer)
    target = opaque(scores)  # As in `mask_band`.
    for key in range(column.start, column.stop):
        hidden = load(buffer + key * PANEL) == 0
        store(target + key * stride, where(hidden, -math.inf, load(scores + key * stride)))


@helper
def adjust(
    mods: ScoreMods, item: Item, column: Column, scores: Pointer, stride: int, cap_slopes: Pointer
) -> None:
    """Make a column's scores final, but for the band."""
    buffer = local_array(scores, COLUMN_SIZE)
    if mods.softcap:
        _soft_cap(mods.softcap, column, scores, stride, cap_slopes)
    if mods.bias.given:
        _add_bias(mods.bias, column, scores, stride, buffer)
    if mods.alibi.given:
        _add_alibi(mods.alibi, column, scores, stride, item.position)
    if mods.mask.given and may_hide(mods.mask_map, column):
        _apply_mask(mods.mask, column, scores, stride, buffer)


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
def dropout_factors(dropout: Dropout, column: Column, buffer: Pointer) -> Pointer:
    """Dropout's factors for a column, somewhere in `buffer`, in rows that are PANEL apart.

    A column that begins at an odd query lies across two vectors of them.
    """
    odd_query, odd_key = column.query & 1, column.key & 1
    for lane in range(0, odd_query + column.queries, LANES):
        for row in range((column.start + odd_key) & -2, column.stop + odd_key, DRAWN_KEYS):
            _draw_keys(
                buffer + (row * PANEL + lane), column.query - odd_query + lane,
                column.key - odd_key + row, column.head, column.item,
                dropout.threshold, dropout.kept_scale, dropout.seed_low, dropout.seed_high,
            )  # fmt: skip
    return buffer + (odd_key * PANEL + odd_query)


@helper
def multiply(column: Column, values: Pointer, stride: int, factors: Pointer) -> None:
    for key in range(column.start, column.stop):
        row = values + key * stride
        store(row, load(row) * load(factors + key * PANEL))


@optional
def adjust_panel(
    mods: ScoreMods, item: Item, corner: Place, queries: int, band: Band, scores: Pointer
) -> None:
    cap_slopes = local_array(scores, COLUMN_SIZE)
    for lane in range(0, queries, LANES):
        column = column_of(item, corner, lane, queries, band)
        adjust(mods, item, column, scores + lane, PANEL, cap_slopes)


@optional
def drop_panel(
    mods: ScoreMods, item: Item, corner: Place, queries: int, band: Band, weights: Pointer
) -> None:
    if mods.dropout.threshold:
        buffer = local_array(weights, COLUMN_SIZE)
        for lane in range(0, queries, LANES):
            column = column_of(item, corner, lane, queries, band)
            multiply(column, weights + lane, PANEL, dropout_factors(mods.dropout, column, buffer))
