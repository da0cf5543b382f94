"""New arrays of a given shape. A shape with no Dim gives a dense array."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from ragged._buffers.allocation import clear
from ragged._buffers.devices import (
    default_device,
    device_guard,
    device_of,
    move,
    namespace,
    parse_device,
    require_same_device,
)
from ragged._buffers.dtypes import FLOAT64, check_dtype, scalar_of
from ragged._buffers.memory import require_room
from ragged._core.dim import Dim
from ragged._core.operands import assemble, is_abstract, is_traced, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import parse_shape, regular_sizes
from ragged._core.typing import Kind, Operand
from ragged._numpy.manipulation.broadcasting import broadcast_to, check_broadcasts_to
from ragged.kernels.host_memory import POOLED_SIZE, allocate

ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex | Dim]


def empty(shape: ShapeLike, dtype: Any = None, *, device: Any = None) -> Any:
    """An array with unwritten values.

    Parameters
    ----------
    shape
        The batch size, then an int for each regular axis and a `Dim` for each ragged one.
    dtype
        By default float64.
    device
        By default `default_device()`.

    Returns
    -------
    array
        Of `shape`: ragged if that holds a Dim, and otherwise dense.

    Examples
    --------
    >>> ragged.empty((2, ragged.Dim([3, 1]), 4)).values.shape
    (4, 4)
    """
    sizes, (levels, axes) = parse_shape(shape)
    dtype = FLOAT64 if dtype is None else check_dtype(dtype)
    device = default_device() if device is None else parse_device(device)
    if axes:
        sizes = (levels.rows, *regular_sizes(sizes))
    require_room("an array", sizes, dtype, device)
    if device == "cpu":
        return assemble(allocate(sizes, dtype), levels, axes)
    beside = move(np.empty(0), device)
    with device_guard(beside):
        return assemble(namespace(beside).empty(sizes, dtype=dtype), levels, axes)


@public()
def full(shape: ShapeLike, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """An array filled with a number, or with copies of an array.

    Parameters
    ----------
    shape
        The batch size, then an int for each regular axis and a `Dim` for each ragged one.
    fill_value
        A number that the dtype can hold, or an array that broadcasts to `shape`.
    dtype
        By default that of `fill_value`.
    device
        By default that of `fill_value` if it is an array, else `default_device()`.

    Returns
    -------
    array
        Of `shape`: ragged if that holds a Dim, and otherwise dense.

    Examples
    --------
    >>> ragged.full((2, ragged.Dim([3, 1])), 7).tolist()
    [[7, 7, 7], [7]]
    """
    return _full(shape, fill_value, dtype, device)


def _full(shape: ShapeLike, fill_value: Any, dtype: Any, device: Any) -> Any:
    """For callers whose result must not follow a tensor that stands for a size."""
    if np.isscalar(fill_value) or isinstance(fill_value, np.generic) or fill_value is None:
        dtype = check_dtype(np.asarray(fill_value).dtype if dtype is None else dtype)
        fill = scalar_of(fill_value, dtype, "fill_value")
        x = empty(shape, dtype, device=device)
        with device_guard(values := values_of(x)):
            is_large = type(values) is np.ndarray and values.nbytes >= POOLED_SIZE
            if is_large and not any(fill.tobytes()):
                clear(values)
            else:
                values.fill(fill[()])
        return x
    fill, values = unwrap(
        fill_value, "fill_value", None if device is None else parse_device(device)
    )
    shape, layout = parse_shape(shape)
    check_broadcasts_to(fill.shape, shape, layout)
    dtype, device = values.dtype if dtype is None else dtype, device or device_of(values)
    # Under a compiler `x` gives only the dtype and the device, as its sizes may be symbols.
    x = empty(0 if is_abstract(fill) else shape, dtype, device=device)
    require_same_device(values_of(x), "the new array", values, "fill_value")
    with device_guard(values):
        if is_traced(fill):
            spread = broadcast_to(fill, shape)
            return rewrap(spread, values_of(spread).astype(x.dtype, order="C"))
        values_of(x)[...] = values_of(broadcast_to(fill, x.shape))
    return x


def zeros(shape: ShapeLike, dtype: Any = None, *, device: Any = None) -> Any:
    """An array of zeros.

    Parameters
    ----------
    shape
        The batch size, then an int for each regular axis and a `Dim` for each ragged one.
    dtype
        By default float64.
    device
        By default `default_device()`.

    Returns
    -------
    array
        Of `shape`: ragged if that holds a Dim, and otherwise dense.

    Examples
    --------
    >>> ragged.zeros((2, ragged.Dim([2, 1]))).tolist()
    [[0.0, 0.0], [0.0]]
    """
    return _full(shape, 0.0, dtype, device)


def ones(shape: ShapeLike, dtype: Any = None, *, device: Any = None) -> Any:
    """An array of ones.

    Parameters
    ----------
    shape
        The batch size, then an int for each regular axis and a `Dim` for each ragged one.
    dtype
        By default float64.
    device
        By default `default_device()`.

    Returns
    -------
    array
        Of `shape`: ragged if that holds a Dim, and otherwise dense.

    Examples
    --------
    >>> ragged.ones((2, ragged.Dim([2, 1])), "int32").tolist()
    [[1, 1], [1]]
    """
    return _full(shape, 1.0, dtype, device)


@public(np.empty_like)
def empty_like(
    x: Operand[Kind], dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Kind:
    """An array with unwritten values, in the shape of another.

    Parameters
    ----------
    x
        A ragged or a dense array.
    dtype, shape, device
        By default those of `x`.

    Returns
    -------
    array
        In the shape of `x`.

    Examples
    --------
    >>> ragged.empty_like(ragged.arange([2, 1])).shape
    (2, Dim([2, 1]))
    """
    a, values = unwrap(x)
    if is_abstract(values):
        return _full_like(x, 0, dtype, shape, device)
    dtype, device = a.dtype if dtype is None else dtype, device or device_of(values)
    return empty(a.shape if shape is None else shape, dtype, device=device)  # type: ignore[no-any-return]


@public(np.full_like)
def full_like(
    x: Operand[Kind], fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Kind:
    """An array filled with a number, or with copies of an array, in the shape of another.

    Parameters
    ----------
    x
        A ragged or a dense array.
    fill_value
        A number that the dtype can hold, or an array that broadcasts to the shape of `x`.
    dtype, shape, device
        By default those of `x`.

    Returns
    -------
    array
        In the shape of `x`.

    Examples
    --------
    >>> ragged.full_like(ragged.arange([2, 1]), np.array([[7], [8]])).tolist()
    [[7, 7], [8]]
    """
    return _full_like(x, fill_value, dtype, shape, device)


def _full_like(x: Operand[Kind], fill_value: Any, dtype: Any, shape: Any, device: Any) -> Kind:
    a, values = unwrap(x)
    dtype, device = a.dtype if dtype is None else dtype, device or device_of(values)
    shape = a.shape if shape is None else shape
    if is_abstract(values) and not is_traced(fill_value):
        # A graph holds only the fill. A whole array would be a large constant, of one row total.
        fill = _full(np.shape(fill_value), fill_value, dtype, device)
        fill_value = rewrap(fill, values._trace.lifted(values_of(fill)))
    return _full(shape, fill_value, dtype, device)  # type: ignore[no-any-return]


@public(np.zeros_like)
def zeros_like(
    x: Operand[Kind], dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Kind:
    """Zeros in the shape of another array.

    Parameters
    ----------
    x
        A ragged or a dense array.
    dtype, shape, device
        By default those of `x`.

    Returns
    -------
    array
        In the shape of `x`.

    Examples
    --------
    >>> ragged.zeros_like(ragged.arange([2, 1])).tolist()
    [[0, 0], [0]]
    """
    return _full_like(x, 0, dtype, shape, device)


@public(np.ones_like)
def ones_like(
    x: Operand[Kind], dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Kind:
    """Ones in the shape of another array.

    Parameters
    ----------
    x
        A ragged or a dense array.
    dtype, shape, device
        By default those of `x`.

    Returns
    -------
    array
        In the shape of `x`.

    Examples
    --------
    >>> ragged.ones_like(ragged.arange([2, 1]), "float32").tolist()
    [[1.0, 1.0], [1.0]]
    """
    return _full_like(x, 1, dtype, shape, device)
