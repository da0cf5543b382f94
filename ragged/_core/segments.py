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
from ragged._core.shape import PADDING_ADVICE, check_independent, values_axis
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array

ItemKernel: TypeAlias = Callable[[Array, Array], Array]
"""From (rows, features) values and their offsets to a result of the same shape."""


class Segmented(NamedTuple):
    values: Array  # (rows, features)
    offsets: Array
    outer: Levels | None = None  # The batch and the ragged axes that are not among those chosen.
    inner: Levels | None = None  # The same with those chosen after them, if any is ragged.


def segment(x: Any, axes: tuple[int, ...], action: str) -> Segmented:
    """One item for each run of elements along the sorted `axes`, which must not cross items."""
    if not isinstance(x, RaggedArray):
        return Segmented(*_primitives.segment_dense(x, axes))
    values, (levels, ragged) = x._values, x._layout
    if axes == ragged and levels.count == 1:
        return Segmented(_rows.as_matrix(values), x._segments.offsets, levels.upto(0), levels)
    regular = tuple(values_axis(axis, ragged) for axis in axes if axis not in ragged)
    if 0 in axes:
        return Segmented(*_primitives.segment_dense(values, regular))
    check_independent(x.shape, axes, action)
    staying = [level for level, axis in enumerate(ragged) if axis not in axes]
    if len(staying) == levels.count:
        return Segmented(*_primitives.segment_dense(values, regular), levels)

    order = [*staying, *(level for level in range(levels.count) if level not in staying)]
    values, inner = _rows.permute(values, levels, order)
    offsets = inner.runs(len(staying))._beside(values).offsets
    others = [axis for axis in range(1, values.ndim) if axis not in regular]
    per_row = math.prod(values.shape[axis] for axis in regular)
    features = math.prod(values.shape[axis] for axis in others)
    with device_guard(values):
        values = values.transpose(0, *regular, *others).reshape(values.shape[0] * per_row, features)
        if per_row != 1:
            require_countable(offsets, values.shape[0])
            offsets = offsets * per_row
    return Segmented(values, offsets, inner.upto(len(staying)), inner)


def unsegment(rows: Array, x: Any, axes: tuple[int, ...], segmented: Segmented) -> Any:
    """Undo `segment`, for other rows in the shape of `segmented.values`."""
    shape, ragged = values_of(x).shape, x._layout.axes if isinstance(x, RaggedArray) else ()
    with device_guard(rows):
        if len(axes) < 2:
            rows = rows.reshape(shape)
        else:
            merged = sorted({0 if a in ragged else values_axis(a, ragged) for a in axes})
            order = [*range(merged[0]), *merged]
            order += [axis for axis in range(len(shape)) if axis not in order]
            rows = rows.reshape([shape[axis] for axis in order]).transpose(_undoing(order))
    if segmented.inner is not None and segmented.inner.count > 1:
        order = sorted(range(len(ragged)), key=lambda level: ragged[level] in axes)
        rows, _ = _rows.permute(rows, segmented.inner, _undoing(order))
    return rewrap(x, rows)


def _undoing(order: list[int]) -> list[int]:
    return [*map(order.index, range(len(order)))]


def along(x: Any, axis: int, kernel: ItemKernel, action: str, *, indices: bool = False) -> Any:
    """Run a kernel along one axis. With `indices`, its results are places along that axis."""
    if crosses_items(x, (axis,)):
        swapped = by_position(x, action)
        result = along(swapped.array, x._layout.axes[0], kernel, action)
        return swapped.restore(swapped.items_at(result) if indices else result)
    segmented = segment(x, (axis,), action)
    with device_guard(segmented.values):
        return unsegment(kernel(segmented.values, segmented.offsets), x, (axis,), segmented)


def by_columns(kernel: ItemKernel) -> ItemKernel:
    """`kernel` on one long column, in which the items of each feature follow the last one's."""

    def on_columns(values: Array, offsets: Array) -> Array:
        rows, features = values.shape
        if features != 1:
            shifts = _primitives.even_offsets(values, features, rows)
            starts = (shifts[:-1, None] + offsets[:-1]).reshape(-1)
            (offsets,) = _dense.concatenate(starts, shifts[-1:], axis=0)
        return kernel(values.T.reshape(rows * features, 1), offsets).reshape(features, rows).T

    return on_columns


def is_head_major(values: Array) -> bool:
    return bool(values.strides[0] == values.itemsize and not values.flags.c_contiguous)


def crosses_items(x: Any, axes: tuple[int, ...]) -> bool:
    """Whether `axes` has the batch but leaves out a ragged axis."""
    return 0 in axes and isinstance(x, RaggedArray) and not set(x._layout.axes) <= set(axes)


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

    def applied_to(self, other: RaggedArray) -> RaggedArray:
        """What `array` is to `source`, for another array of that shape."""
        return self.array._around(_rows.gather(other._values, self.rows))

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
