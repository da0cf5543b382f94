"""A ragged array from a sequence of items, each an array or nested lists."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._devices import (
    default_device,
    device_of,
    entered,
    is_dense,
    move,
    namespace,
    parse_device,
    require_same_device,
)
from ragged._dim import Dim
from ragged._dtypes import FLOAT64, DType, check_dtype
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

    >>> ragged.array([[1, 2, 3], [], [4, 5]], device="cpu")
    RaggedArray([[1, 2, 3],
                 [],
                 [4, 5]], shape=(3, Dim([3, 0, 2])), dtype=int64)
    """
    dtype = None if dtype is None else check_dtype(dtype)
    device = None if device is None else parse_device(device)
    if isinstance(items, RaggedArray) and (
        ragged_axes is None or _chosen_axis(ragged_axes, items.ndim) == items._axis
    ):
        x = items.copy() if dtype is None else items.astype(dtype)
    elif _is_block(items):
        x = _from_block(as_dense(items, "items"), dtype, ragged_axes)
    else:
        items = _listed(items)
        values = _join_numbers(items, dtype) if ragged_axes is None else None
        if values is not None:
            return _assemble(move(values, device or default_device()), list(map(len, items)), 1)
        x = _from_parts(items, dtype, ragged_axes, device)
        if not any(map(is_dense, items)):
            device = device or default_device()
    return x if device is None else x.to_device(device)


def _assemble(values: Array, lengths: Any, axis: int) -> RaggedArray:
    return RaggedArray(values, shape_around(values.shape, Dim(lengths), axis))


def _is_sequence(a: object) -> bool:
    is_scalar = getattr(a, "ndim", 1) == 0
    return isinstance(a, Iterable) and not (is_scalar or isinstance(a, str | bytes | Mapping | Set))


def _chosen_axis(ragged_axes: Any, ndim: int) -> int:
    given = tuple(ragged_axes) if isinstance(ragged_axes, Iterable) else ragged_axes
    axes = normalize_axes(1 if given is None else given, ndim)
    if len(axes) > 1:
        raise several_ragged_axes(f"ragged_axes names {len(axes)} axes")
    if axes in ((), (0,)):
        raise ValueError(f"ragged_axes must name an axis after the batch, not {given}")
    return axes[0]


def _is_block(items: Any) -> bool:
    return bool(is_dense(items) and items.ndim > 1 and items.dtype != object)


def _from_block(block: Array, dtype: DType | None, ragged_axes: Any) -> RaggedArray:
    """Items that are the rows of one dense array."""
    axis = _chosen_axis(ragged_axes, block.ndim)
    with entered(block):
        moved = namespace(block).moveaxis(block, axis, 1)
        items, length, *features = moved.shape
        copy = moved.astype(block.dtype if dtype is None else dtype, order="C")
    return _assemble(copy.reshape(items * length, *features), np.full(items, length), axis)


def _listed(items: Any) -> list[Any]:
    if not isinstance(items, RaggedArray):
        refuse_foreign(items, "items")
    if not _is_sequence(items):
        raise TypeError(f"items must be a sequence of arrays or lists, not {type(items).__name__}")
    listed = list(items)
    if any(issubclass(kind, Iterator) for kind in set(map(type, listed))):
        return [list(item) if isinstance(item, Iterator) else item for item in listed]
    return listed


def _join_numbers(items: list[Any], dtype: DType | None) -> Array | None:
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


def _from_parts(
    items: list[Any], dtype: DType | None, ragged_axes: Any, device: str | None
) -> RaggedArray:
    """Items of any kind, joined where the arrays among them are, or else on the host."""
    parts = [_part(item, f"item {i}", dtype) for i, item in enumerate(items)]
    arrays = [(f"item {i}", parts[i]) for i, item in enumerate(items) if is_dense(item)]
    if device is None:
        for name, part in arrays:
            require_same_device(arrays[0][1], arrays[0][0], part, name)
    home = device_of(arrays[0][1]) if arrays else "cpu"
    axis, lengths, features = _measure(parts, ragged_axes)

    filled = [move(part, home) for part in parts if part.size]
    if dtype is None:
        dtypes = {part.dtype for part in filled} or {part.dtype for _, part in arrays}
        dtype = np.result_type(*dtypes) if dtypes else FLOAT64
    if not filled:
        return _assemble(move(np.empty((sum(lengths), *features), dtype), home), lengths, axis)
    xp = namespace(filled[0])
    with entered(filled[0]):
        rows = [part if axis == 1 else xp.moveaxis(part, axis - 1, 0) for part in filled]
        joined = xp.concatenate([part.astype(dtype, copy=False) for part in rows])
        return _assemble(xp.ascontiguousarray(joined), lengths, axis)


def _part(item: Any, name: str, dtype: DType | None) -> Array:
    if isinstance(item, RaggedArray):
        raise several_ragged_axes(f"{name} is itself ragged")
    refuse_foreign(item, name)
    if not _is_sequence(item):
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


def _measure(parts: list[Array], ragged_axes: Any) -> tuple[int, list[int], tuple[int, ...]]:
    """The ragged axis, the lengths along it, and the regular sizes on which all parts agree."""
    # An item like [] has no say in the regular axes.
    shaped = [(i, part) for i, part in enumerate(parts) if part.shape != (0,)]
    first, model = shaped[0] if shaped else (0, np.empty(0))
    axis = _chosen_axis(ragged_axes, model.ndim + 1)
    features = model.shape[: axis - 1] + model.shape[axis:]
    lengths = [0] * len(parts)
    for i, part in shaped:
        if part.ndim != model.ndim or part.shape[: axis - 1] + part.shape[axis:] != features:
            shapes = f"item {i} has shape {part.shape} and item {first} has {model.shape}"
            if part.ndim != model.ndim:
                raise ValueError(f"items must have the same number of axes, but {shapes}")
            if ragged_axes is None:
                raise several_ragged_axes(f"axis 1 is ragged and another varies too ({shapes})")
            raise ValueError(f"only axis {axis} is ragged, but {shapes}")
        lengths[i] = part.shape[axis - 1]
    return axis, lengths, features
