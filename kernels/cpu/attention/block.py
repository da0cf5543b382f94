"""One step of flash attention: a panel of queries meets a block of keys.

Scores are kept transposed, a row for each key and a lane for each query. So the softmax needs no
step across lanes, and the keys need no transposing.
"""

import math
import operator
from typing import NamedTuple

from ..common.codegen import Pointer, Vector
from ..common.compiler import helper
from ..common.elementary import exp, log
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import (
    PANEL,
    PANEL_TILE,
    PANEL_VECTORS,
    TALLEST_TILE,
    Matrix,
    mix_tile,
    multiply_tile,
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
from .prefetch import Lookahead, fetch_next, set_pace

KEY_BLOCK = 128
# A tile may run past the last key, so buffers with a row for each key have some to spare.
KEY_ROOM = KEY_BLOCK + TALLEST_TILE
# This fits the largest head, and is an odd number of cache lines, which spreads packed keys over
# all of the cache's sets.
KEY_STRIDE = 256 + 16
# The largest heads are summed in blocks, which halves the error: gradients subtract such sums.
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
def score(
    keys: Matrix, query_panel: Pointer, queries: int, depth: int, band: Band,
    scores: Pointer, stride: int, accumulate: bool, ahead: Lookahead,
) -> None:  # fmt: skip
    """Multiply keys by queries, leaving out the vectors of queries that see none of a tile."""
    key, stop = keys_seen(band, 0, queries)
    set_pace(ahead, (stop - key) // PANEL_TILE)
    run = SUM_BLOCK if depth > 2 * SUM_BLOCK else depth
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
                query_panel + (done * PANEL + lane), PANEL, min(run, depth - done),
                scores + (key * stride + lane), stride, accumulate or done > 0,
            )  # fmt: skip
            if (done := done + run) >= depth:
                break
        key += rows


@helper
def hide(column: Pointer, stride: int, start: int, stop: int, lane: int, band: Band) -> None:
    """Mask the scores of one vector of queries. Only keys near the band's edges need it."""
    # Or LLVM makes masked stores of these, which are slow on AMD's processors.
    target = opaque(column)
    for key in range(start, min(lane + LANES - 1 + band.low, stop)):
        sees = first_lanes(key - band.low - lane + 1)
        store(target + key * stride, where(sees, load(column + key * stride), -math.inf))
    for key in range(max(lane + band.high, start), stop):
        too_early = first_lanes(key - band.high - lane + 1)
        store(target + key * stride, where(too_early, -math.inf, load(column + key * stride)))


@staged
def _exponentiate(scores: Pointer, shift: Vector) -> Vector:
    """Weigh four keys, and return their total. As one vector, their long chains are interleaved."""
    weights = exp(load_rows(scores, PANEL) - four_times(shift))
    store_rows(scores, PANEL, weights)
    return narrow(operator.add, weights, LANES)


@helper
def weigh(
    scores: Pointer, queries: int, band: Band, peaks: Pointer, totals: Pointer, factors: Pointer
) -> None:
    """Turn scores into weights, exp(score - peak), updating each query's running peak and total.

    `factors` gets what each query's earlier weights must be multiplied by to match the new peak.
    """
    for lane in range(0, queries, LANES):
        column = scores + lane
        start, stop = keys_seen(band, lane, min(lane + LANES, queries))
        hide(column, PANEL, start, stop, lane, band)

        # The loops below take four keys at a time, and may run into these.
        for key in range(stop, stop + 3):
            store(column + key * PANEL, splat(-math.inf, scores))

        old_peak = load(peaks + lane)
        peak = old_peak
        for key in range(start, stop, 4):
            row = column + key * PANEL
            pair = maximum(load(row), load(row + PANEL))
            other_pair = maximum(load(row + 2 * PANEL), load(row + 3 * PANEL))
            peak = maximum(peak, maximum(pair, other_pair))
        store(peaks + lane, peak)

        shift = where(peak == -math.inf, 0, peak)  # Until a query has seen a key.
        total = splat(0, scores)
        for key in range(start, stop, 4):
            total += _exponentiate(column + key * PANEL, shift)
        factor = exp(old_peak - shift)
        store(factors + lane, factor)
        store(totals + lane, fma(load(totals + lane), factor, total))

        # A tile of `mix` may span two vectors of queries, and reads the keys that either sees.
        for key in range(max(start - TALLEST_TILE, 0), start):
            store(column + key * PANEL, splat(0, scores))
        for key in range(stop, min(stop + TALLEST_TILE, band.keys)):
            store(column + key * PANEL, splat(0, scores))


@helper
def mix(
    weights: Pointer, queries: int, band: Band, values: Matrix, value_depth: int,
    factors: Pointer, accumulate: bool, sums: Pointer, sum_stride: int, ahead: Lookahead,
) -> None:  # fmt: skip
    """Put each query's weighted sum of values in its row of `sums`, or add it to that."""
    set_pace(ahead, tile_count(queries, value_depth))
    for column in range(0, value_depth, PANEL):
        panel = values.start + column // PANEL * values.panel_stride
        vectors = min((value_depth - column + LANES - 1) // LANES, PANEL_VECTORS)
        query = 0
        while query < queries:
            rows = tile_height(vectors, queries - query)
            start, stop = keys_seen(band, query, min(query + rows, queries))
            fetch_next(ahead)
            mix_tile(
                rows, vectors, weights + (start * PANEL + query), 1, PANEL,
                panel + start * values.row_stride, values.row_stride, stop - start,
                sums + (query * sum_stride + column), sum_stride, accumulate, factors + query,
            )  # fmt: skip
            query += rows


@helper
def conclude(peaks: Pointer, totals: Pointer, queries: int) -> None:
    """After the last keys, turn each peak into the query's lse and each total into its inverse."""
    for query in range(0, queries, LANES):
        total = load(totals + query)
        store(peaks + query, load(peaks + query) + log(total))
        store(totals + query, where(total == 0, 0, 1 / total))
