"""A coarse map of a mask, by which the kernels skip the keys that it hides.

An item's pairs are cut into *cells*, and a byte for each tells whether it has visible pairs, hidden
ones or both, in any head. The mask is read once to make the map, and all heads then share that. A
mask that does not vary with the query has a single row of cells.
"""

from typing import NamedTuple

import numpy as np

from ...interface import Array, AttentionParams
from ..common.compiler import Bytes, Indices, Kernel, helper
from ..common.launch import launch, own_items, own_units
from ..common.vectors import bits_of, load
from .batch import Batch, item_of
from .block import keys_seen
from .tables import NOTHING, Column, Table, find, table_of

CELL_QUERIES, CELL_KEYS = 16, 32
FEW_KEYS = 2 * CELL_KEYS  # An item with no more has no cells.
SHOWS, HIDES, BOTH = 1, 2, 3
_FULL = (1 << CELL_KEYS) - 1


class MaskMap(NamedTuple):
    given: bool
    by_query: bool
    starts: Indices
    """The running total of the items' cells, from 0."""
    cells: Bytes


NO_MAP = MaskMap(False, False, NOTHING, NOTHING)


def map_of(params: AttentionParams, batch: Batch) -> MaskMap:
    mask = params.scoring.mask if params.scoring else None
    if mask is None or not mask.by_key or not mask.values.strides[0]:
        return NO_MAP
    if len(params.k) <= FEW_KEYS and params.page_table is None:
        return NO_MAP
    starts: Array = np.empty(batch.items + 1, np.int64)
    count = _count_cells.variant()(batch, mask.by_query, starts)
    if count == 0:
        return NO_MAP
    cells = MaskMap._make((True, mask.by_query, starts, np.zeros(count, np.uint8)))
    heads = mask.values.shape[1] if mask.values.strides[1] else 1
    cost = count * heads * CELL_KEYS * (CELL_QUERIES if mask.by_query else 1)
    launch(_draw.variant(), cost, cells, batch, table_of(mask), heads)
    return cells


@helper
def _across(keys: int) -> int:
    return (keys + CELL_KEYS - 1) // CELL_KEYS


@Kernel
def _count_cells(batch: Batch, by_query: bool, starts: Indices) -> int:
    starts[0] = total = 0
    for number in range(batch.items):
        queries, keys = (
            batch.q_offsets[number + 1] - batch.q_offsets[number],
            batch.k_lengths[number],
        )
        if queries and keys > FEW_KEYS:
            total += _across(keys) * (
                (queries + CELL_QUERIES - 1) // CELL_QUERIES if by_query else 1
            )
        starts[number + 1] = total
    return total


@helper
def _survey(mask: Table, entries: Bytes, keys: int, heads: int) -> int:
    """Whether one query's entries for up to CELL_KEYS keys show any, and whether they hide any."""
    found = 0
    if keys == CELL_KEYS and mask.row_stride == heads and (heads == 1 or mask.head_stride == 1):
        for place in range(0, heads * CELL_KEYS, CELL_KEYS):
            shown = bits_of(load(entries + place, CELL_KEYS) != 0)
            found |= SHOWS * (shown != 0) + HIDES * (shown != _FULL)
        return found
    for head in range(heads):
        for key in range(keys):
            found |= SHOWS if entries[key * mask.row_stride + head * mask.head_stride] else HIDES
        if found == BOTH:
            break
    return found


@Kernel
def _draw(cells: MaskMap, batch: Batch, mask: Table, heads: int, part: int, parts: int) -> int:
    """The unit of work is a row of cells. Those outside the band are not read, and stay 0."""
    first_item, item_stop = own_items(cells.starts, batch.items, part, parts)
    for number in range(first_item, item_stop):
        item = item_of(batch, number)
        keys, across = item.band.keys, max(_across(item.band.keys), 1)
        down = (cells.starts[number + 1] - cells.starts[number]) // across
        first_row, row_stop = own_units(cells.starts, batch.items, number, down, part, parts)
        for row in range(first_row, row_stop):
            own, first = cells.cells + (cells.starts[number] + row * across), row * CELL_QUERIES
            last = min(first + CELL_QUERIES, item.queries) if cells.by_query else item.queries
            start, stop = keys_seen(item.band, first, last)
            for query in range(first, last if cells.by_query else 1):
                entries = mask.values + find(mask, Column(number, keys, 0, query, 1, 0, 0, 0))[0]
                for cell in range(start // CELL_KEYS, _across(stop)):
                    if own[cell] != BOTH:
                        key = cell * CELL_KEYS
                        count = min(CELL_KEYS, keys - key)
                        own[cell] |= _survey(mask, entries + key * mask.row_stride, count, heads)
    return 0


class Rows(NamedTuple):
    """The `down` rows of cells that some queries lie in. There are none if the item has no map."""

    cells: Bytes
    across: int
    down: int


@helper
def rows_of(cells: MaskMap, item: int, item_keys: int, query: int, queries: int) -> Rows:
    """`query` counts within the item, and so do the keys of the functions below."""
    if not cells.given or cells.starts[item] == cells.starts[item + 1]:
        return Rows(cells.cells, 0, 0)
    first, last, across = 0, 0, _across(item_keys)
    if cells.by_query:
        first, last = query // CELL_QUERIES, (query + queries - 1) // CELL_QUERIES
    return Rows(cells.cells + (cells.starts[item] + first * across), across, last + 1 - first)


@helper
def has(rows: Rows, key: int, flag: int) -> bool:
    """Whether any of the cells of `key` has this flag. Without a map, any may."""
    for row in range(rows.down):
        if rows.cells[row * rows.across + key // CELL_KEYS] & flag:
            return True
    return rows.down == 0


@helper
def first_with(rows: Rows, flag: int, key: int, stop: int) -> int:
    """The first key up to `stop` that may be shown to a query, or that may be hidden from one."""
    while key < stop and not has(rows, key, flag):
        key = (key | (CELL_KEYS - 1)) + 1
    return min(key, stop)


@helper
def may_hide(cells: MaskMap, column: Column) -> bool:
    rows = rows_of(cells, column.item, column.item_keys, column.query, column.queries)
    stop = column.key + column.stop
    return first_with(rows, HIDES, column.key + column.start, stop) < stop
