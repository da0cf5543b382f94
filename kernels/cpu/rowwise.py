"""Walk along the rows of a dense matrix, for the norms and cross-entropy.

Rows are taken in groups of up to LANES. A fold of a group gives a vector with a lane for each row,
so narrow rows share the shuffles that end it, and the divisions, roots and logarithms that follow.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .codegen import Memory, Operand, Pointer, Variable, Vector, repeat
from .folds import RUN_BLOCK, STRIP, Fold, combine, identity
from .target import LANES
from .vectors import (
    first_lanes,
    load,
    load_upto,
    minimum,
    narrow,
    prefetch,
    reduce_each,
    stack_array,
    store_upto,
    where,
)

# A group is read several times, so it should stay in the cache. A wider row goes alone.
GROUP_VALUES = 4096


def group_height(features: int) -> int:
    return max(1, min(LANES, GROUP_VALUES // features))


class Group(NamedTuple):
    rows: Operand
    features: Operand
    available: Operand
    """The elements that may be read or written from the group's start."""


class Span(NamedTuple):
    """Some adjacent features of one row.

    One of a row's `last` spans may run over its end. Those lanes then read the next row, and
    spill into it, so rows must be written in order.
    """

    group: Group
    row: Operand
    column: Operand
    lanes: int
    last: bool

    @property
    def start(self) -> Operand:
        return self.row * self.group.features + self.column

    def load(self, matrix: Pointer) -> Vector:
        source, available = matrix + self.start, self.group.available - self.start
        return load_upto(source, available, self.lanes) if self.last else load(source, self.lanes)

    def store(self, matrix: Pointer, value: Vector) -> None:
        if self.last:
            store_upto(matrix + self.start, value, self.group.available - self.start)
        else:
            (matrix + self.start).store(value)

    def of(self, per_feature: Pointer) -> Vector:
        """This span of one row that is padded to whole vectors."""
        return load(per_feature + self.column, self.lanes)

    def prefetch(self, matrix: Pointer, groups_ahead: int) -> None:
        ahead = self.group.rows * self.group.features * groups_ahead
        prefetch(matrix + (self.start + ahead), self.lanes)


def _quotient(count: Operand, power_of_two: int) -> Operand:
    return count >> (power_of_two.bit_length() - 1)


def spans(group: Group, row: Operand, first: Operand = 0, count: Operand = None) -> Iterator[Span]:
    """Emit the caller's loop body for whole strips, and again for the vectors after them."""
    count = group.features if count is None else count
    with repeat(_quotient(count, STRIP)) as step:
        yield Span(group, row, first + step * STRIP, STRIP, last=False)
    with repeat(_quotient((count & STRIP - 1) + (LANES - 1), LANES)) as step:
        yield Span(group, row, first + (count & -STRIP) + step * LANES, LANES, last=True)


def by_row(lanes: Vector) -> Pointer:
    """Put a vector with a lane for each row where a row's number can index it."""
    array = stack_array(Memory(lanes.element, lanes.element), LANES)
    array.store(lanes)
    return array


def fold_each(
    fold: Fold, group: Group, count: int, terms: Callable[[Span], list[Vector]],
    wanted: Callable[[Vector], Vector] | None = None,
) -> list[Vector]:  # fmt: skip
    """Fold `count` kinds of `terms` along each row, in one pass. Lanes past the last row hold junk.

    A row that is not `wanted` is not read, and gets the fold's identity.
    """

    def merge(x: Vector, y: Vector) -> Vector:
        return combine(fold, x, y)

    neutral = identity(fold, LANES)
    squares = [stack_array(Memory(fold.element, fold.element), LANES * LANES) for _ in range(count)]
    with repeat(group.rows) as row:
        length = group.features if wanted is None else where(wanted(row), group.features, 0)
        totals = [Variable(neutral) for _ in range(count)]
        with repeat(_quotient(length + (RUN_BLOCK - 1), RUN_BLOCK)) as block:
            first = block * RUN_BLOCK
            subtotals = [Variable(neutral) for _ in range(count)]
            for span in spans(group, row, first, minimum(length - first, RUN_BLOCK)):
                for lanes, subtotal in zip(terms(span), subtotals, strict=True):
                    if span.last:
                        left = minimum(length - span.column, LANES)
                        lanes = where(first_lanes(left), lanes, neutral)
                    subtotal.set(merge(subtotal.get(), narrow(merge, lanes, LANES)))
            for total, subtotal in zip(totals, subtotals, strict=True):
                total.set(merge(total.get(), subtotal.get()))
        for square, total in zip(squares, totals, strict=True):
            (square + row * LANES).store(total.get())
    return [
        reduce_each(merge, [(square + row * LANES).load(LANES) for row in range(LANES)])
        for square in squares
    ]
