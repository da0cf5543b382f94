"""The steps that attention's derivatives share: a block of queries meets a block of keys.

As in `flash_block`, scores have a row for each key and a lane for each query. Since `lse` is known
with its remainder (see `flash_remainders`), the weights need no running peak. Beside each weight
lies a *slope*, which `reweigh` takes through the softmax: from the weight's gradient to the
score's, or from the score's tangent to the weight's.

Nothing outside the band is computed, but for a margin of zeros that tiles may reach into.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from ..common.codegen import SCALAR, Operand, Pointer, Vector
from ..common.compiler import helper
from ..common.elementary import exp
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import (
    PANEL,
    PANEL_VECTORS,
    SHORT_TILE,
    TALLEST_TILE,
    Matrix,
    mix_tile,
    tile_count,
    tile_height,
)
from ..common.vectors import (
    fma,
    four_times,
    load,
    load_rows,
    load_upto,
    narrow,
    splat,
    store,
    store_rows,
    where,
)
from .block import Band, hide, keys_seen, transposed
from .prefetch import Lookahead, fetch_next, set_pace

# A whole number of panels, and of tiles, on every target.
QUERY_BLOCK, KEY_BLOCK = 192, 96
# A tile may run past the last row.
QUERY_ROOM, KEY_ROOM = QUERY_BLOCK + TALLEST_TILE, KEY_BLOCK + TALLEST_TILE
SCORE_STRIDE = QUERY_BLOCK + 16  # An odd number of cache lines.
SCORE_SIZE = KEY_ROOM * SCORE_STRIDE


@helper
def queries_seeing(band: Band, queries: int) -> tuple[int, int]:
    """The start and stop of the queries that see any of the band's keys."""
    return keys_seen(transposed(band, queries), 0, band.keys) if band.keys else (0, 0)


@helper
def panels_seeing(band: Band, queries: int) -> tuple[int, int]:
    """The queries to score. A last tile may take in a few that see none of the band's keys."""
    first, stop = queries_seeing(band, queries)
    return first & -PANEL, min(stop + SHORT_TILE - 1, queries)


@staged
def sum_lanes(x: Vector) -> Operand:
    return narrow(operator.add, x, SCALAR)


@helper
def dot(first: Pointer, second: Pointer, depth: int) -> Operand:
    products = splat(0, first)
    for column in range(0, depth, LANES):
        rest = depth - column
        products = fma(load_upto(first + column, rest), load_upto(second + column, rest), products)
    return sum_lanes(products)


class Terms(NamedTuple):
    """What each query brings to all of its pairs."""

    lse: Pointer
    remainders: Pointer
    centers: Pointer


@helper
def terms_at(buffer: Pointer, queries: int) -> Terms:
    """In a buffer of three numbers for each of so many queries."""
    return Terms(buffer, buffer + queries, buffer + 2 * queries)


@helper
def terms_from(terms: Terms, query: int) -> Terms:
    return Terms(terms.lse + query, terms.remainders + query, terms.centers + query)


@helper
def set_terms(terms: Terms, query: int, lse: Operand, remainder: Operand, center: Operand) -> None:
    terms.lse[query], terms.remainders[query], terms.centers[query] = lse, remainder, center


@helper
def reweigh_vector(
    scores: Pointer, slopes: Pointer, lane: int, start: int, stop: int, terms: Terms
) -> None:
    """A pair whose score is -inf gets 0 in both, whatever its slope and its query's terms hold.

    Four keys go as one vector, so that their long chains are interleaved. So up to three rows past
    `stop` are changed too.
    """
    lse, remainders = four_times(load(terms.lse + lane)), four_times(load(terms.remainders + lane))
    centers = four_times(load(terms.centers + lane))
    for key in range(start, stop, 4):
        place = key * SCORE_STRIDE + lane
        final = load_rows(scores + place, SCORE_STRIDE)
        hidden, weights = final == -math.inf, exp((final - lse) - remainders)
        weighted = weights * (load_rows(slopes + place, SCORE_STRIDE) - centers)
        store_rows(scores + place, SCORE_STRIDE, where(hidden, 0, weights))
        store_rows(slopes + place, SCORE_STRIDE, where(hidden, 0, weighted))


@helper
def clear_margins(
    scores: Pointer, slopes: Pointer, lane: int, start: int, stop: int, keys: int
) -> None:
    for key in range(max(start - TALLEST_TILE, 0), start):
        store(scores + (key * SCORE_STRIDE + lane), splat(0, scores))
        store(slopes + (key * SCORE_STRIDE + lane), splat(0, scores))
    for key in range(stop, min(stop + TALLEST_TILE, keys)):
        store(scores + (key * SCORE_STRIDE + lane), splat(0, scores))
        store(slopes + (key * SCORE_STRIDE + lane), splat(0, scores))


@helper
def reweigh(scores: Pointer, slopes: Pointer, queries: int, band: Band, terms: Terms) -> None:
    """Turn scores into weights, and each slope into `weight * (slope - its query's center)`."""
    for lane in range(0, queries, LANES):
        start, stop = keys_seen(band, lane, min(lane + LANES, queries))
        hide(scores + lane, SCORE_STRIDE, start, stop, lane, band)
        reweigh_vector(scores, slopes, lane, start, stop, terms)
        clear_margins(scores, slopes, lane, start, stop, band.keys)


def _band_product(row_stride: int, step_stride: int) -> Callable[..., None]:
    """The strides of the left operand are compiled in, which frees a register for each row."""

    @helper
    def multiply(
        left: Pointer, rows: int, band: Band, right: Matrix, depth: int,
        sums: Matrix, accumulate: bool, ahead: Lookahead,
    ) -> None:  # fmt: skip
        """Multiply the band of `left` by `right`, into those rows of `sums` that it touches."""
        first, row_stop = queries_seeing(band, rows)
        set_pace(ahead, tile_count(row_stop - first, depth))
        for column in range(0, depth, PANEL):
            panel = right.start + column // PANEL * right.panel_stride
            out = sums.start + column // PANEL * sums.panel_stride
            vectors = min((depth - column + LANES - 1) // LANES, PANEL_VECTORS)
            row = first
            while row < row_stop:
                height = tile_height(vectors, row_stop - row)
                start, stop = keys_seen(band, row, min(row + height, row_stop))
                fetch_next(ahead)
                mix_tile(
                    height, vectors, left + (row * row_stride + start * step_stride),
                    row_stride, step_stride, panel + start * right.row_stride, right.row_stride,
                    stop - start, out + row * sums.row_stride, sums.row_stride, accumulate,
                )  # fmt: skip
                row += height

    return multiply


# The second sums over queries, and takes a band that is `transposed`.
sum_by_query = _band_product(1, SCORE_STRIDE)
sum_by_key = _band_product(SCORE_STRIDE, 1)
