"""The gradients that one head's queries and keys give each other, in five matrix products.

    weights = exp(scale * q k^T - lse)            d_v = weights^T d_out
    slopes = weights * (d_out v^T - centers)      d_k = scale * slopes^T q
    centers = sum(d_out * out) - d_lse            d_q = scale * slopes k

A block of queries is packed once, and goes through the keys that it sees a block at a time.
"""

import operator
from typing import NamedTuple

from .codegen import SCALAR, Operand, Pointer, Vector
from .compiler import helper
from .flash_block import KEY_STRIDE, Band, keys_seen, shifted, transposed
from .flash_pair import (
    KEY_BLOCK,
    KEY_ROOM,
    QUERY_BLOCK,
    QUERY_ROOM,
    SCORE_SIZE,
    reweigh,
    score_block,
    sum_by_key,
    sum_by_query,
)
from .lookahead import Heads, Lookahead, locate
from .staging import staged
from .target import LANES
from .tiles import PANEL, Matrix, clear, pack, pack_transposed, unpack
from .vectors import fma, load_upto, narrow, splat, whole_vectors


class Operands(NamedTuple):
    q: Heads
    k: Heads
    v: Heads
    out: Heads
    d_out: Heads
    d_q: Heads
    d_k: Heads
    d_v: Heads
    lse: Pointer
    d_lse: Pointer
    has_d_lse: bool
    scale: Operand


class Side(NamedTuple):
    """The buffers of q and k, or those of d_out and v, which go through the same steps."""

    scores: Pointer
    key_rows: Pointer
    query_columns: Pointer
    query_rows: Pointer


class Workspace(NamedTuple):
    sides: tuple[Side, Side]
    lse: Pointer
    centers: Pointer
    key_sums: Pointer
    query_sums: Pointer


def workspace_size(depth: int, value_depth: int) -> int:
    """The elements that `lay_out` needs, or a few more."""
    fixed = 2 * (SCORE_SIZE + KEY_ROOM * KEY_STRIDE + QUERY_BLOCK)
    widest = max(depth, value_depth) + PANEL
    return fixed + (5 * QUERY_ROOM + KEY_ROOM) * widest


@helper
def lay_out(scratch: Pointer, depth: int, value_depth: int) -> Workspace:
    width = (max(depth, value_depth) + PANEL - 1) // PANEL * PANEL
    block = QUERY_ROOM * width
    keys = scratch + 2 * SCORE_SIZE
    lse = keys + 2 * KEY_ROOM * KEY_STRIDE
    queries = lse + 2 * QUERY_BLOCK
    first = Side(scratch, keys, queries, queries + block)
    second = Side(
        scratch + SCORE_SIZE, keys + KEY_ROOM * KEY_STRIDE, queries + 2 * block, queries + 3 * block
    )
    return Workspace(
        (first, second), lse, lse + QUERY_BLOCK, queries + 5 * block, queries + 4 * block
    )


@staged
def _total(x: Vector) -> Operand:
    return narrow(operator.add, x, SCALAR)


@helper
def _pack_queries(a: Operands, row: int, head: int, queries: int, work: Workspace) -> None:
    one = splat(1, work.lse, SCALAR)
    for query in range(0, queries, PANEL):
        count = min(PANEL, queries - query)
        for source, scale, side in ((a.q, a.scale, work.sides[0]), (a.d_out, one, work.sides[1])):
            rows, stride, depth = locate(source, row + query, head), source.row_stride, source.depth
            panels = side.query_rows + query * PANEL
            pack(rows, stride, count, depth, False, panels, PANEL, QUERY_ROOM * PANEL)
            columns = side.query_columns + query * whole_vectors(depth)
            pack_transposed(rows, stride, count, depth, scale, columns)
        for place in range(query, query + count):
            out, d_out = locate(a.out, row + place, head), locate(a.d_out, row + place, head)
            products = splat(0, work.lse)
            for column in range(0, a.out.depth, LANES):
                rest = a.out.depth - column
                x, y = load_upto(out + column, rest), load_upto(d_out + column, rest)
                products = fma(x, y, products)
            index = (row + place) * a.q.heads + head
            work.lse[place], work.centers[place] = a.lse[index], _total(products)
            if a.has_d_lse:
                work.centers[place] -= a.d_lse[index]


@helper
def differentiate(
    a: Operands, row: int, head: int, queries: int, key_row: int, kv_head: int, band: Band,
    add_to_queries: bool, added_keys: int, work: Workspace, aheads: tuple[Lookahead, Lookahead],
) -> None:  # fmt: skip
    """Write the gradients of up to QUERY_BLOCK queries that each see a key, and of those keys.

    Those of the band's first `added_keys` keys are added to what is there.
    """
    _pack_queries(a, row, head, queries, work)
    weights, slopes = work.sides[0].scores, work.sides[1].scores
    query_sums = Matrix(work.query_sums, PANEL, QUERY_ROOM * PANEL)
    key_sums = Matrix(work.key_sums, PANEL, KEY_ROOM * PANEL)
    clear(query_sums, queries, a.q.depth)
    one = splat(1, weights, SCALAR)
    first_key, key_stop = keys_seen(band, 0, queries)
    for key in range(first_key, key_stop, KEY_BLOCK):
        keys = min(KEY_BLOCK, key_stop - key)
        local = shifted(band, 0, key, keys)
        for source, side in ((a.k, work.sides[0]), (a.v, work.sides[1])):
            rows, depth = locate(source, key_row + key, kv_head), source.depth
            block = pack(
                rows, source.row_stride, keys, depth, False, side.key_rows, KEY_STRIDE, PANEL
            )
            score_block(
                block, side.query_columns, queries, depth, local, side.scores, False, aheads[0]
            )
        reweigh(weights, slopes, queries, local, work.lse, work.centers)
        by_key = transposed(local, queries)
        for left, side, scale, target in (
            (weights, work.sides[1], one, a.d_v),
            (slopes, work.sides[0], a.scale, a.d_k),
        ):
            right = Matrix(side.query_rows, PANEL, QUERY_ROOM * PANEL)
            sum_by_key(left, keys, by_key, right, target.depth, key_sums, False, aheads[1])
            results = locate(target, key_row + key, kv_head)
            unpack(
                key_sums, keys, target.depth, scale, results, target.row_stride, added_keys - key
            )
        key_rows = Matrix(work.sides[0].key_rows, KEY_STRIDE, PANEL)
        sum_by_query(slopes, queries, local, key_rows, a.q.depth, query_sums, True, aheads[1])
    results, added = locate(a.d_q, row, head), queries if add_to_queries else 0
    unpack(query_sums, queries, a.q.depth, a.scale, results, a.d_q.row_stride, added)
