"""Attention's gradients over a ragged batch, in one pass over the scores.

Every block of scores adds to the gradients of both its queries and its keys, so two threads must
not be at the same rows of either. The unit of work is therefore one key head of one item, with all
the query heads that read it.

A long item is shared all the same. Its queries and its keys are cut into spans, which are dealt
out in turn to a few *strands*. In turn t, the queries of strand s meet the keys of strand s + t, so
no two strands touch the same rows. Each turn is one launch. Spans and strands follow from the
item's lengths alone, and so does the order of every sum.
"""

import numpy as np

from ...host_memory import allocate
from ...interface import Array, AttentionParams, PerPair, Scoring
from ..common.codegen import Memory, Pointer
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.launch import launch, share
from ..common.target import LANES
from ..common.tiles import whole_panels
from ..common.vectors import load_upto, store_upto
from .batch import (
    UNBOUNDED,
    Place,
    as_heads,
    clear_rows,
    following,
    item_band,
    item_cost,
    own_items,
    own_units,
    reach,
)  # fmt: skip
from .block import Band, keys_seen, shifted
from .forward import attention, band_remainders
from .gradients import Operands, Workspace, differentiate, lay_out, workspace_size
from .pair import QUERY_BLOCK, queries_seeing
from .prefetch import Lookahead, new_lookahead
from .scoring import Item, Rules, rules_of, scored_item

SPAN = 3 * QUERY_BLOCK
MOST_STRANDS = 16


def attention_backward(
    params: AttentionParams, out: Array, lse: Array, d_out: Array, d_lse: Array | None, d_q: Array,
    d_k: Array, d_v: Array, d_bias: PerPair | None = None,
) -> None:  # fmt: skip
    q, k, v, q_offsets, k_offsets, _, scale, left, right, top_left, scoring, *_ = params
    left, right = reach(left), reach(right)
    if d_bias is not None and (not d_bias.by_query or min(left, right) < UNBOUNDED):
        d_bias.values.fill(0)  # The kernel adds to sums, and skips what is outside the band.
    if lse.size == 0:
        d_k[...] = d_v[...] = 0
        return
    items, heads, depth, value_depth = len(q_offsets) - 1, q.shape[1], q.shape[2], v.shape[2]
    has_rules = scoring is not None or d_bias is not None
    rules = rules_of(scoring or Scoring(), lse, d_bias) if has_rules else None
    memory = memory_of(q.dtype)
    plain = Memory(memory.computed, memory.computed)
    if memory != plain and scoring is not None and scoring.threshold:
        # Dropout scales up the rounding of `out`, which each query's center would inherit.
        wide = [a.astype(lse.dtype, order="C") for a in (q, k, v)]
        exact = np.empty(out.shape, lse.dtype)
        attention(params._replace(q=wide[0], k=wide[1], v=wide[2]), exact, np.empty_like(lse))
        with np.errstate(all="ignore"):
            error = np.einsum("rhf,rhf->rh", d_out.astype(lse.dtype), out.astype(lse.dtype) - exact)
            d_lse = np.ascontiguousarray(error if d_lse is None else d_lse + error)
    remainders = band_remainders(params, lse)
    kernel = _backward.variant(*[memory] * 5, *[plain] * 6, has_rules, plain)
    # Halves are summed in float32, and rounded once.
    results = d_q, d_k, d_v
    sums = [x if memory == plain else allocate(x.shape, lse.dtype) for x in results]
    by_query = lse, remainders, lse if d_lse is None else d_lse, d_lse is not None
    operands = Operands._make([*as_heads(q, k, v, out, d_out, *sums), *by_query, scale])
    costs = np.empty(items + 1, np.int64)
    turn, turns = 0, 1
    while turn < turns:
        turns = _estimate.variant()(q_offsets, k_offsets, items, left + right + 1, turn, costs)
        launch(
            kernel, int(costs[-1]) * heads * (depth + value_depth) * lse.itemsize // 8,
            operands, q_offsets, k_offsets, costs, items, left, right, top_left, turn, rules,
            scratch=workspace_size(depth, value_depth) * lse.itemsize,
        )  # fmt: skip
        turn += 1
    if memory != plain:
        for total, result in zip(sums, results, strict=True):
            launch(_round.variant(plain, memory), total.nbytes, total, result, total.size)


@helper
def _strands(queries: int, keys: int) -> int:
    return min(max(min(queries, keys) // SPAN, 1), MOST_STRANDS)


@Kernel
def _estimate(
    q_offsets: Indices, k_offsets: Indices, items: int, window: int, turn: int, costs: Indices
) -> int:
    """Total up the items' costs in this turn, and return the number of turns."""
    costs[0], turns = 0, 1
    for item in range(items):
        queries, keys = q_offsets[item + 1] - q_offsets[item], k_offsets[item + 1] - k_offsets[item]
        strands = _strands(queries, keys)
        cost = item_cost(queries, keys, window) // strands if turn < strands else 0
        costs[item + 1], turns = costs[item] + cost, max(turns, strands)
    return turns


@Kernel
def _round(source: Pointer, target: Pointer, size: int, part: int, parts: int) -> int:
    start, stop = share(size, part, parts)
    for place in range(start, stop, LANES):
        store_upto(target + place, load_upto(source + place, stop - place), stop - place)
    return 0


@helper
def _clear(
    a: Operands, row: int, queries: int, key_row: int, kv_head: int, band: Band,
    strand: int, strands: int, span: int,
) -> None:  # fmt: skip
    """Give zeros to the rows of a strand. A lone one skips those that `_meet` will write."""
    group = a.q.heads // a.k.heads
    sighted = queries_seeing(band, queries) if strands == 1 else (0, 0)
    seen = keys_seen(band, sighted[0], sighted[1]) if sighted[0] < sighted[1] else (0, 0)
    for array, first_row, rows, skipped, heads in (
        (a.d_q, row, queries, sighted, group),
        (a.d_k, key_row, band.keys, seen, 1),
        (a.d_v, key_row, band.keys, seen, 1),
    ):
        for first in range(strand * span, rows, strands * span):
            for start, stop in (
                (first, skipped[0]),
                (max(first, skipped[1]), min(first + span, rows)),
            ):
                clear_rows(array, first_row + start, first_row + stop, kv_head * heads, heads)


@helper
def _meet(
    a: Operands, row: int, rows: int, key_row: int, kv_head: int, band: Band, fresh: bool,
    work: Workspace, ahead: Lookahead, item: Item | None,
) -> None:  # fmt: skip
    """Add what some rows of queries and keys give each other. If `fresh`, write it instead."""
    group = a.q.heads // a.k.heads
    first, stop = queries_seeing(band, rows)
    # Blocks are of about one size, since a short last one would read its keys for little work.
    blocks = max((stop - first + QUERY_BLOCK - 1) // QUERY_BLOCK, 1)
    block = whole_panels(max((stop - first + blocks - 1) // blocks, 1))
    added_keys = 0 if fresh else band.keys
    for head in range(kv_head * group, (kv_head + 1) * group):
        for query in range(first, stop, block):
            queries = min(block, stop - query)
            local = shifted(band, query, 0, band.keys)
            after = following(
                Place(row, head, key_row, kv_head), rows, band, query + queries, a.q.heads, group
            )
            differentiate(
                a, Place(row + query, head, key_row, kv_head), queries, local, not fresh,
                added_keys, after, work, ahead, item,
            )  # fmt: skip
            added_keys = max(added_keys, keys_seen(local, 0, queries)[1])


@Kernel
def _backward(
    a: Operands, q_offsets: Indices, k_offsets: Indices, costs: Indices, items: int,
    left: int, right: int, top_left: bool, turn: int, rules: Rules | None,
    scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    work, ahead = lay_out(scratch, a.q.depth, a.v.depth), new_lookahead()
    first_item, item_stop = own_items(costs, items, part, parts)
    for item in range(first_item, item_stop):
        row, queries = q_offsets[item], q_offsets[item + 1] - q_offsets[item]
        key_row, keys = k_offsets[item], k_offsets[item + 1] - k_offsets[item]
        band, strands = item_band(queries, keys, left, right, top_left), _strands(queries, keys)
        scored = scored_item(rules, item, row, queries, key_row, keys, top_left)
        span = SPAN if strands > 1 else max(queries, keys, 1)
        first_unit, unit_stop = own_units(costs, items, item, a.k.heads * strands, part, parts)
        for unit in range(first_unit, unit_stop):
            kv_head, strand = unit // strands, unit % strands
            if turn == 0:
                _clear(a, row, queries, key_row, kv_head, band, strand, strands, span)
            partner, cycle = (strand + turn) % strands * span, strands * span
            for query in range(strand * span, queries, cycle):
                first_key, key_stop = keys_seen(band, query, query + span)
                for key in range(first_key // cycle * cycle + partner, key_stop, cycle):
                    _meet(
                        a, row + query, min(span, queries - query), key_row + key, kv_head,
                        shifted(band, query, key, min(span, keys - key)),
                        strands == 1, work, ahead, scored,
                    )  # fmt: skip
    return 0
