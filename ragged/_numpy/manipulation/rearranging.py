"""Reshapes and transposes as functions, for ragged and dense arrays alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.operands import assemble, is_traced, on_one_device, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import Shape, moved_order, normalize_axis, parse_shape
from ragged._core.typing import Kind, Operand
from ragged._numpy.manipulation import broadcasting
from ragged._numpy.manipulation.axes import regular_as
from ragged._numpy.manipulation.reshape import ravel as _ravel


@public(np.reshape, by_first=True, takes_dim=True)
def reshape(x: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    """`RaggedArray.reshape` as a function, with `copy` as in `numpy.reshape`."""
    _require_c_order(order)
    x, values = unwrap(x)
    shape = tuple(shape) if isinstance(shape, Sequence | np.ndarray) else (shape,)
    with device_guard(values):
        source = x.copy() if copy else x
        is_divided = not isinstance(x, RaggedArray) and Dim in map(type, shape)
        result = _divided(source, shape) if is_divided else source.reshape(shape)
    if copy is not None and not copy and not _is_view(values_of(result), values):
        raise ValueError(f"copy=False, but reshaping {x.shape} to {shape} needs a copy")
    return result


def _divided(a: Any, shape: Shape) -> Any:
    """A dense array's elements in a ragged shape, which undoes `ravel`."""
    shape, (_, axes) = parse_shape(shape)
    head, features = shape[1 : axes[-1] + 1], shape[axes[-1] + 1 :]
    dims = [size if isinstance(size, Dim) else uniform(shape[0], size) for size in head]
    levels, ragged = parse_shape((shape[0], *dims))[1]
    if levels.rows * math.prod(features) != a.size:
        raise ValueError(f"cannot reshape {a.shape} to {shape}: they differ in size")
    return regular_as(assemble(a.reshape(levels.rows, *features), levels, ragged), shape)


def _is_view(a: Any, base: Any) -> bool:
    if is_traced(a):
        raise TypeError("copy=False cannot be promised for traced, torch or JAX arrays; omit it")
    if a.size == 0:
        return True
    return (
        np.may_share_memory(a, base) if isinstance(a, np.ndarray) else a.data.mem is base.data.mem
    )


def _require_c_order(order: str) -> None:
    if order != "C":
        raise ValueError(f"ragged and traced arrays reshape only in order 'C', not {order!r}")


@public(np.ravel)
def ravel(x: Any, order: str = "C") -> Any:
    """All elements, item by item, as one dense vector, as in `numpy.ravel`."""
    _require_c_order(order)
    return _ravel(unwrap(x)[0])


@public(np.transpose, by_first=True)
def transpose(x: Operand[Kind], axes: Sequence[int] | None = None) -> Kind:
    """The axes in another order, a ragged array's batch first, as in `numpy.transpose`."""
    a, _ = unwrap(x)
    return a.transpose(tuple(range(a.ndim)[::-1] if axes is None else axes))  # type: ignore[no-any-return]


@public(np.swapaxes, by_first=True)
def swapaxes(x: Operand[Kind], axis1: int, axis2: int) -> Kind:
    """Two axes exchanged, as in `numpy.swapaxes`."""
    return unwrap(x)[0].swapaxes(axis1, axis2)  # type: ignore[no-any-return]


@public(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Operand[Kind]) -> Kind:
    """The last two axes exchanged, as in `numpy.matrix_transpose`."""
    return unwrap(x)[0].swapaxes(-1, -2)  # type: ignore[no-any-return]


@public(np.moveaxis, by_first=True)
def moveaxis(x: Operand[Kind], source: Any, destination: Any) -> Kind:
    """Axes moved to new places, as in `numpy.moveaxis`."""
    a, _ = unwrap(x)
    return a.transpose(moved_order(a.ndim, source, destination))  # type: ignore[no-any-return]


@public(np.unstack)
def unstack(x: Any, *, axis: int = 0) -> tuple[Any, ...]:
    """The slices along the batch or an axis of one length, as in `numpy.unstack`."""
    x, _ = unwrap(x)
    size = x.shape[axis := normalize_axis(axis, x.ndim)]
    if isinstance(size, Dim) and size.min != size.max:
        raise ValueError(
            f"cannot unstack axis {axis} of {x.shape}, whose lengths differ; "
            "split cuts each item at the same places"
        )
    count = size.max if isinstance(size, Dim) else size
    return tuple(x[(*[slice(None)] * axis, place)] for place in range(count))


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that shapes of ints and Dims broadcast to, as in `numpy.broadcast_shapes`."""
    parsed = [parse_shape(shape) for shape in shapes]
    sizes = [shape for shape, _ in parsed]
    known = next((layout for _, layout in parsed if layout.axes), None)
    if known is None:
        return np.broadcast_shapes(*sizes)
    return broadcasting.common_shape(sizes, known)[0]


@public(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    """Each array repeated to the shape that all share, as in `numpy.broadcast_arrays`."""
    checked = on_one_device(arrays, ["an array"] * len(arrays))
    shape = broadcasting.broadcast_shape(checked)
    return tuple(broadcasting.fitted(a, shape) for a in checked)
