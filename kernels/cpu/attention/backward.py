"""Attention's gradients over a ragged batch, in one pass over the scores.

Every block of scores adds to the gradients of both its queries and its keys, so two threads must
not be at the same rows of either. The unit of work is therefore one key head of one item, with all
the query heads that read it (its GQA group).

A long item is still shared among threads. Its queries and its keys are cut into spans, which are
dealt out round-robin to a few *strands*. In turn t, the queries of strand s meet the keys of strand
s + t, so no two strands touch the same rows. Each turn is one launch. Spans and strands depend on
the item's lengths alone, and so does the order of every sum.
"""

import numpy as np

from ...host_memory import allocate
from ...interface import Array, AttentionParams, PerPair
from ..common.codegen import Pointer
from ..common.compiler import Kernel, helper, memories_of
from ..common.launch import launch, own_items, own_units, share
from ..common.target import LANES
from ..common.tiles import whole_panels
from ..common.vectors import load_upto, store_upto
from .batch import (
    UNBOUNDED,
    Batch,
    Item,
    Place,
    as_heads,
    batch_of,
    clear_rows,
    following,
    item_cost,
    item_of,
    moved,
)
from .block import Band, keys_seen, shifted
from .gradients import Workspace, differentiate, lay_out, workspace_size
from .launch import attention
from .mask_map import map_of
from .pair import QUERY_BLOCK, Operands, Params, queries_seeing
from .prefetch import Prefetcher, new_prefetcher
from .row_stats import remainders_of
from .scoring import ScoreMods, mods_of
from .skipping import hidden_share, shown_run, varies_by_query

SPAN = 3 * QUERY_BLOCK
MOST_STRANDS = 16
# Where a mask hides many cells, fewer queries go together, since they then see fewer keys.
SPARSE_BLOCK, SPARSE_SHARE = 64, 0.25


def attention_backward(
    params: AttentionParams, out: Array, lse: Array, d_out: Array, d_lse: Array | None, d_q: Array,
    d_k: Array, d_v: Array, d_bias: PerPair | None = None,
) -> None:  # fmt: skip
    q, k, v, scoring, batch = params.q, params.k, params.v, params.scoring, batch_of(params)
    mask_map = map_of(params, batch)
    may_skip = mask_map.given or min(batch.left, batch.right) < UNBOUNDED
    if d_bias is not None and (may_skip or not d_bias.by_query):
        d_bias.values.fill(0)  # The kernel adds to sums, and skips hidden keys.
    if lse.size == 0:
        d_k[...] = d_v[...] = 0
        return
    heads, dim, value_dim = q.shape[1], q.shape[2], v.shape[2]
    mods = None if scoring is None and d_bias is None else mods_of(scoring, lse, d_bias, mask_map)
    memory, plain = memories_of(q.dtype)
    if memory != plain and scoring is not None and scoring.threshold:
        # Dropout scales up the rounding of `out`, which each query's delta would inherit.
        wide = [a.astype(lse.dtype, order="C") for a in (q, k, v)]
        exact = np.empty(out.shape, lse.dtype)
        attention(params._replace(q=wide[0], k=wide[1], v=wide[2]), exact, np.empty_like(lse))
        with np.errstate(all="ignore"):
            error = np.einsum("rhf,rhf->rh", d_out.astype(lse.dtype), out.astype(lse.dtype) - exact)
            d_lse = np.ascontiguousarray(error if d_lse is None else d_lse + error)
    remainders = remainders_of(lse, attention, params)
    tensors = *[memory] * 4, *[plain] * 3, memory
    kernel = _backward.variant(*tensors, *[plain] * 3, mods is not None, plain)
    # Halves are summed in float32, and rounded once.
    results = d_q, d_k, d_v
    sums = [x if memory == plain else allocate(x.shape, lse.dtype) for x in results]
    by_query = lse, remainders, lse if d_lse is None else d_lse, d_lse is not None
    operands = (*as_heads(q, k, v, out, *sums, d_out), *by_query, params.scale)
    turn, turns = 0, 1
    while turn < turns:
        turns = _costs_of_turn.variant()(batch, turn)
        launch(
            kernel, int(batch.costs[-1]) * heads * (dim + value_dim) * lse.itemsize // 8,
            Params._make((operands, batch, mods)), turn,
            scratch=workspace_size(dim, value_dim) * lse.itemsize,
        )  # fmt: skip
        turn += 1
    if memory != plain:
        for total, result in zip(sums, results, strict=True):
            launch(_round.variant(plain, memory), total.nbytes, total, result, total.size)


@helper
def _strands(queries: int, keys: int) -> int:
    return min(max(min(queries, keys) // SPAN, 1), MOST_STRANDS)


@Kernel
def _costs_of_turn(batch: Batch, turn: int) -> int:
    """Fill `batch.costs` for this turn, and return the number of turns."""
    costs, window = batch.costs, batch.left + batch.right + 1
    costs[0], turns = 0, 1
    for item in range(batch.items):
        queries, keys = batch.q_offsets[item + 1] - batch.q_offsets[item], batch.k_lengths[item]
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
    a: Operands, item: Item, kv_head: int, strand: int, strands: int, span: int, fresh: bool
) -> None:
    """Give zeros to the rows of a strand. If `fresh`, skip those that `_meet` will write."""
    row, queries, key_row, band = item.row, item.queries, item.key_row, item.band
    group = a.q.heads // a.k.heads
    sighted = queries_seeing(band, queries) if fresh else (0, 0)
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
    work: Workspace, ahead: Prefetcher, mods: ScoreMods | None, item: Item,
) -> None:  # fmt: skip
    """Add what some rows of queries and keys give each other. If `fresh`, write it instead."""
    group = a.q.heads // a.k.heads
    first, stop = queries_seeing(band, rows)
    hidden = hidden_share(mods, item, Place(row, 0, key_row, 0), rows, band.keys)
    most = SPARSE_BLOCK if hidden > SPARSE_SHARE and varies_by_query(mods) else QUERY_BLOCK
    # Blocks are of about one size, since a short last one would read its keys for little work.
    blocks = max((stop - first + most - 1) // most, 1)
    block = whole_panels(max((stop - first + blocks - 1) // blocks, 1))
    added_keys = 0 if fresh else band.keys
    for head in range(kv_head * group, (kv_head + 1) * group):
        for query in range(first, stop, block):
            queries = min(block, stop - query)
            local = shifted(band, query, 0, band.keys)
            after = following(
                Place(row, head, key_row, kv_head), rows, band, query + queries, a.q.heads, group
            )
            here, done = Place(row + query, head, key_row, kv_head), 0
            while done < band.keys:
                key, done = (
                    shown_run(mods, item, here, queries, band.keys, done)
                    if hidden
                    else (0, band.keys)
                )
                run = shifted(local, 0, key, done - key)
                start, end = queries_seeing(run, queries)
                if start < end:
                    differentiate(
                        a, moved(here, start, key), end - start, shifted(run, start, 0, run.keys),
                        not fresh, added_keys, after, work, ahead, mods, item,
                    )  # fmt: skip
            added_keys = max(added_keys, keys_seen(local, 0, queries)[1])


@Kernel
def _backward(params: Params, turn: int, scratch: Pointer, part: int, parts: int) -> int:
    a, batch = params.operands, params.batch
    work, ahead = lay_out(scratch, a.q.dim, a.v.dim), new_prefetcher()
    first_item, item_stop = own_items(batch.costs, batch.items, part, parts)
    for number in range(first_item, item_stop):
        item = item_of(batch, number)
        queries, band, keys = item.queries, item.band, item.band.keys
        strands = _strands(queries, keys)
        units = a.k.heads * strands
        span = SPAN if strands > 1 else max(queries, keys, 1)
        first_unit, unit_stop = own_units(batch.costs, batch.items, number, units, part, parts)
        corner = Place(item.row, 0, item.key_row, 0)
        # If no block is skipped, a lone strand may write each row where it first meets it.
        fresh = strands == 1 and hidden_share(params.mods, item, corner, queries, keys) == 0
        for unit in range(first_unit, unit_stop):
            kv_head, strand = unit // strands, unit % strands
            if turn == 0:
                _clear(a, item, kv_head, strand, strands, span, fresh)
            partner, cycle = (strand + turn) % strands * span, strands * span
            for query in range(strand * span, queries, cycle):
                first_key, key_stop = keys_seen(band, query, query + span)
                for key in range(first_key // cycle * cycle + partner, key_stop, cycle):
                    _meet(
                        a, item.row + query, min(span, queries - query), item.key_row + key,
                        kv_head, shifted(band, query, key, min(span, keys - key)),
                        fresh, work, ahead, params.mods, item,
                    )  # fmt: skip
    return 0
