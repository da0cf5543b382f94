"""One block of a product: up to ROW_BLOCK x COLUMN_BLOCK results, over any length of k.

Operands are read in place where the caches allow it. Otherwise they are packed, and halves
converted, DEPTH_BLOCK of k at a time. The operands that come next are prefetched between tiles.
"""

from typing import NamedTuple

from ..common.codegen import Pointer
from ..common.compiler import helper
from ..common.target import LANES
from ..common.tiles import (
    PANEL,
    PANEL_TILE,
    PANEL_VECTORS,
    pack_transposed,
    tile_count,
    tile_height,
)
from ..common.vectors import as_plain, is_plain, load, prefetch_run, splat, store, whole_vectors
from .tile import multiply_rows

# Each is a whole number of tiles on every target.
ROW_BLOCK, DEPTH_BLOCK, COLUMN_BLOCK = 240, 128, 256
# Rows that lie an odd number of cache lines apart use all of the cache's sets.
LINE = 16
SUM_STRIDE = COLUMN_BLOCK + LINE
LEFT_ROOM = (ROW_BLOCK + 2 * LINE) * (DEPTH_BLOCK + LINE)
RIGHT_ROOM = DEPTH_BLOCK * COLUMN_BLOCK
WORKSPACE = LEFT_ROOM + RIGHT_ROOM + ROW_BLOCK * SUM_STRIDE
COMPACT = 64  # Steps of k that lie no further apart than this gain nothing from packing.
WHOLE = -1


class View(NamedTuple):
    start: Pointer
    row_stride: int
    column_stride: int


class Block(NamedTuple):
    a: View
    b: View
    out: View
    rows: int
    depth: int
    columns: int
    partial: int
    """For one of several splits of k, its place among the partial sums. Otherwise WHOLE."""


class Stream(NamedTuple):
    """Runs of memory to prefetch, `pace` of them before each tile."""

    start: Pointer
    stride: int
    length: int
    runs: int
    pace: int


class Panels(NamedTuple):
    """A right operand. The panel of column `c` starts at `start + c * column_stride`.

    Its last vector is to be read `overlap` elements early, unless packing has seen to that.
    """

    start: Pointer
    row_stride: int
    column_stride: int
    overlap: int


@helper
def even_blocks(size: int, largest: int, grain: int) -> tuple[int, int]:
    """A size and count of blocks that are about equal. `grain` divides `largest`."""
    if size <= largest:
        return size, 1
    blocks = (size + largest - 1) // largest
    return (size + blocks * grain - 1) // (blocks * grain) * grain, blocks


@helper
def moved(view: View, row: int, column: int) -> View:
    start = view.start + (row * view.row_stride + column * view.column_stride)
    return View(start, view.row_stride, view.column_stride)


@helper
def copy_block(source: View, target: View, rows: int, columns: int) -> None:
    by_vectors = source.column_stride == 1 and target.column_stride == 1 and columns >= LANES
    for row in range(rows):
        old, new = source.start + row * source.row_stride, target.start + row * target.row_stride
        if by_vectors:
            for column in range(0, columns - LANES, LANES):
                store(new + column, load(old + column))
            store(new + (columns - LANES), load(old + (columns - LANES)))
        else:
            for column in range(columns):
                new[column * target.column_stride] = old[column * source.column_stride]


@helper
def left_operand(a: View, rows: int, depth: int, columns: int, room: Pointer) -> View:
    along_k = abs(a.column_stride) <= abs(a.row_stride)
    if is_plain(a.start) and (along_k or columns <= PANEL or abs(a.column_stride) <= COMPACT):
        return View(as_plain(a.start), a.row_stride, a.column_stride)
    lines, length = (rows, depth) if along_k else (depth, rows)
    stride = (length + LINE - 1) & -LINE | LINE
    source = a if along_k else View(a.start, a.column_stride, a.row_stride)
    copy_block(source, View(room, stride, 1), lines, length)
    return View(room, stride, 1) if along_k else View(room, 1, stride)


@helper
def _right_operand(b: View, rows: int, depth: int, columns: int, room: Pointer) -> Panels:
    whole, height = whole_vectors(columns), whole_vectors(depth)
    last = max(columns - LANES, 0)
    if b.column_stride == 1 and columns >= LANES:
        if is_plain(b.start) and (rows <= 2 * PANEL_TILE or abs(b.row_stride) <= COMPACT):
            return Panels(as_plain(b.start), b.row_stride, 1, whole - columns)
        for step in range(depth):
            source, target = b.start + step * b.row_stride, room + step * PANEL
            column = 0
            while column + PANEL <= columns:
                store(target + column * height, load(source + column, PANEL))
                column += PANEL
            for rest in range(column, columns, LANES):
                store(target + (column * height + rest - column), load(source + min(rest, last)))
        return Panels(room, PANEL, height, 0)
    for column in range(0, columns, LANES):
        source = b.start + min(column, last) * b.column_stride
        target = room + ((column & -PANEL) * height + (column & (PANEL - 1)))
        if b.row_stride == 1 and depth >= LANES:
            pack_transposed(source, b.column_stride, min(columns, LANES), depth, 1, target)
            continue
        for step in range(depth):
            store(target + step * PANEL, splat(0, room))
            for lane in range(min(columns, LANES)):
                target[step * PANEL + lane] = source[step * b.row_stride + lane * b.column_stride]
    return Panels(room, PANEL, height, 0)


@helper
def _stream(view: View, rows: int, columns: int, tiles: int) -> Stream:
    runs, stride, length = rows, view.row_stride, columns
    if view.column_stride != 1:
        runs, stride, length = columns if stride == 1 else 0, view.column_stride, rows
    return Stream(view.start, stride, length, runs, (runs + tiles - 1) // tiles)


@helper
def _fetch(stream: Stream, tile: int) -> None:
    first = tile * stream.pace
    if first < stream.runs:
        for run in range(first, first + stream.pace):
            prefetch_run(stream.start + run * stream.stride, stream.length)


@helper
def multiply_block(block: Block, following: Block, scratch: Pointer) -> View:
    """Write a WHOLE block to its `out`. Any other is left, unrounded, in the view returned."""
    a, b, out, rows, depth, columns, partial = block
    sums = scratch + (LEFT_ROOM + RIGHT_ROOM)
    direct = partial == WHOLE and out.column_stride == 1 and columns >= LANES
    overlap, tiles = whole_vectors(columns) - columns, tile_count(rows, columns)
    most_steps, passes = even_blocks(depth, DEPTH_BLOCK, LANES)
    for done in range(passes):
        first = done * most_steps
        steps = min(depth - first, most_steps)
        left = left_operand(moved(a, 0, first), rows, steps, columns, scratch)
        right = _right_operand(moved(b, first, 0), rows, steps, columns, scratch + LEFT_ROOM)
        is_last = first + steps == depth
        ahead, skipped = (following, 0) if is_last else (block, first + steps)
        next_steps = min(ahead.depth - skipped, DEPTH_BLOCK if is_last else most_steps)
        next_a = _stream(moved(ahead.a, 0, skipped), ahead.rows, next_steps, tiles)
        next_b = _stream(moved(ahead.b, skipped, 0), next_steps, ahead.columns, tiles)
        row = tile = 0
        while row < rows:
            height = min(tile_height(PANEL // LANES, rows - row), rows - row)
            for column in range(0, columns, PANEL):
                _fetch(next_a, tile)
                _fetch(next_b, tile)
                tile += 1
                at_edge = column + PANEL >= columns
                multiply_rows(
                    height, min(whole_vectors(columns - column) // LANES, PANEL_VECTORS), steps,
                    left.start + row * left.row_stride, left.row_stride, left.column_stride,
                    right.start + column * right.column_stride, right.row_stride,
                    right.overlap * at_edge,
                    sums + (row * SUM_STRIDE + column), SUM_STRIDE, first > 0,
                    out.start + (row * out.row_stride + column), out.row_stride,
                    overlap * at_edge, direct and is_last,
                )  # fmt: skip
            row += height
    if not direct and columns > LANES:  # Move each row's last vector back by the overlap.
        for row in range(rows):
            last = sums + (row * SUM_STRIDE + columns - LANES)
            store(last, load(last + overlap))
    kept = View(sums, SUM_STRIDE, 1)
    if not direct and partial == WHOLE:
        copy_block(kept, out, rows, columns)
    return kept
