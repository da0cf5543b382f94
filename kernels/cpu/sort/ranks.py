"""Sort short items by counting, for each key, the keys of its item that are less.

That takes quadratic time, but in whole vectors and with no branch on a key. Neighbouring items form
a *batch*, and only the counting looks at their borders: a loop that ends with each item costs a
mispredicted branch, which is as costly as sorting several keys.
"""

from ..common.codegen import Operand, Pointer, Variable, Vector, constant
from ..common.compiler import Flag, Indices, Kernel
from ..common.launch import share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import load, splat, store
from .keys import load_orders, local_orders, local_places, unrolled

# Past this length a radix sort is quicker.
SHORT_ROWS = 48 * LANES
BATCH_ROWS = 1024
# The keys that are ranked in one walk through their item.
GROUP = max(2 * LANES, 16)
_ROOM = BATCH_ROWS + GROUP


@staged
def _count_if_less(ranks: Vector, order: Operand, own: Vector) -> Operand:
    return ranks + (own > order).to(ranks.element)


@staged
def _count_lesser(ranks: Vector, orders: Pointer, count: Operand, own: Vector) -> Vector:
    total = Variable(ranks)
    for other in unrolled(count):
        total.set(_count_if_less(total.get(), orders[other], own))
    return total.get()


@staged
def _counting_from(first: Operand) -> Operand:
    return constant("int32", range(GROUP)) + first


@Kernel
def sort_short_items(
    indices: Flag, keys: Pointer, infinity: int, flip: int, offsets: Indices, items: int,
    out: Pointer, most: int, part: int, parts: int,
) -> int:  # fmt: skip
    """Skip items of over `most` rows, at most SHORT_ROWS. Return the longest's length, or 0."""
    orders, ranks = local_orders(keys, _ROOM), local_places(keys, _ROOM)
    places, ties = local_places(keys, _ROOM), local_places(keys, _ROOM)
    item, stop = share_items(offsets, items, part, parts)
    size, longest = offsets[items], 0
    while item < stop:
        first, start = item, offsets[item]
        while (
            item < stop
            and offsets[item + 1] - offsets[item] <= most
            and offsets[item + 1] - start <= BATCH_ROWS
        ):
            item += 1
        if item == first:
            longest = max(longest, offsets[item + 1] - start)
            item += 1
            continue

        rows, source, target = offsets[item] - start, keys + start, out + start
        for at in range(0, rows, LANES):
            store(orders + at, load_orders(source + at, size - start - at, infinity, flip))
            store(ties + at, splat(0, ties))
        for member in range(first, item):
            begin, end = offsets[member] - start, offsets[member + 1] - start
            at = begin
            while at < end:
                own, below = load(orders + at, GROUP), splat(begin, orders, GROUP)
                if end - begin > 2 * GROUP:
                    below = _count_lesser(below, orders + begin, end - begin, own)
                else:  # Unrolling would add a second loop to mispredict.
                    for other in range(begin, end):
                        below = _count_if_less(below, orders[other], own)
                # Lanes past the item's end are junk, which later items overwrite.
                store(ranks + at, below)
                if indices:
                    store(places + at, _counting_from(at - begin))
                at += GROUP
        # Equal keys have one rank, and take the rows from there on in turn.
        for at in range(rows):
            rank = ranks[at]
            earlier = ties[rank]
            ties[rank] = earlier + 1
            if indices:
                target[rank + earlier] = places[at]
            else:
                target[rank + earlier] = source[at]
    return longest
