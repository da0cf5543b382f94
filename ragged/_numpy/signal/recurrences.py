"""Running maxima and minima, linear recurrences, and the `accumulate` of other ufuncs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of
from ragged._buffers.dtypes import (
    DType,
    check_dtype,
    floating,
    is_float,
    require_real,
    scalar_of,
    wide_dtype,
)
from ragged._buffers.tracer import is_weak
from ragged._core.array import RaggedArray
from ragged._core.operands import (
    cast,
    in_dtype,
    into,
    is_array,
    primal,
    unwrap,
    values_of,
)
from ragged._core.public import implements, public
from ragged._core.rows import as_matrix
from ragged._core.segments import Segmented, along
from ragged._core.shape import normalize_axis, regular_sizes
from ragged._core.typing import Kind, Operand
from ragged._numpy.creation.filling import full
from ragged._numpy.manipulation.broadcasting import broadcast_shape, fitted, on_rows
from ragged._numpy.math import ufuncs
from ragged._numpy.math.logic import where
from ragged._numpy.signal.common import Places, beside_numbers
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array, Recurrence


@public()
def cummax(x: Operand[Kind], axis: int) -> Kind:
    """The running maximum along an axis, which starts anew in each item.

    Parameters
    ----------
    x
        A ragged or a dense array. From a NaN on, an item's results are NaN; `np.fmax.accumulate`
        skips them instead.
    axis
        As in `cumsum`.

    Returns
    -------
    array
        In the shape and dtype of `x`. Of tied elements, the latest gets the gradient.

    Examples
    --------
    >>> ragged.cummax(ragged.array([[1, 3, 2], [], [5, 4]]), axis=1).tolist()
    [[1, 3, 3], [], [5, 5]]
    """
    return _accumulate(np.maximum, x, axis)  # type: ignore[no-any-return]


@public()
def cummin(x: Operand[Kind], axis: int) -> Kind:
    """The running minimum along an axis, which starts anew in each item.

    Parameters
    ----------
    x
        A ragged or a dense array. From a NaN on, an item's results are NaN; `np.fmin.accumulate`
        skips them instead.
    axis
        As in `cumsum`.

    Returns
    -------
    array
        In the shape and dtype of `x`. Of tied elements, the latest gets the gradient.

    Examples
    --------
    >>> ragged.cummin(ragged.array([[3, 1, 2], [], [4, 5]]), axis=1).tolist()
    [[3, 1, 1], [], [4, 4]]
    """
    return _accumulate(np.minimum, x, axis)  # type: ignore[no-any-return]


@public()
def linear_scan(a: Any, b: Any, axis: int = 1, *, initial: Any = 0, reverse: bool = False) -> Any:
    """The recurrence `h[t] = a[t] * h[t - 1] + b[t]` along an axis, anew in each item.

    Parameters
    ----------
    a, b
        Arrays that broadcast together. Often `a` is a number, or has one factor for each row, item
        or feature.
    axis
        As in `cumsum`.
    initial
        What `h` is before an item's first row. It broadcasts to the shape without `axis`, or with a
        1 there.
    reverse
        Start from each item's end: `h[t] = a[t] * h[t + 1] + b[t]`.

    Returns
    -------
    array
        `h`, as floats. It is carried in float64, and each result is rounded once.

    Examples
    --------
    >>> rewards = ragged.array([[0, 0, 4], [2, 2]])
    >>> ragged.linear_scan(0.5, rewards, reverse=True).tolist()
    [[1.0, 2.0, 4.0], [3.0, 2.0]]
    """
    if type(initial) in (int, float) and _are_lined_up(a, b, axis):
        return _scan_lined_up(a, b, initial, bool(reverse))
    b, a, initial = operands = beside_numbers({"b": b, "a": a, "initial": initial})
    dtypes = [each.dtype for each in operands if not is_weak(each)]
    require_real(dtype := np.result_type(*dtypes or [float]), "linear_scan")
    dtype, device = floating(dtype), next(map(_device, filter(is_array, operands)), "cpu")
    # As a half, a factor such as 0.999 would be 1.
    a = _as(a, wide_dtype(dtype) if is_weak(a) or a.dtype != dtype else dtype, device, "a")
    b, initial = _as(b, dtype, device, "b"), _as(initial, dtype, device, "initial")
    b = fitted(b, broadcast_shape([b, a])) if a.ndim and a.shape != b.shape else b
    axis = normalize_axis(axis, b.ndim)
    items = Segmented(b, (axis,))
    with device_guard(items.values):
        if initial.ndim:
            shape = items.reduced_shape(keepdims=initial.ndim == b.ndim)
            firsts = items.rows_of_reduced(fitted(initial, shape))
        else:
            firsts = initial.reshape(1, 1)
        inputs = items.values, _factors(a, b, axis, items), firsts, items.offsets
        return items.restore(_primitives.linear_scan(*inputs, reverse=bool(reverse))[0])


def _are_lined_up(a: Any, b: Any, axis: Any) -> bool:
    """Whether the items of `b` are the kernel's, and `a` is a number or an array just like it."""
    if type(b) is not RaggedArray or type(axis) is not int or b._layout.axes != (axis,):
        return False
    if type(a) is not RaggedArray:
        return type(a) is float and is_float(b._values.dtype)
    first, second = a._values, b._values
    is_alike = a._segments is b._segments and a._shape == b._shape and first.dtype == second.dtype
    return is_alike and is_float(second.dtype)


def _scan_lined_up(a: Any, b: RaggedArray, initial: float, reverse: bool) -> Any:
    """The usual call. Broadcasting would take as long as the scan of a batch that is cached."""
    values = b._values
    dtype, device = values.dtype, device_of(values)
    with device_guard(values):
        a = _number(a, wide_dtype(dtype), device, "a") if type(a) is float else as_matrix(a._values)
        first = _number(initial, dtype, device, "initial")
        inputs = as_matrix(values), a, first, b._segments.offsets
        (rows,) = _primitives.linear_scan(*inputs, reverse=reverse)
        return b._holding(rows if values.ndim == 2 else rows.reshape(values.shape))


def _number(x: float, dtype: DType, device: str, name: str) -> Any:
    """(1, 1). On a GPU it is filled in, as a CUDA graph could not hold its upload."""
    scalar = scalar_of(x, dtype, name)
    return scalar.reshape(1, 1) if device == "cpu" else full((1, 1), x, dtype, device=device)


def _device(x: Any) -> str:
    return device_of(values_of(x))


def _as(x: Any, dtype: DType, device: str, name: str) -> Any:
    return in_dtype(x, dtype) if is_array(x) else _number(x, dtype, device, name).reshape(())


def _factors(a: Any, b: Any, axis: int, items: Segmented) -> Array:
    """`a` beside `items.values`. Where it can, it stays one row or one column."""
    if a.ndim == 0:
        return a.reshape(1, 1)
    if not isinstance(b, RaggedArray) or b._layout.axes != (axis,):
        return items.rows_of(fitted(a, b.shape))
    rows = on_rows(a, b._layout, b.ndim)
    if math.prod(rows.shape[1:]) != 1 and rows.shape[1:] != b._values.shape[1:]:
        rows = _dense.broadcast_to(rows, (rows.shape[0], *regular_sizes(b.shape)))
    return rows.reshape(rows.shape[0], math.prod(rows.shape[1:]))


def _running(op: Recurrence, rows: Array, offsets: Array) -> Array:
    return _primitives.running_ufunc(rows, offsets, op=op)[0]


def _skipping_nan(op: Recurrence, rows: Array, offsets: Array) -> Array:
    if not is_float(rows.dtype):
        return _running(op, rows, offsets)
    is_number, worst = rows == rows, -math.inf if op == "maximum" else math.inf
    best = _running(op, where(is_number, rows, worst), offsets)
    return where(_running("maximum", is_number, offsets), best, math.nan)


def _log_of_sums(exp: Any, log: Any, rows: Array, offsets: Array) -> Array:
    """The online softmax: each sum is kept relative to the running maximum."""
    rows = cast(rows, wide_dtype(rows.dtype))
    row_max = _running("maximum", primal(rows), offsets)
    is_finite = ufuncs.isfinite(row_max)
    pivot = where(is_finite, row_max, 0)
    rescale = exp(ufuncs.minimum(Places(rows, offsets).previous(pivot) - pivot, 0))
    terms = exp(where(is_finite, rows, 0) - pivot) * is_finite
    zero = _number(0, terms.dtype, _device(terms), "initial")
    sums = _primitives.linear_scan(terms, rescale, zero, offsets, reverse=False)[0]
    return row_max + log(where(is_finite, sums, 1))


def _running_difference(rows: Array, offsets: Array) -> Array:
    terms = where(Places(rows, offsets).is_first, rows, -rows)
    dtype = rows.dtype if is_float(rows.dtype) else np.dtype(f"{rows.dtype.kind}8")
    return _primitives.segment_scan(terms, offsets, op="sum", dtype=dtype)[0]


_KERNELS: dict[np.ufunc, Callable[[Array, Array], Array]] = {
    np.maximum: functools.partial(_running, "maximum"),
    np.minimum: functools.partial(_running, "minimum"),
    np.fmax: functools.partial(_skipping_nan, "maximum"),
    np.fmin: functools.partial(_skipping_nan, "minimum"),
    np.logical_or: functools.partial(_running, "maximum"),
    np.logical_and: functools.partial(_running, "minimum"),
    np.logical_xor: functools.partial(_running, "bitwise_xor"),
    np.bitwise_or: functools.partial(_running, "bitwise_or"),
    np.bitwise_and: functools.partial(_running, "bitwise_and"),
    np.bitwise_xor: functools.partial(_running, "bitwise_xor"),
    np.logaddexp: functools.partial(_log_of_sums, ufuncs.exp, ufuncs.log),
    np.logaddexp2: functools.partial(_log_of_sums, ufuncs.exp2, ufuncs.log2),
    np.subtract: _running_difference,
}


def _accumulate(ufunc: np.ufunc, x: Any, axis: int, dtype: Any = None) -> Any:
    x, values = unwrap(x)
    dtype = values.dtype if dtype is None else check_dtype(dtype)
    require_real(dtype, f"{ufunc.__name__}.accumulate")
    dtype = ufunc.resolve_dtypes((dtype, dtype, None))[2]  # Raises if the ufunc has no such loop.
    axis = normalize_axis(axis, x.ndim)
    result = along(in_dtype(x, dtype), axis, _KERNELS[ufunc])
    return in_dtype(result, dtype)


def _declare(ufunc: np.ufunc) -> None:
    @implements(ufunc.accumulate)
    def accumulate(x: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        return into(out, _accumulate(ufunc, x, axis, dtype))


for _ufunc in _KERNELS:
    _declare(_ufunc)
