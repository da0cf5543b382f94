"""The tangents of neighborhood attention: the formulas of `flash_tangent` on `near`'s strips."""

from typing import NamedTuple

from ....interface import Array, NeighborhoodParams
from ...common.codegen import Memory, Pointer
from ...common.compiler import Kernel, helper, memory_of
from ...common.launch import launch
from ...common.tiles import PANEL, Matrix, clear
from ...common.vectors import splat, store
from ..batch import as_heads
from ..block import score
from ..pair import (
    KEY_BLOCK,
    SCORE_SIZE,
    SCORE_STRIDE,
    Terms,
    reweigh,
    set_terms,
    sum_by_query,
    terms_at,
)
from ..prefetch import Lookahead
from ..tangent import Operands, add_slopes, write_tangents
from .forward import grid_remainders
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
    prefetch_after,
    row_room,
    rows_from,
    tables_size,
)
from .walk import for_each_unit


def neighborhood_tangent(
    params: NeighborhoodParams, out: Array, lse: Array, t_q: Array, t_k: Array, t_v: Array,
    t_out: Array, t_lse: Array,
) -> None:  # fmt: skip
    q, k, v, offsets, sizes, scale, windows = params
    if lse.size == 0:
        return
    heads, depth, value_depth = q.shape[1], q.shape[2], v.shape[2]
    grids, scores, halo = plan(offsets, sizes, windows)
    room, width = halo_room(halo), row_room(depth, value_depth)
    memory = memory_of(q.dtype)
    plain = Memory(memory.computed, memory.computed)
    remainders = grid_remainders(params, lse)
    heads_of = as_heads(q, k, v, out, t_q, t_k, t_v, t_out)
    launch(
        _tangent.variant(*[memory] * 8, *[plain] * 4),
        scores * heads * (depth + value_depth) * lse.itemsize // 8,
        Operands._make([*heads_of, lse, remainders, t_lse, scale]),
        grids, room, width,
        scratch=_workspace_size(room, width) * lse.itemsize,
    )  # fmt: skip


class Workspace(NamedTuple):
    weights: Pointer
    slopes: Pointer
    terms: Terms
    totals: Pointer
    q_columns: Pointer
    t_q_columns: Pointer
    sums: Matrix
    """Before there are any, the queries pass through here."""
    k: Matrix
    v: Matrix
    t_k: Matrix
    t_v: Matrix
    tables: Tables


def _workspace_size(room: int, width: int) -> int:
    return 2 * SCORE_SIZE + 4 * PANEL + 4 * (PANEL + room) * width + tables_size(room)


@helper
def _lay_out(scratch: Pointer, room: int, width: int) -> Workspace:
    terms = scratch + 2 * SCORE_SIZE
    columns = terms + 4 * PANEL
    sums = Matrix(columns + 2 * PANEL * width, width, PANEL)
    k = rows_from(sums, 2 * PANEL)
    return Workspace(
        scratch, scratch + SCORE_SIZE, terms_at(terms, PANEL), terms + 3 * PANEL,
        columns, columns + PANEL * width, sums,
        k, rows_from(k, room), rows_from(k, 2 * room), rows_from(k, 3 * room),
        lay_out_tables(rows_from(k, 4 * room).start, room),
    )  # fmt: skip


@helper
def _move_patch(
    a: Operands, strip: Strip, query: int, count: int, head: int, work: Workspace, ahead: Lookahead
) -> None:
    for source, columns in ((a.q, work.q_columns), (a.t_q, work.t_q_columns)):
        gather_transposed(source, head, strip.own, query, count, a.scale, work.sums, columns)
    for place in range(count):
        index = strip.own.rows[query + place] * a.q.heads + head
        set_terms(work.terms, place, a.lse[index], a.remainders[index], 0)
    store(work.totals, splat(0, work.totals, PANEL))
    clear(work.sums, count, a.v.depth)
    start, stop = halo_seen(strip, query, count)
    for key in range(start, stop, KEY_BLOCK):
        band = open_band(min(KEY_BLOCK, stop - key))
        for keys, columns, scores, accumulate in (
            (work.k, work.q_columns, work.weights, 0),
            (work.k, work.t_q_columns, work.slopes, 0),
            (work.t_k, work.q_columns, work.slopes, 1),
        ):
            score(
                rows_from(keys, key), columns, count, a.q.depth, band, scores, SCORE_STRIDE,
                accumulate == 1, ahead,
            )  # fmt: skip
        hide_unseen(work.weights, SCORE_STRIDE, strip, query, count, key, band.keys)
        reweigh(work.weights, work.slopes, count, band, work.terms)
        add_slopes(work.slopes, count, band, work.totals)
        for left, values in ((work.slopes, work.v), (work.weights, work.t_v)):
            right = rows_from(values, key)
            sum_by_query(left, count, band, right, a.v.depth, work.sums, True, ahead)
    for place in range(count):
        for array in (a.out, a.t_out):
            prefetch_after(array, head, strip.own, query + place)
        sums = rows_from(work.sums, place).start
        write_tangents(a, strip.own.rows[query + place], head, sums, work.totals[place])


@helper
def _move_strip(a: Operands, strip: Strip, kv_head: int, work: Workspace, ahead: Lookahead) -> None:
    group, packed = a.q.heads // a.k.heads, 0
    for query in range(0, strip.own.size, strip.patch):
        count = min(strip.patch, strip.own.size - query)
        _, stop = halo_seen(strip, query, count)
        for source, target in ((a.k, work.k), (a.v, work.v), (a.t_k, work.t_k), (a.t_v, work.t_v)):
            gather(source, kv_head, strip.halo, packed, stop - packed, rows_from(target, packed))
        packed = stop
        for head in range(kv_head * group, (kv_head + 1) * group):
            _move_patch(a, strip, query, count, head, work, ahead)


_move_strips = for_each_unit(_move_strip)


@Kernel
def _tangent(
    a: Operands, grids: Grids, room: int, width: int, scratch: Pointer, part: int, parts: int
) -> int:
    work = _lay_out(scratch, room, width)
    _move_strips(a, grids, a.k.heads, False, work, part, parts)
    return 0
