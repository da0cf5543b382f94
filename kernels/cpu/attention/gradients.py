"""The gradients that one head's queries and keys give each other, in five matrix products.

    weights = exp(scale * q k^T - lse)             d_v = weights^T d_out
    d_scores = weights * (d_out v^T - deltas)      d_k = scale * d_scores^T q
    deltas = sum(d_out * out) - d_lse              d_q = scale * d_scores k

A block of queries goes through the keys that it sees a block at a time. Each query is packed for
the first of those blocks, and its gradient is written after the last.
"""

from typing import NamedTuple

from ..common.codegen import Pointer
from ..common.compiler import helper
from ..common.tiles import PANEL, Matrix, clear, pack, pack_transposed, unpack, whole_panels
from ..common.vectors import dot, whole_vectors
from .batch import Item, Place
from .block import KEY_PADDING, Band, key_stride, keys_seen, pack_keys, score, shifted, transposed
from .pair import (
    KEY_BLOCK,
    KEY_ROOM,
    QUERY_BLOCK,
    QUERY_ROOM,
    SCORE_SIZE,
    SCORE_STRIDE,
    Operands,
    derive_softmax,
    panels_seeing,
    queries_seeing,
    sum_by_key,
    sum_by_query,
)
from .prefetch import Prefetcher, enqueue, locate
from .row_stats import RowStats, set_stats, stats_at, stats_from
from .scored_pair import scored_gradients
from .scoring import ScoreMods


class Side(NamedTuple):
    """The buffers of q and k, or those of d_out and v, which go through the same steps."""

    scores: Pointer
    """These become the weights, or on the second side `d_scores`."""
    key_rows: Pointer
    query_columns: Pointer
    query_rows: Pointer


class Workspace(NamedTuple):
    sides: tuple[Side, Side]
    stats: RowStats
    key_sums: Pointer
    query_sums: Pointer


def workspace_size(dim: int, value_dim: int) -> int:
    """The elements that `lay_out` needs, or a few more."""
    fixed = 2 * (SCORE_SIZE + KEY_ROOM * (max(dim, value_dim) + KEY_PADDING)) + 3 * QUERY_BLOCK
    widest = max(dim, value_dim) + PANEL
    return fixed + (5 * QUERY_ROOM + KEY_ROOM) * widest


@helper
def lay_out(scratch: Pointer, dim: int, value_dim: int) -> Workspace:
    width = whole_panels(max(dim, value_dim))
    block = QUERY_ROOM * width
    keys = scratch + 2 * SCORE_SIZE
    key_size = KEY_ROOM * key_stride(max(dim, value_dim))
    stats = keys + 2 * key_size
    queries = stats + 3 * QUERY_BLOCK
    first = Side(scratch, keys, queries, queries + block)
    second = Side(scratch + SCORE_SIZE, keys + key_size, queries + 2 * block, queries + 3 * block)
    return Workspace(
        (first, second), stats_at(stats, QUERY_BLOCK), queries + 5 * block, queries + 4 * block
    )


@helper
def _pack_panel(a: Operands, here: Place, query: int, count: int, work: Workspace) -> None:
    row = here.row + query
    for source, scale, side in ((a.q, a.scale, work.sides[0]), (a.d_out, 1.0, work.sides[1])):
        rows, stride, dim = locate(source, row, here.head), source.row_stride, source.dim
        panels = side.query_rows + query * PANEL
        pack(rows, stride, count, dim, False, panels, PANEL, QUERY_ROOM * PANEL)
        columns = side.query_columns + query * whole_vectors(dim)
        pack_transposed(rows, stride, count, dim, scale, columns)
    for place in range(count):
        out, d_out = locate(a.out, row + place, here.head), locate(a.d_out, row + place, here.head)
        index, product = (row + place) * a.q.heads + here.head, dot(out, d_out, a.out.dim)
        delta = product - a.d_lse[index] if a.has_d_lse else product
        set_stats(work.stats, query + place, a.lse[index], a.remainders[index], delta)
    clear(Matrix(work.query_sums + query * PANEL, PANEL, QUERY_ROOM * PANEL), count, a.q.dim)


@helper
def _enqueue_panel(a: Operands, row: int, head: int, count: int, ahead: Prefetcher) -> None:
    for source in (a.q, a.d_out, a.out):
        enqueue(ahead, source, row, head, count)


@helper
def _weigh_block(
    a: Operands, here: Place, queries: int, packed: int, key: int, band: Band, work: Workspace,
    ahead: Prefetcher, mods: ScoreMods | None, item: Item,
) -> int:  # fmt: skip
    """Leave the weights and `d_scores` of a block of keys in `work`.

    The queries from `packed` on are packed as they come up. Return the new count.
    """
    for source, side in ((a.k, work.sides[0]), (a.v, work.sides[1])):
        pack_keys(source, here.key_row + key, here.kv_head, band.keys, side.key_rows)
    first, stop = panels_seeing(band, queries)
    for query in range(first, stop, PANEL):
        count, local = min(PANEL, queries - query), shifted(band, query, 0, band.keys)
        if query == packed:
            _pack_panel(a, here, query, count, work)
            packed += count
            _enqueue_panel(a, here.row + packed, here.head, min(PANEL, queries - packed), ahead)
        for side, dim in ((work.sides[0], a.k.dim), (work.sides[1], a.v.dim)):
            score(
                Matrix(side.key_rows, key_stride(dim), PANEL),
                side.query_columns + query * whole_vectors(dim), count, dim, local,
                side.scores + query, SCORE_STRIDE, False, ahead,
            )  # fmt: skip
        if mods is None:
            weights, d_scores = work.sides[0].scores + query, work.sides[1].scores + query
            derive_softmax(weights, d_scores, count, local, stats_from(work.stats, query))
    scored_gradients(
        mods, item, Place(here.row, here.head, here.key_row + key, here.kv_head), first,
        min(whole_panels(stop), queries), band, work.sides[0].scores, work.sides[1].scores,
        work.stats,
    )  # fmt: skip
    return packed


@helper
def differentiate(
    a: Operands, here: Place, queries: int, band: Band, add_to_queries: bool, added_keys: int,
    after: Place, work: Workspace, ahead: Prefetcher, mods: ScoreMods | None, item: Item,
) -> None:  # fmt: skip
    """Write the gradients of up to QUERY_BLOCK queries that each see a key, and of those keys.

    Gradients are added to what is there if `add_to_queries`, and for the band's first `added_keys`.
    """
    weights, d_scores = work.sides[0].scores, work.sides[1].scores
    query_sums = Matrix(work.query_sums, PANEL, QUERY_ROOM * PANEL)
    key_sums = Matrix(work.key_sums, PANEL, KEY_ROOM * PANEL)
    packed = finished = 0
    first_key, key_stop = keys_seen(band, 0, queries)
    for key in range(first_key, key_stop, KEY_BLOCK):
        keys = min(KEY_BLOCK, key_stop - key)
        local, key_row = shifted(band, 0, key, keys), here.key_row + key
        packed = _weigh_block(a, here, queries, packed, key, local, work, ahead, mods, item)

        is_last = key + keys == key_stop
        # This many more queries see no later key, so their gradients are complete.
        count = (queries if is_last else min(max(keys - local.high + 1, 0), queries)) - finished
        enqueue(ahead, a.d_q, here.row + finished, here.head, count)
        key_rows = Matrix(work.sides[0].key_rows, key_stride(a.k.dim), PANEL)
        rows = queries_seeing(local, queries)
        sum_by_query(d_scores, rows, local, key_rows, a.q.dim, query_sums, True, None, ahead)
        unpack(
            Matrix(query_sums.start + finished * PANEL, PANEL, query_sums.panel_stride), count,
            a.q.dim, a.scale, locate(a.d_q, here.row + finished, here.head), a.d_q.row_stride,
            count if add_to_queries else 0,
        )  # fmt: skip
        finished += count

        next_key, next_head = key_row + keys, here.kv_head
        next_keys = min(KEY_BLOCK, key_stop - key - keys)
        if is_last:
            next_key, next_head, next_keys = after.key_row, after.kv_head, min(KEY_BLOCK, band.keys)
            _enqueue_panel(a, after.row, after.head, PANEL, ahead)
        for left, side, scale, target, upcoming in (
            (weights, work.sides[1], 1.0, a.d_v, a.k),
            (d_scores, work.sides[0], a.scale, a.d_k, a.v),
        ):
            enqueue(ahead, target, key_row, here.kv_head, keys)
            enqueue(ahead, upcoming, next_key, next_head, next_keys)
            right = Matrix(side.query_rows, PANEL, QUERY_ROOM * PANEL)
            by_key = transposed(local, queries)
            rows = queries_seeing(by_key, keys)
            sum_by_key(left, rows, by_key, right, target.dim, key_sums, False, None, ahead)
            results, stride = locate(target, key_row, here.kv_head), target.row_stride
            unpack(key_sums, keys, target.dim, scale, results, stride, added_keys - key)
