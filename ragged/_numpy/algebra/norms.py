"""Norms of vectors and matrices. Halves are worked in float32, and the slope at zero is 0."""

import math
from typing import Any

import numpy as np

from ragged._buffers.dtypes import DType, floating, wide_dtype
from ragged._core.operands import as_scalar, in_dtype, unwrap
from ragged._core.public import public
from ragged._core.shape import normalize_axes
from ragged._numpy.math import reductions
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import where
from ragged._numpy.math.reducing import Axes, sum_of


@public(np.linalg.norm, module="ragged.linalg")
def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """The norm of vectors along one axis, or of matrices along two.

    Parameters
    ----------
    x
        A ragged or a dense array.
    ord
        For vectors, any number; 2 by default. For matrices, "fro" (the default), 1, -1, inf or
        -inf. Those that need singular values are not supported.
    axis
        Any that a reduction takes. None is for all axes.
    keepdims
        Keep each reduced axis, with a size of 1.

    Returns
    -------
    array or scalar
        `x` without those axes. Integers give float64. An empty item gives 0, or inf if `ord` is
        negative.

    Examples
    --------
    >>> ragged.linalg.norm(ragged.array([[3, 4], [], [-2]]), axis=1)
    array([5., 0., 2.])
    """
    x, _ = unwrap(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm takes one axis or two, not {len(axes)}; vector_norm takes any")
    return _matrix_norm(x, "fro" if ord is None else ord, axes, keepdims)


@public(np.linalg.vector_norm, module="ragged.linalg")
def vector_norm(x: Any, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Any:
    """The norm of all the elements along any axes, as in `numpy.linalg.vector_norm`."""
    if isinstance(ord, str):
        raise ValueError(f"the order of a vector norm is a number, not {ord!r}")
    (x, dtype), ord = _as_floats(x), float(ord)
    if ord in (1, 2):
        total = sum_of(np.abs if ord == 1 else np.square, x, axis=axis, keepdims=keepdims)
        return _rounded(total if ord == 1 else _power(total, 0.5), dtype)
    if ord == 0:
        return _rounded(reductions.count_nonzero(x, axis, keepdims=keepdims), dtype)
    terms = run(np.abs, (in_dtype(x, wide_dtype(dtype)),))
    if math.isinf(ord):
        return _rounded(_extreme(terms, ord, axis, keepdims), dtype)
    terms = run(np.power, (terms, ord)) if ord > 1 else _power(terms, ord)
    total = reductions.sum(terms, axis, keepdims=keepdims)
    return _rounded(_power(total, 1 / ord), dtype)


@public(np.linalg.matrix_norm, module="ragged.linalg")
def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """`ragged.linalg.norm` along the last two axes, as in `numpy.linalg.matrix_norm`."""
    x, _ = unwrap(x)
    return _matrix_norm(x, ord, normalize_axes((-2, -1), x.ndim), keepdims)


def _matrix_norm(x: Any, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if ord in ("fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        raise NotImplementedError(
            f"the matrix norm of order {ord!r} needs singular values, which are out of scope. For "
            f"each item alone, write [np.linalg.norm(item, {ord!r}) for item in x]"
        )
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"{ord!r} is no order of a matrix norm")
    x, dtype = _as_floats(x)
    sums = sum_of(np.abs, x, axis=axes[math.isinf(ord)], keepdims=True)
    return _rounded(_extreme(sums, ord, axes, keepdims), dtype)


def _as_floats(x: Any) -> tuple[Any, DType]:
    """Real floats with the sizes of the elements, and the dtype of their norm."""
    x, _ = unwrap(x)
    x = run(np.abs, (x,)) if x.dtype.kind == "c" else x
    dtype = floating(x.dtype)
    return in_dtype(x, dtype), dtype


def _extreme(sizes: Any, sign: float, axis: Axes, keepdims: bool) -> Any:
    if sign > 0:
        return reductions.max(sizes, axis, keepdims=keepdims, empty=0)
    return reductions.min(sizes, axis, keepdims=keepdims)


def _power(base: Any, exponent: float) -> Any:
    """`base ** exponent`, whose slope at 0 is 0 and not infinite."""
    number, is_zero = base.dtype.type, run(np.equal, (base, 0))
    safe = where(is_zero, number(1), base)
    power = run(np.sqrt, (safe,)) if exponent == 0.5 else run(np.power, (safe, exponent))
    return where(is_zero, number(0 if exponent > 0 else np.inf), power)


def _rounded(result: Any, dtype: DType) -> Any:
    return as_scalar(in_dtype(result, dtype))
