"""How the ragged axes of an array nest. Everything here is on the host, and is cached.

Level 0 has a row for each item, and level k one for each entry of the first k ragged axes. The
rows of the last level are those of `values`. A Dim of depth d has a length for each row of level d.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ragged._core.dim import Dim, describe_difference
from ragged.kernels.interface import Array


class Levels:
    """One level, and through `upto` those above it. `Levels(items)` is level 0."""

    __slots__ = ("_parent", "_runs", "count", "dims", "items", "max_depth", "rows")
    _parent: Levels  # Level 0 has none.

    def __init__(self, items: int) -> None:
        self._runs: dict[int, Dim] = {}
        self.dims: tuple[Dim, ...] = ()
        self.items = self.rows = items
        self.count = 0
        self.max_depth = 0  # Of the Dims: how many leading ragged axes others depend on.

    def below(self, dim: Dim, rows: int | None = None) -> Levels:
        """These levels and one more, whose `rows` are counted unless given. `dim` must fit."""
        inner = Levels(self.items)
        inner._parent, inner.dims, inner.count = self, (*self.dims, dim), self.count + 1
        inner.max_depth = max(self.max_depth, dim._depth)
        if dim._depth == self.count:
            inner._runs[self.count], rows = dim, dim._total
        inner.rows = inner.runs(dim._depth)._total if rows is None else rows
        return inner

    def extended(self, dims: Sequence[Dim]) -> Levels:
        levels = self
        for dim in dims:
            levels = levels.below(dim)
        return levels

    def upto(self, level: int) -> Levels:
        levels = self
        while levels.count > level:
            levels = levels._parent
        return levels

    def runs(self, level: int) -> Dim:
        """For each row of a level above this one, how many of this one's rows lie under it."""
        if level not in self._runs:
            self._runs[level] = self._count_under(level)
        return self._runs[level]

    def _count_under(self, level: int) -> Dim:
        dim, parent = self.dims[-1], self._parent
        if level < dim._depth:
            bounds = self.upto(dim._depth).runs(level).offsets
            return Dim._owning(np.diff(self.runs(dim._depth).offsets[bounds]), level)
        if level == parent.count:
            return parent.per_row(dim)
        lengths, times = self.upto(level).per_row(dim).lengths, parent.runs(level)
        if dim.max * times.max >= 2**63 and (wraps := lengths * 1.0 * times.lengths >= 2**63).any():
            item = self.upto(level).item_of(int(wraps.argmax()))
            raise ValueError(f"the lengths overflow int64 at item {item}")
        return Dim._owning(lengths * times.lengths, level)

    def spread(self, entries: Array, level: int) -> Array:
        """An entry for each row of `level`, repeated to one for each row of this level."""
        return entries if level == self.count else entries.repeat(self.runs(level).lengths, axis=0)

    def per_row(self, dim: Dim) -> Dim:
        """`dim`, of this depth or less, with a length for each row of this level."""
        if dim._depth == self.count:
            return dim
        return Dim._owning(self.spread(dim.lengths, dim._depth), self.count)

    def lowered(self, dim: Dim, depth: int, fault: str) -> Dim:
        """Undo `per_row`, up to level `depth`. If the lengths vary there, `fault` gets the item."""
        if depth == dim.depth:
            return dim
        if dim.min == dim.max:
            return Dim._owning(np.full(self.upto(depth).rows, dim.max), depth)
        owner = self.upto(dim.depth)
        runs = owner.runs(depth)
        lengths = dim.lengths.take(runs.offsets[:-1], mode="clip") * (runs.lengths > 0)
        if (varies := owner.spread(lengths, depth) != dim.lengths).any():
            raise ValueError(fault.format(owner.item_of(int(varies.argmax()))))
        return Dim._owning(lengths, depth)

    def item_of(self, row: int) -> int:
        if self.count == 0:
            return row
        return int(np.searchsorted(self.runs(0).offsets, row, side="right")) - 1

    def first_row(self, item: int) -> int:
        return int(self.runs(0).offsets[item]) if self.count else item

    def place_of(self, row: int) -> list[int]:
        """A row's item, then its index along each ragged axis."""
        if self.count == 0:
            return [row]
        offsets = self.runs(self.count - 1).offsets
        above = int(np.searchsorted(offsets, row, side="right")) - 1
        return [*self._parent.place_of(above), row - int(offsets[above])]

    def places(self) -> list[Array]:
        """`place_of` every row, as an array for each axis."""
        if self.count == 0:
            return [np.arange(self.items)]
        runs = self.runs(self.count - 1)
        above = [np.repeat(place, runs.lengths) for place in self._parent.places()]
        return [*above, np.arange(self.rows) - np.repeat(runs.offsets[:-1], runs.lengths)]

    def rows_at(self, places: Sequence[Array | int]) -> Array:
        """Undo `places`. A place that does not exist gives any number."""
        if self.count == 0:
            return places[0]
        above = self._parent.rows_at(places[:-1])
        if (dim := self.dims[-1]).min == dim.max:  # This spares a length for every row above.
            return above * dim.max + places[-1]
        return self.runs(self.count - 1).offsets.take(above, mode="clip") + places[-1]

    def difference(self, a: Dim, b: Dim) -> str | None:
        """Why two Dims that fit below these levels give different lengths, if they do."""
        if a is b or a._matches(b):
            return None
        if a._depth == b._depth == 0 and (a._is_abstract or b._is_abstract):
            return describe_difference(a, b)
        common = self.upto(max(a._depth, b._depth))
        first, second = common.per_row(a).lengths, common.per_row(b).lengths
        if not (unequal := first != second).any():
            return None
        row = int(unequal.argmax())
        return (
            f"{common.name_of(row)} has length {first[row]} in one and {second[row]} in the other"
        )

    def name_of(self, row: int) -> str:
        item, *inner = self.place_of(row)
        return f"item {item}" + (f", at {inner}," if inner else "")
