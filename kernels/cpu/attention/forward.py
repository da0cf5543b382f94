"""Flash attention over a ragged batch.

The unit of work is one head of up to QUERY_BLOCK queries of one item. It goes through the keys it
sees a block at a time, so the scratch memory does not depend on any length. Inputs are read through
their strides, and converted, as they are packed. If there are few queries, keys and values are read
in place instead, and `split_kv.py` shares them among threads. Paged keys are packed page by page.
"""

import math
from typing import NamedTuple

from ..common.codegen import Pointer
from ..common.compiler import Kernel, helper
from ..common.launch import own_items, own_units
from ..common.target import LANES
from ..common.tiles import (
    PANEL,
    SHORT_TILE,
    TALLEST_TILE,
    Matrix,
    pack,
    pack_transposed,
    rows_from,
    whole_panels,
)
from ..common.vectors import load, splat, store, store_upto, where, whole_vectors
from .batch import Batch, Item, Operands, Place, following, item_of, moved
from .block import (
    KEY_BLOCK,
    KEY_PADDING,
    KEY_ROOM,
    Band,
    finish_softmax,
    key_stride,
    keys_seen,
    online_softmax,
    score,
    shifted,
    weigh_values,
)
from .paged import PageTable, translate
from .prefetch import Prefetcher, enqueue, locate, new_prefetcher
from .scoring import ScoreMods, adjust_panel, drop_panel
from .skipping import shown_span
from .split_kv import (
    SHORTEST_SPLIT,
    Partials,
    num_splits,
    split_keys,
    write_partials,
)

QUERY_BLOCK = 384 // PANEL * PANEL
# With so few queries, each value is read too seldom to repay packing it.
FEW_QUERIES = PANEL


class Params(NamedTuple):
    """`AttentionParams` as the kernel takes it. A variant has no code for a field that is None."""

    operands: Operands
    batch: Batch
    mods: ScoreMods | None
    page_table: PageTable | None
    partials: Partials
    key_rows: int
    query_room: int
    """The most queries in a unit of work, in whole panels."""


class Workspace(NamedTuple):
    scores: Pointer
    rescale: Pointer
    row_max: Pointer
    row_sum: Pointer
    keys: Pointer
    query_panels: Pointer
    value_panels: Pointer
    acc: Pointer


def workspace_size(rows: int, dim: int, value_dim: int) -> int:
    """The elements that `_lay_out` needs, or a few more."""
    fixed = KEY_ROOM * (PANEL + dim + KEY_PADDING) + 2 * PANEL + 2 * QUERY_BLOCK
    return fixed + rows * (dim + LANES) + (KEY_ROOM + rows) * (value_dim + PANEL)


@helper
def _lay_out(scratch: Pointer, rows: int, dim: int, value_dim: int) -> Workspace:
    rescale = scratch + KEY_ROOM * PANEL
    row_max = rescale + 2 * PANEL
    row_sum = row_max + QUERY_BLOCK
    keys = row_sum + QUERY_BLOCK
    query_panels = keys + KEY_ROOM * key_stride(dim)
    value_panels = query_panels + rows * whole_vectors(dim)
    acc = value_panels + KEY_BLOCK * whole_panels(value_dim)
    return Workspace(scratch, rescale, row_max, row_sum, keys, query_panels, value_panels, acc)


@helper
def _finish(
    row_sum: Pointer, row_max: Pointer, acc: Pointer, row: int, head: int, queries: int, a: Operands
) -> None:
    out = a.out
    for query in range(queries if a.refine else 0):
        row_max[query] -= a.lse[(row + query) * out.heads + head]
    finish_softmax(row_max, row_sum, queries)
    for query in range(queries):
        a.lse[(row + query) * out.heads + head] = row_max[query]
        reciprocal = splat(row_sum[query], row_sum)
        source, results = acc + query * whole_vectors(out.dim), locate(out, row + query, head)
        for column in range(0, out.dim, LANES):
            # The accumulator of a query that saw no key may be NaN.
            result = where(reciprocal == 0, 0, load(source + column) * reciprocal)
            store_upto(results + column, result, out.dim - column)


@helper
def _pack_keys(
    params: Params, row: int, head: int, keys: int, queries: int, work: Workspace
) -> tuple[Matrix, Matrix]:
    """Pack a block of keys and values, a page at a time. Without pages the loop runs once."""
    k, v, done = params.operands.k, params.operands.v, 0
    stride = key_stride(k.dim)
    while True:
        first, count = translate(params.page_table, row + done, keys - done)
        # Tiles read whole vectors of values, and may read rows past the last key. One short tile
        # has too little work to hide its strided reads of values.
        has_room = first + keys + TALLEST_TILE <= params.key_rows
        keys_in_place = count == keys and queries <= 2 * PANEL and has_room
        values_in_place = count == keys and SHORT_TILE < queries <= FEW_QUERIES
        key_block = pack(
            locate(k, first, head), k.row_stride, count, k.dim, keys_in_place,
            work.keys + done * stride, stride, PANEL,
        )  # fmt: skip
        value_block = pack(
            locate(v, first, head), v.row_stride, count, v.dim,
            values_in_place and v.dim % LANES == 0,
            work.value_panels + done * PANEL, PANEL, KEY_BLOCK * PANEL,
        )  # fmt: skip
        if done + count == keys:
            return rows_from(key_block, -done), rows_from(value_block, -done)
        done += count


@helper
def _enqueue_keys(
    page_table: PageTable | None, a: Operands, item: Item, row: int, head: int, keys: int,
    ahead: Prefetcher,
) -> None:  # fmt: skip
    if page_table is not None:  # `row` is a guess, and the table ends with the item's last page.
        keys = min(keys, item.key_row + item.band.keys - row)
    while keys > 0:
        first, count = translate(page_table, row, keys)
        enqueue(ahead, a.k, first, head, count)
        enqueue(ahead, a.v, first, head, count)
        row, keys = row + count, keys - count


@helper
def _attend_block(
    params: Params, item: Item, here: Place, queries: int, band: Band, after: Place,
    work: Workspace, ahead: Prefetcher, is_whole: bool,
) -> None:  # fmt: skip
    """Each panel of queries is packed for the first keys it sees, and finished after the last.

    For one split of the keys, `is_whole` is False, and the unfinished results stay in `work`.
    """
    a = params.operands
    panel_stride, acc_stride = whole_vectors(a.q.dim), whole_vectors(a.v.dim)
    first_key, key_stop = keys_seen(band, 0, queries)
    last_key = max(key_stop - 1, first_key)  # Queries that see no key take one turn all the same.
    for key in range(first_key, last_key + 1, KEY_BLOCK):
        keys, is_last = min(KEY_BLOCK, key_stop - key), key + KEY_BLOCK > last_key
        next_key, next_head = here.key_row + key + keys, here.kv_head
        skipped, shown = shown_span(params.mods, item, moved(here, 0, key), queries, keys)
        block = moved(here, 0, key + skipped)
        key_block, value_block = _pack_keys(
            params, block.key_row, here.kv_head, shown, queries, work
        )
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
            offset, width = shown_span(params.mods, item, moved(block, query, 0), count, shown)
            if width == 0 and not begins and not ends:
                continue
            corner = moved(block, query, offset)
            row, local = corner.row, shifted(band, query, key + skipped + offset, width)
            panel, acc = work.query_panels + query * panel_stride, work.acc + query * acc_stride
            row_max, row_sum = work.row_max + query, work.row_sum + query
            if begins:
                rows = locate(a.q, row, here.head)
                pack_transposed(rows, a.q.row_stride, count, a.q.dim, a.scale, panel)
                store(row_max, splat(-math.inf, row_max, PANEL))
                store(row_sum, splat(0, row_sum, PANEL))
                enqueue(ahead, a.q, row + count, here.head, min(PANEL, queries - query - count))
            if ends:
                enqueue(ahead, a.out, row, here.head, count)
            if is_last and query + count == queries:
                enqueue(ahead, a.q, after.row, after.head, PANEL)
            own_keys, own_values = rows_from(key_block, offset), rows_from(value_block, offset)
            score(own_keys, panel, count, a.q.dim, local, work.scores, PANEL, False, ahead)
            adjust_panel(params.mods, item, corner, count, local, work.scores)
            online_softmax(work.scores, count, local, row_max, row_sum, work.rescale)
            drop_panel(params.mods, item, corner, count, local, work.scores)
            share = next_keys * count // (queries - query)
            _enqueue_keys(params.page_table, a, item, next_key, next_head, share, ahead)
            next_key, next_keys = next_key + share, next_keys - share
            weigh_values(
                work.scores, (0, count), local, own_values, a.v.dim,
                Matrix(acc, acc_stride, PANEL), not begins, work.rescale, ahead,
            )  # fmt: skip
            if ends:
                _finish(row_sum, row_max, acc, row, here.head, count, a)


@Kernel
def attend(params: Params, scratch: Pointer, part: int, parts: int) -> int:
    a, batch, partials = params.operands, params.batch, params.partials
    work, ahead = _lay_out(scratch, params.query_room, a.q.dim, a.v.dim), new_prefetcher()
    heads, group = a.q.heads, a.q.heads // a.k.heads  # With GQA, a group shares one kv head.
    first_item, item_stop = own_items(batch.costs, batch.items, part, parts)
    for number in range(first_item, item_stop):
        item = item_of(batch, number)
        length, band = item.queries, item.band
        blocks = (length + QUERY_BLOCK - 1) // QUERY_BLOCK
        splits = 1 if params.mods is None else num_splits(length, heads, band, SHORTEST_SPLIT)
        units = heads * blocks * splits
        first_unit, unit_stop = own_units(batch.costs, batch.items, number, units, part, parts)
        for unit in range(first_unit, unit_stop):
            head, query = unit // blocks, unit % blocks * QUERY_BLOCK
            split, key, own_keys = 0, 0, band.keys
            if splits > 1:  # There is one block. Heads come in turn, since they share cache lines.
                split, head = unit // heads, unit % heads
                key, own_keys = split_keys(length, band, split, splits)
            start = Place(item.row, head, item.key_row + key, head // group)
            queries, own_band = min(QUERY_BLOCK, length - query), shifted(band, 0, key, own_keys)
            _attend_block(
                params, item, Place(item.row + query, head, start.key_row, start.kv_head), queries,
                shifted(own_band, query, 0, own_keys),
                following(start, length, own_band, query + queries, heads, group), work, ahead,
                splits == 1,
            )  # fmt: skip
            if splits > 1:
                write_partials(
                    work.acc, work.row_max, work.row_sum, queries, a.v.dim, partials.values,
                    partials.offsets[number] + head * splits + split, heads * splits,
                )  # fmt: skip
    return 0
