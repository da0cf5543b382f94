"""What the attention kernels share about a batch: arguments, bands, and each part's share."""

from typing import NamedTuple

import numpy as np

from ...interface import Array
from ..common.compiler import Indices, Kernel, helper
from ..common.launch import first_reaching, share
from ..common.target import LANES
from ..common.vectors import splat, store_upto
from .block import Band
from .prefetch import Heads, locate

UNBOUNDED = 1 << 60  # Wider than any item, and safe to add to.


def reach(side: int) -> int:
    """One side of a window, as a distance."""
    return UNBOUNDED if side < 0 else min(side, UNBOUNDED)


def as_heads(*arrays: Array) -> list[Heads]:
    return [
        Heads(a, a.strides[0] // a.itemsize, a.strides[1] // a.itemsize, *a.shape[1:])
        for a in arrays
    ]


@helper
def item_band(queries: int, keys: int, left: int, right: int, top_left: bool) -> Band:
    position = 0 if top_left else keys - queries
    return Band(position - left, position + right + 1, keys)


class Place(NamedTuple):
    """Where some queries begin, and the keys that their band counts from."""

    row: int
    head: int
    key_row: int
    kv_head: int


@helper
def following(
    start: Place, rows: int, band: Band, query_stop: int, heads: int, group: int
) -> Place:
    """A guess at the first query and key after a block: of the next block, head or item."""
    if query_stop < rows:
        key = max(query_stop + band.low, 0)
        return Place(start.row + query_stop, start.head, start.key_row + key, start.kv_head)
    if start.head + 1 < heads:
        key = max(band.low, 0)
        return Place(start.row, start.head + 1, start.key_row + key, (start.head + 1) // group)
    return Place(start.row + rows, 0, start.key_row + band.keys, 0)


@helper
def clear_rows(array: Heads, start: int, stop: int, head: int, heads: int) -> None:
    """Give zeros to some neighbouring heads of a contiguous array."""
    for row in range(start, stop):
        target, size = locate(array, row, head), heads * array.depth
        for column in range(0, size, LANES):
            store_upto(target + column, splat(0, target), size - column)


@helper
def item_cost(queries: int, keys: int, window: int) -> int:
    """The cost of one head, in scores. It is never 0."""
    return (queries + 8) * (min(keys, window) + 16)


def estimate(q_offsets: Array, k_lengths: Array, window: int) -> Array:
    """The running total of the items' costs, from 0. An item without queries costs nothing."""
    costs = np.empty(len(q_offsets), np.int64)
    _total_costs.variant()(q_offsets, k_lengths, len(k_lengths), window, costs)
    return costs


@Kernel
def _total_costs(
    q_offsets: Indices, k_lengths: Indices, items: int, window: int, costs: Indices
) -> int:
    costs[0] = 0
    for item in range(items):
        queries = q_offsets[item + 1] - q_offsets[item]
        cost = item_cost(queries, k_lengths[item], window) if queries else 0
        costs[item + 1] = costs[item] + cost
    return 0


@helper
def own_items(costs: Indices, items: int, part: int, parts: int) -> tuple[int, int]:
    """The range of items that overlap this part's even share of the total cost."""
    start, stop = share(costs[items], part, parts)
    return first_reaching(costs + 1, items, 0, start + 1), first_reaching(costs, items, 0, stop)


@helper
def own_units(
    costs: Indices, items: int, item: int, units: int, part: int, parts: int
) -> tuple[int, int]:
    """This part's range of an item's units, among which the item's cost is divided evenly."""
    start, stop = share(costs[items], part, parts)
    before, cost = costs[item], costs[item + 1] - costs[item]
    if cost == 0:
        return 0, 0
    return (
        int(max(start - before, 0) / cost * units + 0.5),
        int(min(stop - before, cost) / cost * units + 0.5),
    )
