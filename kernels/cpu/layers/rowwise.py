"""Walk along the rows of a dense matrix, for the norms and cross-entropy.

Rows are taken in groups of up to LANES. A fold of a group gives a vector with a lane for each row,
so narrow rows share the shuffles that end it, and the divisions, roots and logarithms that follow.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..common.codegen import Operand, Pointer, Variable, Vector, repeat, when
from ..common.target import LANES
from ..common.vectors import (
    first_lanes,
    load,
    load_upto,
    minimum,
    narrow,
    prefetch,
    quotient,
    reduce_each,
    stack_array,
    store,
    store_upto,
    where,
)
from ..segment.folds import RUN_BLOCK, STRIP, Fold, combine, identity

# A group is read several times, so it should stay in the cache. A wider row goes alone.
GROUP_VALUES = 2048


def group_height(features: int, values: int = GROUP_VALUES) -> int:
    return max(1, min(LANES, values // features))


class Group(NamedTuple):
    rows: Operand
    features: Operand
    available: Operand
    """The elements that may be read or written from the group's start."""


class Span(NamedTuple):
    """Some adjacent features of one row.

    One of a row's `last` spans may run over its end. Those lanes then read the next row, and
    spill into it, which the spans that come later repair.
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

    def prefetch(self, matrix: Pointer) -> None:
        prefetch(matrix + self.start, self.lanes)


def _strips(
    group: Group, row: Operand, first: Operand, count: Operand, lanes: int
) -> Iterator[Span]:
    with repeat(quotient(count & -STRIP, lanes)) as step:
        yield Span(group, row, first + step * lanes, lanes, last=False)


def _ends(group: Group) -> Iterator[Span]:
    """What the strips leave of each row. The last columns go first, since they may spill.

    Kept apart from the strips, these loops cost nothing unless they have work.
    """
    vectors = quotient((group.features & STRIP - 1) + (LANES - 1), LANES)
    with repeat(vectors) as step, repeat(group.rows) as row:
        column = (group.features & -STRIP) + (vectors - 1 - step) * LANES
        yield Span(group, row, column, LANES, last=True)


def spans(group: Group, lanes: int = STRIP) -> Iterator[Span]:
    """Cover a group. The caller's loop body is emitted twice: for rows' ends, and for strips."""
    yield from _ends(group)
    with repeat(group.rows) as row:
        yield from _strips(group, row, 0, group.features, lanes)


def by_row(lanes: Vector) -> Pointer:
    """Put a vector with a lane for each row where a row's number can index it."""
    array = stack_array(lanes.element, LANES)
    array.store(lanes)
    return array


def fold_each(
    fold: Fold, group: Group, count: int, terms: Callable[[Span], list[Vector]],
    wanted: Callable[[Vector], Vector] | None = None,
) -> list[Vector]:  # fmt: skip
    """Fold `count` kinds of `terms` along each row, in one pass. Lanes past the last row hold junk.

    A row that is not `wanted` is mostly skipped, and its lane holds junk too.
    """

    def merge(x: Vector, y: Vector) -> Vector:
        return combine(fold, x, y)

    neutral = identity(fold, LANES)
    squares = [stack_array(fold.element, LANES * LANES) for _ in range(count)]
    totals = [Variable(neutral.to("float64")) for _ in squares]  # A row may have many blocks.
    with repeat(quotient(group.features + (RUN_BLOCK - 1), RUN_BLOCK)) as block:
        first = block * RUN_BLOCK
        length = minimum(group.features - first, RUN_BLOCK)
        with repeat(group.rows) as row:
            subtotals = [Variable(neutral) for _ in squares]
            needed = length if wanted is None else where(wanted(row), length, 0)
            for span in _strips(group, row, first, needed, STRIP):
                for strip, subtotal in zip(terms(span), subtotals, strict=True):
                    subtotal.set(merge(subtotal.get(), narrow(merge, strip, LANES)))
            for square, subtotal in zip(squares, subtotals, strict=True):
                store(square + row * LANES, subtotal.get())
        with when(length < RUN_BLOCK):
            for span in _ends(group):
                inside = first_lanes(group.features - span.column)
                for lanes, square in zip(terms(span), squares, strict=True):
                    own = square + span.row * LANES
                    # Unless the address is opaque, a maximum is stored under a mask: slow on AMD.
                    store(own.opaque(), merge(load(own), where(inside, lanes, neutral)))
        for square, total in zip(squares, totals, strict=True):
            rows = [load(square + row * LANES) for row in range(LANES)]
            total.set(merge(total.get(), reduce_each(merge, rows).to("float64")))
    return [total.get().to(fold.element) for total in totals]
