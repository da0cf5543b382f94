"""The gradients of neighborhood attention, by the formulas of `../gradients.py`.

Neighbouring halos overlap, so a strip writes only its own rows. One launch over strips of queries
gives d_q, and a second over strips of keys gives d_k and d_v. Both compute the weights, but no sum
is shared between threads, or needs a float32 copy of a half.

The two are one kernel. A strip's *own* rows are lanes, and the *other* rows are its halo's. Each
has two *sides*: q or k, whose product is the scores, and d_out or v, whose product is `d_scores`.
"""

from typing import NamedTuple

from ....host_memory import allocate
from ....interface import Array, NeighborhoodParams
from ...common.codegen import Pointer
from ...common.compiler import Kernel, helper, memories_of
from ...common.target import LANES
from ...common.tiles import PANEL, Matrix, rows_from, unpack
from ...common.vectors import dot, load, splat, store
from ..batch import as_heads
from ..block import score
from ..pair import KEY_BLOCK, SCORE_SIZE, SCORE_STRIDE, derive_softmax, sum_by_query
from ..prefetch import Heads, Prefetcher
from ..row_stats import RowStats, remainders_of, set_stats, stats_at, stats_from
from .forward import neighborhood
from .strip import (
    STRIP_ROOM,
    Box,
    Strip,
    Tables,
    gather,
    gather_transposed,
    halo_seen,
    lay_out_tables,
    mask_unseen,
    open_band,
    tables_size,
    visit,
    write_row,
)
from .walk import Layout, for_each_unit, launch_strips


def neighborhood_backward(
    params: NeighborhoodParams, out: Array, lse: Array, d_out: Array, d_q: Array, d_k: Array,
    d_v: Array,
) -> None:  # fmt: skip
    if lse.size == 0:
        d_k[...] = d_v[...] = 0
        return
    # The first launch leaves the deltas for the second.
    stats = RowStats(lse, remainders_of(lse, neighborhood, params), allocate(lse.shape, lse.dtype))
    queries, keys = tuple(as_heads(params.q, d_out)), tuple(as_heads(params.k, params.v))
    shared = (*as_heads(out), stats, params.scale)
    memory, plain = memories_of(out.dtype)
    launch_strips(
        _backward.variant(*[memory] * 7, *[plain] * 4), params, _workspace_size, 2,
        (queries, keys, tuple(as_heads(d_q, d_v)), *shared, False),
        (keys, queries, tuple(as_heads(d_k, d_v)), *shared, True),
    )  # fmt: skip


class Operands(NamedTuple):
    own: tuple[Heads, Heads]
    other: tuple[Heads, Heads]
    results: tuple[Heads, Heads]
    """The gradients of `own`. That of d_out does not exist."""
    out: Heads
    stats: RowStats
    scale: float
    by_key: bool


class Side(NamedTuple):
    scores: Pointer
    columns: Pointer
    """A patch of own rows, transposed."""
    others: Matrix
    sums: Matrix
    """The gradients of the strip's rows."""


class Workspace(NamedTuple):
    sides: tuple[Side, Side]
    stats: RowStats
    """Of the lanes if those are queries, and otherwise zeros."""
    halo_stats: RowStats
    staging: Matrix
    tables: Tables


def _workspace_size(room: int, width: int) -> int:
    sides = 2 * (SCORE_SIZE + (PANEL + room + STRIP_ROOM) * width)
    return sides + 3 * (PANEL + room) + PANEL * width + tables_size(room)


@helper
def _lay_out(scratch: Pointer, room: int, width: int) -> Workspace:
    columns = scratch + 2 * SCORE_SIZE
    others = Matrix(columns + 2 * PANEL * width, width, PANEL)
    sums = rows_from(others, 2 * room)
    staging = rows_from(sums, 2 * STRIP_ROOM)
    stats = rows_from(staging, PANEL).start
    second = Side(
        scratch + SCORE_SIZE, columns + PANEL * width, rows_from(others, room),
        rows_from(sums, STRIP_ROOM),
    )  # fmt: skip
    halo_stats = stats + 3 * PANEL
    for place in range(0, 3 * PANEL, PANEL):
        store(stats + place, splat(0, stats, PANEL))
    return Workspace(
        (Side(scratch, columns, others, sums), second), stats_at(stats, PANEL),
        stats_at(halo_stats, room), staging, lay_out_tables(halo_stats + 3 * room, room),
    )  # fmt: skip


@helper
def _pack_halo(a: Operands, halo: Box, start: int, stop: int, head: int, work: Workspace) -> None:
    for side in range(2):
        target = rows_from(work.sides[side].others, start)
        gather(a.other[side], head, halo, start, stop - start, target)
    if a.by_key:
        # It is always q that is scaled, so that scores have the very bits that `lse` came from.
        q = rows_from(work.sides[0].others, start)
        unpack(q, stop - start, a.other[0].dim, a.scale, q.start, q.row_stride, 0)
        for place in range(start, stop):
            given = stats_from(a.stats, halo.rows[place] * a.out.heads + head)
            set_stats(work.halo_stats, place, given.lse[0], given.remainders[0], given.deltas[0])


@helper
def _pack_patch(a: Operands, box: Box, own: int, count: int, head: int, work: Workspace) -> None:
    for side in range(2):
        scale = a.scale if side == 0 and not a.by_key else 1.0
        columns = work.sides[side].columns
        gather_transposed(a.own[side], head, box, own, count, scale, work.staging, columns)
    if not a.by_key:
        for place in range(count):
            d_out = rows_from(work.staging, place).start  # d_out was the last to be staged.
            delta = dot(visit(a.out, head, box, own + place), d_out, a.out.dim)
            given = stats_from(a.stats, box.rows[own + place] * a.out.heads + head)
            given.deltas[0] = delta
            set_stats(work.stats, place, given.lse[0], given.remainders[0], delta)


@helper
def _subtract_stats(
    scores: Pointer, d_scores: Pointer, lanes: int, stats: RowStats, rows: int
) -> None:
    """Subtract the stats of queries that are rows. `derive_softmax` only does so for lanes."""
    for lane in range(0, lanes, LANES):
        for row in range(rows):
            place = row * SCORE_STRIDE + lane
            store(scores + place, (load(scores + place) - stats.lse[row]) - stats.remainders[row])
            store(d_scores + place, load(d_scores + place) - stats.deltas[row])


@helper
def _add_patch(
    a: Operands, strip: Strip, own: int, count: int, fresh: bool, work: Workspace, ahead: Prefetcher
) -> None:
    """Add what the halo gives a patch to its sums. If `fresh`, write it instead."""
    weights, d_scores = work.sides[0].scores, work.sides[1].scores
    start, stop = halo_seen(strip, own, count)
    for other in range(start, stop, KEY_BLOCK):
        band = open_band(min(KEY_BLOCK, stop - other))
        for side in range(2):
            buffers = work.sides[side]
            score(
                rows_from(buffers.others, other), buffers.columns, count, a.own[side].dim, band,
                buffers.scores, SCORE_STRIDE, False, ahead,
            )  # fmt: skip
        if a.by_key:
            _subtract_stats(weights, d_scores, count, stats_from(work.halo_stats, other), band.keys)
        mask_unseen(weights, SCORE_STRIDE, strip, own, count, other, band.keys)
        derive_softmax(weights, d_scores, count, band, work.stats)
        for side in range(1 + a.by_key):
            buffers = work.sides[side]
            sum_by_query(
                weights if side else d_scores, (0, count), band, rows_from(buffers.others, other),
                a.own[side].dim, rows_from(buffers.sums, own), other > start or not fresh, None,
                ahead,
            )  # fmt: skip


@helper
def _write_patch(a: Operands, box: Box, own: int, count: int, head: int, work: Workspace) -> None:
    scale = 1.0 if a.by_key else a.scale
    for side in range(1 + a.by_key):
        sums, target = work.sides[side].sums, a.results[side]
        for place in range(own, own + count):
            write_row(rows_from(sums, place), scale, target, head, box, place)


@helper
def _differentiate_strip(
    a: Operands, strip: Strip, kv_head: int, work: Workspace, ahead: Prefetcher
) -> None:
    """A key's gradient sums over the group's query heads, each of which has a halo of its own."""
    group, packed = a.out.heads // a.results[1].heads, 0
    for member in range(group):
        head = kv_head * group + member
        own_head, other_head = (kv_head, head) if a.by_key else (head, kv_head)
        packed = 0 if a.by_key else packed
        for own in range(0, strip.own.size, strip.patch):
            count = min(strip.patch, strip.own.size - own)
            stop = max(halo_seen(strip, own, count)[1], packed)
            _pack_halo(a, strip.halo, packed, stop, other_head, work)
            packed = stop
            _pack_patch(a, strip.own, own, count, own_head, work)
            _add_patch(a, strip, own, count, member == 0 or not a.by_key, work, ahead)
            if member == group - 1 or not a.by_key:
                _write_patch(a, strip.own, own, count, own_head, work)


_walk = for_each_unit(_lay_out, _differentiate_strip)


@Kernel
def _backward(a: Operands, layout: Layout, scratch: Pointer, part: int, parts: int) -> int:
    return _walk(a, layout, a.by_key, scratch, part, parts)
