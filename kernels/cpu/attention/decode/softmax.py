"""The scoring options and the online softmax of decoding, for one reader and one block of keys.

Scores have a lane for each key. A reader's *state* has the layout of a partial in `split_kv.py`,
but each lane of its `row_sum` has a sum of its own until the last block.
"""

import math
import operator

from ...common.codegen import SCALAR, Operand, Pointer, Vector
from ...common.compiler import helper
from ...common.elementary import exp, tanh
from ...common.staging import staged
from ...common.target import LANES
from ...common.vectors import (
    cast_like,
    first_lanes,
    fma,
    load,
    maximum,
    narrow,
    splat,
    store,
    where,
)
from ..batch import Item
from ..mask_map import may_hide
from ..scoring import ScoreMods, distances
from ..tables import Column, find

# So many keys go as one vector, which hides the latency of exp. Blocks are multiples of it.
RUN = 16


@helper
def adjust_row(mods: ScoreMods, item: Item, column: Column, scores: Pointer) -> None:
    """As `scoring.adjust`, for a column of one query."""
    start, stop = column.start, column.stop
    if mods.softcap:
        for key in range(start & -LANES, stop, LANES):
            ratio = tanh(load(scores + key) * (1 / mods.softcap))
            store(scores + key, ratio * splat(mods.softcap, scores, SCALAR))
    if mods.bias.given:
        place, _, stride = find(mods.bias, column)
        entries = cast_like(mods.bias.values, scores) + place
        for key in range(start, stop):
            entry = entries[key * stride]
            scores[key] = entry if entry == -math.inf else scores[key] + entry
    if mods.alibi.given:
        slope = cast_like(mods.alibi.slopes, scores)[column.item * mods.alibi.heads + column.head]
        position = item.position + column.query - column.key
        for key in range(start & -LANES, stop, LANES):
            store(scores + key, fma(distances(key - position, scores), -slope, load(scores + key)))
    if mods.mask.given and may_hide(mods.mask_map, column):
        place, _, stride = find(mods.mask, column)
        for key in range(start, stop):
            scores[key] = scores[key] if mods.mask.values[place + key * stride] else -math.inf


@staged
def _largest(x: Vector) -> Operand:
    return narrow(maximum, x, SCALAR)


@staged
def _fold(x: Vector) -> Vector:
    return narrow(operator.add, x, LANES)


@staged
def first_lane(x: Vector) -> Operand:
    return narrow(lambda low, high: low, x, SCALAR)


@helper
def softmax_row(scores: Pointer, start: int, stop: int, keys: int, row_max: Pointer) -> Operand:
    """Turn the scores from `start` to `stop` into weights, and the block's others into zeros.

    Update `row_max` and the `row_sum` after it, and return the factor for the earlier accumulator.
    """
    if start > 0 or stop < (keys + RUN - 1) & -RUN:
        for key in range(0, keys, RUN):
            seen = where(first_lanes(stop - key, RUN), load(scores + key, RUN), -math.inf)
            store(scores + key, where(first_lanes(start - key, RUN), -math.inf, seen))
    old_max = load(row_max)
    largest = splat(row_max[0], scores, RUN)
    for key in range(0, keys, RUN):
        largest = maximum(largest, load(scores + key, RUN))
    new_max = splat(_largest(largest), scores)
    shift = where(new_max == -math.inf, 0, new_max)  # Until the reader has seen a key.
    total = splat(0, scores)
    for key in range(0, keys, RUN):
        weights = exp(load(scores + key, RUN) - first_lane(shift))
        store(scores + key, weights)
        total += _fold(weights)
    factor = exp(old_max - shift)
    store(row_max, new_max)
    store(row_max + LANES, fma(load(row_max + LANES), factor, total))
    return first_lane(factor)
