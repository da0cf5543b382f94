"""One block of a product: up to ROW_BLOCK x COLUMN_BLOCK results, over any length of k.

Operands are read in place where the caches allow it. Otherwise they are packed, and halves
converted, DEPTH_BLOCK of k at a time. The operands that come next are prefetched between tiles.
"""

from typing import NamedTuple

from .codegen import Pointer
from .compiler import helper
from .product_tile import multiply_rows
from .target import LANES
from .tiles import PANEL, PANEL_TILE, PANEL_VECTORS, pack_transposed, tile_height
from .vectors import as_plain, is_plain, load, prefetch_run, splat, store, whole_vectors

ROW_BLOCK, DEPTH_BLOCK, COLUMN_BLOCK = 240, 128, 256
# Rows that lie an odd number of cache lines apart use all of the cache's sets.
LINE = 16
SUM_STRIDE = COLUMN_BLOCK + LINE
LEFT_ROOM = (ROW_BLOCK + 2 * LINE) * (DEPTH_BLOCK + LINE)
RIGHT_ROOM = DEPTH_BLOCK * COLUMN_BLOCK
WORKSPACE = LEFT_ROOM + RIGHT_ROOM + ROW_BLOCK * SUM_STRIDE
COMPACT = 64  # Steps of k that lie no further apart than this gain nothing from packing.
PACE_BITS = 16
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
    """For one of several pieces of k, its place among the partial sums. Otherwise WHOLE."""


class Stream(NamedTuple):
    """Runs of memory to prefetch, of which each tile takes `pace / 2**PACE_BITS`."""

    start: Pointer
    stride: int
    length: int
    pace: int


class Panels(NamedTuple):
    """A right operand. The panel of column `c` starts at `start + c * column_stride`."""

    start: Pointer
    row_stride: int
    column_stride: int
    overlap: int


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
def _left_operand(a: View, rows: int, depth: int, columns: int, room: Pointer) -> View:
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
    if view.column_stride == 1:
        return Stream(view.start, view.row_stride, columns, (rows << PACE_BITS) // tiles)
    runs = columns if view.row_stride == 1 else 0
    return Stream(view.start, view.column_stride, rows, (runs << PACE_BITS) // tiles)


@helper
def _fetch(stream: Stream, tile: int) -> None:
    for run in range(tile * stream.pace >> PACE_BITS, (tile + 1) * stream.pace >> PACE_BITS):
        prefetch_run(stream.start + run * stream.stride, stream.length)


@helper
def multiply_block(block: Block, following: Block, scratch: Pointer) -> View:
    """Write a WHOLE block to its `out`. Any other is left, unrounded, in the view returned."""
    a, b, out, rows, depth, columns, partial = block
    sums = scratch + (LEFT_ROOM + RIGHT_ROOM)
    direct = partial == WHOLE and out.column_stride == 1 and columns >= LANES
    overlap, widest = whole_vectors(columns) - columns, PANEL // LANES
    tiles = (rows + PANEL_TILE - 1) // PANEL_TILE * ((columns + PANEL - 1) // PANEL)
    for first in range(0, max(depth, 1), DEPTH_BLOCK):
        steps = min(depth - first, DEPTH_BLOCK)
        left = _left_operand(moved(a, 0, first), rows, steps, columns, scratch)
        right = _right_operand(moved(b, first, 0), rows, steps, columns, scratch + LEFT_ROOM)
        is_last = first + steps == depth
        ahead, skipped = (following, 0) if is_last else (block, first + steps)
        next_steps = min(ahead.depth - skipped, DEPTH_BLOCK)
        next_a = _stream(moved(ahead.a, 0, skipped), ahead.rows, next_steps, tiles)
        next_b = _stream(moved(ahead.b, skipped, 0), next_steps, ahead.columns, tiles)
        row = tile = 0
        while row < rows:
            height = min(tile_height(widest, rows - row), rows - row)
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
