"""Sort short items by 32-bit *tags*, which pays for 64-bit keys once items have a few dozen rows.

A tag holds the leading bits of a key's distance from its item's least order, and then its place.
Pivots split the tags into blocks, which networks order. Unequal keys that agree in those leading
bits may still be out of order, so an insertion sort finishes any item that lost bits.
"""

from ..common.codegen import Pointer
from ..common.compiler import Bytes, Flag, Indices, Int32s, Kernel, helper
from ..common.launch import share_items
from ..common.target import LANES
from ..common.vectors import copy, load, local_int32s, maximum, minimum, store
from ..copy.compress import CAN_SHUFFLE
from .bitonic import NETWORK_ROWS, bit_length, extreme, or_first, order_tags, tag_at, tags_of
from .keys import load_orders, local_orders
from .pivots import next_random, partition, pick_pivot

GAVE_UP = 1 << 62
# The places of a longer item would leave too few leading bits. Pivots need shuffles.
TAGGED_ROWS = 1024 if CAN_SHUFFLE else 48 * LANES
_ROOM = TAGGED_ROWS + LANES
# What the insertions may move: for each row, and beyond that in all.
_MOVES_PER_ROW, _SPARE_MOVES = 2, 1 << 14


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
def _insert(orders: Pointer, ordered: Int32s, rows: int, mask: int) -> int:
    """Finish the order by the keys themselves, and return how many moves that took."""
    moves, greatest = 0, orders[ordered[0] & mask]
    for rank in range(1, rows):
        tag = ordered[rank]
        order = orders[tag & mask]
        if order >= greatest:
            greatest = order
            continue
        at = rank
        while at > 0 and orders[ordered[at - 1] & mask] > order:
            ordered[at] = ordered[at - 1]
            at -= 1
        ordered[at] = tag
        moves += rank - at
    return moves


@Kernel
def sort_by_tags(
    indices: Flag, keys: Pointer, infinity: int, flip: int, offsets: Indices, items: int,
    out: Pointer, shuffles: Bytes, part: int, parts: int,
) -> int:  # fmt: skip
    """As `sort_short_items`; but it returns GAVE_UP if too many keys share their leading bits."""
    orders, tags = local_orders(keys, _ROOM), local_int32s(_ROOM)
    spare, ordered, waiting = local_int32s(_ROOM), local_int32s(_ROOM), local_int32s(_ROOM)
    own_block = local_int32s(NETWORK_ROWS)
    first, stop = share_items(offsets, items, part, parts)
    size, longest, moves_left = offsets[items], 0, _SPARE_MOVES
    for item in range(first, stop):
        start, rows = offsets[item], offsets[item + 1] - offsets[item]
        if rows == 0 or rows > TAGGED_ROWS:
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
            store(tags + at, tags_of(load(orders + at), least, shift, bits, at))

        mask, is_written = (1 << bits) - 1, False
        moves_left += _MOVES_PER_ROW * rows
        # A range of tags that waits is its end, times 2, plus 1 if it lies in `spare`.
        done, waiting[0], ranges, random = 0, 2 * rows, 1, item
        while ranges:
            end, is_spare = waiting[ranges - 1] >> 1, waiting[ranges - 1] & 1
            count, block = end - done, (spare if is_spare else tags) + done
            if count > NETWORK_ROWS:  # No two tags are equal, so neither side is empty.
                random, other = next_random(random), (tags if is_spare else spare) + done
                limit = pick_pivot(block, count, random) - 1
                cut = done + partition(block, count, limit, shuffles, other)
                waiting[ranges - 1], waiting[ranges] = (
                    2 * end + 1 - is_spare,
                    2 * cut + 1 - is_spare,
                )
                ranges += 1
                continue
            if count < rows:  # A network writes past the last of its tags.
                copy(own_block, block, count)
                block = own_block
            depth = order_tags(block, count)
            if count == rows:
                is_written = _write_block(indices, source, orders, tags, depth, rows, mask, target)
            for rank in range(0 if is_written else count):
                ordered[done + rank] = tag_at(block, depth, rank)
            done, ranges = end, ranges - 1
        if is_written:
            continue
        if shift:
            moves_left -= _insert(orders, ordered, rows, mask)
            if moves_left < 0:
                return GAVE_UP
        for rank in range(rows):
            if indices:
                target[rank] = ordered[rank] & mask
            else:
                target[rank] = source[ordered[rank] & mask]
    return longest
