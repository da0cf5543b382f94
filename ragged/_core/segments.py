"""View any axes of a ragged or dense array as the items of a flat (rows, features) buffer.

Reductions, softmax, scans and sorts then need only one kernel each, and treat every axis alike.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble, require_countable, rewrap, values_of
from ragged._core.shape import PADDING_ADVICE, Shape, check_independent, regular_sizes, values_axis
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array

ItemKernel: TypeAlias = Callable[[Array, Array], Array]
"""From (rows, features) values and their offsets to a result of the same shape."""


class Segmented:
    """`x` with an item for each run of elements along the sorted `axes`, and the ways back.

    The forward and the backward pass of an operation both see their arrays through this.
    """

    values: Array  # (rows, features)
    offsets: Array
    outer: Levels | None = None  # The batch and the ragged axes that are not among those chosen.
    _inner: Levels | None = None  # The same with those chosen after them, if any is ragged.
    _swapped: "ByPosition | None" = None

    def __init__(self, x: Any, axes: tuple[int, ...], action: str) -> None:
        self._given = x, axes, action
        if isinstance(x, RaggedArray) and 0 in axes and not set(x._layout.axes) <= set(axes):
            self._swapped = by_position(x, action)
            x, axes = self._swapped.array, tuple(sorted((*x._layout.axes, *axes[1:])))
        self._x, self._axes = x, axes
        self.values, self.offsets = self._as_items(x, axes, action)

    def _as_items(self, x: Any, axes: tuple[int, ...], action: str) -> tuple[Array, Array]:
        if not isinstance(x, RaggedArray):
            return _primitives.segment_dense(x, axes)
        values, (levels, ragged) = x._values, x._layout
        if axes == ragged and levels.count == 1:
            self.outer = levels.upto(0)
            return _rows.as_matrix(values), x._segments.offsets
        regular = tuple(values_axis(axis, ragged) for axis in axes if axis not in ragged)
        if 0 in axes:
            return _primitives.segment_dense(values, regular)
        check_independent(x.shape, axes, action)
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
        other = values_of(other)
        other = _rows.gather(other, self._swapped.rows) if self._swapped else other
        return Segmented(rewrap(self._x, other), self._axes, self._given[2]).values

    def restore(self, rows: Array, *, indices: bool = False) -> Any:
        """Undo `rows_of`. With `indices`, the rows hold places along the one chosen axis."""
        x, axes = self._x, self._axes
        shape, ragged = values_of(x).shape, x._layout.axes if isinstance(x, RaggedArray) else ()
        with device_guard(rows):
            if len(axes) < 2:
                rows = rows.reshape(shape)
            else:
                merged = sorted({0 if a in ragged else values_axis(a, ragged) for a in axes})
                order = [*range(merged[0]), *merged]
                order += [axis for axis in range(len(shape)) if axis not in order]
                rows = rows.reshape([shape[axis] for axis in order]).transpose(_undoing(order))
        if self._inner is not None and self._inner.count > 1:
            order = sorted(range(len(ragged)), key=lambda level: ragged[level] in axes)
            rows, _ = _rows.permute(rows, self._inner, _undoing(order))
        result = rewrap(x, rows)
        if self._swapped is None:
            return result
        return self._swapped.restore(self._swapped.items_at(result) if indices else result)

    def reduced_shape(self, keepdims: bool) -> Shape:
        """That of `x` without the chosen axes, or with a 1 for each."""
        x, axes, _ = self._given
        sizes = [s.max if isinstance(s, Dim) else s for s in x.shape] if self._swapped else x.shape
        return tuple(
            [1 if a in axes else s for a, s in enumerate(sizes) if keepdims or a not in axes]
        )

    def reduced(self, rows: Array, keepdims: bool, *, indices: bool = False) -> Any:
        """A row for each item, as an array of `reduced_shape`. `indices` is as in `restore`."""
        shape = self.reduced_shape(keepdims)
        if self._swapped:
            (ragged,), sizes = self._x._layout.axes, enumerate(self._x.shape)
            rows = rows.reshape([1 if axis in self._axes else size for axis, size in sizes])
            rows = self._swapped.items_at(rows) if indices else rows
            return rows.swapaxes(0, ragged).reshape(shape)
        if self.outer is None or not self.outer.count:
            return rows.reshape(shape)
        axes = [axis for axis, size in enumerate(shape) if isinstance(size, Dim)]
        return assemble(rows.reshape(self.outer.rows, *regular_sizes(shape)), self.outer, axes)

    def rows_of_reduced(self, reduced: Any) -> Array:
        """Undo `reduced`."""
        with device_guard(rows := values_of(reduced)):
            if self._swapped:
                rows = rows.reshape(self.reduced_shape(True)).swapaxes(0, *self._x._layout.axes)
            return rows.reshape(len(self.offsets) - 1, self.values.shape[1])


def _undoing(order: list[int]) -> list[int]:
    return [*map(order.index, range(len(order)))]


def along(x: Any, axis: int, kernel: ItemKernel, action: str, *, indices: bool = False) -> Any:
    """Run a kernel along one axis. With `indices`, its results are places along that axis."""
    segmented = Segmented(x, (axis,), action)
    with device_guard(segmented.values):
        return segmented.restore(kernel(segmented.values, segmented.offsets), indices=indices)


def as_columns(values: Array, offsets: Array) -> tuple[Array, Array]:
    """One long column and its offsets. The items of each feature follow the last one's."""
    rows, features = values.shape
    if features != 1:
        shifts = _primitives.even_offsets(values, features, rows)
        starts = (shifts[:-1, None] + offsets[:-1]).reshape(-1)
        (offsets,) = _dense.concatenate(starts, shifts[-1:], axis=0)
    return values.T.reshape(rows * features, 1), offsets


def by_columns(kernel: ItemKernel) -> ItemKernel:
    """`kernel` on the result of `as_columns`."""

    def on_columns(values: Array, offsets: Array) -> Array:
        return kernel(*as_columns(values, offsets)).reshape(values.shape[::-1]).T

    return on_columns


def is_head_major(values: Array) -> bool:
    return bool(values.strides[0] == values.itemsize and not values.flags.c_contiguous)


class ByPosition(NamedTuple):
    """`array` is `source` with the batch and the ragged axis exchanged, and the gaps closed."""

    source: RaggedArray
    array: RaggedArray
    rows: Array  # For each row of `array`, that of `source`.

    def items_at(self, places: Any) -> Any:
        """The items of `source` at these places along the ragged axis of `array`."""
        owners = _rows.gather(self.source.segment_ids()._values, self.rows)
        with device_guard(owners):
            rows = places + self.array._segments.starts.reshape(-1, *(1,) * (places.ndim - 1))
            found = _rows.gather(owners, values_of(rows).reshape(-1))
        return rewrap(rows, found.reshape(values_of(rows).shape))

    def restore(self, result: RaggedArray) -> RaggedArray:
        places = _primitives.inverse(self.rows, len(self.rows))
        return self.source._around(_rows.gather(result._values, places))


def by_position(x: RaggedArray, action: str) -> ByPosition:
    axes = x._layout.axes
    if len(axes) > 1:
        raise ValueError(
            f"cannot {action} axis 0 of {x.shape}: with several ragged axes the items do not line "
            f"up. {PADDING_ADVICE}"
        )
    rows = _primitives.stable_order(x.positions(axes[0])._values)
    too_short = np.cumsum(np.bincount(x._dim.lengths))[: x.max_length]
    levels = Levels(x.max_length).below(Dim._owning(len(x) - too_short))
    return ByPosition(x, assemble(_rows.gather(x._values, rows), levels, axes), rows)
