"""Selection without a sort: each item on one thread, and the longest on all."""

from typing import Any

import numpy as np

from ...interface import Array
from ...ordering import Ordering, ordering_of
from ..common.codegen import Pointer
from ..common.compiler import Bytes, Indices, Kernel, helper
from ..common.launch import PART_COST, launch, share_items
from ..common.vectors import local_int32s, prefetch
from ..copy.compress import shuffles_for
from ..segment.reduce import segment_reduce
from ..sort.bitonic import NETWORK_ROWS
from ..sort.keys import key_memory, local_orders
from .chunks import Pivot
from .networks import SHORT_ROWS, SPARE_TAGS, order_window, place_by_tags, write_tags
from .quickselect import SLACK, as_orders, select
from .sweeps import deal, find_tie, least_above, nan_order

# The longest item that is left to one thread.
MEDIUM_ROWS = 1 << 20
_ITEM_COST = 512
_AHEAD = 256  # How many keys ahead of a short item to prefetch.


def segment_select(
    keys: Array, offsets: Array, ranks: Array, out: Array, *, nan_wins: bool
) -> None:
    if out.size == 0:
        return
    ordering = ordering_of(keys.dtype, False)
    nan_wins = nan_wins and ordering.infinity != 0
    others = ranks, len(ranks), nan_wins, out, shuffles_for(1)
    for item in _run(_select_items, keys, ordering, offsets, *others):
        own, wanted = keys[offsets[item] : offsets[item + 1]], ranks[:, item]
        if nan_wins and _holds_nan(own):
            wanted = np.full_like(wanted, own.size - 1)
        for rank in set(wanted.tolist()):
            out[wanted == rank, item] = offsets[item] + Pivot(own, ordering, rank).place()


def _holds_nan(keys: Array) -> bool:
    count, zero = np.empty((1, 1), np.int64), np.zeros((), np.int64)
    segment_reduce(
        keys[:, None], np.array([0, keys.size]), count, op="count_nan", empty=zero, ddof=0
    )
    return bool(count[0, 0])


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


@helper
def _next_key(
    keys: Pointer, rows: int, available: int, infinity: int, flip: int, order: int, place: int
) -> tuple[int, int]:
    """The order and the place of the key that ranks after this one."""
    first = place + 1
    while True:
        later = find_tie(keys + first, rows - first, available - first, infinity, flip, order, 0)
        if later >= 0:
            return order, first + later
        order, first = least_above(keys, rows, available, infinity, flip, order), 0


@Kernel
def _select_items(
    keys: Pointer, infinity: int, flip: int, offsets: Indices, items: int, ranks: Indices,
    count: int, nan_wins: bool, out: Indices, tag_shuffles: Bytes, shuffles: Bytes, room: int,
    scratch: Bytes, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share_items(offsets, items, part, parts)
    orders, short_orders = as_orders(scratch, keys), local_orders(keys, SHORT_ROWS)
    tags, spare, nan = local_int32s(SHORT_ROWS), local_int32s(SPARE_TAGS), nan_order(keys)
    for item in range(first, stop):
        start, rows = offsets[item], offsets[item + 1] - offsets[item]
        own, available = keys + start, offsets[items] - start
        if not 0 < rows <= room:
            for index in range(count):
                out[index * items + item] = offsets[items]
            continue
        mask, doubt, has_nan = 0, 0, False
        window, lowest, size, depth = tags, 0, 0, 0
        if rows <= SHORT_ROWS:
            prefetch(own + _AHEAD, NETWORK_ROWS)
            greatest, mask, doubt = write_tags(
                own, rows, available, infinity, flip, short_orders, tags
            )
            has_nan = nan_wins and greatest == nan
        elif nan_wins:
            has_nan = find_tie(own, rows, available, infinity, flip, nan, 0) >= 0
        searched, order, found = -2, 0, 0  # The last search's rank, and what it found.
        for index in range(count):
            rank, place = rows - 1 if has_nan else ranks[index * items + item], -1
            if rows <= SHORT_ROWS and (size or index == 0):
                if not lowest <= rank < lowest + size:
                    window, lowest, size, depth = order_window(
                        tags, rows, rank, doubt, tag_shuffles, spare
                    )
                if size:
                    place = place_by_tags(
                        short_orders, window, depth, size, rank - lowest, mask, doubt
                    )
            if place < 0:
                if rank == searched + 1:
                    order, found = _next_key(own, rows, available, infinity, flip, order, found)
                elif rank != searched:
                    order, tie = select(
                        own, rows, available, infinity, flip, rank, shuffles, orders
                    )
                    found = find_tie(own, rows, available, infinity, flip, order, tie)
                searched, place = rank, found
            out[index * items + item] = start + place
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
