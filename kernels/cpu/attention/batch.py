"""What attention's kernels share about a batch: its layout, its items, and their costs."""

from typing import NamedTuple

import numpy as np

from ...interface import Array, AttentionParams
from ..common.codegen import Pointer
from ..common.compiler import Indices, Kernel, helper
from ..common.vectors import fill
from .block import Band
from .prefetch import Heads, locate

UNBOUNDED = 1 << 60  # Wider than any item, and safe to add to.


class Batch(NamedTuple):
    """The layout and the band of `AttentionParams`, as kernels take them."""

    q_offsets: Indices
    k_offsets: Indices
    k_lengths: Indices
    costs: Indices
    """The running total of the items' costs, from 0. Threads divide the work by it."""
    items: int
    left: int
    right: int
    top_left: bool


def batch_of(params: AttentionParams) -> Batch:
    """Its `costs` are unwritten. Paged keys are given virtual rows: see `paged.py`."""
    _, _, _, q_offsets, k_offsets, k_lengths, _, left, right, top_left, _, table, page_size = params
    items = len(k_lengths)
    if table is not None:
        room = table.shape[1] * page_size or 1
        k_offsets = np.arange(0, items * room, room, dtype=np.int64)
    left = left if 0 <= left < UNBOUNDED else UNBOUNDED
    right = right if 0 <= right < UNBOUNDED else UNBOUNDED
    costs = np.empty(items + 1, np.int64)
    return Batch._make((q_offsets, k_offsets, k_lengths, costs, items, left, right, top_left))


def as_heads(*arrays: Array) -> list[tuple[Array, int, int, int, int]]:
    """The fields of `Heads`. Plain tuples are much quicker to make."""
    fields = []
    for array in arrays:
        (_, heads, dim), (row_stride, head_stride, _), size = (
            array.shape,
            array.strides,
            array.itemsize,
        )
        fields.append((array, row_stride // size, head_stride // size, heads, dim))
    return fields


class Operands(NamedTuple):
    """Of the forward kernels."""

    q: Heads
    k: Heads
    v: Heads
    out: Heads
    lse: Pointer
    scale: float
    refine: bool


class Item(NamedTuple):
    number: int
    row: int
    queries: int
    key_row: int
    position: int
    """The key position of the first query."""
    band: Band


@helper
def item_of(batch: Batch, number: int) -> Item:
    row, keys = batch.q_offsets[number], batch.k_lengths[number]
    queries = batch.q_offsets[number + 1] - row
    position = 0 if batch.top_left else keys - queries
    band = Band(position - batch.left, position + batch.right + 1, keys)
    return Item(number, row, queries, batch.k_offsets[number], position, band)


class Place(NamedTuple):
    """The row and head of some queries, and of the first key of their band."""

    row: int
    head: int
    key_row: int
    kv_head: int


@helper
def moved(place: Place, queries: int, keys: int) -> Place:
    return Place(place.row + queries, place.head, place.key_row + keys, place.kv_head)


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
        fill(locate(array, row, head), 0, heads * array.dim)


@helper
def item_cost(queries: int, keys: int, window: int) -> int:
    """The cost of one head, in scores. It is never 0."""
    return (queries + 8) * (min(keys, window) + 16)


@Kernel
def total_costs(batch: Batch) -> int:
    """Fill `batch.costs`, and return the cost of one head. An item without queries costs 0."""
    batch.costs[0] = total = 0
    for number in range(batch.items):
        item = item_of(batch, number)
        if item.queries:
            total += item_cost(item.queries, item.band.keys, batch.left + batch.right + 1)
        batch.costs[number + 1] = total
    return total
