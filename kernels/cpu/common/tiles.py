"""The GEMM microkernel, which sums one tile of a product in registers, and operand packing.

A product's right operand is a *panel*: up to PANEL columns of a matrix, whose rows are read as
vectors. Its left operand may have any strides, since it is read one element at a time.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from .codegen import Operand, Pointer, Variable, Vector, bit_width, coerce, repeat, when
from .compiler import helper
from .staging import staged
from .target import LANES, TILE_ROWS
from .vectors import (
    as_plain,
    bits_of,
    fma,
    is_plain,
    load,
    load_upto,
    quotient,
    splat,
    store,
    store_upto,
    transpose,
    where,
)

PANEL_VECTORS = len(TILE_ROWS)
PANEL = PANEL_VECTORS * LANES
TALLEST_TILE = max(TILE_ROWS)
PANEL_TILE = TILE_ROWS[-1]  # The height of a tile as wide as a panel.
SHORT_TILE = 4


class Matrix(NamedTuple):
    """Columns lie in panels that are `panel_stride` apart. A stride of PANEL keeps rows whole."""

    start: Pointer
    row_stride: int
    panel_stride: int


@helper
def rows_from(matrix: Matrix, row: int) -> Matrix:
    return Matrix(matrix.start + row * matrix.row_stride, matrix.row_stride, matrix.panel_stride)


@staged
def whole_panels(count: Operand) -> Operand:
    """Round `count` up to a multiple of PANEL."""
    return (count + PANEL - 1) & -PANEL


@staged
def tile_height(vectors: Operand, rows_left: Operand) -> Operand:
    """How many rows the next tile should take.

    The tiles cover the rows exactly if their count is even and at least 4. (Where tiles have 8
    rows, it must be a multiple of 4.) Otherwise the last tile runs up to 3 rows over.
    """
    tall = coerce(PANEL_TILE, "int64")
    for width, rows in enumerate(TILE_ROWS[:-1], start=1):
        tall = where(vectors == width, rows, tall)
    two_short_fit = (rows_left > tall) & (rows_left <= 2 * SHORT_TILE)
    return where((rows_left <= SHORT_TILE) | two_short_fit, SHORT_TILE, tall)


@helper
def tile_count(rows: int, columns: int) -> int:
    """About how many tiles a product takes."""
    return (rows + PANEL_TILE - 1) // PANEL_TILE * ((columns + PANEL - 1) // PANEL)


def register_lanes(element: str) -> int:
    return LANES * 32 // bit_width(element)


class Tile:
    """A microkernel's accumulators: a register for each of `height` rows and each of `columns`."""

    def __init__(self, height: int, columns: range, element: str) -> None:
        zero = coerce(0, element, columns.step)
        self.rows, self.columns = range(height), columns
        self.sums = {(row, column): Variable(zero) for row in self.rows for column in columns}

    def add_outer_product(self, left: Iterable[Operand], right: list[Vector]) -> None:
        """Of a scalar for each row and a register for each column."""
        for row, factor in enumerate(left):
            for column, x in zip(self.columns, right, strict=True):
                total = self.sums[row, column]
                total.set(fma(x, factor, total.get()))

    def store(self, out: Pointer, stride: Operand) -> None:
        for (row, column), total in self.sums.items():
            (out + stride * row + column).store(total.get())


def tiles_of(
    rows: Operand, vectors: Operand, element: str, tallest: Iterable[int] = TILE_ROWS
) -> Iterator[tuple[Tile, int]]:
    """Emit the caller's loop body for each shape of tile, under a branch that picks the right one.

    Yields the tile and its width in vectors. A register holds half as many 64-bit numbers as a
    vector, so those take two tiles side by side.
    """
    register = register_lanes(element)
    for width, tall in enumerate(tallest, start=1):
        for height in sorted({SHORT_TILE, tall}):
            with when((vectors == width) & (rows == height)):
                for first in range(0, width * LANES, width * register):
                    columns = range(first, first + width * register, register)
                    yield Tile(height, columns, element), width


@staged
def multiply_tile(
    rows: Operand, vectors: Operand, left: Pointer, row_stride: Operand, step_stride: Operand,
    panel: Pointer, panel_stride: Operand, steps: Operand, out: Pointer, out_stride: Operand,
    accumulate: Operand, factors: Pointer | None = None, zeros_hide: bool = False,
) -> None:  # fmt: skip
    """Multiply `rows` x `steps` of `left` by `steps` x `vectors` of `panel`, into `out`.

    `rows` comes from `tile_height`. If `accumulate` holds, the product is added to what `out` has,
    after each row of that is multiplied by its entry in `factors`, if there are any.
    If `zeros_hide`, a 0 in `left` adds nothing even where `panel` has a NaN or an infinity.
    """
    register = register_lanes(panel.memory.computed)
    zero, finished = coerce(0, panel.memory.computed, register), Variable(coerce(0, "int64"))

    def write(sums: Collection[tuple[tuple[Operand, Operand], Variable]]) -> None:
        with when(accumulate):
            for (row, column), total in sums:
                earlier = (out + out_stride * row + column).load(register)
                total.set(fma(earlier, 1 if factors is None else factors[row], total.get()))
        for (row, column), total in sums:
            (out + out_stride * row + column).store(total.get())

    def emit(tile: Tile) -> None:
        sums, columns = tile.sums, tile.columns
        starts = [left + row_stride * row for row in tile.rows]
        if not isinstance(row_stride, int):  # Keep LLVM from recomputing these at every step.
            starts = [start.opaque() for start in starts]
        with repeat(steps) as step:
            right = [(panel + step * panel_stride + c).load(register) for c in columns]
            tile.add_outer_product((start[step * step_stride] for start in starts), right)
        if not zeros_hide:
            return write(sums.items())
        # A NaN or an infinity in the panel reaches every row of sums, so checking one will do.
        probe = zero
        for column in columns:
            probe = fma(sums[0, column].get(), 0, probe)
        with when((bits_of(probe != probe) == 0) & (finished.get() == columns.start)):
            write(sums.items())
            finished.set(coerce(columns.stop, "int64"))

    def emit_the_rest() -> None:
        """Slowly, but with the same bits as a tile would give if the hidden numbers were 0."""
        registers = quotient(vectors * LANES - finished.get(), register)
        with repeat(registers) as place, repeat(rows) as row:
            column, total = finished.get() + place * register, Variable(zero)
            with repeat(steps) as step:
                factor = left[row * row_stride + step * step_stride]
                with when(factor != 0):
                    right = (panel + step * panel_stride + column).load(register)
                    total.set(fma(right, factor, total.get()))
            write([((row, column), total)])

    for tile, _ in tiles_of(rows, vectors, panel.memory.computed):
        emit(tile)
    if zeros_hide:
        emit_the_rest()


@staged
def multiply_weights_tile(*operands: Operand) -> None:
    """`multiply_tile` for weights, which are 0 for the rows of the panel that are hidden."""
    multiply_tile(*operands, zeros_hide=True)  # type: ignore[misc]


@helper
def pack(
    source: Pointer, stride: int, rows: int, columns: int, in_place: bool,
    target: Pointer, target_stride: int, panel_size: int,
) -> Matrix:  # fmt: skip
    """Copy a matrix to panels that lie `panel_size` apart, padding with zeros to whole vectors.

    If `in_place`, a matrix that needs no converting is left where it is.
    """
    if in_place and is_plain(source):
        return Matrix(as_plain(source), stride, PANEL)
    packed = Matrix(target, target_stride, panel_size)
    for _ in range(rows):
        column, panel = 0, target
        while column + PANEL <= columns:
            store(panel, load(source + column, PANEL))
            column, panel = column + PANEL, panel + panel_size
        while column < columns:
            store(panel, load_upto(source + column, columns - column))
            column, panel = column + LANES, panel + LANES
        source, target = source + stride, target + target_stride
    return packed


@staged
def _transpose_square(
    source: Pointer, stride: Operand, rows: Operand, columns: Operand, scale: Operand, out: Pointer
) -> None:
    last = rows - 1
    square = [
        load_upto(source + where(last < row, last, row) * stride, columns) for row in range(LANES)
    ]
    for column, x in enumerate(transpose(square)):
        (out + column * PANEL).store(x * scale)


@helper
def pack_transposed(
    source: Pointer, stride: int, rows: int, columns: int, scale: Operand, panel: Pointer
) -> None:
    """Scale up to PANEL rows and make them a panel's columns, repeating the last to fill a vector.

    The panel needs room for `columns` rounded up to whole vectors.
    """
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            corner, target = source + (row * stride + column), panel + (column * PANEL + row)
            if columns - column >= LANES:
                _transpose_square(corner, stride, rows - row, LANES, scale, target)
            else:
                _transpose_square(corner, stride, rows - row, columns - column, scale, target)


@helper
def unpack(
    source: Matrix, rows: int, columns: int, scale: Operand, target: Pointer, stride: int,
    added_rows: int,
) -> None:  # fmt: skip
    """Undo `pack`, with scaling. The first `added_rows` are added to what `target` holds."""
    for row in range(rows):
        line, panel, column = target + row * stride, source.start + row * source.row_stride, 0
        while column + PANEL <= columns:
            wide = load(panel, PANEL) * scale
            store(line + column, wide + load(line + column, PANEL) if row < added_rows else wide)
            column, panel = column + PANEL, panel + source.panel_stride
        while column < columns:
            x = load(panel) * scale
            if row < added_rows:
                x += load_upto(line + column, columns - column)
            store_upto(line + column, x, columns - column)
            column, panel = column + LANES, panel + LANES


@helper
def clear(matrix: Matrix, rows: int, columns: int) -> None:
    """Fill the panels of a packed matrix with zeros."""
    for column in range(0, columns, PANEL):
        panel = matrix.start + column // PANEL * matrix.panel_stride
        for row in range(rows):
            store(panel + row * matrix.row_stride, splat(0, panel, PANEL))
