"""The tangents of attention over a ragged batch.

    weights = exp(scale * q k^T - lse)                  t_lse = sum(slopes)
    slopes = weights * scale * (t_q k^T + q t_k^T)      t_out = slopes v + weights t_v - t_lse * out

As in `flash`, the unit of work is one head of a block of queries.
"""

from typing import NamedTuple

from ...interface import Array, AttentionParams, PerPair, Scoring
from ..common.codegen import Memory, Operand, Pointer
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.launch import launch
from ..common.target import LANES
from ..common.tiles import PANEL, Matrix, clear, pack, pack_transposed, whole_panels
from ..common.vectors import fma, load, load_upto, splat, store, store_upto, whole_vectors
from .batch import (
    Place,
    as_heads,
    clear_rows,
    estimate,
    item_band,
    own_items,
    own_units,
    reach,
)
from .block import KEY_STRIDE, Band, keys_seen, score, shifted
from .forward import band_remainders
from .pair import (
    KEY_BLOCK,
    KEY_ROOM,
    QUERY_BLOCK,
    QUERY_ROOM,
    SCORE_SIZE,
    SCORE_STRIDE,
    Terms,
    panels_seeing,
    queries_seeing,
    reweigh,
    set_terms,
    sum_by_query,
    terms_at,
    terms_from,
)
from .prefetch import Heads, Lookahead, expect, locate, new_lookahead
from .scored_pair import reweigh_tangents
from .scoring import Item, Rules, rules_of, scored_item


def attention_tangent(
    params: AttentionParams, out: Array, lse: Array, t_q: Array, t_k: Array, t_v: Array,
    t_out: Array, t_lse: Array, t_bias: PerPair | None = None,
) -> None:  # fmt: skip
    q, k, v, q_offsets, k_offsets, _, scale, left, right, top_left, scoring, *_ = params
    if lse.size == 0:
        return
    items, heads, depth, value_depth = len(q_offsets) - 1, q.shape[1], q.shape[2], v.shape[2]
    left, right = reach(left), reach(right)
    costs = estimate(q_offsets, params.k_lengths, left + right + 1)
    has_rules = scoring is not None or t_bias is not None
    rules = rules_of(scoring or Scoring(), lse, t_bias) if has_rules else None
    memory = memory_of(q.dtype)
    plain = Memory(memory.computed, memory.computed)
    remainders = band_remainders(params, lse)
    heads_of = as_heads(q, k, v, out, t_q, t_k, t_v, t_out)
    launch(
        _tangent.variant(*[memory] * 8, *[plain] * 3, has_rules, plain),
        int(costs[-1]) * heads * (depth + value_depth) * lse.itemsize // 8,
        Operands._make([*heads_of, lse, remainders, t_lse, scale]),
        q_offsets, k_offsets, costs, items, left, right, top_left, rules,
        scratch=_workspace_size(depth, value_depth) * lse.itemsize,
    )  # fmt: skip


class Operands(NamedTuple):
    q: Heads
    k: Heads
    v: Heads
    out: Heads
    t_q: Heads
    t_k: Heads
    t_v: Heads
    t_out: Heads
    lse: Pointer
    remainders: Pointer
    t_lse: Pointer
    scale: float


class Workspace(NamedTuple):
    weights: Pointer
    slopes: Pointer
    key_rows: Pointer
    terms: Terms
    totals: Pointer
    q_columns: Pointer
    t_q_columns: Pointer
    sums: Matrix


def _workspace_size(depth: int, value_depth: int) -> int:
    """The elements that `_lay_out` needs, or a few more."""
    fixed = 2 * SCORE_SIZE + KEY_ROOM * KEY_STRIDE + 4 * QUERY_BLOCK
    return fixed + 2 * QUERY_BLOCK * (depth + LANES) + QUERY_ROOM * (value_depth + PANEL)


@helper
def _lay_out(scratch: Pointer, depth: int, value_depth: int) -> Workspace:
    key_rows = scratch + 2 * SCORE_SIZE
    totals = key_rows + KEY_ROOM * KEY_STRIDE
    columns, block = totals + 4 * QUERY_BLOCK, QUERY_BLOCK * whole_vectors(depth)
    sums = Matrix(columns + 2 * block, whole_panels(value_depth), PANEL)
    return Workspace(
        scratch, scratch + SCORE_SIZE, key_rows, terms_at(totals + QUERY_BLOCK, QUERY_BLOCK),
        totals, columns, columns + block, sums,
    )  # fmt: skip


@helper
def _begin(a: Operands, row: int, head: int, queries: int, work: Workspace) -> None:
    for source, columns in ((a.q, work.q_columns), (a.t_q, work.t_q_columns)):
        for query in range(0, queries, PANEL):
            pack_transposed(
                locate(source, row + query, head), source.row_stride, min(PANEL, queries - query),
                source.depth, a.scale, columns + query * whole_vectors(source.depth),
            )  # fmt: skip
    for query in range(queries):
        index = (row + query) * a.q.heads + head
        set_terms(work.terms, query, a.lse[index], a.remainders[index], 0)
        work.totals[query] = 0
    clear(work.sums, queries, a.v.depth)


@helper
def _pack_keys(source: Heads, row: int, head: int, keys: int, work: Workspace) -> Matrix:
    rows, stride = locate(source, row, head), source.row_stride
    return pack(rows, stride, keys, source.depth, False, work.key_rows, KEY_STRIDE, PANEL)


@helper
def add_slopes(slopes: Pointer, queries: int, band: Band, totals: Pointer) -> None:
    for lane in range(0, queries, LANES):
        start, stop = keys_seen(band, lane, min(lane + LANES, queries))
        total = splat(0, totals)
        for key in range(start, stop):
            total += load(slopes + (key * SCORE_STRIDE + lane))
        store(totals + lane, load(totals + lane) + total)


@helper
def _add_keys(
    a: Operands, corner: Place, queries: int, band: Band, work: Workspace, ahead: Lookahead,
    item: Item | None,
) -> None:  # fmt: skip
    """Add one block of keys to the queries' `totals` and `sums`."""
    key_row, kv_head = corner.key_row, corner.kv_head
    first, query_stop = panels_seeing(band, queries)
    for source, columns, scores, accumulate, upcoming in (
        (a.k, work.q_columns, work.weights, 0, a.t_k),
        (a.k, work.t_q_columns, work.slopes, 0, a.v),
        (a.t_k, work.q_columns, work.slopes, 1, a.t_v),
    ):
        block = _pack_keys(source, key_row, kv_head, band.keys, work)
        expect(ahead, upcoming, key_row, kv_head, band.keys)
        for query in range(first, query_stop, PANEL):
            score(
                block, columns + query * whole_vectors(source.depth), min(PANEL, queries - query),
                source.depth, shifted(band, query, 0, band.keys), scores + query, SCORE_STRIDE,
                accumulate == 1, ahead,
            )  # fmt: skip
    if item is None:
        reweigh(
            work.weights + first, work.slopes + first, query_stop - first,
            shifted(band, first, 0, band.keys), terms_from(work.terms, first),
        )  # fmt: skip
        add_slopes(work.slopes, queries, band, work.totals)
    else:
        reweigh_tangents(
            item, corner, first, query_stop, band, work.weights, work.slopes, work.terms,
            work.totals,
        )  # fmt: skip
    for source, left in ((a.v, work.slopes), (a.t_v, work.weights)):
        block = _pack_keys(source, key_row, kv_head, band.keys, work)
        sum_by_query(left, queries, band, block, source.depth, work.sums, True, ahead)


@helper
def write_tangents(a: Operands, row: int, head: int, sums: Pointer, total: Operand) -> None:
    """Finish one query, from its row of `sums` and the total of its slopes."""
    a.t_lse[row * a.q.heads + head] = total
    out, t_out = locate(a.out, row, head), locate(a.t_out, row, head)
    for column in range(0, a.out.depth, LANES):
        rest = a.out.depth - column
        result = fma(load_upto(out + column, rest), -total, load(sums + column))
        store_upto(t_out + column, result, rest)


@helper
def _finish(a: Operands, row: int, head: int, queries: int, work: Workspace) -> None:
    for query in range(queries):
        sums = work.sums.start + query * work.sums.row_stride
        write_tangents(a, row + query, head, sums, work.totals[query])


@Kernel
def _tangent(
    a: Operands, q_offsets: Indices, k_offsets: Indices, costs: Indices, items: int,
    left: int, right: int, top_left: bool, rules: Rules | None,
    scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    heads, group = a.q.heads, a.q.heads // a.k.heads
    t_lse_heads = Heads(a.t_lse, heads, 1, heads, 1)
    work, ahead = _lay_out(scratch, a.q.depth, a.v.depth), new_lookahead()
    first_item, item_stop = own_items(costs, items, part, parts)
    for item in range(first_item, item_stop):
        first_row, length = q_offsets[item], q_offsets[item + 1] - q_offsets[item]
        key_row, keys = k_offsets[item], k_offsets[item + 1] - k_offsets[item]
        whole_band = item_band(length, keys, left, right, top_left)
        scored = scored_item(rules, item, first_row, length, key_row, keys, top_left)
        blocks = (length + QUERY_BLOCK - 1) // QUERY_BLOCK
        first_unit, unit_stop = own_units(costs, items, item, heads * blocks, part, parts)
        for unit in range(first_unit, unit_stop):
            head, query = unit // blocks, unit % blocks * QUERY_BLOCK
            row, rows = first_row + query, min(QUERY_BLOCK, length - query)
            first, stop = queries_seeing(shifted(whole_band, query, 0, keys), rows)
            for start, end in ((row, row + first), (row + stop, row + rows)):
                clear_rows(a.t_out, start, end, head, 1)
                clear_rows(t_lse_heads, start, end, head, 1)
            if first == stop:
                continue
            band, queries = shifted(whole_band, query + first, 0, keys), stop - first
            _begin(a, row + first, head, queries, work)
            first_key, key_stop = keys_seen(band, 0, queries)
            for key in range(first_key, key_stop, KEY_BLOCK):
                local = shifted(band, 0, key, min(KEY_BLOCK, key_stop - key))
                corner = Place(row + first, head, key_row + key, head // group)
                _add_keys(a, corner, queries, local, work, ahead, scored)
            _finish(a, row + first, head, queries, work)
    return 0
