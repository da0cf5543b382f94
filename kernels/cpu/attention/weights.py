"""The weights of attention, from its lse.

No weight depends on another, so the unit of work is a tile of queries and keys. It takes all heads,
which are neighbours in the result.
"""

import math
from typing import NamedTuple

from ...interface import Array, AttentionParams, PerPair, Scoring
from ..common.codegen import Pointer
from ..common.compiler import Kernel, helper, memories_of
from ..common.elementary import exp
from ..common.launch import launch, own_items, own_units
from ..common.target import LANES
from ..common.tiles import PANEL, pack_transposed
from ..common.vectors import cast_like, four_times, load, load_rows, local_array, store_rows, where
from .batch import UNBOUNDED, Batch, Item, Place, as_heads, batch_of, item_of, total_costs
from .block import (
    KEY_BLOCK,
    KEY_PADDING,
    KEY_ROOM,
    Band,
    key_stride,
    keys_seen,
    mask_band,
    pack_keys,
    score,
    shifted,
)
from .launch import attention
from .prefetch import Heads, locate, new_prefetcher
from .row_stats import remainders_of
from .scoring import COLUMN_SIZE, ScoreMods, adjust, column_of, dropout_factors, mods_of, multiply
from .tables import deliver

QUERY_BLOCK = 64  # A whole number of panels on every target.


class Params(NamedTuple):
    q: Heads
    k: Heads
    lse: Pointer
    remainders: Pointer
    scale: float
    batch: Batch
    mods: ScoreMods


def attention_weights(params: AttentionParams, lse: Array, pair_offsets: Array, out: Array) -> None:
    if out.size == 0:
        return
    batch, (_, heads, dim) = batch_of(params), params.q.shape
    if min(batch.left, batch.right) < UNBOUNDED:
        out.fill(0)  # The kernel skips what is outside the band.
    remainders = remainders_of(lse, attention, params._replace(scoring=params.scoring or Scoring()))
    mods = mods_of(params.scoring, lse, PerPair(out, pair_offsets, True, True))
    memory, plain = memories_of(params.q.dtype)
    launch(
        _weights.variant(memory, memory, *[plain] * 3),
        total_costs.variant()(batch) * heads * (dim + 32) * lse.itemsize // 16,
        Params._make((*as_heads(params.q, params.k), lse, remainders, params.scale, batch, mods)),
        scratch=(KEY_ROOM * (PANEL + dim + KEY_PADDING) + (dim + LANES) * PANEL) * lse.itemsize,
    )


@helper
def _write_panel(
    params: Params, item: Item, corner: Place, queries: int, band: Band, scores: Pointer
) -> None:
    mods, buffer = params.mods, local_array(scores, COLUMN_SIZE)
    shifts, remainders = local_array(scores, LANES), local_array(scores, LANES)
    for lane in range(0, queries, LANES):
        column, weights = column_of(item, corner, lane, queries, band), scores + lane
        adjust(mods, item, column, weights, PANEL, buffer)
        mask_band(weights, PANEL, column.start, column.stop, lane, band)
        for query in range(LANES):
            index = (corner.row + min(lane + query, queries - 1)) * params.q.heads + corner.head
            shifts[query], remainders[query] = params.lse[index], params.remainders[index]
        shift, remainder = four_times(load(shifts)), four_times(load(remainders))
        for key in range(column.start, column.stop, 4):
            final = load_rows(weights + key * PANEL, PANEL)
            shares = where(final == -math.inf, 0, exp((final - shift) - remainder))
            store_rows(weights + key * PANEL, PANEL, shares)
        if mods.dropout.threshold:
            multiply(column, weights, PANEL, dropout_factors(mods.dropout, column, buffer))
        deliver(
            weights, PANEL, mods.derived, cast_like(mods.derived.values, params.q.start), column
        )


@Kernel
def _weights(params: Params, scratch: Pointer, part: int, parts: int) -> int:
    q, k, batch, group = params.q, params.k, params.batch, params.q.heads // params.k.heads
    scores, key_rows = scratch, scratch + KEY_ROOM * PANEL
    panel, ahead = key_rows + KEY_ROOM * key_stride(k.dim), new_prefetcher()
    first_item, item_stop = own_items(batch.costs, batch.items, part, parts)
    for number in range(first_item, item_stop):
        item = item_of(batch, number)
        row, queries, band, keys = item.row, item.queries, item.band, item.band.keys
        key_blocks = (keys + KEY_BLOCK - 1) // KEY_BLOCK
        units = (queries + QUERY_BLOCK - 1) // QUERY_BLOCK * key_blocks
        first_unit, unit_stop = own_units(batch.costs, batch.items, number, units, part, parts)
        for unit in range(first_unit, unit_stop):
            first, key = unit // key_blocks * QUERY_BLOCK, unit % key_blocks * KEY_BLOCK
            stop, width = min(first + QUERY_BLOCK, queries), min(KEY_BLOCK, keys - key)
            first_seen, seen_stop = keys_seen(shifted(band, 0, key, width), first, stop)
            if first_seen == seen_stop:
                continue
            for kv_head in range(k.heads):
                block = pack_keys(k, item.key_row + key, kv_head, width, key_rows)
                for head in range(kv_head * group, (kv_head + 1) * group):
                    for query in range(first, stop, PANEL):
                        count, local = min(PANEL, stop - query), shifted(band, query, key, width)
                        source = locate(q, row + query, head)
                        pack_transposed(source, q.row_stride, count, q.dim, params.scale, panel)
                        score(block, panel, count, q.dim, local, scores, PANEL, False, ahead)
                        corner = Place(row + query, head, item.key_row + key, kv_head)
                        _write_panel(params, item, corner, count, local, scores)
    return 0
