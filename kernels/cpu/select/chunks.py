"""Selection in one long item, whose *chunks* are shared among threads in every sweep."""

from typing import Any

import numpy as np

from ...host_memory import allocate
from ...interface import Array
from ...ordering import Ordering
from ..common.codegen import Pointer
from ..common.compiler import Bytes, Indices, Kernel
from ..common.launch import launch, share
from ..copy.compress import shuffles_for
from ..sort.keys import key_memory
from .quickselect import MOST_SAMPLES, SLACK, as_orders, bracket, order_at
from .sweeps import count_around, deal, find_tie, sift

CHUNK_ROWS = 1 << 16
_INDEX = np.dtype(np.int64)


class Pivot:
    """The key of one long item that has a given rank."""

    def __init__(self, keys: Array, ordering: Ordering, rank: int) -> None:
        self._keys, self._ordering, self._rank = keys, ordering, rank
        self._memory = key_memory(keys.itemsize)
        self._chunks = -(-keys.size // CHUNK_ROWS)
        self._order, self._tie = self._select()
        counts = np.empty((self._chunks, 2), _INDEX)
        self._sweep(_count_chunks, self._order, counts)
        self._earlier = counts.cumsum(axis=0) - counts  # For each chunk: lesser keys, and ties.

    def place(self) -> int:
        chunk = int(np.searchsorted(self._earlier[:, 1], self._tie, side="right")) - 1
        keys, tie = self._keys[chunk * CHUNK_ROWS :], self._tie - int(self._earlier[chunk, 1])
        find = _find_tie.variant(self._memory)
        return chunk * CHUNK_ROWS + find(keys, keys.size, *self._ordering, self._order, tie)

    def deal(self, out: Array) -> None:
        is_whole = out.size == self._keys.size
        self._sweep(_deal_chunks, self._order, self._tie, self._rank, self._earlier, is_whole, out)

    def _sweep(self, kernel: Kernel, *arguments: Any) -> None:
        keys = self._keys
        item = (keys, keys.size, self._chunks, *self._ordering)
        launch(kernel.variant(self._memory), 2 * keys.nbytes, *item, *arguments)

    def _select(self) -> list[int]:
        keys, dtype = self._keys, np.dtype(self._memory.computed)
        shuffles, pair = shuffles_for(dtype.itemsize // 4), np.empty(2, _INDEX)
        scratch = np.empty(MOST_SAMPLES + SLACK, dtype)
        find_bracket = _bracket.variant(self._memory)
        find_bracket(keys, keys.size, *self._ordering, self._rank, shuffles, scratch, pair)
        kept = allocate((self._chunks, CHUNK_ROWS + SLACK), dtype)
        counts = np.empty((self._chunks, 2), _INDEX)
        for bounds in (pair.tolist(), (np.iinfo(dtype).min, np.iinfo(dtype).max)):
            self._sweep(_sift_chunks, *bounds, shuffles, kept, counts)
            less, count = counts.sum(axis=0).tolist()
            if less <= self._rank < less + count:
                break
        pieces = [row[:size] for row, size in zip(kept, counts[:, 1], strict=True)]
        orders = np.concatenate([*pieces, scratch[:SLACK]])
        _order_at.variant(key_memory(dtype.itemsize))(
            orders, count, self._rank - less, shuffles, pair
        )
        return pair.tolist()


@Kernel
def _bracket(
    keys: Pointer, rows: int, infinity: int, flip: int, rank: int, shuffles: Bytes, scratch: Bytes,
    pair: Indices,
) -> int:  # fmt: skip
    pair[0], pair[1] = bracket(keys, rows, infinity, flip, rank, shuffles, as_orders(scratch, keys))
    return 0


@Kernel
def _order_at(orders: Pointer, count: int, rank: int, shuffles: Bytes, pair: Indices) -> int:
    pair[0], pair[1] = order_at(orders, count, rank, shuffles)
    return 0


@Kernel
def _find_tie(keys: Pointer, rows: int, infinity: int, flip: int, order: int, tie: int) -> int:
    return find_tie(keys, rows, rows, infinity, flip, order, tie)


@Kernel
def _sift_chunks(
    keys: Pointer, rows: int, chunks: int, infinity: int, flip: int, low: int, high: int,
    shuffles: Bytes, kept: Bytes, counts: Indices, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(chunks, part, parts)
    for chunk in range(first, stop):
        start, own = chunk * CHUNK_ROWS, as_orders(kept, keys) + chunk * (CHUNK_ROWS + SLACK)
        size = min(rows - start, CHUNK_ROWS)
        counts[2 * chunk], counts[2 * chunk + 1] = sift(
            keys + start, size, rows - start, infinity, flip, low, high, shuffles, own
        )
    return 0


@Kernel
def _count_chunks(
    keys: Pointer, rows: int, chunks: int, infinity: int, flip: int, order: int, counts: Indices,
    part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(chunks, part, parts)
    for chunk in range(first, stop):
        start = chunk * CHUNK_ROWS
        counts[2 * chunk], counts[2 * chunk + 1] = count_around(
            keys + start, min(rows - start, CHUNK_ROWS), rows - start, infinity, flip, order
        )
    return 0


@Kernel
def _deal_chunks(
    keys: Pointer, rows: int, chunks: int, infinity: int, flip: int, order: int, tie: int,
    rank: int, earlier: Indices, is_whole: bool, out: Indices, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(chunks, part, parts)
    if first < stop:
        begin, end = first * CHUNK_ROWS, min(stop * CHUNK_ROWS, rows)
        less, ties = earlier[2 * first], earlier[2 * first + 1]
        deal(keys, begin, end, rows, infinity, flip, order, tie, rank, less, ties, is_whole, out)
    return 0
