"""View any axes of a ragged or dense array as the items of a flat (rows, features) buffer.

Reductions, softmax, scans and sorts then need only one kernel each, and treat every axis alike.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ragged import _primitives
from ragged._buffers import allocation
from ragged._buffers.devices import device_guard, namespace
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.by_position import ByPosition, goes_by_position
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble, require_countable, rewrap, values_of
from ragged._core.shape import Shape, regular_sizes, values_axis
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array

ItemKernel: TypeAlias = Callable[[Array, Array], Array]
"""From (rows, features) values and their offsets to a result of the same shape."""


class Segmented:
    """`x` with an item for each run of elements along the sorted `axes`, and the ways back.

    The forward and the backward pass of an operation both see their arrays through this.

    Along the batch or an outer axis of nested lists, an item is one position of all the lists that
    are long enough. Its entries need not be neighbours in `x`, so a function that needs neighbours,
    or that slices what `restore` gives, calls `check_independent` first.
    """

    values: Array  # (rows, features)
    offsets: Array
    outer: Levels | None = None  # The batch and the ragged axes that are not among those chosen.
    _inner: Levels | None = None  # The same with those chosen after them, if any is ragged.
    _by_position: ByPosition | None = None

    def __init__(self, x: Any, axes: tuple[int, ...]) -> None:
        self._x, self._axes = x, axes
        may_depend = isinstance(x, RaggedArray) and axes and axes[0] <= x._layout.levels.max_depth
        if may_depend and goes_by_position(x._shape, axes):
            self._by_position = ByPosition(x, axes)
        self.values, self.offsets = self._as_items(x)

    def _as_items(self, x: Any) -> tuple[Array, Array]:
        axes = self._axes
        if not isinstance(x, RaggedArray):
            return _primitives.segment_dense(x, axes)
        values, (levels, ragged) = x._values, x._layout
        if axes == ragged and levels.count == 1:
            self.outer = levels.upto(0)
            return _rows.as_matrix(values), x._segments.offsets
        regular = tuple(values_axis(axis, ragged) for axis in axes if axis not in ragged)
        if self._by_position:
            values, offsets = self._by_position.grouped(values), self._by_position.offsets
            regular = tuple(axis for axis in regular if axis)
        elif 0 in axes:
            return _primitives.segment_dense(values, regular)
        else:
            staying = [level for level, axis in enumerate(ragged) if axis not in axes]
            if len(staying) == levels.count:
                self.outer = levels
                return _primitives.segment_dense(values, regular)
            order = [*staying, *(level for level in range(levels.count) if level not in staying)]
            values, inner = _rows.permute(values, levels, order)
            self.outer, self._inner = inner.upto(len(staying)), inner
            offsets = inner.runs(len(staying))._beside(values).offsets
        others = [axis for axis in range(1, values.ndim) if axis not in regular]
        per_row = math.prod(values.shape[axis] for axis in regular)
        features = math.prod(values.shape[axis] for axis in others)
        with device_guard(values):
            rows = values.shape[0] * per_row
            values = values.transpose(0, *regular, *others).reshape(rows, features)
            if per_row != 1:
                require_countable(offsets, rows)
                offsets = offsets * per_row
        return values, offsets

    def rows_of(self, other: Any) -> Array:
        """What `values` is to `x`, for another array of that shape."""
        return self._as_items(rewrap(self._x, values_of(other)))[0]

    def restore(self, rows: Array, *, indices: bool = False) -> Any:
        """Undo `rows_of`. With `indices`, the rows hold places along the one chosen axis."""
        x, axes = self._x, self._axes
        shape, ragged = values_of(x).shape, x._layout.axes if isinstance(x, RaggedArray) else ()
        if indices and self._by_position:
            rows = self._by_position.along_axis(rows, per_group=False)
        with device_guard(rows):
            if len(axes) < 2:
                rows = rows.reshape(shape)
            else:
                merged = sorted({0 if a in ragged else values_axis(a, ragged) for a in axes})
                order = [*range(merged[0]), *merged]
                order += [axis for axis in range(len(shape)) if axis not in order]
                rows = rows.reshape([shape[axis] for axis in order]).transpose(_undoing(order))
        if self._by_position:
            rows = self._by_position.ungrouped(rows)
        elif self._inner is not None and self._inner.count > 1:
            order = sorted(range(len(ragged)), key=lambda level: ragged[level] in axes)
            rows = _unpermuted(rows, x._layout.levels, self._inner, order)
        return rewrap(x, rows)

    def reduced_shape(self, keepdims: bool) -> Shape:
        """That of `x` without the chosen axes, or with a 1 for each."""
        if self._by_position:
            return self._numbered(keepdims).shape  # type: ignore[no-any-return]
        axes, sizes = self._axes, enumerate(self._x.shape)
        return tuple([1 if a in axes else s for a, s in sizes if keepdims or a not in axes])

    def reduced(self, rows: Array, keepdims: bool, *, indices: bool = False) -> Any:
        """A row for each item, as an array of `reduced_shape`. `indices` is as in `restore`."""
        if self._by_position:
            rows = self._by_position.along_axis(rows, per_group=True) if indices else rows
            with device_guard(rows):
                return self._by_position.reduced(rows, keepdims)
        shape = self.reduced_shape(keepdims)
        if self.outer is None or not self.outer.count:
            return rows.reshape(shape)
        axes = [axis for axis, size in enumerate(shape) if isinstance(size, Dim)]
        return assemble(rows.reshape(self.outer.rows, *regular_sizes(shape)), self.outer, axes)

    def rows_of_reduced(self, reduced: Any) -> Array:
        """Undo `reduced`."""
        with device_guard(rows := values_of(reduced)):
            if self._by_position:
                numbers = values_of(self._numbered(False)).reshape(-1)
                rows = _rows.gather(rows.reshape(-1), _primitives.inverse(numbers, len(numbers)))
            return rows.reshape(len(self.offsets) - 1, self.values.shape[1])

    def _numbered(self, keepdims: bool) -> Any:
        """`reduced`, of the numbers of the elements that it takes."""
        items, features = len(self.offsets) - 1, self.values.shape[1]
        with device_guard(self.offsets):
            numbers = namespace(self.offsets).arange(items * features, dtype=np.int64)
        return self.reduced(numbers.reshape(items, features), keepdims)


def _undoing(order: list[int]) -> list[int]:
    return [*map(order.index, range(len(order)))]


def _unpermuted(rows: Array, levels: Levels, moved: Levels, order: list[int]) -> Array:
    """Undo the `permute` that made `moved` of `levels`."""
    if moved.max_depth == levels.max_depth:
        return _rows.permute(rows, moved, _undoing(order))[0]
    # Lengths now depend on an axis that moved in front of them, so it cannot move back.
    with device_guard(rows):
        numbers, _ = _rows.permute(namespace(rows).arange(levels.rows), levels, order)
    return _rows.gather(rows, _primitives.inverse(numbers, levels.rows))


def along(x: Any, axis: int, kernel: ItemKernel, *, indices: bool = False) -> Any:
    """Run a kernel along one axis. With `indices`, its results are places along that axis."""
    if type(x) is RaggedArray and x._layout.axes == (axis,):  # Its items are the kernel's.
        with device_guard(values := x._values):
            rows = kernel(_rows.as_matrix(values), x._segments.offsets)
            return x._holding(rows if values.ndim == 2 else rows.reshape(values.shape))
    segmented = Segmented(x, (axis,))
    with device_guard(segmented.values):
        return segmented.restore(kernel(segmented.values, segmented.offsets), indices=indices)


def as_columns(values: Array, offsets: Array) -> tuple[Array, Array]:
    """One long column and its offsets. The items of each feature follow the last one's."""
    rows, features = values.shape
    if features != 1:
        shifts = _primitives.even_offsets(values, features, rows)
        starts = (shifts[:-1, None] + offsets[:-1]).reshape(-1)
        (offsets,) = _dense.concatenate(starts, shifts[-1:], axis=0)
    return allocation.reshape(values.T, rows * features, 1), offsets


def by_columns(kernel: ItemKernel) -> ItemKernel:
    """`kernel` on the result of `as_columns`."""

    def on_columns(values: Array, offsets: Array) -> Array:
        return kernel(*as_columns(values, offsets)).reshape(values.shape[::-1]).T

    return on_columns


def is_head_major(values: Array) -> bool:
    return bool(values.strides[0] == values.itemsize and not values.flags.c_contiguous)
