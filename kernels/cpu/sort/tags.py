"""Sort short items by 32-bit *tags*, which pays for 64-bit keys once items have a few dozen rows.

A tag holds the leading bits of a key's distance from its item's least order, and then its place.
Networks order the tags in blocks, which are merged. Unequal keys that agree in those leading bits
may still be out of order, so an insertion sort finishes any item that lost bits.
"""

from ..common.codegen import Operand, Pointer, Vector, constant
from ..common.compiler import Flag, Indices, Int32s, Kernel, helper
from ..common.launch import share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import load, local_int32s, maximum, minimum, store
from .bitonic import NETWORK_ROWS, bit_length, extreme, or_first, order_tags, tag_at
from .keys import load_orders, local_orders
from .ranks import SHORT_ROWS

GAVE_UP = 1 << 62
_ROOM = SHORT_ROWS + NETWORK_ROWS + LANES
# What the insertions may move: for each row, and beyond that in all.
_MOVES_PER_ROW, _SPARE_MOVES = 2, 1 << 14


@staged
def _tags_of(orders: Vector, least: Operand, shift: Operand, bits: Operand, at: Operand) -> Operand:
    leading = ((orders - least) >> shift).to("int32")
    return leading << bits | constant("int32", range(LANES)) + at


@helper
def _write_block(
    indices: Flag, source: Pointer, orders: Pointer, tags: Int32s, depth: int, rows: int, mask: int,
    target: Pointer,
) -> bool:  # fmt: skip
    """Write an item in the order of its one block of tags. Return whether that order is right."""
    faults, last = 0, orders[tags[0] & mask]
    for rank in range(rows):
        place = tag_at(tags, depth, rank) & mask
        faults, last = faults + (orders[place] < last), orders[place]
        if indices:
            target[rank] = place
        else:
            target[rank] = source[place]
    return faults == 0


@helper
def _merge_block(tags: Int32s, depth: int, rows: int, merged: Int32s, done: int) -> None:
    """Merge an ordered block of `rows` tags with the `done` that are in order already."""
    if done == 0:
        for rank in range(rows):
            merged[rank] = tag_at(tags, depth, rank)
        return
    block = local_int32s(_ROOM) + 1
    for rank in range(rows):
        block[rank] = tag_at(tags, depth, rank)
    block[-1] = merged[-1] = -1  # Less than any tag, so neither side runs out.
    old, new = done - 1, rows - 1
    while new >= 0:
        a, b = merged[old], block[new]
        merged[old + new + 1] = max(a, b)
        old, new = old - (a > b), new - (a < b)


@helper
def _insert(orders: Pointer, merged: Int32s, rows: int, mask: int) -> int:
    """Finish the order by the keys themselves, and return how many moves that took."""
    moves, greatest = 0, orders[merged[0] & mask]
    for rank in range(1, rows):
        tag = merged[rank]
        order = orders[tag & mask]
        if order >= greatest:
            greatest = order
            continue
        at = rank
        while at > 0 and orders[merged[at - 1] & mask] > order:
            merged[at] = merged[at - 1]
            at -= 1
        merged[at] = tag
        moves += rank - at
    return moves


@Kernel
def sort_by_tags(
    indices: Flag, keys: Pointer, infinity: int, flip: int, offsets: Indices, items: int,
    out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """As `sort_short_items`; but it returns GAVE_UP if too many keys share their leading bits."""
    orders, tags = local_orders(keys, _ROOM), local_int32s(_ROOM)
    merged = local_int32s(_ROOM) + LANES
    first, stop = share_items(offsets, items, part, parts)
    size, longest, moves_left = offsets[items], 0, _SPARE_MOVES
    for item in range(first, stop):
        start, rows = offsets[item], offsets[item + 1] - offsets[item]
        if rows == 0 or rows > SHORT_ROWS:
            longest = max(longest, rows)
            continue
        source, target = keys + start, out + start
        own = load_orders(source, size - start, infinity, flip)
        store(orders, own)
        low = high = or_first(own, rows, orders[0])
        for at in range(LANES, rows, LANES):
            own = load_orders(source + at, size - start - at, infinity, flip)
            store(orders + at, own)
            own = or_first(own, rows - at, orders[0])
            low, high = minimum(low, own), maximum(high, own)
        least, bits = extreme(low, 0), bit_length(rows)
        shift = max(bit_length(extreme(high, 1) - least) + bits - 31, 0)
        for at in range(0, rows, LANES):
            store(tags + at, _tags_of(load(orders + at), least, shift, bits, at))

        mask, is_written = (1 << bits) - 1, False
        moves_left += _MOVES_PER_ROW * rows
        for done in range(0, rows, NETWORK_ROWS):
            count = min(rows - done, NETWORK_ROWS)
            depth = order_tags(tags + done, count)
            if count == rows:
                is_written = _write_block(indices, source, orders, tags, depth, rows, mask, target)
            if not is_written:
                _merge_block(tags + done, depth, count, merged, done)
        if is_written:
            continue
        if shift:
            moves_left -= _insert(orders, merged, rows, mask)
            if moves_left < 0:
                return GAVE_UP
        for rank in range(rows):
            if indices:
                target[rank] = merged[rank] & mask
            else:
                target[rank] = source[merged[rank] & mask]
    return longest
