"""What takes the place of `derive_softmax` in attention's derivatives, if there is a `Scoring`.

With `factors` from dropout, and `cap_slopes` the derivative of the soft cap:

    gradients   d_bias = weights * (factors * d_out v^T - deltas)
                d_scores = cap_slopes * d_bias
    tangents    d_scores = weights * (cap_slopes * t_products + t_bias)

The weights are multiplied by the factors before they meet the values. So is a tangent's `d_scores`.
"""

from ..common.codegen import Pointer
from ..common.compiler import optional
from ..common.target import LANES
from ..common.tiles import PANEL
from ..common.vectors import (
    cast_like,
    first_lanes,
    load,
    local_array,
    splat,
    store,
    sum_lanes,
    where,
)
from .batch import Item, Place
from .block import Band, mask_band
from .pair import SCORE_STRIDE, add_column, clear_both, derive_column
from .row_stats import RowStats
from .scoring import COLUMN_SIZE, ScoreMods, adjust, column_of, dropout_factors, multiply
from .tables import deliver, fetch, find


@optional
def scored_gradients(
    mods: ScoreMods, item: Item, corner: Place, first: int, queries: int, band: Band,
    scores: Pointer, d_scores: Pointer, stats: RowStats,
) -> None:  # fmt: skip
    """Take the lanes from `first` to `queries` of a block, and give the bias its gradient."""
    d_bias = mods.derived
    cap_slopes, buffer = local_array(scores, COLUMN_SIZE), local_array(scores, COLUMN_SIZE)
    key_totals, factors = local_array(scores, COLUMN_SIZE), buffer
    results, is_summed = cast_like(d_bias.values, scores), d_bias.given and not d_bias.by_query
    summed_keys = band.keys if is_summed else 0
    for key in range(summed_keys):
        store(key_totals + key * LANES, splat(0, scores))

    for lane in range(first, queries, LANES):
        column = column_of(item, corner, lane, queries, band)
        weights, derived = scores + lane, d_scores + lane
        adjust(mods, item, column, weights, SCORE_STRIDE, cap_slopes)
        mask_band(weights, SCORE_STRIDE, column.start, column.stop, lane, band)
        if mods.dropout.threshold:
            factors = dropout_factors(mods.dropout, column, buffer)
            multiply(column, derived, SCORE_STRIDE, factors)
        derive_column(scores, d_scores, lane, column.start, column.stop, stats)
        if is_summed:
            real = first_lanes(column.queries)
            for key in range(column.start, column.stop):
                total = key_totals + key * LANES
                store(total, load(total) + where(real, load(derived + key * SCORE_STRIDE), 0))
        elif d_bias.given:
            deliver(derived, SCORE_STRIDE, d_bias, results, column)
        if mods.softcap:
            multiply(column, derived, SCORE_STRIDE, cap_slopes)
        if mods.dropout.threshold:
            multiply(column, weights, SCORE_STRIDE, factors)
        clear_both(weights, derived, column.start, column.stop, band.keys)

    # Only one thread writes these rows of d_k, and so no other adds to these rows of d_bias.
    place, _, key_stride = find(d_bias, column_of(item, corner, 0, queries, band))
    for key in range(summed_keys):
        results[place + key * key_stride] += sum_lanes(load(key_totals + key * LANES))


@optional
def scored_tangents(
    mods: ScoreMods, item: Item, corner: Place, first: int, queries: int, band: Band,
    scores: Pointer, d_scores: Pointer, stats: RowStats, totals: Pointer,
) -> None:  # fmt: skip
    """Take the lanes from `first` to `queries` of a block, and add their `d_scores` to `totals`."""
    t_bias, buffer = mods.derived, local_array(scores, COLUMN_SIZE)
    for lane in range(first, queries, LANES):
        column = column_of(item, corner, lane, queries, band)
        weights, derived = scores + lane, d_scores + lane
        adjust(mods, item, column, weights, SCORE_STRIDE, buffer)
        mask_band(weights, SCORE_STRIDE, column.start, column.stop, lane, band)
        if mods.softcap:
            multiply(column, derived, SCORE_STRIDE, buffer)
        if t_bias.given:
            fetch(t_bias, cast_like(t_bias.values, scores), column, buffer)
            for key in range(column.start, column.stop):
                row = derived + key * SCORE_STRIDE
                store(row, load(row) + load(buffer + key * PANEL))
        derive_column(scores, d_scores, lane, column.start, column.stop, stats)
        add_column(derived, column.start, column.stop, totals + lane)
        if mods.dropout.threshold:
            factors = dropout_factors(mods.dropout, column, buffer)
            multiply(column, weights, SCORE_STRIDE, factors)
            multiply(column, derived, SCORE_STRIDE, factors)
        clear_both(weights, derived, column.start, column.stop, band.keys)
