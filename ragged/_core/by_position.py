"""Work along an axis on which other lengths depend: the batch, or an outer axis of nested lists.

Such lists do not line up. So each position goes by itself, over the lists that are long enough.
"""

from collections.abc import Sequence

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, move, namespace
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble, items_joined
from ragged._core.shape import Shape, values_axis
from ragged.kernels.interface import Array


def goes_by_position(shape: Shape, axes: Sequence[int]) -> bool:
    """Whether the lengths of an axis that is not among the sorted `axes` depend on one that is."""
    return any(
        type(size) is Dim and size._depth >= axes[0] and axis not in axes
        for axis, size in enumerate(shape)
    )


class ByPosition:
    """The rows of `x` in groups, one for each place along the ragged axes that stay."""

    outer: Levels  # Has a row for each group. If the batch is among the axes, it has one item.
    order: Array  # The rows of `x`, group by group.
    offsets: Array  # Of the groups, within `order`.

    def __init__(self, x: RaggedArray, axes: tuple[int, ...]) -> None:
        self._x, self._axes = x, axes
        self.outer, groups = _group_of_each_row(x, axes)
        self.order = _primitives.stable_order(groups)
        xp = namespace(groups)
        with device_guard(groups):
            bounds = xp.arange(self.outer.rows + 1, dtype=np.int64)
            self.offsets = xp.searchsorted(groups, bounds, sorter=self.order)

    def grouped(self, values: Array) -> Array:
        return _rows.gather(values, self.order)

    def ungrouped(self, values: Array) -> Array:
        return _rows.gather(values, _primitives.inverse(self.order, len(self.order)))

    def along_axis(self, places: Array, *, per_group: bool) -> Array:
        """Places within groups as places along the one axis. They are a matrix of either rows."""
        (axis,), levels = self._axes, self._x._layout.levels
        with device_guard(self.order):
            if axis:
                runs = levels.upto(axis).runs(axis - 1)
                own = _rows.number_rows(runs, self.order, positions=True)
                own = _rows.spread(own, levels, axis)
            else:
                own = _rows.number_rows(levels.runs(0), self.order, positions=False)
            starts = self.offsets[:-1]
            starts = starts if per_group else _rows.repeat(starts, self.offsets, levels.rows)
            found = _rows.gather(self.grouped(own), (places + starts[:, None]).reshape(-1))
            return found.reshape(places.shape)

    def reduced(self, rows: Array, keepdims: bool) -> Array:
        """A row for each group, as an array without the axes, or with a size of 1 for each."""
        sizes = [
            1 if axis in self._axes else size
            for axis, size in enumerate(self._x.shape)
            if axis and (keepdims or axis not in self._axes)
        ]
        ragged = [axis for axis, size in enumerate(sizes, 1) if type(size) is Dim]
        levels = self.outer
        values = rows.reshape(levels.rows, *(size for size in sizes if type(size) is not Dim))
        if self._axes[0] == 0 and levels.count == 1:
            values = values.transpose(*range(1, ragged[0]), 0, *range(ragged[0], values.ndim))
            return values[None] if keepdims else values
        # No regular axis may stand before one on which lengths depend.
        pinned = ragged[levels.max_depth - 1] if levels.max_depth else 0
        for axis in range(1, pinned):
            if axis not in ragged:
                held_at = values_axis(axis, tuple(ragged))
                values, levels = _rows.into_rows(values, levels, held_at, axis - 1)
                ragged = sorted([*ragged, axis])
        result = assemble(values, levels, ragged)
        return result if keepdims or self._axes[0] else items_joined(result)


def _group_of_each_row(x: RaggedArray, axes: tuple[int, ...]) -> tuple[Levels, Array]:
    """The levels of the groups, and each row's group. Only that last step runs on the device."""
    (levels, ragged), first = x._layout, axes[0]
    outer = levels.upto(first - 1) if first else Levels(1)
    # For each row of the level reached, the row of `outer` that it falls under.
    targets = np.arange(outer.rows) if first else np.zeros(len(x), np.int64)
    for level in range(max(first, 1), levels.count + 1):
        dim, runs = levels.dims[level - 1], levels.upto(level).runs(level - 1)
        step = int(ragged[level - 1] not in axes)
        if step:
            if dim.depth >= first:
                longest = np.zeros(outer.rows, np.int64)
                np.maximum.at(longest, targets, runs.lengths)
                dim = Dim._owning(longest, outer.count)
            outer = outer.below(dim)
            targets = outer.runs(outer.count - 1).offsets[targets]
        if level < levels.count:
            targets = _rows.Runs(runs, targets, step).numbers()
    if not step:
        starts = move(targets, device_of(x._values))
        return outer, _rows.repeat(starts, runs._beside(starts).offsets, levels.rows)
    if not targets.any():
        return outer, _rows.number_rows(runs, x._values, positions=True)
    return outer, _rows.numbers_beside(_rows.Runs(runs, targets, 1), x._values)
