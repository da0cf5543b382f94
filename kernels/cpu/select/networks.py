"""Ranks in a short item, by a bitonic network in registers, which has no branch to mispredict.

The network works on 32-bit *tags*: the leading bits of a key's distance from the least order, and
then its place. Tags rank as their keys do, unless two unequal keys agree in those bits. That is
rare, and each such case is found and left to quickselect.
"""

from ..common.codegen import Operand, Pointer, Vector, constant
from ..common.compiler import Int32s, helper
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import load, maximum, minimum, store
from ..sort.bitonic import NETWORK_ROWS, bit_length, extreme, or_first, order_tags, tag_at
from ..sort.keys import load_orders

SHORT_ROWS = NETWORK_ROWS
_PLACE_BITS = SHORT_ROWS.bit_length() - 1
_LEADING_BITS = 31 - _PLACE_BITS


@staged
def _tags_of(orders: Vector, least: Operand, shift: Operand, first: Operand) -> Operand:
    leading = ((orders - least) >> shift).to("int32")
    return leading << _PLACE_BITS | constant("int32", range(LANES)) + first


@helper
def rank_tags(
    keys: Pointer, rows: int, available: int, infinity: int, flip: int, orders: Pointer,
    tags: Int32s,
) -> tuple[int, int]:  # fmt: skip
    """Fill `orders` and `tags`. Return the greatest order, and the `depth` for `tag_at`."""
    own = load_orders(keys, available, infinity, flip)
    store(orders, own)
    first = orders[0]
    low = high = or_first(own, rows, first)
    for at in range(LANES, rows, LANES):
        own = or_first(load_orders(keys + at, available - at, infinity, flip), rows - at, first)
        store(orders + at, own)
        low, high = minimum(low, own), maximum(high, own)
    least, greatest = extreme(low, 0), extreme(high, 1)
    shift = max(bit_length(greatest - least) - _LEADING_BITS, 0)
    for at in range(0, rows, LANES):
        store(tags + at, _tags_of(load(orders + at), least, shift, at))
    return greatest, order_tags(tags, rows)


@helper
def place_by_tags(orders: Pointer, tags: Int32s, depth: int, rows: int, rank: int) -> int:
    """The place of the key of a rank, or -1 if its tag does not tell."""
    tag = tag_at(tags, depth, rank)
    place = tag & (SHORT_ROWS - 1)
    for step in (-1, 1):
        near = rank + step
        while 0 <= near < rows and (tag_at(tags, depth, near) ^ tag) < SHORT_ROWS:
            if orders[tag_at(tags, depth, near) & (SHORT_ROWS - 1)] != orders[place]:
                return -1
            near += step
    return place
