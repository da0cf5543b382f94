"""The register tile of a grouped product.

Unlike `tiles.multiply_tile` it works on the caller's arrays, so it must stay inside a matrix, and
does so without masks. A tile that would run past the last row repeats that row, and a vector that
would run past the last column moves back by an *overlap*. What is stored twice has the same bits.
"""

from ..common.codegen import Operand, Pointer, Variable, bit_width, coerce, is_float, repeat, when
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import PANEL_TILE, PANEL_VECTORS, SHORT_TILE
from ..common.vectors import fma, where


@staged
def multiply_rows(
    rows: Operand, vectors: Operand, steps: Operand,
    left: Pointer, row_stride: Operand, step_stride: Operand,
    panel: Pointer, panel_stride: Operand, panel_overlap: Operand,
    sums: Pointer, sum_stride: int, accumulate: Operand,
    out: Pointer, out_stride: Operand, out_overlap: Operand, to_out: Operand,
) -> None:  # fmt: skip
    """Multiply up to PANEL_TILE rows by a panel, adding `sums` if `accumulate`.

    The result goes to `out` if `to_out`, and otherwise to `sums`, where vectors do not overlap.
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
            # Unless told how hot this loop is, LLVM spills its pointers for those of outer loops.
            step.ir.parent.terminator.set_weights([1000, 1])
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
                total.set(total.get() + (sums + (row * sum_stride + column)).load(register))
        with when(to_out):
            for (row, column), total in totals.items():
                (out + real_rows[row] * out_stride + place(column, out_overlap)).store(total.get())
        with when(to_out == 0):
            for (row, column), total in totals.items():
                (sums + (row * sum_stride + column)).store(total.get())

    # A register holds half as many 64-bit numbers, so those take two passes of the same shape.
    height = where(rows > SHORT_TILE, coerce(PANEL_TILE, "int64"), SHORT_TILE)
    for width in range(1, PANEL_VECTORS + 1):
        for tall in sorted({SHORT_TILE, PANEL_TILE}):
            with when((vectors == width) & (height == tall)):
                for first in range(0, width * LANES, width * register):
                    emit(tall, width, range(first, first + width * register, register))
