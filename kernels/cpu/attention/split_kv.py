"""Share the keys of an item that has too few queries and heads to occupy the threads.

The keys that it sees are cut into *pieces*, each a unit of work for each head. A piece leaves a
*record* for each query: its sums, peak and total. A second launch merges them in order. The cuts
follow from the item's own sizes, so neither the threads nor the other items can change a bit.
"""

import math

import numpy as np

from ...host_memory import allocate
from ...interface import Array
from ..common.codegen import Memory, Pointer
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.elementary import exp, log
from ..common.launch import launch
from ..common.target import LANES
from ..common.vectors import (
    copy,
    fma,
    load,
    maximum,
    splat,
    store,
    store_upto,
    where,
    whole_vectors,
)
from .batch import item_band, own_items, own_units
from .block import Band, keys_seen
from .tables import NOTHING

MOST_QUERIES = 256  # They are one block, on every target.
SHORTEST_PIECE = 1024
ENOUGH_UNITS = 128


@helper
def piece_count(queries: int, heads: int, band: Band) -> int:
    if not 0 < queries <= MOST_QUERIES:
        return 1
    start, stop = keys_seen(band, 0, queries)
    return max(min((stop - start) // SHORTEST_PIECE, (ENOUGH_UNITS + heads - 1) // heads), 1)


@helper
def piece_of(queries: int, band: Band, piece: int, pieces: int) -> tuple[int, int]:
    """The first key of a piece, and how many it has."""
    start, stop = keys_seen(band, 0, queries)
    first, after = (stop - start) * piece // pieces, (stop - start) * (piece + 1) // pieces
    return start + first, after - first


def reserve(
    q_offsets: Array, k_lengths: Array, key_total: int, out: Array, lse: Array,
    left: int, right: int, top_left: bool,
) -> tuple[Array, Array]:  # fmt: skip
    """The running total of the items' records, and room for those. It is empty if none is cut."""
    if key_total < 2 * SHORTEST_PIECE:
        return NOTHING, NOTHING
    offsets = np.empty(len(q_offsets), np.int64)
    count = _count_records.variant()(
        q_offsets, k_lengths, len(k_lengths), out.shape[1], left, right, top_left, offsets
    )
    size = out.shape[2] + -out.shape[2] % LANES + 2 * LANES
    return offsets, allocate((count, size), lse.dtype) if count else NOTHING


@Kernel
def _count_records(
    q_offsets: Indices, k_lengths: Indices, items: int, heads: int, left: int, right: int,
    top_left: bool, offsets: Indices,
) -> int:  # fmt: skip
    offsets[0] = total = 0
    for item in range(items):
        queries, keys = q_offsets[item + 1] - q_offsets[item], k_lengths[item]
        if keys >= 2 * SHORTEST_PIECE:
            pieces = piece_count(queries, heads, item_band(queries, keys, left, right, top_left))
            total += queries * heads * pieces if pieces > 1 else 0
        offsets[item + 1] = total
    return total


@helper
def keep(
    sums: Pointer, peaks: Pointer, totals: Pointer, queries: int, value_depth: int,
    records: Pointer, first: int, step: int,
) -> None:  # fmt: skip
    """Write a piece's records, `step` apart. An item's lie by query, then head, then piece.

    The peak and the total each fill a vector.
    """
    width = whole_vectors(value_depth)
    for query in range(queries):
        record = records + (first + query * step) * (width + 2 * LANES)
        copy(record, sums + query * width, width)
        store(record + width, splat(peaks[query], records))
        store(record + (width + LANES), splat(totals[query], records))


def merge(
    q_offsets: Array, offsets: Array, records: Array, out: Array, lse: Array, refine: bool
) -> None:
    memory = memory_of(out.dtype)
    plain = Memory(memory.computed, memory.computed)
    launch(
        _merge.variant(plain, memory, plain), records.nbytes,
        q_offsets, offsets, len(offsets) - 1, *out.shape[1:], refine, records, out, lse,
    )  # fmt: skip


@helper
def _merge_query(
    records: Pointer, pieces: int, depth: int, refine: bool, out: Pointer, lse: Pointer
) -> None:
    """The first record's sums gather those of all."""
    width = whole_vectors(depth)
    size = width + 2 * LANES
    peak, total = splat(-math.inf, records), splat(0, records)
    for piece in range(pieces):
        peak = maximum(peak, load(records + (piece * size + width)))
    shift = where(peak == -math.inf, 0, peak)
    for piece in range(pieces):
        record = records + piece * size
        factor, own_total = exp(load(record + width) - shift), load(record + (width + LANES))
        total = fma(own_total, factor, total)
        for column in range(0, width, LANES):
            # The sums of a query that saw no key may be NaN.
            term = where(own_total == 0, 0, load(record + column) * factor)
            store(records + column, term + load(records + column) if piece else term)
    store_upto(lse, (peak - lse[0] if refine else peak) + log(total), 1)
    for column in range(0, depth, LANES):
        result = where(total == 0, 0, load(records + column) / total)
        store_upto(out + column, result, depth - column)


@Kernel
def _merge(
    q_offsets: Indices, offsets: Indices, items: int, heads: int, depth: int, refine: bool,
    records: Pointer, out: Pointer, lse: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    size = whole_vectors(depth) + 2 * LANES
    first_item, item_stop = own_items(offsets, items, part, parts)
    for item in range(first_item, item_stop):
        units = (q_offsets[item + 1] - q_offsets[item]) * heads
        first_unit, unit_stop = own_units(offsets, items, item, units, part, parts)
        for unit in range(first_unit, unit_stop):
            pieces = (offsets[item + 1] - offsets[item]) // units
            own, place = offsets[item] + unit * pieces, q_offsets[item] * heads + unit
            _merge_query(
                records + own * size, pieces, depth, refine, out + place * depth, lse + place
            )
    return 0
