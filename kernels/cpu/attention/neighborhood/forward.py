"""Neighborhood attention over a ragged batch of grids.

The unit of work is one key head of one strip (see `plan.py`). The keys and values of its halo are
packed once, as they come into view. Each patch of queries goes through those that it sees with the
online softmax of `block.py`.
"""

import math
from typing import NamedTuple

from ....interface import Array, NeighborhoodParams
from ...common.codegen import Pointer
from ...common.compiler import Kernel, helper, memories_of
from ...common.tiles import PANEL, Matrix, rows_from
from ...common.vectors import splat, store
from ..batch import Operands, as_heads
from ..block import KEY_BLOCK, KEY_ROOM, finish_softmax, online_softmax, score, weigh_values
from ..prefetch import Prefetcher
from .strip import (
    Strip,
    Tables,
    gather_transposed,
    halo_seen,
    lay_out_tables,
    mask_unseen,
    open_band,
    tables_size,
    write_row,
)
from .walk import Layout, for_each_patch, for_each_unit, launch_strips


def neighborhood(params: NeighborhoodParams, out: Array, lse: Array, refine: bool = False) -> None:
    """`refine` is as in `attention`."""
    if lse.size:
        memory, plain = memories_of(out.dtype)
        operands = (*as_heads(params.q, params.k, params.v, out), lse, params.scale, refine)
        kernel = _attend.variant(*[memory] * 4, plain, plain)
        launch_strips(kernel, params, _workspace_size, 1, operands)


class Workspace(NamedTuple):
    scores: Pointer
    rescale: Pointer
    row_max: Pointer
    row_sum: Pointer
    query_panel: Pointer
    acc: Matrix
    """Until the first keys are weighed, this is where the queries are gathered."""
    halo: tuple[Matrix, Matrix]
    tables: Tables


def _workspace_size(room: int, width: int) -> int:
    return (KEY_ROOM + 4) * PANEL + (3 * PANEL + 2 * room) * width + tables_size(room)


@helper
def _lay_out(scratch: Pointer, room: int, width: int) -> Workspace:
    rescale = scratch + KEY_ROOM * PANEL
    query_panel = rescale + 4 * PANEL
    acc = Matrix(query_panel + PANEL * width, width, PANEL)
    keys = rows_from(acc, 2 * PANEL)
    return Workspace(
        scratch, rescale, rescale + 2 * PANEL, rescale + 3 * PANEL, query_panel, acc,
        (keys, rows_from(keys, room)), lay_out_tables(rows_from(keys, 2 * room).start, room),
    )  # fmt: skip


@helper
def _attend_patch(
    a: Operands, strip: Strip, query: int, count: int, head: int, work: Workspace, ahead: Prefetcher
) -> None:
    gather_transposed(a.q, head, strip.own, query, count, a.scale, work.acc, work.query_panel)
    store(work.row_max, splat(-math.inf, work.row_max, PANEL))
    store(work.row_sum, splat(0, work.row_sum, PANEL))
    start, stop = halo_seen(strip, query, count)
    for key in range(start, stop, KEY_BLOCK):
        band = open_band(min(KEY_BLOCK, stop - key))
        keys, values = rows_from(work.halo[0], key), rows_from(work.halo[1], key)
        score(keys, work.query_panel, count, a.q.dim, band, work.scores, PANEL, False, ahead)
        mask_unseen(work.scores, PANEL, strip, query, count, key, band.keys)
        online_softmax(work.scores, count, band, work.row_max, work.row_sum, work.rescale)
        weigh_values(
            work.scores, (0, count), band, values, a.v.dim, work.acc, key > start, work.rescale,
            ahead,
        )  # fmt: skip
    for place in range(count if a.refine else 0):
        work.row_max[place] -= a.lse[strip.own.rows[query + place] * a.q.heads + head]
    finish_softmax(work.row_max, work.row_sum, count)
    for place in range(count):
        a.lse[strip.own.rows[query + place] * a.q.heads + head] = work.row_max[place]
        acc = rows_from(work.acc, place)
        write_row(acc, work.row_sum[place], a.out, head, strip.own, query + place)


_walk = for_each_unit(_lay_out, for_each_patch(lambda a: (a.k, a.v), _attend_patch))


@Kernel
def _attend(a: Operands, layout: Layout, scratch: Pointer, part: int, parts: int) -> int:
    return _walk(a, layout, False, scratch, part, parts)
