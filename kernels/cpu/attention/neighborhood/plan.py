"""How neighborhood attention cuts each item's grid into strips.

A *strip* is a box of one dilation group: long on the grid's longest axis, and a few places wide on
the others. Its *halo* is the box of all that it sees. Both are numbered with the long axis
outermost. So a *patch*, which is a run of the strip that fills one or a few vectors, is a compact
box too, and what it sees lies in one run of the halo.

Every grid has three axes here: missing ones have length 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....interface import Array, Window
from ...common.compiler import Indices, Kernel, helper
from ...common.target import LANES
from ...common.tiles import PANEL
from ..batch import item_cost

AXES = 3
STRIP = 256  # The most places in a strip.
# An item's row of the plan: the grid's lengths, then its long axis, the places in a patch, and a
# strip's extents, with the long axis first.
LENGTHS, LONG_AXIS, PATCH, EXTENTS, PLAN_SIZE = 0, 3, 4, 5, 8
WINDOW_SIZE = len(Window._fields)
# Measured against scoring one row of the halo with one vector of a patch: what any patch spends on
# that row besides, and what packing the row takes.
ROW_COST, PACKING_COST = 0.25, 0.5


class Grids(NamedTuple):
    offsets: Indices
    plans: Indices
    windows: Indices
    costs: Indices
    items: int


class Plan(NamedTuple):
    grids: Grids
    scores: int
    """About how many scores one head takes."""
    halo: int
    """A bound on the size of every halo. It is at most the size of the largest item."""


def plan(offsets: Array, sizes: Sequence[Array], windows: Sequence[Window]) -> Plan:
    items, missing = len(offsets) - 1, AXES - len(sizes)
    plans, costs = np.ones((items, PLAN_SIZE), np.int64), np.empty(items + 1, np.int64)
    for axis, lengths in enumerate(sizes, start=missing):
        plans[:, LENGTHS + axis] = lengths
    table = np.array([*[Window(1, 1, 1, False)] * missing, *windows], np.int64)
    grids = Grids._make([offsets, plans, table, costs, items])
    halo = _plan.variant()(grids)
    return Plan(grids, int(costs[-1]), halo)


class Axis(NamedTuple):
    length: int
    step: int
    """The rows from one place to the next."""
    size: int
    stride: int
    dilation: int
    causal: bool


@helper
def axis_of(grids: Grids, item: int, rank: int) -> Axis:
    """The long axis has rank 0, and the others follow in their own order."""
    row = grids.plans + item * PLAN_SIZE
    axis = row[LONG_AXIS] if rank == 0 else rank - 1 if rank <= row[LONG_AXIS] else rank
    step, window = 1, grids.windows + axis * WINDOW_SIZE
    for later in range(axis + 1, AXES):
        step *= row[LENGTHS + later]
    return Axis(row[LENGTHS + axis], step, window[0], window[1], window[2], window[3] != 0)


@helper
def ceil_div(total: int, size: int) -> int:
    """Most strides and dilations are 1, and need no division."""
    return total if size == 1 else (total + size - 1) // size


@helper
def _reach(axis: Axis, members: int, extent: int) -> int:
    """The mean number of places that `extent` neighbours see, if that is a power of two."""
    sharing_a_window = min(extent, axis.stride & -axis.stride)
    return min(axis.size + extent - sharing_a_window, members)


@helper
def _choose_long_axis(grids: Grids, item: int) -> None:
    row, longest = grids.plans + item * PLAN_SIZE, 0
    for axis in range(AXES):
        members = ceil_div(row[LENGTHS + axis], grids.windows[axis * WINDOW_SIZE + 2])
        if members > longest:
            row[LONG_AXIS], longest = axis, members


@helper
def _choose_shape(grids: Grids, item: int) -> None:
    """Try each patch whose sides are powers of two, and keep the one that makes the least work."""
    row = grids.plans + item * PLAN_SIZE
    long, middle, last = axis_of(grids, item, 0), axis_of(grids, item, 1), axis_of(grids, item, 2)
    length = ceil_div(long.length, long.dilation)
    height, width = ceil_div(middle.length, middle.dilation), ceil_div(last.length, last.dilation)
    least, high = np.inf, 1
    while high < 2 * height and high <= PANEL:
        wide = 1
        while wide < 2 * width and high * wide <= PANEL:
            strips = ceil_div(height, high) * ceil_div(width, wide)
            section = min(high, height) * min(wide, width)
            halo_section = _reach(middle, height, high) * _reach(last, width, wide)
            patch = max(high * wide, LANES)
            while patch <= PANEL:
                seen = ceil_div(length * section, patch) * _reach(long, length, patch // section)
                per_section = seen * (patch // LANES + ROW_COST) + length * PACKING_COST
                work = per_section * halo_section * strips
                least = min(least, work)
                if work == least:
                    row[PATCH], row[EXTENTS] = patch, STRIP // (high * wide)
                    row[EXTENTS + 1], row[EXTENTS + 2] = high, wide
                patch *= 2
            wide *= 2
        high *= 2


@Kernel
def _plan(grids: Grids) -> int:
    """Complete the plans, total up the items' costs, and return a bound on the size of a halo."""
    offsets, plans, _, costs, items = grids
    costs[0] = largest = 0
    for item in range(items):
        costs[item + 1], rows = costs[item], offsets[item + 1] - offsets[item]
        if rows == 0:
            continue
        _choose_long_axis(grids, item)
        _choose_shape(grids, item)
        window = halo = 1
        for rank in range(AXES):
            axis, extent = axis_of(grids, item, rank), plans[item * PLAN_SIZE + EXTENTS + rank]
            members = ceil_div(axis.length, axis.dilation)
            window *= min(axis.size + 1, members)
            # A window holds its own query, so it reaches less than its size to either side.
            halo *= min(extent + 2 * (axis.size - 1), members)
        costs[item + 1] += item_cost(rows, rows, window)
        largest = max(largest, halo)
    return largest
