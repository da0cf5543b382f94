"""One block of a product: up to ROW_BLOCK x COLUMN_BLOCK results, over any length of k.

Nothing here reads or writes outside a matrix, and no access is masked. A tile that would run past
the last row repeats that row, and a vector that would run past the last column moves back to end
there. Whatever is computed twice gets the same bits both times.
"""

from typing import NamedTuple

from .codegen import Operand, Pointer, Variable, bit_width, coerce, is_float, repeat, when
from .compiler import helper
from .staging import staged
from .target import LANES
from .tiles import PANEL, PANEL_TILE, PANEL_VECTORS, SHORT_TILE, pack_transposed, tile_height
from .vectors import as_plain, fma, is_plain, load, splat, store, where, whole_vectors

ROW_BLOCK, DEPTH_BLOCK, COLUMN_BLOCK = 252, 256, 256
# An odd number of cache lines spreads a block's rows over all of the cache's sets.
LINE = 16
SUM_STRIDE = COLUMN_BLOCK + LINE
LEFT_ROOM = 256 * (256 + LINE)
RIGHT_ROOM = DEPTH_BLOCK * COLUMN_BLOCK
WORKSPACE = LEFT_ROOM + RIGHT_ROOM + ROW_BLOCK * SUM_STRIDE


class View(NamedTuple):
    start: Pointer
    row_stride: int
    column_stride: int


class Panels(NamedTuple):
    """A right operand. Its last vector lies `overlap` columns earlier than the others imply."""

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
    if is_plain(a.start) and (along_k or columns <= PANEL):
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
        if is_plain(b.start) and rows <= 2 * PANEL_TILE:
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


@staged
def _multiply_tile(
    rows: Operand, vectors: Operand, steps: Operand,
    left: Pointer, row_stride: Operand, step_stride: Operand,
    panel: Pointer, panel_stride: Operand, panel_overlap: Operand,
    sums: Pointer, accumulate: Operand,
    out: Pointer, out_stride: Operand, out_overlap: Operand, to_out: Operand,
) -> None:  # fmt: skip
    """Multiply up to PANEL_TILE rows by a panel, adding `sums` if `accumulate`.

    The result goes to `out` if `to_out`, and otherwise to `sums`.
    """
    element = panel.memory.computed
    register = LANES * 32 // bit_width(element)

    def emit(height: int, width: int, columns: range) -> None:
        def place(column: int, overlap: Operand) -> Operand:
            return column - overlap if column >= (width - 1) * LANES else column

        real_rows = [where(rows > row, row, rows - 1) for row in range(height)]
        starts = [(left + row * row_stride).opaque() for row in real_rows]
        zero = coerce(0, element, register)
        totals = {(row, column): Variable(zero) for row in range(height) for column in columns}
        with repeat(steps) as step:
            line = panel + step * panel_stride
            right = {c: (line + place(c, panel_overlap)).load(register) for c in columns}
            for row, start in enumerate(starts):
                factor = start[step * step_stride]
                for column in columns:
                    x, total = right[column], totals[row, column]
                    y = total.get()
                    total.set(fma(x, factor, y) if is_float(element) else x * factor + y)
        with when(accumulate):
            for (row, column), total in totals.items():
                total.set(total.get() + (sums + (row * SUM_STRIDE + column)).load(register))
        with when(to_out):
            for (row, column), total in totals.items():
                (out + real_rows[row] * out_stride + place(column, out_overlap)).store(total.get())
        with when(to_out == 0):
            for (row, column), total in totals.items():
                (sums + (row * SUM_STRIDE + column)).store(total.get())

    # A register holds half as many 64-bit numbers, so those take two passes of the same shape.
    height = where(rows > SHORT_TILE, coerce(PANEL_TILE, "int64"), SHORT_TILE)
    for width in range(1, PANEL_VECTORS + 1):
        for tall in sorted({SHORT_TILE, PANEL_TILE}):
            with when((vectors == width) & (height == tall)):
                for first in range(0, width * LANES, width * register):
                    emit(tall, width, range(first, first + width * register, register))


@helper
def multiply_block(
    a: View, b: View, out: View, rows: int, depth: int, columns: int, keep: bool, scratch: Pointer
) -> View:
    """Write the product to `out`. If `keep`, leave it unrounded in the view that is returned."""
    sums = scratch + (LEFT_ROOM + RIGHT_ROOM)
    direct = not keep and out.column_stride == 1 and columns >= LANES
    overlap, widest = whole_vectors(columns) - columns, PANEL // LANES
    for first in range(0, max(depth, 1), DEPTH_BLOCK):
        steps = min(depth - first, DEPTH_BLOCK)
        left = _left_operand(moved(a, 0, first), rows, steps, columns, scratch)
        right = _right_operand(moved(b, first, 0), rows, steps, columns, scratch + LEFT_ROOM)
        to_out = direct and first + steps == depth
        row = 0
        while row < rows:
            height = min(tile_height(widest, rows - row), rows - row)
            for column in range(0, columns, PANEL):
                is_last = column + PANEL >= columns
                _multiply_tile(
                    height, min(whole_vectors(columns - column) // LANES, PANEL_VECTORS), steps,
                    left.start + row * left.row_stride, left.row_stride, left.column_stride,
                    right.start + column * right.column_stride, right.row_stride,
                    right.overlap * is_last, sums + (row * SUM_STRIDE + column), first > 0,
                    out.start + (row * out.row_stride + column), out.row_stride,
                    overlap * is_last, to_out,
                )  # fmt: skip
            row += height
    if not direct and columns > LANES:  # Move each row's last vector to the columns that it is of.
        for row in range(rows):
            last = sums + (row * SUM_STRIDE + columns - LANES)
            store(last, load(last + overlap))
    kept = View(sums, SUM_STRIDE, 1)
    if not direct and not keep:
        copy_block(kept, out, rows, columns)
    return kept
