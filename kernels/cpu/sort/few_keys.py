"""Sort items whose keys take only a few values, by counting each value and writing it so often."""

import numpy as np

from ...interface import Array
from ...ordering import Ordering
from ..common.codegen import Operand, Pointer, Variable, coerce, repeat
from ..common.compiler import Bytes, Indices, Kernel, helper
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    fill,
    first_lanes,
    load,
    load_upto,
    local_array,
    prefetch,
    quotient,
    sum_lanes,
)
from .keys import key_memory, load_orders, local_indices
from .ranks import SHORT_ROWS

MOST_VALUES = 16
_SAMPLE_ROWS = 4 * MOST_VALUES
_BLOCK = 512  # Keys that are read once for each value, from the first-level cache.
_WINDOW = 4 * LANES


def seem_few(keys: Array) -> bool:
    """Whether a sample shows few values. Most keys never need the kernel to be compiled."""
    sample = keys[keys.size // 2 :][:_SAMPLE_ROWS]
    return len(set(sample.view(f"u{keys.itemsize}").tolist())) <= MOST_VALUES


def sort_few_keys(
    keys: Array, ordering: Ordering, offsets: Array, chosen: Array, totals: Array, out: Array
) -> Array:
    """Sort those of the `chosen` items that it can, and return the others."""
    memory, is_left = key_memory(keys.itemsize), np.ones(chosen.size, bool)
    arguments = keys, *ordering, offsets, chosen, totals, chosen.size, out, is_left
    launch(_sort_items.variant(memory, memory), 2 * int(totals[-1]) * keys.itemsize, *arguments)
    return chosen[is_left]


@staged
def _count_equal(keys: Pointer, rows: Operand, available: Operand, value: Operand) -> Operand:
    element, whole = keys.memory.computed, rows & -_WINDOW
    last = load_upto(keys + whole, available - whole, _WINDOW) == value
    counts = Variable((last & first_lanes(rows - whole, _WINDOW)).to(element))
    with repeat(quotient(rows, _WINDOW)) as step:
        prefetch(keys + step * _WINDOW + 2 * _BLOCK, _WINDOW)
        counts.set(counts.get() + (load(keys + step * _WINDOW, _WINDOW) == value).to(element))
    return coerce(sum_lanes(counts.get()), "int64")


@helper
def _tally(keys: Pointer, rows: int, values: Pointer, counts: Indices) -> int:
    """List the values and their counts. Return how many there are, or 0 if they are too many."""
    known = 0
    for start in range(0, rows, _BLOCK):
        block, size = keys + start, min(rows - start, _BLOCK)
        counted = at = value = 0
        while counted < size:
            if value == known:  # Some key is new. Those before `at` are not.
                if known == MOST_VALUES:
                    return 0
                while _count_equal(values, known, _WINDOW, block[at]):
                    at += 1
                values[known], counts[known], known = block[at], 0, known + 1
            count = _count_equal(block, size, rows - start, values[value])
            counts[value] += count
            counted, value = counted + count, value + 1
    return known


@staged
def _store_orders(values: Pointer, infinity: Operand, flip: Operand, orders: Pointer) -> None:
    for at in range(0, MOST_VALUES, LANES):
        (orders + at).store(load_orders(values + at, LANES, infinity, flip))


@Kernel
def _sort_items(
    keys: Pointer, infinity: int, flip: int, offsets: Indices, chosen: Indices, totals: Indices,
    count: int, out: Pointer, is_left: Bytes, part: int, parts: int,
) -> int:  # fmt: skip
    """An item is left if two of its values tie, as 0.0 and -0.0 do: those must keep their order."""
    values = local_array(keys, _WINDOW)
    counts, orders = local_indices(MOST_VALUES), local_indices(MOST_VALUES)
    fill(values, 0, _WINDOW)
    first, stop = share_items(totals, count, part, parts)
    for place in range(first, stop):
        start, rows = offsets[chosen[place]], totals[place + 1] - totals[place]
        known = _tally(keys + start, rows, values, counts) if rows > SHORT_ROWS else 0
        _store_orders(values, infinity, flip, orders)
        ties = 0
        for value in range(known):
            row = start
            for other in range(known):
                row += counts[other] * (orders[other] < orders[value])
                ties += orders[other] == orders[value]
            fill(out + row, values[value], counts[value])
        is_left[place] = 1 if known == 0 or ties > known else 0
    return 0
