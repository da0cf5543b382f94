"""The steps that attention's derivatives share: a block of queries meets a block of keys.

As in `block.py`, scores have a row for each key and a lane for each query. The lse is known (with
its remainder: see `row_stats.py`), so the weights need no online softmax.

A second buffer, `d_scores`, has the same layout. In the backward pass it starts as the gradient of
the weights, and `derive_softmax` turns it into that of the scores. For a tangent it starts as the
tangent of the scores, which the same step multiplies by the weights.

Nothing outside the band is computed, but for a margin of zeros that tiles may reach into.
"""

import math
from typing import NamedTuple

from ..common.codegen import Pointer
from ..common.compiler import helper
from ..common.elementary import exp
from ..common.target import LANES
from ..common.tiles import PANEL, SHORT_TILE, TALLEST_TILE
from ..common.vectors import four_times, load, load_rows, splat, store, store_rows, where
from .batch import Batch
from .block import Band, band_product, clear_margins, keys_seen, mask_band, transposed
from .prefetch import Heads
from .row_stats import RowStats
from .scoring import ScoreMods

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


class Operands(NamedTuple):
    """The names that begin with `d_` are the gradients, or else the tangents."""

    q: Heads
    k: Heads
    v: Heads
    out: Heads
    d_q: Heads
    d_k: Heads
    d_v: Heads
    d_out: Heads
    lse: Pointer
    remainders: Pointer
    d_lse: Pointer
    has_d_lse: bool
    scale: float


class Params(NamedTuple):
    """`AttentionParams` as both kernels take it."""

    operands: Operands
    batch: Batch
    mods: ScoreMods | None


@helper
def derive_column(
    scores: Pointer, d_scores: Pointer, lane: int, start: int, stop: int, stats: RowStats
) -> None:
    """A pair whose score is -inf gets 0 in both, whatever `d_scores` and `stats` hold.

    Four keys go as one vector, which hides the latency of exp. So up to three rows past
    `stop` are changed too.
    """
    lse, remainders = four_times(load(stats.lse + lane)), four_times(load(stats.remainders + lane))
    deltas = four_times(load(stats.deltas + lane))
    for key in range(start, stop, 4):
        place = key * SCORE_STRIDE + lane
        final = load_rows(scores + place, SCORE_STRIDE)
        hidden, weights = final == -math.inf, exp((final - lse) - remainders)
        weighted = weights * (load_rows(d_scores + place, SCORE_STRIDE) - deltas)
        store_rows(scores + place, SCORE_STRIDE, where(hidden, 0, weights))
        store_rows(d_scores + place, SCORE_STRIDE, where(hidden, 0, weighted))


@helper
def clear_both(scores: Pointer, d_scores: Pointer, start: int, stop: int, keys: int) -> None:
    clear_margins(scores, SCORE_STRIDE, start, stop, keys)
    clear_margins(d_scores, SCORE_STRIDE, start, stop, keys)


@helper
def derive_softmax(
    scores: Pointer, d_scores: Pointer, queries: int, band: Band, stats: RowStats
) -> None:
    """Turn scores into weights, and `d_scores` into `weights * (d_scores - deltas)`."""
    for lane in range(0, queries, LANES):
        start, stop = keys_seen(band, lane, min(lane + LANES, queries))
        mask_band(scores + lane, SCORE_STRIDE, start, stop, lane, band)
        derive_column(scores, d_scores, lane, start, stop, stats)
        clear_both(scores + lane, d_scores + lane, start, stop, band.keys)


@helper
def add_column(d_scores: Pointer, start: int, stop: int, totals: Pointer) -> None:
    """Add each lane's sum over some keys to `totals`."""
    total = splat(0, totals)
    for key in range(start, stop):
        total += load(d_scores + key * SCORE_STRIDE)
    store(totals, load(totals) + total)


# The first sums over keys. The second sums over queries, and takes a band that is `transposed`.
sum_by_query = band_product(1, SCORE_STRIDE)
sum_by_key = band_product(SCORE_STRIDE, 1)
