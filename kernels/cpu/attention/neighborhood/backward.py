"""The gradients of neighborhood attention, by the formulas of `flash_gradients`.

Neighbouring halos overlap, so a strip writes only its own rows. One launch over strips of queries
gives d_q, and a second over strips of keys gives d_k and d_v. Both compute the weights, but no sum
is shared between threads, or needs a float32 copy of a half.

The two are one kernel. A strip's *own* rows are lanes, and the *other* rows are its halo's. Each
has two *sides*: q or k, whose product is the scores, and d_out or v, whose product is the slopes.
"""

from typing import NamedTuple

from ....host_memory import allocate
from ....interface import Array, NeighborhoodParams
from ...common.codegen import Memory, Pointer
from ...common.compiler import Kernel, helper, memory_of
from ...common.launch import launch
from ...common.target import LANES
from ...common.tiles import PANEL, Matrix, unpack
from ...common.vectors import load, splat, store
from ..batch import as_heads
from ..block import score
from ..pair import (
    KEY_BLOCK,
    SCORE_SIZE,
    SCORE_STRIDE,
    Terms,
    dot,
    reweigh,
    set_terms,
    sum_by_query,
    terms_at,
    terms_from,
)
from ..prefetch import Heads, Lookahead
from .forward import grid_remainders
from .plan import Grids, plan
from .strip import (
    STRIP_ROOM,
    Box,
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
    visit,
    write_row,
)
from .walk import for_each_unit


def neighborhood_backward(
    params: NeighborhoodParams, out: Array, lse: Array, d_out: Array, d_q: Array, d_k: Array,
    d_v: Array,
) -> None:  # fmt: skip
    q, k, v, offsets, sizes, scale, windows = params
    if lse.size == 0:
        d_k[...] = d_v[...] = 0
        return
    heads, depth, value_depth = q.shape[1], q.shape[2], v.shape[2]
    grids, scores, halo = plan(offsets, sizes, windows)
    room, width = halo_room(halo), row_room(depth, value_depth)
    memory = memory_of(q.dtype)
    plain = Memory(memory.computed, memory.computed)
    remainders = grid_remainders(params, lse)
    # The first launch leaves the centers for the second.
    terms = Terms(lse, remainders, allocate(lse.shape, lse.dtype))
    of_queries, of_keys = _sides(q, d_out), _sides(k, v)
    for by_key in (False, True):
        own, other = (of_keys, of_queries) if by_key else (of_queries, of_keys)
        results = _sides(d_k if by_key else d_q, d_v)
        launch(
            _backward.variant(*[memory] * 7, *[plain] * 4),
            scores * heads * (depth + value_depth) * lse.itemsize // 8,
            Operands._make([own, other, results, *as_heads(out), terms, scale, by_key]),
            grids, room, width,
            scratch=_workspace_size(room, width) * lse.itemsize,
        )  # fmt: skip


def _sides(first: Array, second: Array) -> tuple[Heads, Heads]:
    one, two = as_heads(first, second)
    return one, two


class Operands(NamedTuple):
    own: tuple[Heads, Heads]
    other: tuple[Heads, Heads]
    results: tuple[Heads, Heads]
    """The gradients of `own`. That of d_out does not exist."""
    out: Heads
    terms: Terms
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
    terms: Terms
    """Of the lanes if those are queries, and otherwise zeros."""
    halo_terms: Terms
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
    terms = rows_from(staging, PANEL).start
    second = Side(
        scratch + SCORE_SIZE, columns + PANEL * width, rows_from(others, room),
        rows_from(sums, STRIP_ROOM),
    )  # fmt: skip
    halo_terms = terms + 3 * PANEL
    for place in range(0, 3 * PANEL, PANEL):
        store(terms + place, splat(0, terms, PANEL))
    return Workspace(
        (Side(scratch, columns, others, sums), second), terms_at(terms, PANEL),
        terms_at(halo_terms, room), staging, lay_out_tables(halo_terms + 3 * room, room),
    )  # fmt: skip


@helper
def _pack_halo(a: Operands, halo: Box, start: int, stop: int, head: int, work: Workspace) -> None:
    for side in range(2):
        target = rows_from(work.sides[side].others, start)
        gather(a.other[side], head, halo, start, stop - start, target)
    if a.by_key:
        # It is always q that is scaled, so that scores have the very bits that `lse` came from.
        q = rows_from(work.sides[0].others, start)
        unpack(q, stop - start, a.other[0].depth, a.scale, q.start, q.row_stride, 0)
        for place in range(start, stop):
            given = terms_from(a.terms, halo.rows[place] * a.out.heads + head)
            set_terms(work.halo_terms, place, given.lse[0], given.remainders[0], given.centers[0])


@helper
def _pack_patch(a: Operands, box: Box, own: int, count: int, head: int, work: Workspace) -> None:
    for side in range(2):
        scale = a.scale if side == 0 and not a.by_key else 1.0
        columns = work.sides[side].columns
        gather_transposed(a.own[side], head, box, own, count, scale, work.staging, columns)
    if not a.by_key:
        for place in range(count):
            d_out = rows_from(work.staging, place).start  # The second side was the last there.
            center = dot(visit(a.out, head, box, own + place), d_out, a.out.depth)
            given = terms_from(a.terms, box.rows[own + place] * a.out.heads + head)
            given.centers[0] = center
            set_terms(work.terms, place, given.lse[0], given.remainders[0], center)


@helper
def _subtract_terms(scores: Pointer, slopes: Pointer, lanes: int, terms: Terms, rows: int) -> None:
    """Those of each row, since `reweigh` can only subtract those of a lane."""
    for lane in range(0, lanes, LANES):
        for row in range(rows):
            place = row * SCORE_STRIDE + lane
            store(scores + place, (load(scores + place) - terms.lse[row]) - terms.remainders[row])
            store(slopes + place, load(slopes + place) - terms.centers[row])


@helper
def _add_patch(
    a: Operands, strip: Strip, own: int, count: int, fresh: bool, work: Workspace, ahead: Lookahead
) -> None:
    """Add what the halo gives a patch to its sums. If `fresh`, write it instead."""
    weights, slopes = work.sides[0].scores, work.sides[1].scores
    start, stop = halo_seen(strip, own, count)
    for other in range(start, stop, KEY_BLOCK):
        band = open_band(min(KEY_BLOCK, stop - other))
        for side in range(2):
            buffers = work.sides[side]
            score(
                rows_from(buffers.others, other), buffers.columns, count, a.own[side].depth, band,
                buffers.scores, SCORE_STRIDE, False, ahead,
            )  # fmt: skip
        if a.by_key:
            _subtract_terms(weights, slopes, count, terms_from(work.halo_terms, other), band.keys)
        hide_unseen(weights, SCORE_STRIDE, strip, own, count, other, band.keys)
        reweigh(weights, slopes, count, band, work.terms)
        for side in range(1 + a.by_key):
            buffers = work.sides[side]
            sum_by_query(
                weights if side else slopes, count, band, rows_from(buffers.others, other),
                a.own[side].depth, rows_from(buffers.sums, own), other > start or not fresh, ahead,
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
    a: Operands, strip: Strip, kv_head: int, work: Workspace, ahead: Lookahead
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


_differentiate_strips = for_each_unit(_differentiate_strip)


@Kernel
def _backward(
    a: Operands, grids: Grids, room: int, width: int, scratch: Pointer, part: int, parts: int
) -> int:
    work = _lay_out(scratch, room, width)
    _differentiate_strips(a, grids, a.results[1].heads, a.by_key, work, part, parts)
    return 0
