"""Attention for the items that are decoding: a few queries against a cache of keys.

There is little to compute for each key, so the aim is to read memory once and at full speed. The
unit of work is one split of an item's keys, for a *chunk* of neighbouring kv heads and all the
query heads that read them. Nothing is packed but the queries. Each block of keys is reached through
a list of its rows, so pages cost nothing.
"""

import math
from typing import Any, NamedTuple

from ....interface import Array, AttentionParams
from ...common.codegen import Pointer
from ...common.compiler import Indices, Kernel, helper, memories_of
from ...common.elementary import log
from ...common.launch import launch, own_items, own_units
from ...common.target import LANES
from ...common.vectors import copy, load, local_array, splat, store, sum_lanes, where
from ..batch import Batch, Item, Operands, item_of
from ..block import keys_seen, shifted
from ..mask_map import SHOWS, first_with, rows_of
from ..paged import NO_PAGES, PageTable, page_table_of, translate
from ..plan import Plan, decoding_splits
from ..prefetch import locate
from ..scoring import ScoreMods
from ..split_kv import Partials, split_keys
from ..tables import Column
from .lookahead import KEY_BLOCK, ROWS, Lookahead, aim, fetch_round, new_lookahead, new_rows
from .softmax import RUN, adjust_row, first_lane, softmax_row
from .tiles import MOST_READERS, SCORED_KEYS, WEIGHED_KEYS, score_tile, strip_width, weigh_tile

# This block and the next should fit in the first-level cache. Reading them back from the second
# would take up the few misses that a core can have in flight, which the prefetches need.
BLOCK_BYTES = 1 << 14
# With more readers of a kv head than this, arithmetic is the limit, and long blocks save some.
FEW_READERS = 16


class Params(NamedTuple):
    """Every field is read at run time, so each dtype has only one variant."""

    operands: Operands
    batch: Batch
    costs: Indices
    together: int
    """The kv heads in a chunk."""
    mods: ScoreMods
    page_table: PageTable
    partials: Partials
    block: int


def decode(
    params: AttentionParams, operands: tuple[Any, ...], batch: Batch, plan: Plan, mods: ScoreMods,
    partials: Partials, lse: Array,
) -> None:  # fmt: skip
    """Write the results of the items that are decoding, or the partials of those that are split."""
    q, k, together = params.q, params.k, plan.kv_heads
    features = q.shape[2] + params.v.shape[2]
    block = min(BLOCK_BYTES // (together * features * k.itemsize) & -RUN or RUN, KEY_BLOCK)
    page_table = NO_PAGES if params.page_table is None else page_table_of(params)
    readers = plan.most_queries * together * q.shape[1] // k.shape[1]
    memory, plain = memories_of(q.dtype)
    launch(
        _decode.variant(memory, memory, memory, memory, plain, plain, plain),
        plan.decoding_cost * k.shape[1] * features * lse.itemsize // 8,
        Params._make((operands, batch, plan.tables, together, mods, page_table, partials, block)),
        scratch=(readers * (features + 2 * LANES) + MOST_READERS * KEY_BLOCK) * lse.itemsize,
    )


class Unit(NamedTuple):
    """The keys from `start` to `stop` of an item, for `kv_heads` heads from `kv_head` on."""

    key_row: int
    start: int
    stop: int
    kv_head: int
    kv_heads: int


class Workspace(NamedTuple):
    """`queries` and `states` have a row for each reader, in the order of heads, then queries."""

    scores: Pointer
    rescale: Pointer
    queries: Pointer
    states: Pointer


@helper
def _unit_of(item: Item, kv_heads: int, together: int, unit: int) -> Unit:
    """Chunks come in turn within a split, since they are neighbours in memory."""
    chunks = (kv_heads + together - 1) // together
    start, keys = split_keys(item.queries, item.band, unit // chunks, decoding_splits(item, chunks))
    kv_head = unit % chunks * together
    return Unit(item.key_row, start, start + keys, kv_head, min(together, kv_heads - kv_head))


@helper
def _list_rows(page_table: PageTable, row: int, keys: int, rows: Indices) -> None:
    """List the real rows of some keys. The last is repeated to fill a tile."""
    done = 0
    while done < keys:
        first, count = row + done, keys - done
        if page_table.page_size:
            first, count = translate(page_table, first, count)
        for place in range(count):
            rows[done + place] = first + place
        done += count
    for place in range(keys, (keys + SCORED_KEYS - 1) & -SCORED_KEYS):
        rows[place] = rows[keys - 1]


@helper
def _begin(a: Operands, item: Item, head: int, heads: int, work: Workspace) -> None:
    query, state = work.queries, work.states
    for own in range(head, head + heads):
        for row in range(item.row, item.row + item.queries):
            source = locate(a.q, row, own)
            for column in range(0, a.q.dim, LANES):
                store(query + column, load(source + column) * a.scale)
            for column in range(0, a.v.dim + 2 * LANES, LANES):
                store(state + column, splat(-math.inf if column == a.v.dim else 0.0, state))
            query, state = query + a.q.dim, state + (a.v.dim + 2 * LANES)


@helper
def _add_block(
    a: Operands, mods: ScoreMods, item: Item, unit: Unit, key: int, keys: int, rows: Indices,
    work: Workspace, ahead: Lookahead,
) -> None:  # fmt: skip
    k, v, band = a.k, a.v, shifted(item.band, 0, key, keys)
    group, size = a.q.heads // k.heads, v.dim + 2 * LANES
    reader, head, query = 0, unit.kv_head * group, 0
    for kv_head in range(unit.kv_head, unit.kv_head + unit.kv_heads):
        reader_stop = reader + group * item.queries
        while reader < reader_stop:
            readers = min(MOST_READERS, reader_stop - reader)
            queries, states = work.queries + reader * k.dim, work.states + reader * size
            for first in range(0, keys, SCORED_KEYS):
                fetch_round(ahead)
                score_tile(
                    readers, queries, k.dim, locate(k, 0, kv_head), k.row_stride, rows + first,
                    work.scores + first,
                )  # fmt: skip
            for own in range(readers):
                fetch_round(ahead)
                scores = work.scores + own * KEY_BLOCK
                start, stop = keys_seen(band, query, query + 1)
                column = Column(item.number, item.band.keys, head, query, 1, key, start, stop)
                adjust_row(mods, item, column, scores)
                row_max = states + (own * size + v.dim)
                work.rescale[own] = softmax_row(scores, start, stop, keys, row_max)
                head, query = (head, query + 1) if query + 1 < item.queries else (head + 1, 0)
            done = 0
            while done < v.dim:
                done += weigh_tile(
                    readers, work.scores, keys, locate(v, 0, kv_head) + done, v.row_stride, rows,
                    v.dim - done, states + done, size, work.rescale, ahead,
                )  # fmt: skip
            reader += readers


@helper
def _rounds(a: Operands, readers: int, keys: int) -> int:
    """About how many rounds of prefetches `_add_block` issues for the readers of one kv head."""
    tiles = (readers + MOST_READERS - 1) // MOST_READERS
    strips: int = a.v.dim // strip_width(readers, a.lse)
    return readers + tiles * (keys // SCORED_KEYS + strips * (keys // WEIGHED_KEYS))


@helper
def _finish(
    a: Operands, partials: Partials, item: Item, head: int, heads: int, split: int, splits: int,
    state: Pointer,
) -> None:  # fmt: skip
    size = a.v.dim + 2 * LANES
    for own in range(head, head + heads):
        for query in range(item.queries):
            row, row_sum = item.row + query, splat(sum_lanes(load(state + (size - LANES))), state)
            if splits > 1:
                store(state + (size - LANES), row_sum)
                place = partials.offsets[item.number] + (query * a.q.heads + own) * splits + split
                copy(partials.values + place * size, state, size)
            else:
                a.lse[row * a.q.heads + own] = state[a.v.dim] + first_lane(log(row_sum))
                out, reciprocal = locate(a.out, row, own), where(row_sum == 0, 0, 1 / row_sum)
                for column in range(0, a.v.dim, LANES):
                    store(out + column, load(state + column) * reciprocal)
            state += size


@Kernel
def _decode(params: Params, scratch: Pointer, part: int, parts: int) -> int:
    a, batch, costs = params.operands, params.batch, params.costs
    group, together = a.q.heads // a.k.heads, params.together
    chunks = (a.k.heads + together - 1) // together
    ahead, rows, rescale = new_lookahead(), new_rows(), local_array(scratch, MOST_READERS)
    queries = scratch + MOST_READERS * KEY_BLOCK
    first_item, item_stop = own_items(costs, batch.items, part, parts)
    for number in range(first_item, item_stop):
        item = item_of(batch, number)
        splits, readers = decoding_splits(item, chunks), group * item.queries
        units, block = chunks * splits, params.block if readers <= FEW_READERS else KEY_BLOCK
        first_unit, unit_stop = own_units(costs, batch.items, number, units, part, parts)
        states = queries + together * readers * a.q.dim
        work = Workspace(scratch, rescale, queries, states)
        cells = rows_of(params.mods.mask_map, number, item.band.keys, 0, item.queries)
        for index in range(first_unit, unit_stop):
            unit = _unit_of(item, a.k.heads, together, index)
            # The last block prefetches the first of the next unit, which may be the next item's.
            is_last = index + 1 == units
            next_item = item_of(batch, min(number + is_last, batch.items - 1))
            after = _unit_of(next_item, a.k.heads, together, 0 if is_last else index + 1)
            head, heads = unit.kv_head * group, unit.kv_heads * group
            _begin(a, item, head, heads, work)
            key, keys = unit.start, 0  # The first turn only lists the first block.
            while key < unit.stop:
                copy(rows, ahead + ROWS, KEY_BLOCK)
                next_key = first_with(cells, SHOWS, key + keys, unit.stop)
                upcoming, start = (unit, next_key) if next_key < unit.stop else (after, after.start)
                next_keys = min(block, upcoming.stop - start)
                _list_rows(params.page_table, upcoming.key_row + start, next_keys, ahead + ROWS)
                rounds = unit.kv_heads * _rounds(a, readers, keys)
                aim(ahead, a.k, a.v, upcoming.kv_head, upcoming.kv_heads, next_keys, rounds)
                if keys:
                    _add_block(a, params.mods, item, unit, key, keys, rows, work, ahead)
                key, keys = next_key, next_keys
            _finish(a, params.partials, item, head, heads, index // chunks, splits, states)
    return 0
