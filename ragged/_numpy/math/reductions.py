"""Reductions over any axes of a ragged or a dense array."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ragged import _primitives
from ragged._buffers.boundary import bridged_method
from ragged._buffers.dtypes import (
    DType,
    accumulator,
    check_dtype,
    floating,
    require_real,
    scalar_of,
)
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import assemble, cast, into, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.rows import as_matrix
from ragged._core.segments import by_position, crosses_items, segment
from ragged._core.shape import normalize_axes, regular_sizes
from ragged._numpy.manipulation.reshape import ravel
from ragged.kernels.interface import Array, Reduction

Axes: TypeAlias = int | Sequence[int] | None


@public(np.sum, np.add.reduce)
def sum(
    x: Any,
    axis: Axes = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    empty: Any = None,
    out: Any = None,
) -> Any:
    """The sum along `axis`: one axis, several, or None for all.

    The result is dense once no ragged axis is left. Halves accumulate in float32 and integers in
    64 bits; `dtype` casts the elements first. An empty item gives 0, or `empty` if that is given.
    Axis 0 alone goes position by position, over the items that are long enough. The other
    reductions share these rules.

    >>> x = ragged.from_lengths(np.arange(5), [3, 0, 2])
    >>> ragged.sum(x, axis=1)
    array([3, 0, 7])
    """
    return _reduce(x, "sum", axis, out, keepdims, empty, dtype)


@public(np.prod, np.multiply.reduce)
def prod(
    x: Any,
    axis: Axes = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    empty: Any = None,
    out: Any = None,
) -> Any:
    """The product along `axis`. An empty item gives 1."""
    return _reduce(x, "prod", axis, out, keepdims, empty, dtype)


@public(np.mean)
def mean(
    x: Any,
    axis: Axes = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    empty: Any = None,
    out: Any = None,
) -> Any:
    """The mean along `axis`. An empty item gives NaN."""
    return _reduce(x, "mean", axis, out, keepdims, empty, dtype)


@public(np.var)
def var(
    x: Any,
    axis: Axes = None,
    *,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    empty: Any = None,
    out: Any = None,
) -> Any:
    """The variance along `axis`, dividing by the count less `ddof`. An empty item gives NaN."""
    return _reduce(x, "var", axis, out, keepdims, empty, dtype, ddof)


@public(np.std)
def std(
    x: Any,
    axis: Axes = None,
    *,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    empty: Any = None,
    out: Any = None,
) -> Any:
    """The square root of `var`. An empty item gives NaN."""
    return _reduce(x, "std", axis, out, keepdims, empty, dtype, ddof)


@public(np.min, np.amin, np.minimum.reduce)
def min(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """The least element along `axis`. An empty item gives +inf, or the greatest integer."""
    return _reduce(x, "min", axis, out, keepdims, empty)


@public(np.max, np.amax, np.maximum.reduce)
def max(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """The greatest element along `axis`. An empty item gives -inf, or the least integer."""
    return _reduce(x, "max", axis, out, keepdims, empty)


@public(np.any, np.logical_or.reduce)
def any(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """Whether any element along `axis` is nonzero. An empty item gives False."""
    return _reduce(x, "any", axis, out, keepdims, empty)


@public(np.all, np.logical_and.reduce)
def all(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """Whether every element along `axis` is nonzero. An empty item gives True."""
    return _reduce(x, "all", axis, out, keepdims, empty)


@public(np.count_nonzero)
def count_nonzero(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """How many elements along `axis` are nonzero. An empty item gives 0."""
    return _reduce(x, "count_nonzero", axis, out, keepdims, empty)


@public()
def logsumexp(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """`log(sum(exp(x)))` along `axis`, without overflow. An empty item gives -inf."""
    return _reduce(x, "logsumexp", axis, out, keepdims, empty)


@public(np.argmin)
def argmin(
    x: Any, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """Where the first least element lies along `axis`, within its item. Empty items give -1."""
    return _reduce(x, "argmin", axis, out, keepdims, empty)


@public(np.argmax)
def argmax(
    x: Any, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """Where the first greatest element lies along `axis`, within its item. Empty items give -1."""
    return _reduce(x, "argmax", axis, out, keepdims, empty)


def _reduce(
    x: Any,
    op: Reduction,
    axis: Axes,
    target: Any,
    keepdims: bool,
    empty: Any,
    dtype: Any = None,
    ddof: float = 0,
) -> Any:
    x, values = unwrap(x)
    is_plain = target is None and not keepdims and empty is None and dtype is None and ddof == 0
    if is_plain and type(axis) is int and type(x) is RaggedArray and x._layout.axes == (axis,):
        # The commonest call, which on small arrays would spend most of its time below.
        identity = _of_nothing(op, values.dtype)
        offsets = x._segments.offsets
        out = _primitives.segment_reduce.directly(as_matrix(values), offsets, op, identity)
        return out if values.ndim == 2 else out.reshape(out.shape[0], *values.shape[1:])
    axes = tuple(range(x.ndim) if axis is None else sorted(normalize_axes(axis, x.ndim)))
    is_index = op in ("argmin", "argmax")
    if is_index and (isinstance(axis, Sequence) or getattr(axis, "ndim", 0) > 0):
        raise TypeError(f"{op} takes one axis or None, not {axis}")
    if not math.isfinite(ddof):
        raise ValueError(f"ddof must be finite, not {ddof}")
    if dtype is not None:
        dtype = check_dtype(dtype)
        require_real(values.dtype, op)
        if op not in ("sum", "prod") and dtype != floating(dtype):
            raise TypeError(f"{op} needs a real floating dtype, not {dtype}")
    identity = _of_nothing(op, values.dtype if dtype is None else dtype)
    if empty is not None:
        result_dtype = identity.dtype if dtype is None else dtype
        identity = scalar_of(empty, result_dtype, "empty").astype(identity.dtype)

    if dtype is not None:
        x = rewrap(x, cast(values, dtype))
    options = {"op": op, "empty": identity, "ddof": float(ddof)}
    if is_index and axis is None:
        out = _run(ravel(x), (0,), False, options).reshape((1,) * x.ndim if keepdims else ())
    elif crosses_items(x, axes):
        out = _run_by_position(x, axes, keepdims, options)
    else:
        out = _run(x, axes, keepdims, options)
    if dtype is not None:
        out = rewrap(out, cast(values_of(out), dtype))
    return into(target, out if out.ndim else out[()])


reduce = bridged_method(_reduce)  # For the methods, whose keywords would be slow to search.


def _run(x: Any, axes: tuple[int, ...], keepdims: bool, options: dict[str, Any]) -> Any:
    segmented = segment(x, axes, "reduce")
    (out,) = _primitives.segment_reduce(segmented.values, segmented.offsets, **options)
    sizes = enumerate(x.shape)
    left = [1 if axis in axes else size for axis, size in sizes if keepdims or axis not in axes]
    if segmented.outer is None or not segmented.outer.count:
        return out.reshape(left)
    ragged = [axis for axis, size in enumerate(left) if isinstance(size, Dim)]
    values = out.reshape(segmented.outer.rows, *regular_sizes(tuple(left)))
    return assemble(values, segmented.outer, ragged)


def _run_by_position(
    x: RaggedArray, axes: tuple[int, ...], keepdims: bool, options: dict[str, Any]
) -> Array:
    swapped = by_position(x, "reduce")
    (ragged,) = x._layout.axes
    out = _run(swapped.array, tuple(sorted((ragged, *axes[1:]))), True, options)
    if options["op"] in ("argmin", "argmax"):
        out = swapped.items_at(out)
    out = out.swapaxes(0, ragged)
    return out if keepdims else out.squeeze(axes)


@functools.cache
def _of_nothing(op: Reduction, dtype: DType) -> Array:
    """What an empty item reduces to, as a 0-d array in the dtype of the result."""
    require_real(dtype, op)
    is_float = dtype == floating(dtype)
    match op:
        case "sum" | "prod":
            return np.array(op == "prod").astype(accumulator(dtype))
        case "mean" | "var" | "std":
            return np.array(np.nan, floating(dtype))
        case "logsumexp":
            return np.array(-np.inf, floating(dtype))
        case "min" | "max" if is_float:
            return np.array(np.inf if op == "min" else -np.inf, dtype)
        case "min" | "max" if dtype.kind == "b":
            return np.array(op == "min")
        case "min" | "max":
            return np.array(np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min, dtype)
        case "any" | "all":
            return np.array(op == "all")
        case "count_nonzero":
            return np.array(0, np.int64)
        case "argmin" | "argmax":
            return np.array(-1, np.int64)
