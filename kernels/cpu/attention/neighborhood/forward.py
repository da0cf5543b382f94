"""Neighborhood attention over a ragged batch of grids.

The unit of work is one key head of one strip (see `near_plan`). The keys and values of its halo are
packed once, as they come into view. Each patch of queries goes through those that it sees with the
online softmax of `flash_block`.
"""

import math
from typing import NamedTuple

import numpy as np

from ....interface import Array, NeighborhoodParams
from ...common.codegen import Memory, Pointer
from ...common.compiler import Kernel, helper, memory_of
from ...common.launch import launch
from ...common.tiles import PANEL, Matrix
from ...common.vectors import splat, store
from ..batch import as_heads
from ..block import KEY_BLOCK, KEY_ROOM, conclude, mix, score, weigh
from ..prefetch import Heads, Lookahead
from ..remainders import remainders_of
from .plan import Grids, plan
from .strip import (
    Strip,
    Tables,
    gather,
    gather_transposed,
    halo_room,
    halo_seen,
    hide_unseen,
    lay_out_tables,
    open_band,
    row_room,
    rows_from,
    tables_size,
    write_row,
)
from .walk import for_each_unit


def neighborhood(params: NeighborhoodParams, out: Array, lse: Array, refine: bool = False) -> None:
    """`refine` is as in `flash.attention`."""
    q, k, v, offsets, sizes, scale, windows = params
    if lse.size == 0:
        return
    heads, depth, value_depth = q.shape[1], q.shape[2], v.shape[2]
    grids, scores, halo = plan(offsets, sizes, windows)
    room, width = halo_room(halo), row_room(depth, value_depth)
    memory = memory_of(q.dtype)
    plain = Memory(memory.computed, memory.computed)
    launch(
        _attend.variant(*[memory] * 4, plain, plain),
        scores * heads * (depth + value_depth) * lse.itemsize // 16,
        Operands._make([*as_heads(q, k, v, out), lse, scale, refine]), grids, room, width,
        scratch=_workspace_size(room, width) * lse.itemsize,
    )  # fmt: skip


def grid_remainders(params: NeighborhoodParams, lse: Array) -> Array:
    """Those of `flash_remainders`. One feature of the keys stands in for the values."""

    def attend_again(lse: Array) -> None:
        out = np.empty_like(params.q[..., :1], order="C")
        neighborhood(params._replace(v=params.k[..., :1]), out, lse, refine=True)

    return remainders_of(lse, attend_again)


class Operands(NamedTuple):
    q: Heads
    k: Heads
    v: Heads
    out: Heads
    lse: Pointer
    scale: float
    refine: bool


class Workspace(NamedTuple):
    scores: Pointer
    factors: Pointer
    peaks: Pointer
    totals: Pointer
    query_panel: Pointer
    sums: Matrix
    """Before there are any, the queries pass through here."""
    keys: Matrix
    values: Matrix
    tables: Tables


def _workspace_size(room: int, width: int) -> int:
    return (KEY_ROOM + 4) * PANEL + (3 * PANEL + 2 * room) * width + tables_size(room)


@helper
def _lay_out(scratch: Pointer, room: int, width: int) -> Workspace:
    factors = scratch + KEY_ROOM * PANEL
    query_panel = factors + 4 * PANEL
    sums = Matrix(query_panel + PANEL * width, width, PANEL)
    keys = rows_from(sums, 2 * PANEL)
    return Workspace(
        scratch, factors, factors + 2 * PANEL, factors + 3 * PANEL, query_panel, sums,
        keys, rows_from(keys, room), lay_out_tables(rows_from(keys, 2 * room).start, room),
    )  # fmt: skip


@helper
def _attend_patch(
    a: Operands, strip: Strip, query: int, count: int, head: int, work: Workspace, ahead: Lookahead
) -> None:
    gather_transposed(a.q, head, strip.own, query, count, a.scale, work.sums, work.query_panel)
    store(work.peaks, splat(-math.inf, work.peaks, PANEL))
    store(work.totals, splat(0, work.totals, PANEL))
    start, stop = halo_seen(strip, query, count)
    for key in range(start, stop, KEY_BLOCK):
        band = open_band(min(KEY_BLOCK, stop - key))
        keys, values = rows_from(work.keys, key), rows_from(work.values, key)
        score(keys, work.query_panel, count, a.q.depth, band, work.scores, PANEL, False, ahead)
        hide_unseen(work.scores, PANEL, strip, query, count, key, band.keys)
        weigh(work.scores, count, band, work.peaks, work.totals, work.factors)
        mix(
            work.scores, count, band, values, a.v.depth, work.factors, key > start,
            work.sums.start, work.sums.row_stride, ahead,
        )  # fmt: skip
    for place in range(count if a.refine else 0):
        work.peaks[place] -= a.lse[strip.own.rows[query + place] * a.q.heads + head]
    conclude(work.peaks, work.totals, count)
    for place in range(count):
        a.lse[strip.own.rows[query + place] * a.q.heads + head] = work.peaks[place]
        sums = rows_from(work.sums, place)
        write_row(sums, work.totals[place], a.out, head, strip.own, query + place)


@helper
def _attend_strip(
    a: Operands, strip: Strip, kv_head: int, work: Workspace, ahead: Lookahead
) -> None:
    group, packed = a.q.heads // a.k.heads, 0
    for query in range(0, strip.own.size, strip.patch):
        count = min(strip.patch, strip.own.size - query)
        _, stop = halo_seen(strip, query, count)
        gather(a.k, kv_head, strip.halo, packed, stop - packed, rows_from(work.keys, packed))
        gather(a.v, kv_head, strip.halo, packed, stop - packed, rows_from(work.values, packed))
        packed = stop
        for head in range(kv_head * group, (kv_head + 1) * group):
            _attend_patch(a, strip, query, count, head, work, ahead)


_attend_strips = for_each_unit(_attend_strip)


@Kernel
def _attend(
    a: Operands, grids: Grids, room: int, width: int, scratch: Pointer, part: int, parts: int
) -> int:
    work = _lay_out(scratch, room, width)
    _attend_strips(a, grids, a.k.heads, False, work, part, parts)
    return 0
