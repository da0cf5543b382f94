"""Deal a batch's items out to the two forward kernels, and find their costs and their splits.

Each choice depends on the item's own sizes alone, so no other item can change a bit of its result.
"""

from typing import NamedTuple

import numpy as np

from ...interface import Array, AttentionParams
from ..common.compiler import Indices, Kernel, helper
from ..common.target import LANES
from .batch import Batch, Item, item_cost, item_of
from .block import keys_seen
from .split_kv import SHORTEST_SPLIT, num_splits

# An item is *decoding* if it has so few queries and so many keys. Self-attention never is.
DECODING_QUERIES, DECODING_KEYS = 8, 16
# Decoding reads each key once, so its splits can be shorter.
SHORTEST_DECODING_SPLIT = 512
# A unit of decoding takes the neighbouring kv heads that fill about so many bytes of a row.
UNIT_BYTES = 4096


class Plan(NamedTuple):
    cost: int
    """Of one head of the items that are not decoding. `Batch.costs` has its running total."""
    split_items: int
    """How many of those are split."""
    decoding_cost: int
    """Of one kv head of the items that are decoding."""
    most_queries: int
    """In one of those."""
    partials: int
    kv_heads: int
    """In a unit of decoding. It is 0 if no item may decode."""
    tables: Array
    """The running totals of the decoding costs, and then those of the partials. Both begin at 0."""


_TOTALS = 5  # The kernel finds the first fields of `Plan`.


def plan_of(params: AttentionParams, batch: Batch, refine: bool) -> Plan:
    k, scoring = params.k, params.scoring
    (_, kv_heads, dim), value_dim = k.shape, params.v.shape[2]
    together = 0
    # The decoding kernel reads whole vectors, and has neither dropout nor remainders.
    if not (dim % LANES or value_dim % LANES or refine or (scoring and scoring.threshold)):
        together = min(UNIT_BYTES // (max(dim, value_dim) * k.itemsize) or 1, kv_heads)
    tables: Array = np.empty(2 * (batch.items + 1) + _TOTALS, np.int64)
    _fill.variant()(batch, params.q.shape[1], kv_heads, together, tables)
    return Plan._make((*tables[-_TOTALS:].tolist(), together, tables))


@helper
def decoding_splits(item: Item, chunks: int) -> int:
    """For an item whose kv heads are taken in so many chunks."""
    return num_splits(item.queries, chunks, item.band, SHORTEST_DECODING_SPLIT)


@Kernel
def _fill(batch: Batch, heads: int, kv_heads: int, together: int, tables: Indices) -> int:
    decoding_costs, offsets = tables, tables + (batch.items + 1)
    chunks = (kv_heads + together - 1) // max(together, 1)
    cost = split_items = decoding_cost = most_queries = partials = 0
    batch.costs[0] = decoding_costs[0] = offsets[0] = 0
    for number in range(batch.items):
        item = item_of(batch, number)
        queries, keys, splits = item.queries, item.band.keys, 1
        if together and 0 < queries <= DECODING_QUERIES and keys >= DECODING_KEYS:
            start, stop = keys_seen(item.band, 0, queries)
            # Reading a key takes about as long as four heads take to compute with it.
            decoding_cost += (queries * heads // kv_heads + 4) * (stop - start + 16)
            splits, most_queries = decoding_splits(item, chunks), max(most_queries, queries)
        elif queries:
            cost += item_cost(queries, keys, batch.left + batch.right + 1)
            if keys >= 2 * SHORTEST_SPLIT:
                splits = num_splits(queries, heads, item.band, SHORTEST_SPLIT)
                split_items += splits > 1
        partials += queries * heads * splits if splits > 1 else 0
        batch.costs[number + 1], decoding_costs[number + 1] = cost, decoding_cost
        offsets[number + 1] = partials
    totals = offsets + (batch.items + 1)
    totals[0], totals[1], totals[2], totals[3] = cost, split_items, decoding_cost, most_queries
    totals[4] = partials
    return 0
