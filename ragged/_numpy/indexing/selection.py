"""Work out, on the host, which rows a key selects: one ragged axis after another."""

from typing import Any

import numpy as np

from ragged._core import rows as _rows
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._numpy.indexing.keys import ALL
from ragged.kernels.interface import Array


class Selection:
    """Start with the chosen items, or None for all, then call one method for each ragged axis."""

    def __init__(self, source: Levels, items: Array | None) -> None:
        self._source = source
        self.levels = source.upto(0) if items is None else Levels(len(items))
        # For each level of the source so far: the result's levels at that point, and the source
        # row behind each of their rows, as numbers, as Runs, or as None for all rows in order.
        self._steps: list[tuple[Levels, Any]] = [(self.levels, items)]
        self._is_distinct = items is None  # Whether no row can be taken twice.

    @staticmethod
    def resumed(source: Levels, level: int, result: Levels, rows: Array) -> "Selection":
        """A selection that has reached these `rows` of a level, and keeps all items."""
        selection, reached = Selection(source, None), source.upto(level)
        selection._is_distinct = False
        for above in range(1, level):
            if result.count > above and result.dims[:above] == source.dims[:above]:
                selection._descend(source.upto(above), None)
            else:  # That axis was merged with others, so each row needs lengths of its own.
                owners = np.searchsorted(reached.runs(above).offsets, rows, side="right") - 1
                selection._descend(result, owners)
        selection._descend(result, rows)
        return selection

    def read(self, values: Array) -> Array:
        """The selected rows. It is `values` itself if nothing was left out or moved."""
        rows = self._steps[-1][1]
        if isinstance(rows, _rows.Runs):
            return _rows.copy_runs(values, rows, distinct=self._is_distinct)
        return values if rows is None else _rows.gather(values, rows)

    def runs(self) -> _rows.Runs:
        """The selected rows, where the last axis was sliced."""
        runs: _rows.Runs = self._steps[-1][1]
        return runs

    def slice(self, entry: slice) -> None:
        """The bounds may be arrays, with one for each chosen item."""
        if entry is ALL and self._steps[-1][1] is None:
            self._descend(self._source.upto(len(self._steps)), None)
            return
        owner, lengths = self._lengths()
        start, stop = (self._per_item(bound, owner) for bound in (entry.start, entry.stop))
        first, counts = _clip(start, stop, entry.step or 1, lengths)
        dim = self._dim()
        whole = lengths is dim.lengths and counts is lengths and owner.count == dim.depth
        inner = self.levels.below(dim if whole else Dim._owning(counts, owner.count))
        runs = inner.runs(self.levels.count)
        # A start past every item's end selects nothing, and might not fit in JAX's int32.
        skip, places = (min(first, dim._total), 0) if isinstance(first, int) else (0, first)
        self._descend(inner, _rows.Runs(runs, self._rows_at(places, owner), entry.step or 1, skip))

    def keep_the_rest(self) -> None:
        """Take all of each ragged axis that is left."""
        while len(self._steps) <= self._source.count:
            self.slice(ALL)

    def index(self, entry: Any, axis: int) -> None:
        """One integer, or one for each chosen item. The axis goes."""
        owner, lengths = self._lengths()
        entry = self._checked(self._per_item(entry, owner), lengths, axis)
        self._descend(self.levels, self._rows_at(entry, owner))

    def indices(self, entry: Array, axis: int) -> None:
        """The same indices, or the same mask, for every item."""
        owner, lengths = self._lengths()
        self._is_distinct = False
        if entry.dtype == bool:
            if (unequal := lengths != len(entry)).any():
                row = int(unequal.argmax())
                raise IndexError(
                    f"the mask has {len(entry)} entries, but axis {axis} of item "
                    f"{self._item_of(row)} has {lengths[row]}; use a ragged mask"
                )
            entry = np.flatnonzero(entry)
        places = self._checked(entry[None, :], lengths[:, None], axis)
        places = self.levels.spread(np.broadcast_to(places, (owner.rows, len(entry))), owner.count)
        inner = self.levels.below(uniform(self.levels.items, len(entry)))
        self._descend(inner, (self._rows_at(0, owner)[:, None] + places).ravel())

    def _descend(self, levels: Levels, rows: Any) -> None:
        self.levels = levels
        self._steps.append((levels, rows))

    def _dim(self) -> Dim:
        return self._source.dims[len(self._steps) - 1]

    def _numbers(self, level: int) -> Array | None:
        levels, rows = self._steps[level]
        if isinstance(rows, _rows.Runs):
            rows = rows.numbers()
            self._steps[level] = levels, rows
        return rows

    def _lengths(self) -> tuple[Levels, Array]:
        """The next axis's lengths, and the levels of the result that have a row for each."""
        dim = self._dim()
        rows = self._numbers(dim.depth)
        return self._steps[dim.depth][0], dim.lengths if rows is None else dim.lengths[rows]

    def _rows_at(self, places: Any, owner: Levels) -> Array:
        """The source row at `places` along the next axis, under each row of the result so far."""
        level = len(self._steps) - 1
        starts, rows = self._source.upto(level + 1).runs(level).offsets[:-1], self._numbers(level)
        starts = starts if rows is None else starts[rows]
        if isinstance(places, np.ndarray):
            return starts + self.levels.spread(places, owner.count)
        return starts + places if places else starts

    def _per_item(self, entry: Any, owner: Levels) -> Any:
        if not isinstance(entry, np.ndarray):
            return entry
        if len(entry) != owner.items:
            raise IndexError(f"there are {len(entry)} indices or bounds for {owner.items} items")
        return owner.spread(entry, 0)

    def _checked(self, entry: Any, lengths: Array, axis: int) -> Any:
        if isinstance(entry, int) and lengths.size and -(least := self._dim().min) <= entry < least:
            return entry if entry >= 0 else entry + lengths
        if (outside := (lengths <= entry) | (-lengths > entry)).any():
            at = np.unravel_index(outside.argmax(), outside.shape)
            index = entry if isinstance(entry, int) else np.broadcast_to(entry, outside.shape)[at]
            raise IndexError(
                f"index {index} is out of range for axis {axis} of item "
                f"{self._item_of(int(at[0]))}, of size {lengths.ravel()[at[0]]}"
            )
        if not lengths.size:
            return 0
        return entry if isinstance(entry, int) and entry >= 0 else entry + lengths * (entry < 0)

    def _item_of(self, row: int) -> int:
        """The source's item behind one of the next axis's lengths."""
        item, items = self._steps[self._dim().depth][0].item_of(row), self._steps[0][1]
        return item if items is None else int(items[item])


def _clip(start: Any, stop: Any, step: int, lengths: Array) -> tuple[Any, Array]:
    """The first place and the count of Python's slice, for each length."""
    if start is None and stop is None and abs(step) == 1:
        return (0 if step > 0 else lengths - 1), lengths
    low, high = (0, lengths) if step > 0 else (-1, lengths - 1)

    def inside(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        if isinstance(bound, int):
            return np.minimum(high, bound) if bound >= 0 else np.maximum(lengths + bound, low)
        return np.clip(bound + lengths * (bound < 0), low, high)

    if step > 0 and isinstance(start, int) and isinstance(stop, int) and 0 <= start <= stop:
        first, counts = start, np.clip(lengths, start, stop)  # The usual slice, in two passes.
        counts -= start
    else:
        if step > 0:
            # A start past the end needs no clipping, as the count is then 0.
            first = start if isinstance(start, int) and start >= 0 else inside(start, low)
            counts = inside(stop, high) - first
        else:
            first = inside(start, high)
            counts = first - inside(stop, low)
        np.maximum(counts, 0, out=counts)
    return first, counts if abs(step) == 1 else (counts + (abs(step) - 1)) // abs(step)
