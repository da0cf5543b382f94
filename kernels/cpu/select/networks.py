"""Ranks in a short item, by a bitonic network in registers, which has no branch to mispredict.

The network works on 32-bit *tags*: the leading bits of a key's distance from the least order, and
then its place. Tags rank as their keys do, unless two unequal keys agree in those bits. That is
rare, and each such case is found and left to quickselect. If the tags are too many for the network,
pivots first narrow them down to a *window* of ranks.
"""

from ..common.codegen import Operand, Pointer, Vector, coerce
from ..common.compiler import Bytes, Int32s, helper
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import bits_of, load, maximum, minimum, splat, store
from ..copy.compress import CAN_SHUFFLE
from ..sort.bitonic import NETWORK_ROWS, bit_length, extreme, or_first, order_tags, tag_at, tags_of
from ..sort.keys import load_orders
from ..sort.pivots import next_random, partition, pick_pivot

SHORT_ROWS = 1024 if CAN_SHUFFLE else NETWORK_ROWS
# Pivots take turns between two buffers. A network writes past the last of its tags.
SPARE_TAGS = 2 * SHORT_ROWS + NETWORK_ROWS


@staged
def _with_bits_of(x: Vector, y: Vector) -> Operand:
    return x | y


@staged
def _any_below(x: Vector, shift: Operand) -> Operand:
    return bits_of(x & (coerce(1, "int64") << shift) - 1 != 0) != 0


@helper
def write_tags(
    keys: Pointer, rows: int, available: int, infinity: int, flip: int, orders: Pointer,
    tags: Int32s,
) -> tuple[int, int, int]:  # fmt: skip
    """Fill `orders` and `tags`. Return the greatest order, the `mask` of a place, and the `doubt`.

    Tags that differ only in the bits of `doubt` may be out of order. It is 0 if no bit was lost.
    """
    own = load_orders(keys, available, infinity, flip)
    store(orders, own)
    first = orders[0]
    low = high = or_first(own, rows, first)
    for at in range(LANES, rows, LANES):
        own = or_first(load_orders(keys + at, available - at, infinity, flip), rows - at, first)
        store(orders + at, own)
        low, high = minimum(low, own), maximum(high, own)
    least, greatest = extreme(low, 0), extreme(high, 1)
    bits = bit_length((rows - 1) | (NETWORK_ROWS - 1))
    shift = max(bit_length(greatest - least) + bits - 31, 0)
    set_bits = splat(0, orders)
    for at in range(0, rows, LANES):
        set_bits = _with_bits_of(set_bits, load(orders + at) - least)
        store(tags + at, tags_of(load(orders + at), least, shift, bits, at))
    mask = (1 << bits) - 1
    return greatest, mask, mask if _any_below(set_bits, shift) else 0


@helper
def order_window(
    tags: Int32s, rows: int, rank: int, doubt: int, shuffles: Bytes, spare: Int32s
) -> tuple[Int32s, int, int, int]:
    """Order the tags of some ranks around `rank`. `spare` has room for SPARE_TAGS.

    Returns where they are, the first rank, their count, and the `depth` for `tag_at`. Tags that
    are in `doubt` stay together. If those are too many, the count is 0.
    """
    first, random, turn = 0, rows, 0
    while rows > NETWORK_ROWS:
        random, target = next_random(random), spare + turn
        front = partition(tags, rows, pick_pivot(tags, rows, random) | doubt, shuffles, target)
        if front == rows:
            return tags, 0, 0, 0
        skipped = front if rank - first >= front else 0
        tags, first, rows = target + skipped, first + skipped, rows - front if skipped else front
        turn = SHORT_ROWS - turn
    return tags, first, rows, order_tags(tags, rows)


@helper
def place_by_tags(
    orders: Pointer, tags: Int32s, depth: int, rows: int, rank: int, mask: int, doubt: int
) -> int:
    """The place of the key of a rank, or -1 if its tag does not tell."""
    tag = tag_at(tags, depth, rank)
    place = tag & mask
    for step in (-1, 1):
        near = rank + step
        while 0 <= near < rows and (tag_at(tags, depth, near) ^ tag) <= doubt:
            if orders[tag_at(tags, depth, near) & mask] != orders[place]:
                return -1
            near += step
    return place
