"""Flash attention over a ragged batch.

The unit of work is one head of up to QUERY_BLOCK queries of one item. It goes through the keys it
sees a block at a time, so the scratch memory does not depend on any length. Inputs are read through
their strides, and converted, as they are packed. Few queries read keys and values in place.
"""

import math
from typing import NamedTuple

from ..interface import Array
from .codegen import SCALAR, Memory, Operand, Pointer
from .compiler import Indices, Kernel, helper, memory_of
from .elementary import log
from .flash_batch import estimate, item_band, own_items, own_units, reach, strided
from .flash_block import (
    KEY_BLOCK,
    KEY_ROOM,
    KEY_STRIDE,
    Band,
    keys_seen,
    mix,
    score,
    shifted,
    weigh,
)
from .launch import launch
from .lookahead import STATE_SIZE, Heads, Lookahead, aim_past, locate, look_ahead
from .target import LANES
from .tiles import PANEL, SHORT_TILE, TALLEST_TILE, pack, pack_transposed
from .vectors import load, local_array, splat, store, store_upto, where, whole_vectors

QUERY_BLOCK = 256 // PANEL * PANEL
# So few queries read each value too seldom to repay packing it.
FEW_QUERIES = 16


def attention(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array,
    k_starts: Array,
    k_lengths: Array,
    out: Array,
    lse: Array,
    *,
    scale: float,
    left: int,
    right: int,
    top_left: bool,
) -> None:
    if lse.size == 0:
        return
    items, heads, depth, value_depth = len(k_starts), q.shape[1], q.shape[2], v.shape[2]
    left, right = reach(left), reach(right)
    costs = estimate(q_offsets, k_lengths, left + right + 1)

    memory = memory_of(q.dtype)
    plain = Memory(memory.computed, memory.computed)
    launch(
        _attend.variant(memory, memory, memory, memory, plain, plain),
        int(costs[-1]) * heads * (depth + value_depth) * lse.itemsize // 16,
        *strided(q, k, v),
        *(q_offsets, k_starts, k_lengths, costs, items, len(k), heads, k.shape[1]),
        *(depth, value_depth, scale, left, right, top_left, out, lse),
        scratch=_workspace_size(depth, value_depth) * lse.itemsize,
    )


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
    sums = value_panels + KEY_BLOCK * ((value_depth + PANEL - 1) // PANEL * PANEL)
    return Workspace(scratch, factors, peaks, totals, keys, query_panels, value_panels, sums)


@helper
def _begin(q: Heads, row: int, head: int, queries: int, scale: Operand, work: Workspace) -> None:
    for query in range(0, queries, PANEL):
        rows, panel = (
            locate(q, row + query, head),
            work.query_panels + query * whole_vectors(q.depth),
        )
        pack_transposed(rows, q.row_stride, min(PANEL, queries - query), q.depth, scale, panel)
        store(work.peaks + query, splat(-math.inf, work.peaks, PANEL))
        store(work.totals + query, splat(0, work.totals, PANEL))


@helper
def _sum_values(
    k: Heads, v: Heads, key_total: int, row: int, head: int, queries: int, band: Band,
    work: Workspace, ahead: Lookahead,
) -> None:  # fmt: skip
    """Leave each query's peak score, total weight and weighted sum of values in `work`."""
    panel_stride, sum_stride = whole_vectors(k.depth), whole_vectors(v.depth)
    first_key, key_stop = keys_seen(band, 0, queries)
    for key in range(first_key, key_stop, KEY_BLOCK):
        keys = min(KEY_BLOCK, key_stop - key)
        key_rows, value_rows = locate(k, row + key, head), locate(v, row + key, head)
        # Tiles read whole vectors of values, and may read rows past the last key. One short tile
        # has too little work to hide its strided reads of values.
        keys_in_place = queries <= 2 * PANEL and row + key + keys + TALLEST_TILE <= key_total
        values_in_place = SHORT_TILE < queries <= FEW_QUERIES and v.depth == sum_stride
        key_block = pack(
            key_rows, k.row_stride, keys, k.depth, keys_in_place, work.keys, KEY_STRIDE, PANEL
        )
        value_block = pack(
            value_rows, v.row_stride, keys, v.depth, values_in_place,
            work.value_panels, PANEL, KEY_BLOCK * PANEL,
        )  # fmt: skip
        # Every panel takes part in the first block, if only to clear its sums.
        accumulate = key > first_key
        for query in range(0, queries, PANEL):
            count = min(PANEL, queries - query)
            local = shifted(band, query, key, keys)
            start, stop = keys_seen(local, 0, count)
            if accumulate and start == stop:
                continue
            panel, sums = work.query_panels + query * panel_stride, work.sums + query * sum_stride
            score(key_block, panel, count, k.depth, local, work.scores, PANEL, False, ahead)
            weigh(work.scores, count, local, work.peaks + query, work.totals + query, work.factors)
            mix(
                work.scores, count, local, value_block, v.depth, work.factors, accumulate,
                sums, sum_stride, ahead,
            )  # fmt: skip


@helper
def _finish(work: Workspace, row: int, head: int, queries: int, out: Heads, lse: Pointer) -> None:
    for query in range(0, queries, LANES):
        total = load(work.totals + query)
        store(work.peaks + query, load(work.peaks + query) + log(total))
        store(work.totals + query, where(total == 0, 0, 1 / total))
    for query in range(queries):
        lse[(row + query) * out.heads + head] = work.peaks[query]
        reciprocal = splat(work.totals[query], work.totals)
        sums, results = work.sums + query * whole_vectors(out.depth), locate(out, row + query, head)
        for column in range(0, out.depth, LANES):
            # The sums of a query that saw no key may be unwritten.
            result = where(reciprocal == 0, 0, load(sums + column) * reciprocal)
            store_upto(results + column, result, out.depth - column)


@Kernel
def _attend(
    q_start: Pointer, q_row_stride: int, q_head_stride: int,
    k_start: Pointer, k_row_stride: int, k_head_stride: int,
    v_start: Pointer, v_row_stride: int, v_head_stride: int,
    q_offsets: Indices, k_starts: Indices, k_lengths: Indices, costs: Indices,
    items: int, key_total: int, heads: int, kv_heads: int, depth: int, value_depth: int,
    scale: float, left: int, right: int, top_left: bool,
    out_start: Pointer, lse: Pointer, scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    q = Heads(q_start, q_row_stride, q_head_stride, heads, depth)
    k = Heads(k_start, k_row_stride, k_head_stride, kv_heads, depth)
    v = Heads(v_start, v_row_stride, v_head_stride, kv_heads, value_depth)
    out = Heads(out_start, heads * value_depth, value_depth, heads, value_depth)
    work = _lay_out(scratch, depth, value_depth)
    ahead = look_ahead(q, k, v, out, local_array(costs, STATE_SIZE))
    group = heads // kv_heads
    first_item, item_stop = own_items(costs, items, part, parts)
    for item in range(first_item, item_stop):
        first_row, length = q_offsets[item], q_offsets[item + 1] - q_offsets[item]
        first_key, keys = k_starts[item], k_lengths[item]
        blocks = (length + QUERY_BLOCK - 1) // QUERY_BLOCK
        first_unit, unit_stop = own_units(costs, items, item, heads * blocks, part, parts)
        for unit in range(first_unit, unit_stop):
            head, query = unit // blocks, unit % blocks * QUERY_BLOCK
            row, queries = first_row + query, min(QUERY_BLOCK, length - query)
            aim_past(ahead, first_row, length, first_key, keys, head, query, queries)
            band = shifted(item_band(length, keys, left, right, top_left), query, 0, keys)
            _begin(q, row, head, queries, splat(scale, scratch, SCALAR), work)
            _sum_values(k, v, key_total, first_key, head // group, queries, band, work, ahead)
            _finish(work, row, head, queries, out, lse)
    return 0
