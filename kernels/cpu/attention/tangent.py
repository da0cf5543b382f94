"""The tangents of attention over a ragged batch.

    weights = exp(scale * q k^T - lse)
    d_scores = weights * scale * (t_q k^T + q t_k^T)
    t_lse = sum(d_scores)
    t_out = d_scores v + weights t_v - t_lse * out

As in the forward pass, the unit of work is one head of a block of queries.
"""

from typing import NamedTuple

from ...interface import Array, AttentionParams, PerPair
from ..common.codegen import Operand, Pointer
from ..common.compiler import Kernel, helper, memories_of
from ..common.launch import launch, own_items, own_units
from ..common.target import LANES
from ..common.tiles import PANEL, Matrix, clear, pack_transposed, rows_from, whole_panels
from ..common.vectors import fma, load, load_upto, store_upto, whole_vectors
from .batch import Item, Place, as_heads, batch_of, clear_rows, item_of, moved, total_costs
from .block import KEY_PADDING, Band, key_stride, keys_seen, pack_keys, score, shifted
from .launch import attention
from .mask_map import map_of
from .pair import (
    KEY_BLOCK,
    KEY_ROOM,
    QUERY_BLOCK,
    QUERY_ROOM,
    SCORE_SIZE,
    SCORE_STRIDE,
    Operands,
    Params,
    add_column,
    derive_softmax,
    panels_seeing,
    queries_seeing,
    sum_by_query,
)
from .prefetch import Heads, Prefetcher, enqueue, locate, new_prefetcher
from .row_stats import RowStats, remainders_of, set_stats, stats_at, stats_from
from .scored_pair import scored_tangents
from .scoring import ScoreMods, mods_of
from .skipping import shown_span


def attention_tangent(
    params: AttentionParams, out: Array, lse: Array, t_q: Array, t_k: Array, t_v: Array,
    t_out: Array, t_lse: Array, t_bias: PerPair | None = None,
) -> None:  # fmt: skip
    if lse.size == 0:
        return
    q, k, v, scoring, batch = params.q, params.k, params.v, params.scoring, batch_of(params)
    is_plain = scoring is None and t_bias is None
    mods = None if is_plain else mods_of(scoring, lse, t_bias, map_of(params, batch))
    by_query = lse, remainders_of(lse, attention, params), t_lse, True
    operands = (*as_heads(q, k, v, out, t_q, t_k, t_v, t_out), *by_query, params.scale)
    memory, plain = memories_of(q.dtype)
    launch(
        _tangent.variant(*[memory] * 8, *[plain] * 3, mods is not None, plain),
        total_costs.variant()(batch) * q.shape[1] * (q.shape[2] + v.shape[2]) * lse.itemsize // 8,
        Params._make((operands, batch, mods)),
        scratch=_workspace_size(q.shape[2], v.shape[2]) * lse.itemsize,
    )


class Workspace(NamedTuple):
    weights: Pointer
    d_scores: Pointer
    key_rows: Pointer
    stats: RowStats
    totals: Pointer
    q_columns: Pointer
    t_q_columns: Pointer
    sums: Matrix


def _workspace_size(dim: int, value_dim: int) -> int:
    """The elements that `_lay_out` needs, or a few more."""
    fixed = 2 * SCORE_SIZE + KEY_ROOM * (max(dim, value_dim) + KEY_PADDING) + 4 * QUERY_BLOCK
    return fixed + 2 * QUERY_BLOCK * (dim + LANES) + QUERY_ROOM * (value_dim + PANEL)


@helper
def _lay_out(scratch: Pointer, dim: int, value_dim: int) -> Workspace:
    key_rows = scratch + 2 * SCORE_SIZE
    totals = key_rows + KEY_ROOM * key_stride(max(dim, value_dim))
    columns, block = totals + 4 * QUERY_BLOCK, QUERY_BLOCK * whole_vectors(dim)
    sums = Matrix(columns + 2 * block, whole_panels(value_dim), PANEL)
    return Workspace(
        scratch, scratch + SCORE_SIZE, key_rows, stats_at(totals + QUERY_BLOCK, QUERY_BLOCK),
        totals, columns, columns + block, sums,
    )  # fmt: skip


@helper
def _begin(a: Operands, row: int, head: int, queries: int, work: Workspace) -> None:
    for source, columns in ((a.q, work.q_columns), (a.d_q, work.t_q_columns)):
        for query in range(0, queries, PANEL):
            pack_transposed(
                locate(source, row + query, head), source.row_stride, min(PANEL, queries - query),
                source.dim, a.scale, columns + query * whole_vectors(source.dim),
            )  # fmt: skip
    for query in range(queries):
        index = (row + query) * a.q.heads + head
        set_stats(work.stats, query, a.lse[index], a.remainders[index], 0)
        work.totals[query] = 0
    clear(work.sums, queries, a.v.dim)


@helper
def add_to_totals(d_scores: Pointer, queries: int, band: Band, totals: Pointer) -> None:
    for lane in range(0, queries, LANES):
        start, stop = keys_seen(band, lane, min(lane + LANES, queries))
        add_column(d_scores + lane, start, stop, totals + lane)


@helper
def _add_keys(
    a: Operands, corner: Place, queries: int, band: Band, work: Workspace, ahead: Prefetcher,
    mods: ScoreMods | None, item: Item,
) -> None:  # fmt: skip
    """Add one block of keys to the queries' `totals` and `sums`."""
    key_row, kv_head = corner.key_row, corner.kv_head
    first, query_stop = panels_seeing(band, queries)
    for source, columns, scores, accumulate, upcoming in (
        (a.k, work.q_columns, work.weights, 0, a.d_k),
        (a.k, work.t_q_columns, work.d_scores, 0, a.v),
        (a.d_k, work.q_columns, work.d_scores, 1, a.d_v),
    ):
        block = pack_keys(source, key_row, kv_head, band.keys, work.key_rows)
        enqueue(ahead, upcoming, key_row, kv_head, band.keys)
        for query in range(first, query_stop, PANEL):
            score(
                block, columns + query * whole_vectors(source.dim), min(PANEL, queries - query),
                source.dim, shifted(band, query, 0, band.keys), scores + query, SCORE_STRIDE,
                accumulate == 1, ahead,
            )  # fmt: skip
    if mods is None:
        derive_softmax(
            work.weights + first, work.d_scores + first, query_stop - first,
            shifted(band, first, 0, band.keys), stats_from(work.stats, first),
        )  # fmt: skip
        add_to_totals(work.d_scores, queries, band, work.totals)
    else:
        scored_tangents(
            mods, item, corner, first, query_stop, band, work.weights, work.d_scores, work.stats,
            work.totals,
        )  # fmt: skip
    rows = queries_seeing(band, queries)
    for source, left in ((a.v, work.d_scores), (a.d_v, work.weights)):
        block = pack_keys(source, key_row, kv_head, band.keys, work.key_rows)
        sum_by_query(left, rows, band, block, source.dim, work.sums, True, None, ahead)


@helper
def write_tangents(a: Operands, row: int, head: int, sums: Pointer, total: Operand) -> None:
    """Finish one query, from its row of `sums` and the total of its `d_scores`."""
    a.d_lse[row * a.q.heads + head] = total
    out, t_out = locate(a.out, row, head), locate(a.d_out, row, head)
    for column in range(0, a.out.dim, LANES):
        rest = a.out.dim - column
        result = fma(load_upto(out + column, rest), -total, load(sums + column))
        store_upto(t_out + column, result, rest)


@helper
def _finish(a: Operands, row: int, head: int, queries: int, work: Workspace) -> None:
    for query in range(queries):
        write_tangents(a, row + query, head, rows_from(work.sums, query).start, work.totals[query])


@Kernel
def _tangent(params: Params, scratch: Pointer, part: int, parts: int) -> int:
    a, batch = params.operands, params.batch
    heads, group = a.q.heads, a.q.heads // a.k.heads
    t_lse_heads = Heads(a.d_lse, heads, 1, heads, 1)
    work, ahead = _lay_out(scratch, a.q.dim, a.v.dim), new_prefetcher()
    first_item, item_stop = own_items(batch.costs, batch.items, part, parts)
    for number in range(first_item, item_stop):
        item = item_of(batch, number)
        length, keys = item.queries, item.band.keys
        blocks = (length + QUERY_BLOCK - 1) // QUERY_BLOCK
        units = heads * blocks
        first_unit, unit_stop = own_units(batch.costs, batch.items, number, units, part, parts)
        for unit in range(first_unit, unit_stop):
            head, query = unit // blocks, unit % blocks * QUERY_BLOCK
            row, rows = item.row + query, min(QUERY_BLOCK, length - query)
            first, stop = queries_seeing(shifted(item.band, query, 0, keys), rows)
            for start, end in ((row, row + first), (row + stop, row + rows)):
                clear_rows(a.d_out, start, end, head, 1)
                clear_rows(t_lse_heads, start, end, head, 1)
            if first == stop:
                continue
            band, queries = shifted(item.band, query + first, 0, keys), stop - first
            _begin(a, row + first, head, queries, work)
            first_key, key_stop = keys_seen(band, 0, queries)
            for key in range(first_key, key_stop, KEY_BLOCK):
                corner = Place(row + first, head, item.key_row + key, head // group)
                width = min(KEY_BLOCK, key_stop - key)
                skipped, shown = shown_span(params.mods, item, corner, queries, width)
                if shown:
                    corner, local = (
                        moved(corner, 0, skipped),
                        shifted(band, 0, key + skipped, shown),
                    )
                    _add_keys(a, corner, queries, local, work, ahead, params.mods, item)
            _finish(a, row + first, head, queries, work)
    return 0
