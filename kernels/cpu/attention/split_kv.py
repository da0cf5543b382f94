"""Split-KV: share among threads the keys of an item that has few queries and heads.

The keys that it sees are cut into *splits*, and each head of each split is a unit of work. A split
leaves a *partial* for each query: its accumulator, `row_max` and `row_sum`. A second launch
combines them in order. The cuts depend on the item's own sizes alone, so neither the thread count
nor the other items can change a bit.
"""

import math
from typing import NamedTuple

from ...host_memory import allocate
from ...interface import Array
from ..common.codegen import Pointer
from ..common.compiler import Indices, Kernel, helper, memories_of
from ..common.elementary import exp, log
from ..common.launch import launch, own_items, own_units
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
from .batch import Batch
from .block import Band, keys_seen

MOST_QUERIES = 256  # They are one block, on every target.
SHORTEST_SPLIT = 1024
ENOUGH_UNITS = 128


@helper
def num_splits(queries: int, units: int, band: Band, shortest: int) -> int:
    """For an item whose heads make so many units of work."""
    if not 0 < queries <= MOST_QUERIES:
        return 1
    start, stop = keys_seen(band, 0, queries)
    return max(min((stop - start) // shortest, (ENOUGH_UNITS + units - 1) // units), 1)


@helper
def split_keys(queries: int, band: Band, split: int, splits: int) -> tuple[int, int]:
    """The first key of a split, and how many it has."""
    start, stop = keys_seen(band, 0, queries)
    first, after = (stop - start) * split // splits, (stop - start) * (split + 1) // splits
    return start + first, after - first


class Partials(NamedTuple):
    offsets: Indices
    """The running total of the items' partials. They are ordered by query, head and split."""
    values: Pointer


def reserve(count: int, offsets: Array, out: Array, lse: Array) -> Partials:
    size = out.shape[2] + -out.shape[2] % LANES + 2 * LANES
    return Partials(offsets, allocate((count, size), lse.dtype))


@helper
def write_partials(
    acc: Pointer, row_max: Pointer, row_sum: Pointer, queries: int, value_dim: int,
    partials: Pointer, first: int, step: int,
) -> None:  # fmt: skip
    """Write one split's partials, `step` apart. `row_max` and `row_sum` each fill a vector."""
    width = whole_vectors(value_dim)
    for query in range(queries):
        partial = partials + (first + query * step) * (width + 2 * LANES)
        copy(partial, acc + query * width, width)
        store(partial + width, splat(row_max[query], partials))
        store(partial + (width + LANES), splat(row_sum[query], partials))


def combine(batch: Batch, partials: Partials, out: Array, lse: Array, refine: bool) -> None:
    memory, plain = memories_of(out.dtype)
    values: Array = partials.values
    kernel = _combine.variant(plain, memory, plain)
    launch(kernel, values.nbytes, batch, partials, *out.shape[1:], refine, out, lse)


@helper
def _combine_query(
    partials: Pointer, splits: int, dim: int, refine: bool, out: Pointer, lse: Pointer
) -> None:
    """The first partial's accumulator is overwritten with the sum of all."""
    width = whole_vectors(dim)
    size = width + 2 * LANES
    row_max, row_sum = splat(-math.inf, partials), splat(0, partials)
    for split in range(splits):
        row_max = maximum(row_max, load(partials + (split * size + width)))
    shift = where(row_max == -math.inf, 0, row_max)
    for split in range(splits):
        partial = partials + split * size
        factor, own_sum = exp(load(partial + width) - shift), load(partial + (width + LANES))
        row_sum = fma(own_sum, factor, row_sum)
        for column in range(0, width, LANES):
            # The accumulator of a query that saw no key may be NaN.
            term = where(own_sum == 0, 0, load(partial + column) * factor)
            store(partials + column, term + load(partials + column) if split else term)
    store_upto(lse, (row_max - lse[0] if refine else row_max) + log(row_sum), 1)
    for column in range(0, dim, LANES):
        result = where(row_sum == 0, 0, load(partials + column) / row_sum)
        store_upto(out + column, result, dim - column)


@Kernel
def _combine(
    batch: Batch, partials: Partials, heads: int, dim: int, refine: bool, out: Pointer,
    lse: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    offsets, values = partials
    q_offsets, items, size = batch.q_offsets, batch.items, whole_vectors(dim) + 2 * LANES
    first_item, item_stop = own_items(offsets, items, part, parts)
    for item in range(first_item, item_stop):
        units = (q_offsets[item + 1] - q_offsets[item]) * heads
        first_unit, unit_stop = own_units(offsets, items, item, units, part, parts)
        for unit in range(first_unit, unit_stop):
            splits = (offsets[item + 1] - offsets[item]) // units
            own, place = offsets[item] + unit * splits, q_offsets[item] * heads + unit
            _combine_query(values + own * size, splits, dim, refine, out + place * dim, lse + place)
    return 0
