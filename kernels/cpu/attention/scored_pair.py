"""What takes the place of `reweigh` in attention's derivatives, if there is a `Scoring`.

With `factors` from dropout and `bends` the slopes of the cap:

    d_bias = weights * (factors * d_out v^T - centers)      slopes = bends * d_bias
    t_scores = bends * t_products + t_bias                  slopes = weights * t_scores

Weights meet the values, and so do a tangent's slopes, only after the factors.
"""

from ..common.codegen import Pointer
from ..common.compiler import optional
from ..common.target import LANES
from ..common.tiles import PANEL
from ..common.vectors import first_lanes, load, local_array, splat, store, where
from .batch import Place
from .block import Band, hide
from .pair import SCORE_STRIDE, Terms, clear_margins, reweigh_vector, sum_lanes
from .scoring import COLUMN_SIZE, Item, adjust, column_of, draw, multiply
from .tables import as_numbers, deliver, fetch, find


@optional
def reweigh_gradients(
    item: Item, corner: Place, first: int, queries: int, band: Band,
    scores: Pointer, slopes: Pointer, terms: Terms,
) -> None:  # fmt: skip
    """Take the lanes from `first` to `queries` of a block, and give the bias its gradient."""
    rules, d_bias = item.rules, item.rules.derived
    bends, buffer = local_array(scores, COLUMN_SIZE), local_array(scores, COLUMN_SIZE)
    key_totals, factors = local_array(scores, COLUMN_SIZE), buffer
    results, is_summed = as_numbers(d_bias.values, scores), d_bias.given and not d_bias.by_query
    summed_keys = band.keys if is_summed else 0
    for key in range(summed_keys):
        store(key_totals + key * LANES, splat(0, scores))

    for lane in range(first, queries, LANES):
        column = column_of(item, corner, lane, queries, band)
        weights, own_slopes = scores + lane, slopes + lane
        adjust(item, column, weights, SCORE_STRIDE, bends)
        hide(weights, SCORE_STRIDE, column.start, column.stop, lane, band)
        if rules.threshold:
            factors = draw(rules, column, buffer)
            multiply(column, own_slopes, SCORE_STRIDE, factors)
        reweigh_vector(scores, slopes, lane, column.start, column.stop, terms)
        if is_summed:
            real = first_lanes(column.queries)
            for key in range(column.start, column.stop):
                total = key_totals + key * LANES
                store(total, load(total) + where(real, load(own_slopes + key * SCORE_STRIDE), 0))
        elif d_bias.given:
            deliver(own_slopes, SCORE_STRIDE, d_bias, results, column)
        if rules.softcap:
            multiply(column, own_slopes, SCORE_STRIDE, bends)
        if rules.threshold:
            multiply(column, weights, SCORE_STRIDE, factors)
        clear_margins(scores, slopes, lane, column.start, column.stop, band.keys)

    # Whichever thread has these rows of d_k has those of d_bias to itself too.
    place, _, key_stride = find(d_bias, column_of(item, corner, 0, queries, band))
    for key in range(summed_keys):
        results[place + key * key_stride] += sum_lanes(load(key_totals + key * LANES))


@optional
def reweigh_tangents(
    item: Item, corner: Place, first: int, queries: int, band: Band,
    scores: Pointer, slopes: Pointer, terms: Terms, totals: Pointer,
) -> None:  # fmt: skip
    """Take the lanes from `first` to `queries` of a block, and add their slopes to `totals`."""
    rules, t_bias = item.rules, item.rules.derived
    buffer = local_array(scores, COLUMN_SIZE)
    for lane in range(first, queries, LANES):
        column = column_of(item, corner, lane, queries, band)
        weights, own_slopes = scores + lane, slopes + lane
        adjust(item, column, weights, SCORE_STRIDE, buffer)
        hide(weights, SCORE_STRIDE, column.start, column.stop, lane, band)
        if rules.softcap:
            multiply(column, own_slopes, SCORE_STRIDE, buffer)
        if t_bias.given:
            fetch(t_bias, as_numbers(t_bias.values, scores), column, buffer)
            for key in range(column.start, column.stop):
                row = own_slopes + key * SCORE_STRIDE
                store(row, load(row) + load(buffer + key * PANEL))
        reweigh_vector(scores, slopes, lane, column.start, column.stop, terms)
        total = splat(0, totals)
        for key in range(column.start, column.stop):
            total += load(own_slopes + key * SCORE_STRIDE)
        store(totals + lane, load(totals + lane) + total)
        if rules.threshold:
            factors = draw(rules, column, buffer)
            multiply(column, weights, SCORE_STRIDE, factors)
            multiply(column, own_slopes, SCORE_STRIDE, factors)
        clear_margins(scores, slopes, lane, column.start, column.stop, band.keys)
