"""Flash attention over a ragged batch.

The unit of work is one head of up to QUERY_BLOCK queries of one item. It goes through the keys it
sees a block at a time, so the scratch memory does not depend on any length. Inputs are read through
their strides, and converted, as they are packed. Few queries read keys and values in place,
and `flash_split` shares their keys among threads.
"""

import math
from typing import NamedTuple

import numpy as np

from ...interface import Array, AttentionParams, Scoring
from ..common.codegen import Memory, Pointer
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.launch import launch
from ..common.target import LANES
from ..common.tiles import (
    PANEL,
    SHORT_TILE,
    TALLEST_TILE,
    Matrix,
    pack,
    pack_transposed,
    whole_panels,
)
from ..common.vectors import load, splat, store, store_upto, where, whole_vectors
from .batch import (
    Place,
    as_heads,
    estimate,
    following,
    item_band,
    own_items,
    own_units,
    reach,
)
from .block import (
    KEY_BLOCK,
    KEY_ROOM,
    KEY_STRIDE,
    Band,
    conclude,
    keys_seen,
    mix,
    score,
    shifted,
    weigh,
)
from .prefetch import Heads, Lookahead, expect, locate, new_lookahead
from .remainders import remainders_of
from .scoring import Item, Rules, adjust_panel, drop_panel, rules_of, scored_item
from .split_kv import keep, merge, piece_count, piece_of, reserve

QUERY_BLOCK = 384 // PANEL * PANEL
# So few queries read each value too seldom to repay packing it.
FEW_QUERIES = PANEL


def attention(params: AttentionParams, out: Array, lse: Array, refine: bool = False) -> None:
    """If `refine`, `lse` holds an earlier result, and gets the exact one less that."""
    q, k, v, q_offsets, k_starts, k_lengths, scale, left, right, top_left, scoring, *_ = params
    if lse.size == 0:
        return
    items, heads, depth, value_depth = len(k_lengths), q.shape[1], q.shape[2], v.shape[2]
    left, right = reach(left), reach(right)
    costs = estimate(q_offsets, k_lengths, left + right + 1)
    record_offsets, records = reserve(q_offsets, k_lengths, len(k), out, lse, left, right, top_left)
    # Only the variant that takes rules cuts keys into pieces.
    has_rules = scoring is not None or records.size > 0
    rules = rules_of(scoring or Scoring(), lse) if has_rules else None

    memory = memory_of(q.dtype)
    plain = Memory(memory.computed, memory.computed)
    launch(
        _attend.variant(memory, memory, memory, memory, plain, has_rules, plain, plain),
        int(costs[-1]) * heads * (depth + value_depth) * lse.itemsize // 16,
        Operands._make([*as_heads(q, k, v, out), lse, len(k), scale, refine]),
        *(q_offsets, k_starts, k_lengths, costs, items, left, right, top_left),
        *(rules, record_offsets, records),
        scratch=_workspace_size(depth, value_depth) * lse.itemsize,
    )
    if records.size:
        merge(q_offsets, record_offsets, records, out, lse, refine)


def band_remainders(params: AttentionParams, lse: Array) -> Array:
    """Those of `flash_remainders`. One feature of the keys stands in for the values."""

    def attend_again(lse: Array) -> None:
        out = np.empty_like(params.q[..., :1], order="C")
        attention(params._replace(v=params.k[..., :1]), out, lse, refine=True)

    return remainders_of(lse, attend_again)


class Operands(NamedTuple):
    q: Heads
    k: Heads
    v: Heads
    out: Heads
    lse: Pointer
    key_total: int
    scale: float
    refine: bool


class Workspace(NamedTuple):
    scores: Pointer
    factors: Pointer
    peaks: Pointer
    totals: Pointer
    keys: Pointer
    query_panels: Pointer
    value_panels: Pointer
    sums: Pointer


def _workspace_size(depth: int, value_depth: int) -> int:
    """The elements that `_lay_out` needs, or a few more."""
    fixed = KEY_ROOM * (PANEL + KEY_STRIDE) + 2 * PANEL + 2 * QUERY_BLOCK
    return fixed + QUERY_BLOCK * (depth + LANES) + (KEY_BLOCK + QUERY_BLOCK) * (value_depth + PANEL)


@helper
def _lay_out(scratch: Pointer, depth: int, value_depth: int) -> Workspace:
    factors = scratch + KEY_ROOM * PANEL
    peaks = factors + 2 * PANEL
    totals = peaks + QUERY_BLOCK
    keys = totals + QUERY_BLOCK
    query_panels = keys + KEY_ROOM * KEY_STRIDE
    value_panels = query_panels + QUERY_BLOCK * whole_vectors(depth)
    sums = value_panels + KEY_BLOCK * whole_panels(value_depth)
    return Workspace(scratch, factors, peaks, totals, keys, query_panels, value_panels, sums)


@helper
def _finish(
    totals: Pointer, peaks: Pointer, sums: Pointer, row: int, head: int, queries: int, a: Operands
) -> None:
    out = a.out
    for query in range(queries if a.refine else 0):
        peaks[query] -= a.lse[(row + query) * out.heads + head]
    conclude(peaks, totals, queries)
    for query in range(queries):
        a.lse[(row + query) * out.heads + head] = peaks[query]
        reciprocal = splat(totals[query], totals)
        source, results = sums + query * whole_vectors(out.depth), locate(out, row + query, head)
        for column in range(0, out.depth, LANES):
            # The sums of a query that saw no key may be NaN.
            result = where(reciprocal == 0, 0, load(source + column) * reciprocal)
            store_upto(results + column, result, out.depth - column)


@helper
def _pack_keys(
    a: Operands, row: int, head: int, keys: int, queries: int, work: Workspace
) -> tuple[Matrix, Matrix]:
    # Tiles read whole vectors of values, and may read rows past the last key. One short tile has
    # too little work to hide its strided reads of values.
    keys_in_place = queries <= 2 * PANEL and row + keys + TALLEST_TILE <= a.key_total
    values_in_place = SHORT_TILE < queries <= FEW_QUERIES and a.v.depth % LANES == 0
    key_block = pack(
        locate(a.k, row, head), a.k.row_stride, keys, a.k.depth, keys_in_place,
        work.keys, KEY_STRIDE, PANEL,
    )  # fmt: skip
    value_block = pack(
        locate(a.v, row, head), a.v.row_stride, keys, a.v.depth, values_in_place,
        work.value_panels, PANEL, KEY_BLOCK * PANEL,
    )  # fmt: skip
    return key_block, value_block


@helper
def _attend_block(
    a: Operands, here: Place, queries: int, band: Band, after: Place, work: Workspace,
    ahead: Lookahead, item: Item | None, is_whole: bool,
) -> None:  # fmt: skip
    """Each panel of queries is packed for the first keys it sees, and finished after the last.

    If these are not the whole of their keys, the sums, peaks and totals are left in `work` instead.
    """
    panel_stride, sum_stride = whole_vectors(a.q.depth), whole_vectors(a.v.depth)
    first_key, key_stop = keys_seen(band, 0, queries)
    last_key = max(key_stop - 1, first_key)  # Queries that see no key take one turn all the same.
    for key in range(first_key, last_key + 1, KEY_BLOCK):
        keys, is_last = min(KEY_BLOCK, key_stop - key), key + KEY_BLOCK > last_key
        key_row = here.key_row + key
        key_block, value_block = _pack_keys(a, key_row, here.kv_head, keys, queries, work)
        next_key, next_head = key_row + keys, here.kv_head
        next_keys = min(KEY_BLOCK, key_stop - key - keys)
        if is_last:
            next_key, next_head, next_keys = after.key_row, after.kv_head, min(KEY_BLOCK, band.keys)
        for query in range(0, queries, PANEL):
            count = min(PANEL, queries - query)
            start, stop = keys_seen(band, query, query + count)
            first, last = min(start, last_key), min(max(stop - 1, start), last_key)
            if last < key or first >= key + KEY_BLOCK:
                continue
            begins, ends = first >= key, is_whole and last < key + KEY_BLOCK
            row, local = here.row + query, shifted(band, query, key, keys)
            panel, sums = work.query_panels + query * panel_stride, work.sums + query * sum_stride
            peaks, totals = work.peaks + query, work.totals + query
            if begins:
                rows = locate(a.q, row, here.head)
                pack_transposed(rows, a.q.row_stride, count, a.q.depth, a.scale, panel)
                store(peaks, splat(-math.inf, peaks, PANEL))
                store(totals, splat(0, totals, PANEL))
                expect(ahead, a.q, row + count, here.head, min(PANEL, queries - query - count))
            if ends:
                expect(ahead, a.out, row, here.head, count)
            if is_last and query + count == queries:
                expect(ahead, a.q, after.row, after.head, PANEL)
            score(key_block, panel, count, a.q.depth, local, work.scores, PANEL, False, ahead)
            corner = Place(row, here.head, key_row, here.kv_head)
            adjust_panel(item, corner, count, local, work.scores)
            weigh(work.scores, count, local, peaks, totals, work.factors)
            drop_panel(item, corner, count, local, work.scores)
            share = next_keys * count // (queries - query)
            expect(ahead, a.k, next_key, next_head, share)
            expect(ahead, a.v, next_key, next_head, share)
            next_key, next_keys = next_key + share, next_keys - share
            mix(
                work.scores, count, local, value_block, a.v.depth, work.factors, not begins,
                sums, sum_stride, ahead,
            )  # fmt: skip
            if ends:
                _finish(totals, peaks, sums, row, here.head, count, a)


@Kernel
def _attend(
    a: Operands, q_offsets: Indices, k_starts: Indices, k_lengths: Indices, costs: Indices,
    items: int, left: int, right: int, top_left: bool, rules: Rules | None,
    record_offsets: Indices, records: Pointer, scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    work, ahead = _lay_out(scratch, a.q.depth, a.v.depth), new_lookahead()
    heads, group = a.q.heads, a.q.heads // a.k.heads
    first_item, item_stop = own_items(costs, items, part, parts)
    for item in range(first_item, item_stop):
        first_row, length = q_offsets[item], q_offsets[item + 1] - q_offsets[item]
        first_key, keys = k_starts[item], k_lengths[item]
        band = item_band(length, keys, left, right, top_left)
        scored = scored_item(rules, item, first_row, length, first_key, keys, top_left)
        blocks = (length + QUERY_BLOCK - 1) // QUERY_BLOCK
        pieces = 1 if rules is None else piece_count(length, heads, band)
        first_unit, unit_stop = own_units(costs, items, item, heads * blocks * pieces, part, parts)
        for unit in range(first_unit, unit_stop):
            head, query = unit // blocks, unit % blocks * QUERY_BLOCK
            piece, key, own_keys = 0, 0, keys
            if pieces > 1:  # There is one block. Heads come in turn, since they share cache lines.
                piece, head = unit // heads, unit % heads
                key, own_keys = piece_of(length, band, piece, pieces)
            start = Place(first_row, head, first_key + key, head // group)
            queries, own_band = min(QUERY_BLOCK, length - query), shifted(band, 0, key, own_keys)
            _attend_block(
                a, Place(first_row + query, head, start.key_row, start.kv_head), queries,
                shifted(own_band, query, 0, own_keys),
                following(start, length, own_band, query + queries, heads, group), work, ahead,
                scored, pieces == 1,
            )  # fmt: skip
            if pieces > 1:
                keep(
                    work.sums, work.peaks, work.totals, queries, a.v.depth, records,
                    record_offsets[item] + head * pieces + piece, heads * pieces,
                )  # fmt: skip
    return 0
