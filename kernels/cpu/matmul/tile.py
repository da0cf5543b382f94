"""The microkernel of a grouped product.

Unlike `tiles.multiply_tile` it works on the caller's arrays, so it must stay inside a matrix, and
does so without masks. A tile that would run past the last row repeats that row, and a vector that
would run past the last column moves back by an *overlap*. What is stored twice has the same bits.
"""

from ..common.codegen import Operand, Pointer, coerce, repeat, when
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import PANEL_TILE, PANEL_VECTORS, SHORT_TILE, Tile, tiles_of
from ..common.vectors import where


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

    def emit(tile: Tile, width: int) -> None:
        def place(column: int, overlap: Operand) -> Operand:
            return column - overlap if column >= (width - 1) * LANES else column

        real_rows = [where(rows > row, row, rows - 1) for row in tile.rows]
        starts = [(left + row * row_stride).opaque() for row in real_rows]
        totals, register = tile.sums, tile.columns.step
        with repeat(steps, hot=True) as step:
            line = panel + step * panel_stride
            right = [(line + place(c, panel_overlap)).load(register) for c in tile.columns]
            tile.add_outer_product((start[step * step_stride] for start in starts), right)
        with when(accumulate):
            for (row, column), total in totals.items():
                total.set(total.get() + (sums + (row * sum_stride + column)).load(register))
        with when(to_out):
            for (row, column), total in totals.items():
                (out + real_rows[row] * out_stride + place(column, out_overlap)).store(total.get())
        with when(to_out == 0):
            tile.store(sums, sum_stride)

    height = where(rows > SHORT_TILE, coerce(PANEL_TILE, "int64"), SHORT_TILE)
    for shape in tiles_of(height, vectors, panel.memory.computed, [PANEL_TILE] * PANEL_VECTORS):
        emit(*shape)
