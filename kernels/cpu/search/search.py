"""Binary search of each item's queries among its keys. Threads share the queries evenly."""

from ...interface import Array, Side
from ..common.codegen import Operand, Pointer, Variable, Vector, bit_width, coerce, is_float, repeat
from ..common.compiler import Flag, Indices, Kernel, memory_of
from ..common.launch import launch, share_rows
from ..common.staging import staged

# Queries that descend side by side, so that their loads overlap.
GROUP = 8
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


def _less(a: Vector, b: Vector) -> Operand:
    """An exact `a < b` for any two elements, in which NaN is the greatest."""
    if a.element == b.element:
        less = a < b
    else:
        (a, a_rest), (b, b_rest) = _as_floats(a), _as_floats(b)
        less = (a < b) | ((a == b) & (a_rest < b_rest))
    return less | ((b != b) & (a == a))


@staged
def _find(
    right: bool, keys: Pointer, length: Operand, queries: Pointer, out: Pointer, count: int
) -> None:
    """Place `count` queries among one or more keys, with no branch on any of them."""
    own = [queries[i] for i in range(count)]
    places, left = [Variable(coerce(0, "int64")) for _ in own], Variable(length)

    def precedes(place: Vector, query: Vector) -> Operand:
        found = _less(query, keys[place]) ^ 1 if right else _less(keys[place], query)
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


@staged
def _is_at_least(query: Vector, key: Vector) -> Operand:
    return (_less(query, key) ^ 1) & (query == query)


@Kernel
def _search(
    right: Flag, equal: bool, keys: Pointer, key_offsets: Indices, queries: Pointer,
    offsets: Indices, items: int, out: Indices, part: int, parts: int,
) -> int:  # fmt: skip
    item, row, stop = share_rows(offsets, items, part, parts)
    while row < stop:
        first, end = row, min(offsets[item + 1], stop)
        own, length = keys + key_offsets[item], key_offsets[item + 1] - key_offsets[item]
        item += 1
        if length == 0:
            for at in range(first, end):
                out[at] = -1 if equal else 0
            row = end
            continue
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
            is_found = (place < length) & _is_at_least(queries[at], own[min(place, length - 1)])
            out[at] = (place + 1) * is_found - 1
    return 0
