"""The tangents of neighborhood attention: the formulas of `../tangent.py`, strip by strip."""

from typing import NamedTuple

from ....interface import Array, NeighborhoodParams
from ...common.codegen import Pointer
from ...common.compiler import Kernel, helper, memories_of
from ...common.tiles import PANEL, Matrix, clear, rows_from
from ...common.vectors import splat, store
from ..batch import as_heads
from ..block import score
from ..pair import KEY_BLOCK, SCORE_SIZE, SCORE_STRIDE, Operands, derive_softmax, sum_by_query
from ..prefetch import Prefetcher
from ..row_stats import RowStats, remainders_of, set_stats, stats_at
from ..tangent import add_to_totals, write_tangents
from .forward import neighborhood
from .strip import (
    Strip,
    Tables,
    gather_transposed,
    halo_seen,
    lay_out_tables,
    mask_unseen,
    open_band,
    prefetch_after,
    tables_size,
)
from .walk import Layout, for_each_patch, for_each_unit, launch_strips


def neighborhood_tangent(
    params: NeighborhoodParams, out: Array, lse: Array, t_q: Array, t_k: Array, t_v: Array,
    t_out: Array, t_lse: Array,
) -> None:  # fmt: skip
    if lse.size:
        memory, plain = memories_of(out.dtype)
        heads = as_heads(params.q, params.k, params.v, out, t_q, t_k, t_v, t_out)
        remainders = remainders_of(lse, neighborhood, params)
        operands = (*heads, lse, remainders, t_lse, True, params.scale)
        kernel = _tangent.variant(*[memory] * 8, *[plain] * 4)
        launch_strips(kernel, params, _workspace_size, 2, operands)


class Workspace(NamedTuple):
    weights: Pointer
    d_scores: Pointer
    stats: RowStats
    totals: Pointer
    q_columns: Pointer
    t_q_columns: Pointer
    sums: Matrix
    """Until it is cleared, this is where the queries are gathered."""
    halo: tuple[Matrix, ...]
    tables: Tables


def _workspace_size(room: int, width: int) -> int:
    return 2 * SCORE_SIZE + 4 * PANEL + 4 * (PANEL + room) * width + tables_size(room)


@helper
def _lay_out(scratch: Pointer, room: int, width: int) -> Workspace:
    stats = scratch + 2 * SCORE_SIZE
    columns = stats + 4 * PANEL
    sums = Matrix(columns + 2 * PANEL * width, width, PANEL)
    k = rows_from(sums, 2 * PANEL)
    return Workspace(
        scratch, scratch + SCORE_SIZE, stats_at(stats, PANEL), stats + 3 * PANEL,
        columns, columns + PANEL * width, sums,
        (k, rows_from(k, room), rows_from(k, 2 * room), rows_from(k, 3 * room)),
        lay_out_tables(rows_from(k, 4 * room).start, room),
    )  # fmt: skip


@helper
def _derive_patch(
    a: Operands, strip: Strip, query: int, count: int, head: int, work: Workspace, ahead: Prefetcher
) -> None:
    for source, columns in ((a.q, work.q_columns), (a.d_q, work.t_q_columns)):
        gather_transposed(source, head, strip.own, query, count, a.scale, work.sums, columns)
    for place in range(count):
        index = strip.own.rows[query + place] * a.q.heads + head
        set_stats(work.stats, place, a.lse[index], a.remainders[index], 0)
    store(work.totals, splat(0, work.totals, PANEL))
    clear(work.sums, count, a.v.dim)
    k, v, t_k, t_v = work.halo
    start, stop = halo_seen(strip, query, count)
    for key in range(start, stop, KEY_BLOCK):
        band = open_band(min(KEY_BLOCK, stop - key))
        for keys, columns, scores, accumulate in (
            (k, work.q_columns, work.weights, 0),
            (k, work.t_q_columns, work.d_scores, 0),
            (t_k, work.q_columns, work.d_scores, 1),
        ):
            score(
                rows_from(keys, key), columns, count, a.q.dim, band, scores, SCORE_STRIDE,
                accumulate == 1, ahead,
            )  # fmt: skip
        mask_unseen(work.weights, SCORE_STRIDE, strip, query, count, key, band.keys)
        derive_softmax(work.weights, work.d_scores, count, band, work.stats)
        add_to_totals(work.d_scores, count, band, work.totals)
        for left, values in ((work.d_scores, v), (work.weights, t_v)):
            right = rows_from(values, key)
            sum_by_query(left, (0, count), band, right, a.v.dim, work.sums, True, None, ahead)
    for place in range(count):
        for array in (a.out, a.d_out):
            prefetch_after(array, head, strip.own, query + place)
        sums = rows_from(work.sums, place).start
        write_tangents(a, strip.own.rows[query + place], head, sums, work.totals[place])


_walk = for_each_unit(_lay_out, for_each_patch(lambda a: (a.k, a.v, a.d_k, a.d_v), _derive_patch))


@Kernel
def _tangent(a: Operands, layout: Layout, scratch: Pointer, part: int, parts: int) -> int:
    return _walk(a, layout, False, scratch, part, parts)
