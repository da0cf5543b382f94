"""One step of flash attention: a panel of queries meets a block of keys.

Scores are kept transposed, a row for each key and a lane for each query. So the softmax needs no
step across lanes, and the keys need no transposing.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from ..common.codegen import Pointer, Vector
from ..common.compiler import helper, optional
from ..common.elementary import exp, log
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import (
    PANEL,
    PANEL_TILE,
    PANEL_VECTORS,
    TALLEST_TILE,
    Matrix,
    multiply_tile,
    multiply_weights_tile,
    pack,
    tile_count,
    tile_height,
)
from ..common.vectors import (
    first_lanes,
    fma,
    four_times,
    load,
    load_rows,
    maximum,
    narrow,
    opaque,
    splat,
    store,
    store_rows,
    where,
)
from .prefetch import Heads, Prefetcher, fetch_next, locate, set_pace

KEY_BLOCK = 128
# A tile may run past the last key, so buffers with a row for each key have some to spare.
KEY_ROOM = KEY_BLOCK + TALLEST_TILE
KEY_PADDING = 32  # `key_stride` adds less than this to a head.
# Long dot products are summed in blocks. That halves an error which gradients would magnify.
SUM_BLOCK = 64


class Band(NamedTuple):
    """Query `i` sees the keys in `range(i + low, i + high)` that are also in `range(keys)`."""

    low: int
    high: int
    keys: int


@helper
def keys_seen(band: Band, first_query: int, query_stop: int) -> tuple[int, int]:
    """The start and stop of the keys that any of these queries sees."""
    start = min(max(first_query + band.low, 0), band.keys)
    return start, min(max(query_stop - 1 + band.high, start), band.keys)


@helper
def shifted(band: Band, first_query: int, first_key: int, keys: int) -> Band:
    """The band of the queries from `first_query` on, within `keys` keys from `first_key`."""
    shift = first_query - first_key
    return Band(band.low + shift, band.high + shift, keys)


@helper
def transposed(band: Band, queries: int) -> Band:
    """The band in which queries and keys have changed places."""
    return Band(1 - band.high, 1 - band.low, queries)


@helper
def key_stride(dim: int) -> int:
    """Of packed keys: an odd number of cache lines, so that they use all cache sets."""
    return (dim + 15) & -16 | 16


@helper
def pack_keys(source: Heads, row: int, head: int, keys: int, target: Pointer) -> Matrix:
    """Copy one head of some keys or values to rows that are `key_stride` apart."""
    rows, stride = locate(source, row, head), key_stride(source.dim)
    return pack(rows, source.row_stride, keys, source.dim, False, target, stride, PANEL)


@helper
def score(
    keys: Matrix, query_panel: Pointer, queries: int, dim: int, band: Band,
    scores: Pointer, stride: int, accumulate: bool, ahead: Prefetcher,
) -> None:  # fmt: skip
    """Multiply keys by queries, leaving out the vectors of queries that see none of a tile."""
    key, stop = keys_seen(band, 0, queries)
    set_pace(ahead, (stop - key) // PANEL_TILE)
    run = SUM_BLOCK if dim > 2 * SUM_BLOCK else dim
    while key < stop:
        lane = max(key - band.high + 1, 0) & -LANES
        lane_stop = min(key + TALLEST_TILE - band.low, queries)
        vectors = (lane_stop - lane + LANES - 1) // LANES
        rows = tile_height(vectors, stop - key)
        fetch_next(ahead)
        done = 0
        while True:
            multiply_tile(
                rows, vectors, keys.start + (key * keys.row_stride + done), keys.row_stride, 1,
                query_panel + (done * PANEL + lane), PANEL, min(run, dim - done),
                scores + (key * stride + lane), stride, accumulate or done > 0,
            )  # fmt: skip
            if (done := done + run) >= dim:
                break
        key += rows


@helper
def mask_band(column: Pointer, stride: int, start: int, stop: int, lane: int, band: Band) -> None:
    """Mask the scores of one vector of queries. Only keys near the band's edges need it."""
    # Otherwise LLVM turns these into masked stores, which are slow on AMD's processors.
    target = opaque(column)
    for key in range(start, min(lane + LANES - 1 + band.low, stop)):
        sees = first_lanes(key - band.low - lane + 1)
        store(target + key * stride, where(sees, load(column + key * stride), -math.inf))
    for key in range(max(lane + band.high, start), stop):
        too_early = first_lanes(key - band.high - lane + 1)
        store(target + key * stride, where(too_early, -math.inf, load(column + key * stride)))


@staged
def _exponentiate(scores: Pointer, shift: Vector) -> Vector:
    """Take four keys as one vector, which hides the latency of exp. Return their sum."""
    weights = exp(load_rows(scores, PANEL) - four_times(shift))
    store_rows(scores, PANEL, weights)
    return narrow(operator.add, weights, LANES)


@helper
def online_softmax(
    scores: Pointer, queries: int, band: Band, row_max: Pointer, row_sum: Pointer, rescale: Pointer
) -> None:
    """Turn scores into weights, exp(score - row_max), and update `row_max` and `row_sum`.

    `rescale` gets exp(old row_max - new row_max), by which the earlier accumulators must shrink.
    """
    for lane in range(0, queries, LANES):
        column = scores + lane
        start, stop = keys_seen(band, lane, min(lane + LANES, queries))
        mask_band(column, PANEL, start, stop, lane, band)

        # The loops below take four keys at a time, and may run into these.
        for key in range(stop, stop + 3):
            store(column + key * PANEL, splat(-math.inf, scores))

        old_max = load(row_max + lane)
        new_max = old_max
        for key in range(start, stop, 4):
            row = column + key * PANEL
            pair = maximum(load(row), load(row + PANEL))
            other_pair = maximum(load(row + 2 * PANEL), load(row + 3 * PANEL))
            new_max = maximum(new_max, maximum(pair, other_pair))
        store(row_max + lane, new_max)

        shift = where(new_max == -math.inf, 0, new_max)  # Until a query has seen a key.
        total = splat(0, scores)
        for key in range(start, stop, 4):
            total += _exponentiate(column + key * PANEL, shift)
        factor = exp(old_max - shift)
        store(rescale + lane, factor)
        store(row_sum + lane, fma(load(row_sum + lane), factor, total))

        clear_margins(column, PANEL, start, stop, band.keys)


@helper
def clear_margins(column: Pointer, stride: int, start: int, stop: int, keys: int) -> None:
    """Put zeros before and after the keys that one vector of queries sees.

    A tile of weights may span two vectors of queries, and reads the keys that either sees.
    """
    for key in range(max(start - TALLEST_TILE, 0), start):
        store(column + key * stride, splat(0, column))
    for key in range(stop, min(stop + TALLEST_TILE, keys)):
        store(column + key * stride, splat(0, column))


def band_product(row_stride: int, step_stride: int) -> Callable[..., None]:
    """The strides of the left operand are compiled in, which frees a register for each row."""

    @helper
    def multiply(
        left: Pointer, rows: tuple[int, int], band: Band, right: Matrix, dim: int, sums: Matrix,
        accumulate: bool, rescale: Pointer | None, ahead: Prefetcher,
    ) -> None:  # fmt: skip
        """Multiply the band of a range of `left`'s rows by `right`, into those rows of `sums`.

        If `accumulate`, add to each row of `sums`, after multiplying it by its entry in `rescale`.
        """
        first, row_stop = rows
        set_pace(ahead, tile_count(row_stop - first, dim))
        for column in range(0, dim, PANEL):
            panel = right.start + column // PANEL * right.panel_stride
            out = sums.start + column // PANEL * sums.panel_stride
            vectors = min((dim - column + LANES - 1) // LANES, PANEL_VECTORS)
            row = first
            while row < row_stop:
                height = tile_height(vectors, row_stop - row)
                start, stop = keys_seen(band, row, min(row + height, row_stop))
                fetch_next(ahead)
                multiply_weights_tile(
                    height, vectors, left + (row * row_stride + start * step_stride),
                    row_stride, step_stride, panel + start * right.row_stride, right.row_stride,
                    stop - start, out + row * sums.row_stride, sums.row_stride, accumulate,
                    _advanced(rescale, row),
                )  # fmt: skip
                row += height

    return multiply


@optional
def _advanced(pointer: Pointer, elements: int) -> Pointer:
    return pointer + elements


weigh_values = band_product(1, PANEL)


@helper
def finish_softmax(row_max: Pointer, row_sum: Pointer, queries: int) -> None:
    """After the last keys, turn `row_max` into the lse and `row_sum` into its reciprocal."""
    for query in range(0, queries, LANES):
        total = load(row_sum + query)
        store(row_max + query, load(row_max + query) + log(total))
        store(row_sum + query, where(total == 0, 0, 1 / total))
