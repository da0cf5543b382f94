"""A ragged array from a sequence of items, each an array or nested lists."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._devices import (
    common_device,
    default_device,
    entered,
    is_dense,
    move,
    namespace,
    parse_device,
)
from ragged._dim import Dim
from ragged._dtypes import DType, check_dtype
from ragged._inputs import as_dense, refuse_foreign
from ragged._shape import normalize_axes, several_ragged_axes, shape_around
from ragged.kernels.interface import Array


def array(
    items: Iterable[Any],
    dtype: Any = None,
    *,
    device: str | None = None,
    ragged_axes: int | Iterable[int] | None = None,
) -> RaggedArray:
    """Copy a sequence of items, which differ in length along axis 1 or along `ragged_axes`.

    Arrays stay on their device and Python lists go to the default one, unless `device` is given.
    Empty items play no part in choosing the dtype.

    >>> array([[1, 2, 3], [], [4, 5]], device="cpu")
    RaggedArray([[1, 2, 3],
                 [],
                 [4, 5]], shape=(3, Dim([3, 0, 2])), dtype=int64)
    """
    dtype = None if dtype is None else check_dtype(dtype)
    device = None if device is None else parse_device(device)
    if isinstance(items, RaggedArray):
        if ragged_axes is None or _chosen_axis(ragged_axes, items.ndim) == items._axis:
            return items.astype(items.dtype if dtype is None else dtype).to_device(
                device or items.device
            )
    else:
        refuse_foreign(items, "items")
    if not _is_sequence(items):
        raise TypeError(f"items must be a sequence of arrays or lists, not {type(items).__name__}")
    if is_dense(items) and np.ndim(items) > 1 and len(whole := as_dense(items, "items")) == 0:
        # No item can vouch for the dtype, the device or the regular axes, but the array does.
        stand_in = array([np.empty(whole.shape[1:], whole.dtype)], dtype, ragged_axes=ragged_axes)
        return stand_in[:0].to_device(device or common_device(items=whole))  # type: ignore[no-any-return]
    items = [list(item) if isinstance(item, Iterator) else item for item in items]

    values = _join_lists(items, dtype) if ragged_axes is None else None
    if values is not None:
        axis, lengths = 1, [len(item) for item in items]
    else:
        parts = [_item_array(item, i, dtype) for i, item in enumerate(items)]
        dense = {f"item {i}": part for i, part in enumerate(parts) if is_dense(items[i])}
        home = (device or common_device(**dense)) if dense else "cpu"
        device = home if dense else device
        values, axis, lengths = _join_arrays(parts, dense.values(), ragged_axes, dtype, home)
    values = move(values, device or default_device())
    return RaggedArray(values, shape_around(values.shape, Dim(lengths), axis))


def _is_sequence(a: object) -> bool:
    return isinstance(a, Iterable) and not isinstance(a, str | bytes | Mapping | Set)


def _chosen_axis(ragged_axes: Any, ndim: int) -> int:
    given = tuple(ragged_axes) if isinstance(ragged_axes, Iterable) else ragged_axes
    axes = normalize_axes(1 if given is None else given, ndim)
    if len(axes) > 1:
        raise several_ragged_axes(f"ragged_axes names {len(axes)} axes")
    if axes in ((), (0,)):
        raise ValueError(f"ragged_axes must name an axis after the batch, not {given}")
    return axes[0]


def _join_lists(items: list[Any], dtype: DType | None) -> Array | None:
    """The quick way for plain lists of numbers. None leaves them to be examined item by item."""
    if not set(map(type, items)) <= {list, tuple, range}:
        return None
    rows = list(itertools.chain.from_iterable(items))
    if not set(map(type, rows)) <= {bool, int, float}:
        return None
    try:
        values = np.array(rows, dtype)
    except (OverflowError, ValueError):
        return None
    return None if values.dtype == object else values


def _item_array(item: Any, index: int, dtype: DType | None) -> Array:
    name = f"item {index}"
    refuse_foreign(item, name)
    if not _is_sequence(item) or getattr(item, "ndim", 1) == 0:
        raise TypeError(f"{name} must be an array or a list, not {type(item).__name__}")
    if is_dense(item):
        if item.dtype != object:
            return as_dense(item, name)
        item = item.tolist()
    try:
        found = np.asarray(item)
    except ValueError as error:
        raise several_ragged_axes(f"the rows of {name} differ in shape") from error
    if found.dtype.kind in "OUS":
        for leaf in np.asarray(item, object).flat:
            if not isinstance(leaf, numbers.Number | np.bool_):
                raise TypeError(f"{name} holds {leaf!r}, which is not a number")
    try:
        return as_dense(found if dtype is None else np.asarray(item, dtype), name)
    except (OverflowError, ValueError) as error:
        raise type(error)(f"{name} does not fit in {dtype}: {error}") from None


def _join_arrays(
    parts: list[Array], typed: Iterable[Array], ragged_axes: Any, dtype: DType | None, device: str
) -> tuple[Array, int, list[int]]:
    """The values, the ragged axis and the lengths. `typed` are the parts that came as arrays."""
    # An item like [] has no say in the regular axes.
    shaped = [(i, part) for i, part in enumerate(parts) if part.shape != (0,)]
    first, model = shaped[0] if shaped else (0, np.empty(0))
    axis = _chosen_axis(ragged_axes, model.ndim + 1)
    features = model.shape[: axis - 1] + model.shape[axis:]
    lengths = [0] * len(parts)
    for i, part in shaped:
        shapes = f"item {i} has shape {part.shape} and item {first} has {model.shape}"
        if part.ndim != model.ndim:
            raise ValueError(f"items must have the same number of axes, but {shapes}")
        if part.shape[: axis - 1] + part.shape[axis:] != features:
            if ragged_axes is None:
                raise several_ragged_axes(f"axis 1 is ragged and another varies too ({shapes})")
            raise ValueError(f"only axis {axis} is ragged, but {shapes}")
        lengths[i] = part.shape[axis - 1]

    filled = [move(part, device) for part in parts if part.size]
    if dtype is None:
        dtypes = {part.dtype for part in filled or typed}
        dtype = np.result_type(*dtypes) if dtypes else np.dtype(np.float64)
    if not filled:
        return np.empty((sum(lengths), *features), dtype), axis, lengths
    xp = namespace(filled[0])
    with entered(filled[0]):
        rows = [part if axis == 1 else xp.moveaxis(part, axis - 1, 0) for part in filled]
        joined = xp.concatenate([part.astype(dtype, copy=False) for part in rows])
        return xp.ascontiguousarray(joined), axis, lengths
