"""The places of each item's queries among its keys. Threads share the queries evenly."""

import numpy as np

from ...interface import Array, Side
from ..common.codegen import Operand, Pointer, Variable, Vector, bit_width, coerce, is_float, repeat
from ..common.compiler import Flag, Indices, Kernel, memory_of
from ..common.launch import launch, share_rows
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import load, store

# Queries that descend side by side, so that their loads overlap.
GROUP = 8
# While the keys take up to so many bytes, comparing a vector of queries with each is quicker.
COUNTED_BYTES = 128
_QUERY_COST = 64


def segment_search(
    keys: Array, key_offsets: Array, queries: Array, offsets: Array, out: Array, *, side: Side
) -> None:
    if out.size == 0:
        return
    right, items = side == "right", offsets.size - 1
    kernel = _search.variant(right, memory_of(keys.dtype), memory_of(queries.dtype))
    cost = _QUERY_COST * out.size + 8 * items
    launch(kernel, cost, right, side == "equal", keys, key_offsets, queries, offsets, items, out)


def _as_floats(x: Vector) -> tuple[Vector, Vector]:
    """The nearest float64, and what the rounding left out. Their sum is exactly `x`."""
    if is_float(x.element) or bit_width(x.element) < 64:
        return x.to("float64"), coerce(0, "float64")
    high, low = (x ^ (x & 0xFFFF)).to("float64"), (x & 0xFFFF).to("float64")
    nearest = high + low
    return nearest, low - (nearest - high)


def _less_and_equal(a: Vector, b: Vector) -> tuple[Operand, Operand]:
    """`a < b` and `a == b`, exact for any two elements."""
    common = np.promote_types(a.element, b.element)
    if a.element == b.element or common.kind != "f":
        a, b = a.to(common.name), b.to(common.name)
        return a < b, a == b
    (a, a_rest), (b, b_rest) = _as_floats(a), _as_floats(b)
    return (a < b) | ((a == b) & (a_rest < b_rest)), (a == b) & (a_rest == b_rest)


def _less(a: Vector, b: Vector) -> Operand:
    """NaN is the greatest."""
    return _less_and_equal(a, b)[0] | ((b != b) & (a == a))


@staged
def _equals(a: Vector, b: Vector) -> Operand:
    return _less_and_equal(a, b)[1]


def _precedes(right: bool, key: Vector, query: Vector) -> Operand:
    return _less(query, key) ^ 1 if right else _less(key, query)


@staged
def _are_few(keys: Pointer, length: Operand, queries: Pointer) -> Operand:
    compared = np.promote_types(keys.memory.computed, queries.memory.computed)
    return length <= COUNTED_BYTES // compared.itemsize


@staged
def _count(
    right: bool, equal: Operand, keys: Pointer, length: Operand, queries: Pointer, out: Pointer
) -> None:
    """Place a vector of queries by counting the keys that precede each."""
    own = load(queries)
    places, matches = (Variable(coerce(0, "int32", LANES)) for _ in range(2))
    with repeat(length) as number:
        key = coerce(keys[number], keys.memory.computed, LANES)
        places.set(places.get() + _precedes(right, key, own))
        matches.set(matches.get() + _equals(key, own))
    is_absent = (matches.get() == 0) & equal
    store(out, is_absent.select(-1, places.get()))


@staged
def _find(
    right: bool, keys: Pointer, length: Operand, queries: Pointer, out: Pointer, count: int
) -> None:
    """Place `count` queries among one or more keys, with no branch on any of them."""
    own = [queries[i] for i in range(count)]
    places, left = [Variable(coerce(0, "int64")) for _ in own], Variable(length)

    def precedes(place: Vector, query: Vector) -> Operand:
        found = _precedes(right, keys[place], query)
        return found.to("int64").opaque()  # Or LLVM makes a branch of it, which is mispredicted.

    # The answer lies from `place` to `place + left`. Each step halves `left`, rounding up.
    with repeat(_steps(length)):
        half = left.get() >> 1
        for place, query in zip(places, own, strict=True):
            place.set(place.get() + half * precedes(place.get() + half, query))
        left.set(left.get() - half)
    for i, (place, query) in enumerate(zip(places, own, strict=True)):
        out[i] = place.get() + precedes(place.get(), query)


def _steps(length: Operand) -> Operand:
    """log2 of `length`, rounded up: from the exponent of `2 * length - 1` as a float."""
    return ((2 * length - 1).to("float64").view("int64") >> 52) - 1023


@Kernel
def _search(
    right: Flag, equal: bool, keys: Pointer, key_offsets: Indices, queries: Pointer,
    offsets: Indices, items: int, out: Indices, part: int, parts: int,
) -> int:  # fmt: skip
    item, row, stop = share_rows(offsets, items, part, parts)
    while row < stop:
        end = min(offsets[item + 1], stop)
        own, length = keys + key_offsets[item], key_offsets[item + 1] - key_offsets[item]
        item += 1
        if length == 0:
            for at in range(row, end):
                out[at] = -1 if equal else 0
            row = end
            continue
        while _are_few(own, length, queries) and row + LANES <= end:
            _count(right, equal, own, length, queries + row, out + row)
            row += LANES
        first = row
        while row < end:
            # What a group writes past the item's end, the next items overwrite.
            if end - row > 2 and row + GROUP <= stop:
                _find(right, own, length, queries + row, out + row, GROUP)
                row = min(row + GROUP, end)
            else:
                _find(right, own, length, queries + row, out + row, 1)
                row += 1
        for at in range(first, end if equal else first):
            place = out[at]
            is_found = (place < length) & _equals(queries[at], own[min(place, length - 1)])
            out[at] = (place + 1) * is_found - 1
    return 0
