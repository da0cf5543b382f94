"""One strip of neighborhood attention: its rows, its halo's, and which of those each row sees.

Usually a strip is of queries and its halo of keys. `by_key` turns that round: the strip is of keys,
and its halo of the queries that see them. Either way a row sees one interval along each axis, and
neither end of it ever moves back from one place to the next.

Once the rows are gathered, the steps of plain attention do the rest, on a band that hides nothing.
"""

import math
from typing import NamedTuple

from ...common.codegen import Operand, Pointer, Vector, coerce, repeat
from ...common.compiler import Indices, Int32s, helper
from ...common.staging import staged
from ...common.target import LANES
from ...common.tiles import PANEL, TALLEST_TILE, Matrix, pack, pack_transposed, unpack
from ...common.vectors import load, local_int32s, prefetch_run, store, viewed_as, where
from ..block import Band
from ..prefetch import Heads, locate
from .plan import AXES, EXTENTS, PATCH, PLAN_SIZE, STRIP, Axis, Grids, axis_of, ceil_div

STRIP_ROOM = STRIP + PANEL  # A vector or a tile may run past the last row.
INTERVALS = AXES * 2 * STRIP
FAR = 1 << 30  # Beyond any block of keys.
LEAD = 64  # How many rows ahead to prefetch.
LINE = 16  # float32 values in a cache line. No vector has more lanes.


class Tables(NamedTuple):
    """Places count from the halo's corner. Each of their tables has a part for each axis."""

    rows: Indices
    halo_rows: Indices
    firsts: Int32s
    """The first place that each row of the strip sees."""
    counts: Int32s
    """How many places it sees from there."""
    halo_places: Int32s
    halo_room: int


class Box(NamedTuple):
    rows: Indices
    size: int


class Strip(NamedTuple):
    own: Box
    halo: Box
    patch: int
    halo_section: int
    """The halo's rows at one place of the long axis."""
    tables: Tables


def room_for(halo: int, dim: int) -> tuple[int, int]:
    """The rows of a halo's buffers, and their stride.

    There are some more rows for a tile to overrun, and whole cache lines of them. The stride is no
    multiple of four lines, which would leave most cache sets unused.
    """
    lines = -(-dim // LINE)
    return (halo + TALLEST_TILE + LINE - 1) & -LINE, (lines + (lines % 4 == 0)) * LINE


def tables_size(room: int) -> int:
    """The elements of scratch, of four bytes or more, that `lay_out_tables` takes."""
    return (2 + 2 * AXES) * STRIP_ROOM + (2 + AXES) * room


@staged
def _as_indices(scratch: Pointer) -> Indices:
    return viewed_as(scratch, "int64")


@staged
def _as_places(scratch: Pointer) -> Int32s:
    return viewed_as(scratch, "int32")


@helper
def lay_out_tables(scratch: Pointer, room: int) -> Tables:
    rows = _as_indices(scratch)
    firsts = _as_places(rows + (STRIP_ROOM + room))
    counts = firsts + AXES * STRIP_ROOM
    return Tables(rows, rows + STRIP_ROOM, firsts, counts, counts + AXES * STRIP_ROOM, room)


@helper
def _lag(axis: Axis) -> int:
    """How far a window starts before the first query of its stride, away from the edges."""
    return axis.size - axis.stride if axis.causal else axis.size // 2 - axis.stride // 2


@helper
def _starting_by(axis: Axis, members: int, key: int) -> int:
    """How many queries have a window that starts at or before `key`."""
    if key < 0:
        return 0
    if key >= members - axis.size:
        return members
    return min(ceil_div(key + _lag(axis) + 1, axis.stride) * axis.stride, members)


@helper
def _interval(axis: Axis, members: int, place: int, by_key: bool) -> tuple[int, int]:
    """The start and stop of what one member of a dilation group sees, or is seen by."""
    if by_key:
        first = place if axis.causal else _starting_by(axis, members, place - axis.size)
        return first, _starting_by(axis, members, place)
    first_of_stride = (ceil_div(place + 1, axis.stride) - 1) * axis.stride
    first = max(min(first_of_stride - _lag(axis), members - axis.size), 0)
    return first, place + 1 if axis.causal else min(first + axis.size, members)


class Side(NamedTuple):
    """One side of a box: where it starts within the item, and its step, both in rows."""

    row: int
    step: int
    length: int


@helper
def _cuts(axis: Axis, extent: int) -> int:
    """How many strips lie along an axis. A short dilation group may have an empty last one."""
    return min(axis.dilation, axis.length) * ceil_div(ceil_div(axis.length, axis.dilation), extent)


@helper
def strip_count(grids: Grids, item: int) -> int:
    if grids.offsets[item] == grids.offsets[item + 1]:
        return 0
    count = 1
    for rank in range(AXES):
        count *= _cuts(axis_of(grids, item, rank), grids.plans[item * PLAN_SIZE + EXTENTS + rank])
    return count


@helper
def _cut(
    grids: Grids, item: int, rank: int, index: int, by_key: bool, intervals: Int32s
) -> tuple[Side, Side, int]:
    """The sides of a strip and of its halo on one axis, and what is left of the strip's `index`.

    `intervals` gets the first place and the count that each place on the strip's side sees.
    """
    axis, extent = axis_of(grids, item, rank), grids.plans[item * PLAN_SIZE + EXTENTS + rank]
    rest, cut = divmod(index, _cuts(axis, extent))
    block, group = divmod(cut, min(axis.dilation, axis.length))
    members, start = ceil_div(axis.length - group, axis.dilation), block * extent
    count, corner, stop = min(extent, members - start), 0, 0
    for place in range(count):
        first, stop = _interval(axis, members, start + place, by_key)
        corner = first if place == 0 else corner
        intervals[2 * place], intervals[2 * place + 1] = first - corner, stop - first
    row, step = group * axis.step, axis.dilation * axis.step
    return (
        Side(row + start * step, step, count), Side(row + corner * step, step, stop - corner), rest
    )  # fmt: skip


@helper
def _number(row: int, sides: tuple[Side, ...], rows: Indices, places: Int32s, room: int) -> int:
    """List the rows of a box and their places, and return how many there are."""
    long, middle, last = sides
    corner, size = row + long.row + middle.row + last.row, 0
    for i in range(long.length):
        for j in range(middle.length):
            for k in range(last.length):
                rows[size] = corner + i * long.step + j * middle.step + k * last.step
                places[size], places[room + size], places[2 * room + size] = i, j, k
                size += 1
    return size


@helper
def find_strip(grids: Grids, item: int, index: int, by_key: bool, tables: Tables) -> Strip:
    """Fill the tables for one of an item's strips."""
    intervals, row = local_int32s(INTERVALS), grids.offsets[item]
    last, halo_last, index = _cut(grids, item, 2, index, by_key, intervals + 4 * STRIP)
    middle, halo_middle, index = _cut(grids, item, 1, index, by_key, intervals + 2 * STRIP)
    long, halo_long, index = _cut(grids, item, 0, index, by_key, intervals)
    halo = halo_long, halo_middle, halo_last
    halo_size = _number(row, halo, tables.halo_rows, tables.halo_places, tables.halo_room)
    size = _number(row, (long, middle, last), tables.rows, tables.firsts, STRIP_ROOM)
    for rank in range(AXES):
        firsts, counts = tables.firsts + rank * STRIP_ROOM, tables.counts + rank * STRIP_ROOM
        for own in range(size):  # Each row's own place gives way to the interval that it sees.
            interval = intervals + 2 * (rank * STRIP + firsts[own])
            firsts[own], counts[own] = interval[0], interval[1]
    return Strip(
        Box(tables.rows, size), Box(tables.halo_rows, halo_size),
        grids.plans[item * PLAN_SIZE + PATCH], halo_middle.length * halo_last.length, tables,
    )  # fmt: skip


@helper
def halo_seen(strip: Strip, own: int, count: int) -> tuple[int, int]:
    """The start and stop of the halo's rows that `count` rows of the strip see."""
    firsts, last = strip.tables.firsts, own + count - 1
    stop = firsts[last] + strip.tables.counts[last]
    return firsts[own] * strip.halo_section, stop * strip.halo_section


@helper
def open_band(keys: int) -> Band:
    return Band(-FAR, FAR, keys)


@staged
def _mask_vector(
    scores: Pointer, stride: Operand, rows: Operand, firsts: Int32s, counts: Int32s,
    places: Int32s, room: Operand,
) -> None:  # fmt: skip
    # `0 <= place - first < count` is one unsigned comparison. Flipping the sign bit of both sides
    # makes that a signed one, which every target has.
    sign = -(1 << 31)
    origins = [load(firsts + axis * STRIP_ROOM) ^ sign for axis in range(AXES)]
    limits = [load(counts + axis * STRIP_ROOM) ^ sign for axis in range(AXES)]
    target = scores.opaque()  # As in `mask_band`.
    with repeat(rows) as row:
        sees: Vector = coerce(True, "bool", LANES)
        for axis in range(AXES):
            sees &= places[room * axis + row] - origins[axis] < limits[axis]
        store(target + row * stride, where(sees, load(scores + row * stride), -math.inf))


@helper
def mask_unseen(
    scores: Pointer, stride: int, strip: Strip, own: int, count: int, other: int, others: int
) -> None:
    """Mask the scores of a patch against some rows of the halo."""
    tables = strip.tables
    for lane in range(0, count, LANES):
        _mask_vector(
            scores + lane, stride, others, tables.firsts + (own + lane),
            tables.counts + (own + lane), tables.halo_places + other, tables.halo_room,
        )  # fmt: skip


@helper
def prefetch_after(array: Heads, head: int, box: Box, place: int) -> None:
    """Ask for a later row of the box. Near the end, that is an early row of the next head."""
    later, later_head = place + min(LEAD, box.size), head
    if later >= box.size:
        later, later_head = later - box.size, head + 1
    prefetch_run(locate(array, box.rows[later], later_head), array.dim)


@helper
def visit(array: Heads, head: int, box: Box, place: int) -> Pointer:
    """Locate a row of a box that is being walked in order."""
    prefetch_after(array, head, box, place)
    return locate(array, box.rows[place], head)


@helper
def gather(source: Heads, head: int, box: Box, first: int, count: int, target: Matrix) -> None:
    """Pack one head of `count` rows of a box."""
    for place in range(count):
        line = target.start + place * target.row_stride
        pack(visit(source, head, box, first + place), 0, 1, source.dim, False, line, 0, PANEL)


@helper
def gather_transposed(
    source: Heads, head: int, box: Box, first: int, count: int, scale: Operand, staging: Matrix,
    panel: Pointer,
) -> None:  # fmt: skip
    """Scale a patch's rows, and make them the columns of `panel`. `staging` keeps a copy."""
    gather(source, head, box, first, count, staging)
    pack_transposed(staging.start, staging.row_stride, count, source.dim, scale, panel)


@helper
def write_row(sums: Matrix, scale: Operand, target: Heads, head: int, box: Box, place: int) -> None:
    unpack(sums, 1, target.dim, scale, visit(target, head, box, place), 0, 0)
