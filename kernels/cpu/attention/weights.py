"""The weights of attention, from its lse.

No weight depends on another, so the unit of work is a tile of queries and keys. It takes all heads,
which are neighbours in the result.
"""

import math

from ...interface import Array, AttentionParams, PerPair, Scoring
from ..common.codegen import Memory, Pointer
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.elementary import exp
from ..common.launch import launch
from ..common.target import LANES
from ..common.tiles import PANEL, pack, pack_transposed
from ..common.vectors import four_times, load, load_rows, local_array, store_rows, where
from .batch import (
    UNBOUNDED,
    Place,
    as_heads,
    estimate,
    item_band,
    own_items,
    own_units,
    reach,
)
from .block import KEY_BLOCK, KEY_ROOM, KEY_STRIDE, Band, hide, keys_seen, score, shifted
from .forward import band_remainders
from .prefetch import Heads, locate, new_lookahead
from .scoring import (
    COLUMN_SIZE,
    Item,
    Rules,
    adjust,
    column_of,
    draw,
    multiply,
    rules_of,
    scored_item,
)
from .tables import as_numbers, deliver

QUERY_BLOCK = 64  # A whole number of panels on every target.


def attention_weights(params: AttentionParams, lse: Array, pair_offsets: Array, out: Array) -> None:
    q, k, _, q_offsets, k_offsets, _, scale, left, right, top_left, scoring, *_ = params
    scoring = scoring or Scoring()
    if out.size == 0:
        return
    heads, depth, left, right = q.shape[1], q.shape[2], reach(left), reach(right)
    if min(left, right) < UNBOUNDED:
        out.fill(0)  # The kernel skips what is outside the band.
    costs = estimate(q_offsets, params.k_lengths, left + right + 1)
    memory = memory_of(q.dtype)
    plain = Memory(memory.computed, memory.computed)
    remainders = band_remainders(params._replace(scoring=scoring), lse)
    launch(
        _weights.variant(memory, memory, *[plain] * 3),
        int(costs[-1]) * heads * (depth + 32) * lse.itemsize // 16,
        *as_heads(q, k), (lse, remainders),
        rules_of(scoring, lse, PerPair(out, pair_offsets, True, True)),
        q_offsets, k_offsets, costs, len(q_offsets) - 1, scale, left, right, top_left,
        scratch=(KEY_ROOM * (PANEL + KEY_STRIDE) + (depth + LANES) * PANEL) * lse.itemsize,
    )  # fmt: skip


@helper
def _write_panel(
    item: Item, corner: Place, queries: int, band: Band, scores: Pointer,
    lse: tuple[Pointer, Pointer], out: Pointer,
) -> None:  # fmt: skip
    """`lse` comes with its remainders."""
    rules, buffer = item.rules, local_array(scores, COLUMN_SIZE)
    shifts, remainders = local_array(scores, LANES), local_array(scores, LANES)
    for lane in range(0, queries, LANES):
        column, weights = column_of(item, corner, lane, queries, band), scores + lane
        adjust(item, column, weights, PANEL, buffer)
        hide(weights, PANEL, column.start, column.stop, lane, band)
        for query in range(LANES):
            index = (corner.row + min(lane + query, queries - 1)) * rules.heads + corner.head
            shifts[query], remainders[query] = lse[0][index], lse[1][index]
        shift, remainder = four_times(load(shifts)), four_times(load(remainders))
        for key in range(column.start, column.stop, 4):
            final = load_rows(weights + key * PANEL, PANEL)
            shares = where(final == -math.inf, 0, exp((final - shift) - remainder))
            store_rows(weights + key * PANEL, PANEL, shares)
        if rules.threshold:
            multiply(column, weights, PANEL, draw(rules, column, buffer))
        deliver(weights, PANEL, rules.derived, out, column)


@Kernel
def _weights(
    q: Heads, k: Heads, lse: tuple[Pointer, Pointer], rules: Rules, q_offsets: Indices,
    k_offsets: Indices, costs: Indices, items: int, scale: float, left: int, right: int,
    top_left: bool, scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    scores, key_rows = scratch, scratch + KEY_ROOM * PANEL
    panel, ahead = key_rows + KEY_ROOM * KEY_STRIDE, new_lookahead()
    out, group = as_numbers(rules.derived.values, q.start), q.heads // k.heads
    first_item, item_stop = own_items(costs, items, part, parts)
    for number in range(first_item, item_stop):
        row, queries = q_offsets[number], q_offsets[number + 1] - q_offsets[number]
        key_row, keys = k_offsets[number], k_offsets[number + 1] - k_offsets[number]
        band = item_band(queries, keys, left, right, top_left)
        item = scored_item(rules, number, row, queries, key_row, keys, top_left)
        key_blocks = (keys + KEY_BLOCK - 1) // KEY_BLOCK
        units = (queries + QUERY_BLOCK - 1) // QUERY_BLOCK * key_blocks
        first_unit, unit_stop = own_units(costs, items, number, units, part, parts)
        for unit in range(first_unit, unit_stop):
            first, key = unit // key_blocks * QUERY_BLOCK, unit % key_blocks * KEY_BLOCK
            stop, width = min(first + QUERY_BLOCK, queries), min(KEY_BLOCK, keys - key)
            first_seen, seen_stop = keys_seen(shifted(band, 0, key, width), first, stop)
            if first_seen == seen_stop:
                continue
            for kv_head in range(k.heads):
                source = locate(k, key_row + key, kv_head)
                block = pack(
                    source, k.row_stride, width, k.depth, False, key_rows, KEY_STRIDE, PANEL
                )
                for head in range(kv_head * group, (kv_head + 1) * group):
                    for query in range(first, stop, PANEL):
                        count, local = min(PANEL, stop - query), shifted(band, query, key, width)
                        source = locate(q, row + query, head)
                        pack_transposed(source, q.row_stride, count, q.depth, scale, panel)
                        score(block, panel, count, q.depth, local, scores, PANEL, False, ahead)
                        corner = Place(row + query, head, key_row + key, kv_head)
                        _write_panel(item, corner, count, local, scores, lse, out)
    return 0
