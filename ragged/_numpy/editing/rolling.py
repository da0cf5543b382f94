"""Moving entries along an axis, with the lengths kept. The host need not know the lengths."""

import math
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, move, require_same_device
from ragged._buffers.dtypes import DType, is_float, scalar_of
from ragged._buffers.inputs import as_int, as_int64
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import (
    in_dtype,
    is_array,
    is_host_scalar,
    is_traced,
    layout_of,
    rewrap,
    unwrap,
    values_of,
)
from ragged._core.public import public
from ragged._core.segments import Segmented
from ragged._core.shape import normalize_axis, values_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.editing.lines import Lines, check_one_per_item, per_item
from ragged._numpy.indexing.take import as_index
from ragged._numpy.manipulation.axes import in_logical_order, regular_as
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.math.logic import where
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array


@public(np.roll)
def roll(x: Operand[Kind], shift: Any, axis: Any = None) -> Kind:
    """Move the entries along an axis. Those that leave at one end come back at the other.

    Parameters
    ----------
    x
        A ragged or a dense array.
    shift
        How far towards the end: a number, or one for each of several axes. Along one axis, a
        column `(B, 1)` has one for each item.
    axis
        One axis or several. Along the batch whole items move. None rolls all elements as one
        vector, so they cross from item to item.

    Returns
    -------
    array
        In the shape of `x`, but that lengths move with their items or lists.

    Examples
    --------
    >>> ragged.roll(ragged.array([[1, 2, 3], [4, 5]]), 1, axis=1).tolist()
    [[3, 1, 2], [5, 4]]
    """
    a, _ = unwrap(x)
    if axis is None:
        ordered = in_logical_order(a) if isinstance(a, RaggedArray) else a
        with device_guard(values := values_of(ordered)):
            rolled = roll(values.reshape(-1), shift, 0).reshape(values.shape)
        return regular_as(rewrap(ordered, rolled), a.shape) if a.ndim else rolled  # type: ignore[no-any-return]
    axes = [normalize_axis(each, a.ndim) for each in (axis if np.ndim(axis) else [axis])]
    is_vector = isinstance(shift, tuple | list) or np.ndim(shift) > 0
    is_within_items = np.ndim(axis) == 0 and axes != [0]
    if not is_vector or (is_within_items and np.ndim(shift) == 2):
        shifts = [shift] * len(axes)
    elif is_within_items and isinstance(a, RaggedArray) and len(shift) != 1:
        raise ValueError(
            "NumPy adds up a vector of shifts along one axis; for that, give their sum. For one "
            "shift for each item, give a column, as in shift[:, None]"
        )
    else:
        shifts = list(shift) * (len(axes) if len(shift) == 1 else 1)
        axes *= len(shifts) if len(axes) == 1 else 1
    if len(shifts) != len(axes):
        raise ValueError(f"roll has {len(shifts)} shifts for {len(axes)} axes")
    for by, along in zip(shifts, axes, strict=True):
        a = (_roll_lists if holds_lists(a, along) else _moved)(a, by, along)
    return a if axes else a.copy()  # type: ignore[no-any-return]


@public()
def shift(x: Operand[Kind], by: Any = 1, axis: int = 1, *, fill: Any = 0) -> Kind:
    """Move the entries along an axis and fill the gap, so that `result[t] = x[t - by]`.

    Parameters
    ----------
    x
        A ragged or a dense array.
    by
        How far towards the end, or if negative towards the start: a number, or one for each item.
    axis
        Any whose entries have one shape, so not the batch of a ragged array.
    fill
        A number that the dtype can hold, or an array that broadcasts to `x`.

    Returns
    -------
    array
        In the shape and the dtype of `x`.

    Examples
    --------
    >>> ragged.shift(ragged.array([[1, 2, 3], [4, 5]]), -1, fill=-100).tolist()
    [[2, 3, -100], [5, -100]]
    """
    a, _ = unwrap(x)
    axis = normalize_axis(axis, a.ndim)
    require_fillable(a, axis, "shift")
    is_number = is_host_scalar(fill) and not is_traced(fill)  # A CUDA graph cannot upload it.
    fill = scalar_of(fill, a.dtype, "fill")[()] if is_number else as_fill(fill, "fill", a)
    return _moved(a, by, axis, fill)  # type: ignore[no-any-return]


def holds_lists(x: Any, axis: int) -> bool:
    """Whether the entries of `axis` have lengths of their own, as items do."""
    return any(isinstance(size, Dim) and size.depth >= axis for size in x.shape)


def require_fillable(x: Any, axis: int, action: str) -> None:
    if holds_lists(x, axis):
        raise ValueError(
            f"cannot {action} axis {axis} of {x.shape} with a constant: its entries have lengths "
            "of their own, and a new one would have none. Use concatenate to add entries"
        )


def as_fill(fill: Any, name: str, x: Any) -> Any:
    """A number or an array, in the dtype of `x` and on its device."""
    device = device_of(values_of(x))
    if is_host_scalar(fill) and not is_traced(fill):
        return move(scalar_of(fill, x.dtype, name), device)
    fill, values = unwrap(fill, name, device)
    if values.size and _rank(values.dtype) > _rank(x.dtype):
        raise TypeError(f"{name} is {values.dtype}, which does not fit in {x.dtype}")
    require_same_device(values_of(x), "x", values, name)
    return in_dtype(fill, x.dtype)


def _rank(dtype: DType) -> int:
    return 2 if is_float(dtype) else {"b": 0, "c": 3}.get(dtype.kind, 1)


def _roll_lists(x: Any, by: Any, axis: int) -> Any:
    by = per_item(by, "shift", x)
    lines = Lines(x, axis, by)
    periods = np.maximum(lines.lengths, 1)
    places = lines.places() - lines.column(lines.each(by) % periods)
    return lines.take(places % lines.column(periods))


def _moved(x: Any, by: Any, axis: int, fill: Any = None) -> Any:
    """`shift`, with a NumPy scalar or an array for `fill`; with None, `roll`."""
    segmented = Segmented(x, (axis,))
    values = segmented.values
    with device_guard(values):
        by = _for_each_segment(by, "shift" if fill is None else "by", x, axis, segmented)
        shifts, by = (None, by) if isinstance(by, int) else (by, 0)

        def shifted(rows: Array, gap: Array | None) -> Array:
            options = {"by": by, "fill": gap, "reverse": False}
            return _primitives.segment_shift(rows, segmented.offsets, shifts, **options)[0]

        if not is_array(fill):
            return segmented.restore(shifted(values, None if fill is None else np.asarray(fill)))
        moved = shifted(values, np.zeros((), values.dtype))
        # The same move, of a column that is True throughout, shows where the gaps are.
        is_kept = shifted(_true_column(segmented), np.zeros((), bool))
        is_kept = segmented.restore(_dense.broadcast_to(is_kept, moved.shape))
        return where(is_kept, segmented.restore(moved), fitted(fill, x.shape))


def _true_column(segmented: Segmented) -> Array:
    """(rows, 1). It is made from the offsets, as a compiler may not know the number of rows."""
    is_true = segmented.offsets[:1, None] == 0
    return _dense.broadcast_to(is_true, (segmented.values.shape[0], 1))


def _for_each_segment(by: Any, name: str, x: Any, axis: int, segmented: Segmented) -> Any:
    """A number as it is. One for each item is repeated for each of the item's segments."""
    values = values_of(x)
    if not is_traced(by) and not is_array(by) and np.ndim(by) == 0:
        if not -(2**63) <= (number := as_int(by, name)) < 2**63:
            raise ValueError(f"{name} must fit in int64, unlike {number}")
        return number
    by = as_index(by, name, values, "x")
    if by.ndim and axis == 0:
        raise ValueError(f"along axis 0, {name} must be one number")
    if by.ndim:
        check_one_per_item(by.shape, name, x)
    by = as_int64(move(by, device_of(values)))
    if by.ndim == 0:
        return _dense.broadcast_to(by, (segmented.offsets.shape[0] - 1,))
    by, ragged = by.reshape(by.shape[0]), layout_of(x).axes
    by = by if segmented.outer is None else _rows.spread(by, segmented.outer, 0)
    times = 1 if axis in ragged else math.prod(values.shape[1 : values_axis(axis, ragged)])
    return _dense.broadcast_to(by[:, None], (by.shape[0], times)).reshape(by.shape[0] * times)
