"""The strides of a grouped product, in the form that the kernels of both devices take."""

from typing import NamedTuple

from .interface import Array, Matrices


class Side(NamedTuple):
    """The m, k or n of a product. A ragged side has `offsets`, and a `size` of 0."""

    offsets: Array | None
    size: int
    total: int
    is_ragged: bool


class Lines(NamedTuple):
    """Matrices as *lines*: their rows or their columns, whichever lie closer together in memory.

    Strides are in elements. If both sides are ragged, a group's lines are `line_stride` times
    their own length apart.
    """

    values: Array
    starts: Array | None
    are_rows: bool
    start_stride: int
    head_stride: int
    line_stride: int
    step: int

    @property
    def strides(self) -> tuple[int, int, int, int]:
        return self[3:]

    def transposed(self) -> "Lines":
        return Lines(self.values, self.starts, not self.are_rows, *self.strides)


class Product(NamedTuple):
    a: Lines
    b: Lines
    out: Lines
    m: Side
    k: Side
    n: Side

    @property
    def is_dense(self) -> bool:
        """Whether the result is dense. Only then is a long k cut (split-K)."""
        return not (self.m.is_ragged or self.n.is_ragged)

    def transposed(self) -> "Product":
        """The same work, as `b.T @ a.T` into `out.T`."""
        a, b, out, m, k, n = self
        return Product(b.transposed(), a.transposed(), out.transposed(), n, k, m)


def describe(
    a: Matrices, b: Matrices, out: Matrices, sizes: tuple[Array | int, ...], totals: tuple[int, ...]
) -> Product:
    """The product, or its transpose: the one whose result has rows for lines."""
    m, k, n = map(_side, sizes, totals)
    product = Product(_lines(a, m, k), _lines(b, k, n), _lines(out, m, n), m, k, n)
    return product if product.out.are_rows else product.transposed()


def _side(size: Array | int, total: int) -> Side:
    if getattr(size, "ndim", 0):
        return Side(size, 0, int(total), True)
    return Side(None, int(size), int(total), False)


def _lines(matrices: Matrices, rows: Side, columns: Side) -> Lines:
    values, starts = matrices
    strides, size = values.strides, values.itemsize
    start = strides[0] // size
    down = start if rows.is_ragged else strides[2] // size
    across = start if columns.is_ragged else strides[3] // size
    # An axis of size 1 may have any stride, which must not sway the choice of a kernel.
    head = 0 if values.shape[1] == 1 else strides[1] // size
    if rows.size == 1:
        return Lines(values, starts, True, start, head, 0, 1 if columns.size == 1 else across)
    if columns.size == 1:
        return Lines(values, starts, False, start, head, 0, down)
    if (across != 1, abs(across)) <= (down != 1, abs(down)):
        return Lines(values, starts, True, start, head, down, across)
    return Lines(values, starts, False, start, head, across, down)


def split_bits(k: Side, tiles: int, *, shortest: int, units: int) -> int:
    """The log2 of the distance at which to cut k, where a group's result has so many `tiles`.

    The batch then makes at most `units` whole splits of tiles, which bounds the partial sums.
    """
    return (max(k.total * tiles // units, shortest) - 1).bit_length()


def partial_slots(k: Side, bits: int) -> int:
    """How many partial results to make room for.

    A group that is cut has one for each split, from slot `start >> (bits - 1)` on, where `start` is
    the sum of the earlier groups' k. It is longer than a split, so those slots are its own.
    """
    longest = k.total if k.is_ragged else k.size
    return k.total >> (bits - 1) if longest > 1 << bits else 0
