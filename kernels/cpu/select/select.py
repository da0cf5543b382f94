"""Selection without a sort: each item on one thread, and the longest on all."""

from typing import Any

import numpy as np

from ...interface import Array
from ...ordering import Ordering, ordering_of
from ..common.codegen import Pointer
from ..common.compiler import Bytes, Indices, Kernel
from ..common.launch import PART_COST, launch, share_items
from ..copy.compress import shuffles_for
from ..sort.keys import key_memory
from .chunks import Pivot
from .quickselect import SLACK, as_orders, select
from .sweeps import deal, find_tie, least_above

# The longest item that is left to one thread.
MEDIUM_ROWS = 1 << 20
_ITEM_COST = 512


def segment_select(keys: Array, offsets: Array, ranks: Array, out: Array) -> None:
    if out.size == 0:
        return
    ordering, columns = ordering_of(keys.dtype, False), ranks.shape[1]
    for item in _run(_select_items, keys, ordering, offsets, ranks, columns, out):
        own = keys[offsets[item] : offsets[item + 1]]
        for rank in set(ranks[item].tolist()):
            out[item, ranks[item] == rank] = offsets[item] + Pivot(own, ordering, rank).place()


def segment_partition(
    keys: Array, offsets: Array, out_offsets: Array, out: Array, *, rank: int, descending: bool
) -> None:
    if out.size == 0:
        return
    ordering = ordering_of(keys.dtype, descending)
    for item in _run(_partition_items, keys, ordering, offsets, rank, out_offsets, out):
        own = keys[offsets[item] : offsets[item + 1]]
        pivot = Pivot(own, ordering, min(max(rank + own.size * (rank < 0), 0), own.size - 1))
        pivot.deal(out[out_offsets[item] : out_offsets[item + 1]])


def _run(
    kernel: Kernel, keys: Array, ordering: Ordering, offsets: Array, *others: Any
) -> list[int]:
    """Run a kernel on all items but the long ones, and list those."""
    items, room, long_items = offsets.size - 1, keys.size, []
    if room > PART_COST // 8:
        lengths = np.diff(offsets)
        if (room := int(lengths.max())) > MEDIUM_ROWS:
            long_items = np.flatnonzero(lengths > MEDIUM_ROWS).tolist()
            room = int(lengths.max(where=lengths <= MEDIUM_ROWS, initial=0))
    words = 2 if keys.itemsize == 8 else 1
    cost = min(2 * keys.nbytes + _ITEM_COST * items, items * PART_COST)
    arguments = (keys, *ordering, offsets, items, *others, shuffles_for(words), room)
    scratch = 4 * words * (room + SLACK)
    launch(kernel.variant(key_memory(keys.itemsize)), cost, *arguments, scratch=scratch)
    return long_items


@Kernel
def _select_items(
    keys: Pointer, infinity: int, flip: int, offsets: Indices, items: int, ranks: Indices,
    columns: int, out: Indices, shuffles: Bytes, room: int, scratch: Bytes, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share_items(offsets, items, part, parts)
    orders = as_orders(scratch, keys)
    for item in range(first, stop):
        start, rows = offsets[item], offsets[item + 1] - offsets[item]
        own, available = keys + start, offsets[items] - start
        last, order, place = -2, 0, offsets[items] - start
        for at in range(item * columns, (item + 1) * columns):
            rank = ranks[at]
            if rank != last and 0 < rows <= room:
                # The rank after the last is the next tie, or else the first of the next order.
                skip, later, tie = place + 1, -1, 0
                if rank == last + 1:
                    later = find_tie(
                        own + skip, rows - skip, available - skip, infinity, flip, order, 0
                    )
                    if later < 0:
                        order = least_above(own, rows, available, infinity, flip, order)
                else:
                    order, tie = select(
                        own, rows, available, infinity, flip, rank, shuffles, orders
                    )
                if later < 0:
                    place = find_tie(own, rows, available, infinity, flip, order, tie)
                else:
                    place = skip + later
            out[at], last = start + place, rank
    return 0


@Kernel
def _partition_items(
    keys: Pointer, infinity: int, flip: int, offsets: Indices, items: int, wanted: int,
    out_offsets: Indices, out: Indices, shuffles: Bytes, room: int, scratch: Bytes, part: int,
    parts: int,
) -> int:  # fmt: skip
    first, stop = share_items(offsets, items, part, parts)
    orders = as_orders(scratch, keys)
    for item in range(first, stop):
        start, rows = offsets[item], offsets[item + 1] - offsets[item]
        if not 0 < rows <= room:
            continue
        own, available = keys + start, offsets[items] - start
        rank = min(max(wanted + rows * (wanted < 0), 0), rows - 1)
        order, tie = select(own, rows, available, infinity, flip, rank, shuffles, orders)
        is_whole, target = (
            out_offsets[item + 1] - out_offsets[item] == rows,
            out + out_offsets[item],
        )
        deal(own, 0, rows, available, infinity, flip, order, tie, rank, 0, 0, is_whole, target)
    return 0
