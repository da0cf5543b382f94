"""A *thin* block: a few rows times a matrix that is read once, in place, and in memory order.

Memory sets the pace, so the microkernels prefetch as they go. Every sum is taken in the order of
`multiply_block`, and has the same bits.
"""

from typing import NamedTuple

from ..common.codegen import Operand, Pointer, coerce, repeat, when
from ..common.compiler import helper, optional
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import (
    PANEL,
    PANEL_TILE,
    PANEL_VECTORS,
    SHORT_TILE,
    Tile,
    register_lanes,
    tile_height,
    tiles_of,
)
from ..common.vectors import (
    fill,
    load,
    prefetch,
    quotient,
    store,
    transpose,
    where,
    whole_vectors,
)
from .block import DEPTH_BLOCK, LINE, Block, View, copy_block, even_blocks, left_operand, moved
from .single import single_by_columns, single_by_rows

THIN_ROWS, THIN_COLUMNS = 16, 1024
_STRIDE = DEPTH_BLOCK + LINE  # Of a copy of the few rows.
_ROOM = (THIN_ROWS + SHORT_TILE) * _STRIDE
_SLAB = _COLUMN_TILE = 8  # More lines of a matrix could overfill one set of the cache.
_AHEAD = 1024  # The least distance of a prefetch, in elements.


class Thin(NamedTuple):
    """Given for a product whose k and n are regular, and whose lines are all contiguous."""

    by_rows: bool
    """Whether the matrices are stored by rows."""
    exceeds_cache: bool


def thin_workspace(depth: int) -> int:
    return _ROOM + 2 * (THIN_ROWS + SHORT_TILE) * THIN_COLUMNS + THIN_ROWS * depth


@staged
def _add_slab(
    height: Operand, steps: Operand, left: Pointer, panel: Pointer, stride: Operand,
    sums: Pointer, accumulate: Operand, ahead: Pointer, pace: Operand,
) -> None:  # fmt: skip
    """Carry a tile's sums on through `steps` rows of a panel. Each prefetches `pace` elements."""
    vectors, tallest = coerce(PANEL_VECTORS, "int64"), [PANEL_TILE] * PANEL_VECTORS
    for tile, width in tiles_of(height, vectors, sums.memory.computed, tallest):
        if width < PANEL_VECTORS:
            continue
        register = tile.columns.step
        with when(accumulate):
            for (row, column), total in tile.sums.items():
                total.set((sums + (row * PANEL + column)).load(register))
        with repeat(steps, hot=True) as step:
            prefetch(ahead + step * pace, PANEL)
            right = [(panel + step * stride + column).load(register) for column in tile.columns]
            tile.add_outer_product(((left + step)[row * _STRIDE] for row in tile.rows), right)
        tile.store(sums, PANEL)


@helper
def _multiply_by_rows(block: Block, following: View, scratch: Pointer) -> None:
    """Take a *slab* of a few rows of `b` at a time, across all its columns.

    Sums lie panel by panel. A last panel that would pass the last column moves back.
    """
    a, b, out, rows, depth, columns, _ = block
    tiles = covered = 0
    while covered < rows:
        tiles, covered = tiles + 1, covered + tile_height(PANEL // LANES, rows - covered)
    pace, last = (PANEL + tiles - 1) // tiles, columns - PANEL
    fill(scratch + rows * _STRIDE, 0, (covered - rows) * _STRIDE)
    sums = scratch + _ROOM
    totals = sums + covered * (columns + PANEL - 1 & -PANEL)
    most_steps = even_blocks(depth, DEPTH_BLOCK, LANES)[0]
    for first in range(0, depth, most_steps):
        stop = min(first + most_steps, depth)
        copy_block(moved(a, 0, first), View(scratch, _STRIDE, 1), rows, stop - first)
        for step in range(first, stop, _SLAB):
            steps, left = min(stop - step, _SLAB), scratch + (step - first)
            lines = b.start + step * b.row_stride
            line = lines + steps * b.row_stride if step + steps < depth else following.start
            fetched = 0
            for column in range(0, columns, PANEL):
                row = 0
                while row < rows:
                    height = tile_height(PANEL // LANES, rows - row)
                    _add_slab(
                        height, steps, left + row * _STRIDE, lines + min(column, last),
                        b.row_stride, sums + (column * covered + row * PANEL), step > first,
                        line + fetched, pace,
                    )  # fmt: skip
                    row, fetched = row + height, fetched + steps * pace
                    while fetched >= columns and b.row_stride != columns:
                        line, fetched = line + b.row_stride, fetched - columns
        for row in range(rows):
            for column in range(0, columns, PANEL):
                at = column * covered + row * PANEL
                total = load(sums + at, PANEL)
                if first:
                    total += load(totals + at, PANEL)
                if stop < depth:
                    store(totals + at, total)
                else:
                    store(out.start + (row * out.row_stride + min(column, last)), total)


@staged
def _transpose(
    source: Pointer, stride: Operand, lines: Operand, target: Pointer, target_stride: Operand,
    target_lines: Operand,
) -> None:  # fmt: skip
    """Transpose a square, of which only so many lines exist on either side."""
    square = [load(source + where(lines > i, i, lines - 1) * stride) for i in range(LANES)]
    for line, x in enumerate(transpose(square)):
        with when(target_lines > line):
            store(target + line * target_stride, x)


@staged
def _add_columns(
    steps: Operand, columns: Pointer, stride: Operand, packed: Pointer, sums: Pointer,
    accumulate: Operand, ahead: Pointer, pace: Operand,
) -> None:  # fmt: skip
    """Multiply _COLUMN_TILE columns by a vector of rows. Each step prefetches `pace` elements."""
    element = sums.memory.computed
    register = register_lanes(element)
    starts = [(columns + column * stride).opaque() for column in range(_COLUMN_TILE)]

    def add(tile: Tile, step: Operand) -> None:
        rows = (packed + step * LANES + tile.columns.start).load(register)
        tile.add_outer_product((start[step] for start in starts), [rows])

    for lane in range(0, LANES, register):
        tile = Tile(_COLUMN_TILE, range(lane, lane + register, register), element)
        with repeat(quotient(steps, 2), hot=True) as pair:
            prefetch(ahead + pair * (2 * pace), 2 * _COLUMN_TILE)
            add(tile, 2 * pair)
            add(tile, 2 * pair + 1)
        with when(steps & 1 != 0):
            add(tile, steps - 1)
        with when(accumulate):
            for (column, _), total in tile.sums.items():
                total.set(total.get() + (sums + (column * LANES + lane)).load(register))
        tile.store(sums, LANES)


@helper
def _multiply_by_columns(block: Block, following: View, scratch: Pointer) -> None:
    """Transpose the few rows instead of `b`: each gets a lane, and `b` is read as scalars."""
    a, b, out, rows, depth, columns, _ = block
    sums = scratch + _ROOM
    packed = sums + THIN_ROWS * (LANES + _COLUMN_TILE)
    for row in range(0, rows, LANES):
        for step in range(0, depth, LANES):
            at = min(step, depth - LANES)
            target = packed + (row * depth + at * LANES)
            _transpose(moved(a, row, at).start, a.row_stride, rows - row, target, LANES, depth)
    most_steps, group = even_blocks(depth, DEPTH_BLOCK, LANES)[0], max(LANES, _COLUMN_TILE)
    lead, vectors = max(_COLUMN_TILE, _AHEAD // depth), whole_vectors(rows) // LANES
    pace = (_COLUMN_TILE + vectors - 1) // vectors
    for next_column in range(0, columns, group):
        corner = min(next_column, columns - group)
        for place in range(0, group, _COLUMN_TILE):
            column = corner + place
            ahead = b.start + (column + lead) * b.column_stride
            if column + lead >= columns:
                ahead = following.start + (column + lead - columns) * b.column_stride
            for first in range(0, depth, most_steps):
                steps = min(depth - first, most_steps)
                lines = View(moved(b, first, column).start, b.column_stride, 1)
                plain = left_operand(lines, _COLUMN_TILE, steps, 0, scratch)
                for row in range(0, rows, LANES):
                    _add_columns(
                        steps, plain.start, plain.row_stride,
                        packed + (row * depth + first * LANES),
                        sums + (row * group + place * LANES), first > 0, ahead, pace,
                    )  # fmt: skip
                    ahead += steps * pace
        for row in range(0, rows, LANES):
            for place in range(0, group, LANES):
                square = sums + (row * group + place * LANES)
                target = moved(out, row, corner + place).start
                _transpose(square, LANES, group, target, out.row_stride, rows - row)


def _multiply_if_thin(thin: Thin, block: Block, following: Block, scratch: Pointer) -> bool:
    """Whether it multiplied the block."""
    if block.rows > THIN_ROWS or block.columns < PANEL:
        return False
    is_whole = block.columns % PANEL == 0 and block.depth % LANES == 0
    if block.rows == 1 and thin.exceeds_cache and is_whole and block.depth > 2 * DEPTH_BLOCK:
        if thin.by_rows:
            single_by_rows(block, scratch)
        else:
            single_by_columns(block, scratch)
        return True
    if thin.by_rows:
        _multiply_by_rows(block, following.b, scratch)
        return True
    # Idle lanes cost more than transposing `b` would, unless the wait for memory hides them.
    idle_lanes = whole_vectors(block.rows) - block.rows
    if 2 * idle_lanes >= LANES and not (thin.exceeds_cache and block.rows <= LANES):
        return False
    _multiply_by_columns(block, following.b, scratch)
    return True


multiply_if_thin = optional(_multiply_if_thin, lambda *arguments: False)
