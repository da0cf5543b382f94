"""`x @ weight.T + bias` in float32, for a weight that is stored by rows, as a layer's is.

BLAS packs both operands, clears the result before it sums, and leaves the bias to another pass.
Here `x` is read in place and the bias joins the sums in registers. For a few rows of `x` the weight
is not packed either, so it is read once, in memory order.
"""

from typing import NamedTuple

import numpy as np

from ...blas import INNER_LEAD
from ...host_memory import allocate
from ...interface import Array
from ...threads import get_num_threads
from ..common.codegen import SCALAR, Memory, Operand, Pointer, Vector, repeat, when
from ..common.compiler import Kernel
from ..common.launch import PART_COST, PARTS_PER_THREAD, launch, share
from ..common.staging import staged
from ..common.target import FUSES_MULTIPLY_ADD, LANES, SHAPE_NAME
from ..common.tiles import PANEL, PANEL_TILE, Tile
from ..common.vectors import (
    fma,
    load,
    narrow,
    prefetch,
    quotient,
    reduce_each,
    store,
    transpose,
    where,
)
from .block import even_blocks

_FLOATS = Memory("float32", "float32")
# Only here have the kernels been timed against OpenBLAS where arithmetic sets the pace.
_IS_TUNED = SHAPE_NAME == "avx2" and FUSES_MULTIPLY_ADD
# Up to here, packing the weight costs more than adding up the lanes of dot products.
FEW_ROWS = 48 if _IS_TUNED else 16
_LONGEST_DOT = 1 << 14
_DOT_ROWS, _DOT_COLUMNS = 3, 4
_DOT_LEAD = 128  # The least distance of a prefetch, in elements.
# A packed block of the weight takes up to 256 KB, and stays in the second-level cache.
_DEPTH_BLOCK, _COLUMN_BLOCK = 512, 128
_LONG_PART = 1024 * _COLUMN_BLOCK  # In results.
_UNROLL, _LEAD = 4, 8  # Steps of a tile: in one turn of its loop, and ahead of it in a prefetch.


class Rows(NamedTuple):
    start: Pointer
    stride: int


def linear(x: Array, weight: Array, bias: Array | None, *, threads: int) -> Array | None:
    (rows, depth), columns = x.shape, len(weight)
    has_few = rows <= FEW_ROWS
    if not (_suits_dots if has_few else _suits_panels)(rows, depth, columns):
        return None
    if depth % LANES or not (_has_rows(x) and _has_rows(weight)):
        return None
    bias = np.zeros(columns, x.dtype) if bias is None else np.require(bias, x.dtype, ["C", "A"])
    out = allocate((rows, columns), x.dtype)
    matrices = [(a, a.strides[0] // a.itemsize) for a in (x, weight)]
    arguments = *matrices, bias, out, rows, depth, columns
    cost, pool = weight.size * (rows // 4 + 4), get_num_threads()
    if threads < pool:  # A part takes one thread.
        cost = min(cost, threads * PART_COST)
    if has_few:
        launch(_by_dots.variant(*[_FLOATS] * 4), cost, *arguments)
        return out
    # Each part packs its blocks of the weight again. So a thread gets several only if all are long.
    turns = min(max(rows * columns // (pool * _LONG_PART), 1), PARTS_PER_THREAD)
    cost, room = min(cost, pool * turns * PART_COST), _DEPTH_BLOCK * _COLUMN_BLOCK * x.itemsize
    launch(_by_panels.variant(*[_FLOATS] * 5), cost, *arguments, scratch=room)
    return out


def _suits_dots(rows: int, depth: int, columns: int) -> bool:
    """A short dot product spends its time adding up lanes, and a very long one loses digits."""
    return columns % _DOT_COLUMNS == 0 and max(rows, 8) * LANES <= depth <= _LONGEST_DOT


def _suits_panels(rows: int, depth: int, columns: int) -> bool:
    """BLAS wins if no side is short, and where it shares a long inner side among threads."""
    has_short_side = rows <= 128 or columns < 512 or depth < 1024
    is_deep = depth > INNER_LEAD * max(rows, columns)
    return _IS_TUNED and columns % PANEL == 0 and has_short_side and not is_deep


def _has_rows(a: Array) -> bool:
    return bool(a.flags.aligned and a.strides[1] == a.itemsize)


@staged
def _pack_square(source: Pointer, stride: Operand, target: Pointer) -> None:
    """Transpose it into a panel, and prefetch the square below."""
    for row in range(LANES, 2 * LANES):
        prefetch(source + row * stride)
    for step, x in enumerate(transpose([load(source + row * stride) for row in range(LANES)])):
        store(target + step * PANEL, x)


@staged
def _multiply_panel(
    rows: Operand, steps: Operand, x: Pointer, x_stride: Operand, panel: Pointer,
    addend: Pointer, addend_stride: Operand, out: Pointer, out_stride: Operand, ahead: Pointer,
) -> None:  # fmt: skip
    """One tile, which prefetches `steps` elements from `ahead` on.

    If it has too few `rows` it repeats the last, so `addend` is all read before `out` is written.
    """
    tile = Tile(PANEL_TILE, range(0, PANEL, LANES), "float32")
    real_rows = [where(rows > row, row, rows - 1) for row in tile.rows]
    starts = [(x + row * x_stride).opaque() for row in real_rows]
    for real_row in real_rows:
        prefetch(out + real_row * out_stride, PANEL, level=1)
    with repeat(quotient(steps, _UNROLL), hot=True) as turn:
        prefetch(ahead + turn * _UNROLL)
        for step in (turn * _UNROLL + place for place in range(_UNROLL)):
            line = panel + step * PANEL
            prefetch(line + _LEAD * PANEL, PANEL, level=1)
            right = [load(line + column) for column in tile.columns]
            tile.add_outer_product((start[step] for start in starts), right)
    for (row, column), total in tile.sums.items():
        total.set(total.get() + load(addend + (real_rows[row] * addend_stride + column)))
    for (row, column), total in tile.sums.items():
        store(out + (real_rows[row] * out_stride + column), total.get())


@Kernel
def _by_panels(
    x: Rows, weight: Rows, bias: Pointer, out: Pointer, rows: int, depth: int, columns: int,
    panels: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """A unit is a row of tiles in one block of columns. A part packs each of its blocks once."""
    down = (rows + PANEL_TILE - 1) // PANEL_TILE
    width, across = even_blocks(columns, _COLUMN_BLOCK, PANEL)
    most_steps = even_blocks(depth, _DEPTH_BLOCK, LANES)[0]
    unit, unit_stop = share(down * across, part, parts)
    while unit < unit_stop:
        left, top = unit // down * width, unit % down
        units = min(down - top, unit_stop - unit)
        count, bottom = min(width, columns - left), min((top + units) * PANEL_TILE, rows)
        unit += units
        for first in range(0, depth, most_steps):
            steps = min(depth - first, most_steps)
            for column in range(0, count, LANES):
                source = weight.start + ((left + column) * weight.stride + first)
                target = panels + ((column & -PANEL) * steps + (column & PANEL - 1))
                for step in range(0, steps, LANES):
                    _pack_square(source + step, weight.stride, target + step * PANEL)
            next_block = weight.start + (left * weight.stride + first + steps)
            if first + steps == depth:
                next_block = weight.start + (left + width) * weight.stride
            for row in range(top * PANEL_TILE, bottom, PANEL_TILE):
                lines = x.start + (row * x.stride + first)
                for column in range(0, count, PANEL):
                    # A row's first tiles prefetch the next rows, and any others the next block.
                    tile, spare = column // PANEL, count // PANEL - PANEL_TILE
                    ahead = lines + (PANEL_TILE + tile) * x.stride
                    if tile >= PANEL_TILE:
                        line = (bottom - 1 - row) // PANEL_TILE * spare + tile - PANEL_TILE
                        ahead = next_block + line * weight.stride if line < width else lines
                    target = out + (row * columns + left + column)
                    addend = target if first else bias + (left + column)
                    _multiply_panel(
                        bottom - row, steps, lines, x.stride, panels + column * steps,
                        addend, columns if first else 0, target, columns, ahead,
                    )  # fmt: skip
    return 0


@staged
def _multiply_dots(
    rows: Operand, depth: Operand, x: Pointer, x_stride: Operand, line: Pointer,
    line_stride: Operand, bias: Pointer, out: Pointer, out_stride: Operand, gap: Operand,
    ahead: Operand, pace: Operand,
) -> None:  # fmt: skip
    """Dot each of the `rows` with _DOT_COLUMNS lines of the weight, for columns `gap` apart.

    It prefetches from `ahead` elements into each line, and moves that on by `pace` at each step.
    """
    for height in range(1, _DOT_ROWS + 1):
        with when(rows == height):
            tile = Tile(height, range(0, _DOT_COLUMNS * LANES, LANES), "float32")
            starts = [(x + row * x_stride).opaque() for row in tile.rows]
            lines = [(line + n * line_stride).opaque() for n in range(_DOT_COLUMNS)]
            with repeat(quotient(depth, LANES), hot=True) as step:
                left = [load(start + step * LANES) for start in starts]
                for column, start in zip(tile.columns, lines, strict=True):
                    prefetch(start + (ahead + step * pace))
                    right = load(start + step * LANES)
                    for row in tile.rows:
                        total = tile.sums[row, column]
                        total.set(fma(left[row], right, total.get()))
            for row in tile.rows:
                sums = reduce_each(Vector.__add__, [tile.sums[row, c].get() for c in tile.columns])
                dots = narrow(Vector.__add__, sums, _DOT_COLUMNS)
                for n in range(_DOT_COLUMNS):
                    dot = narrow(Vector.__add__, dots.shuffle([n]), SCALAR)
                    out[row * out_stride + n * gap] = dot + bias[n * gap]


@Kernel
def _by_dots(
    x: Rows, weight: Rows, bias: Pointer, out: Pointer, rows: int, depth: int, columns: int,
    part: int, parts: int,
) -> int:  # fmt: skip
    """A tile's lines lie far apart, so that each moves through memory as one long stream."""
    tiles, gap = (rows + _DOT_ROWS - 1) // _DOT_ROWS, columns // _DOT_COLUMNS
    pace = (LANES + tiles - 1) // tiles
    ahead = _DOT_LEAD if tiles == 1 else max(depth, _DOT_LEAD)  # Tiles share out the next line.
    first, stop = share(gap, part, parts)
    for column in range(first, stop):
        line = weight.start + column * weight.stride
        for row in range(0, rows, _DOT_ROWS):
            _multiply_dots(
                min(rows - row, _DOT_ROWS), depth, x.start + row * x.stride, x.stride,
                line, gap * weight.stride, bias + column, out + (row * columns + column), columns,
                gap, ahead + row // _DOT_ROWS * depth // tiles, pace,
            )  # fmt: skip
    return 0
