"""Weighted means, ranges, covariances and correlations."""

from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import (
    FLOAT64,
    check_dtype,
    floating,
    is_float,
    require_real,
    scalar_of,
    wide_dtype,
)
from ragged._core.array import RaggedArray
from ragged._core.operands import (
    as_scalar,
    in_dtype,
    into,
    on_one_device,
    primal,
    unwrap,
    values_of,
)
from ragged._core.public import public
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.math import reductions
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import clip, where
from ragged._numpy.math.matmul import matmul
from ragged._numpy.math.reducing import Axes, sum_of
from ragged._numpy.math.terms import safe_sqrt
from ragged._numpy.statistics.weights import checked, weights_for


@public(np.average)
def average(
    x: Any, axis: Axes = None, weights: Any = None, returned: bool = False, *,
    keepdims: bool = False, empty: Any = None,
) -> Any:  # fmt: skip
    """The weighted mean along `axis`.

    Parameters
    ----------
    x, axis, keepdims
        As in `mean`.
    weights
        An array that broadcasts to `x` and has as many axes, or one with only the axes of `axis`
        (and the batch, if it is ragged).
    returned
        Also give the sum of the weights.
    empty
        What an item gives whose weights add up to 0. By default that is NaN.

    Returns
    -------
    array or scalar
        As from `mean`. With `returned`, a pair of them.

    Examples
    --------
    >>> x, weights = ragged.array([[1, 5], [], [4]]), ragged.array([[3, 1], [], [2]])
    >>> ragged.average(x, axis=1, weights=weights)
    array([ 2., nan,  4.])
    """
    x, values = unwrap(x)
    require_real(x.dtype, "average")
    if weights is None and not returned:
        return reductions.mean(x, axis, keepdims=keepdims, empty=empty)
    weights = weights_for(x, np.ones((1,) * x.ndim, bool) if weights is None else weights, axis)
    dtype = np.result_type(floating(x.dtype), weights.dtype)
    fill = scalar_of(np.nan if empty is None else empty, dtype, "empty")[()]
    x, weights = _as(x, wide_dtype(dtype)), _as(weights, wide_dtype(dtype))
    with device_guard(values), np.errstate(all="ignore"):
        total = sum_of(np.multiply, x, weights, axis=axis, keepdims=keepdims)
        weight = reductions.sum(weights, axis, keepdims=keepdims)
        result = where(weight == 0, fill, _as(total / where(weight == 0, 1, weight), dtype))
    return (as_scalar(result), as_scalar(_as(weight, dtype))) if returned else as_scalar(result)


@public(np.ptp)
def ptp(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """The greatest element along `axis` less the least.

    Parameters
    ----------
    x, axis, keepdims, out
        As in `max`.
    empty
        What an empty item gives. By default that is 0.

    Returns
    -------
    array or scalar
        As from `max`. Integers wrap, as in NumPy.

    Examples
    --------
    >>> ragged.ptp(ragged.array([[3, 9, 4], [], [5]]), axis=1)
    array([6, 0, 0])
    """
    greatest = reductions.max(x, axis, keepdims=keepdims, empty=0 if empty is None else empty)
    least = reductions.min(x, axis, keepdims=keepdims, empty=0)
    return into(out, run(np.subtract, (greatest, least)))


@public(np.cov)
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None,
    fweights: Any = None, aweights: Any = None, *, dtype: Any = None,
) -> Any:  # fmt: skip
    """The covariance matrix of each item.

    Parameters
    ----------
    m, y
        Each item is a series, or a matrix with a row for each variable. Those of `y` join those of
        `m`. A dense `m` is one item.
    rowvar
        If False, variables are columns, as in `(B, L*, D)`.
    bias, ddof
        Sums are divided by the count less `ddof`. By default that is 1, or with `bias` 0.
    fweights, aweights
        A count and a weight for each observation, as in NumPy. They are checked, which waits for a
        GPU.
    dtype
        That of the result; by default float64.

    Returns
    -------
    array or scalar
        `(B, V, V)` for V variables, or `(B,)` for one. An empty item gives NaN.

    Examples
    --------
    >>> x, y = ragged.array([[1, 2, 3], [0, 4]]), ragged.array([[2, 4, 6], [1, 0]])
    >>> ragged.cov(x, y)[:, 0, 1]
    array([ 2., -2.])
    """
    x, dtype = _variables(m, y, rowvar, dtype)
    ddof = int(not bias) if ddof is None else ddof
    if ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, not {ddof}")
    has_first = isinstance(x.shape[-2], int) and x.shape[-2] > 0
    # One variable, for its shape alone.
    series = x[..., :1, :] if has_first else reductions.any(x, -2, keepdims=True)
    counts, shares = (
        None if a is None else _as(checked(weights_for(series, a, -1)), x.dtype)
        for a in (fweights, aweights)
    )
    with device_guard(values_of(x)), np.errstate(all="ignore"):
        weights = counts if shares is None else shares if counts is None else counts * shares
        centred = _centred(x, weights)
        products = matmul(centred if weights is None else centred * weights, centred.mT)
        if weights is None:
            weights = weights_for(series, np.ones(1, bool), -1)
        total = reductions.sum(weights, -1, dtype=x.dtype, keepdims=True)
        lost = (
            ddof if shares is None else ddof * average(shares, -1, weights, keepdims=True, empty=0)
        )
        freedom = total - lost
        result = products / where(freedom > 0, freedom, 1)
        infinite = run(np.sign, (products,)) * np.inf  # With no freedom left, NumPy divides by 0.
        return _matrices(where(freedom > 0, result, primal(infinite)), dtype)


@public(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    """The matrix of Pearson's correlations in each item.

    Parameters
    ----------
    x, y, rowvar, dtype
        As in `cov`.

    Returns
    -------
    array or scalar
        As from `cov`. A variable that does not vary gives NaN.

    Examples
    --------
    >>> x, y = ragged.array([[1, 2, 3], [0, 4]]), ragged.array([[2, 4, 6], [1, 0]])
    >>> ragged.corrcoef(x, y)[:, 0, 1].round(6)
    array([ 1., -1.])
    """
    x, dtype = _variables(x, y, rowvar, dtype)
    with device_guard(values_of(x)), np.errstate(all="ignore"):
        centred = _centred(x, None)
        norms = safe_sqrt(sum_of(np.square, centred, axis=-1, keepdims=True))
        is_flat = norms == 0
        norms = where(is_flat, 1, norms)
        result = clip(matmul(centred, centred.mT) / norms / norms.mT, -1, 1)
        return _matrices(where(is_flat | is_flat.mT, np.nan, result), dtype)


def _variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> tuple[Any, Any]:
    """All as rows, in the dtype to compute in, and the dtype of the result."""
    dtype = FLOAT64 if dtype is None else check_dtype(dtype)
    if not is_float(dtype):
        raise TypeError(f"a covariance needs a real floating dtype, not {dtype}")
    parts = on_one_device([m] if y is None else [m, y], ("the first array", "y"))
    is_batch = any(isinstance(a, RaggedArray) for a in parts)
    for place, a in enumerate(parts):
        require_real(a.dtype, "a covariance")
        if a.ndim - is_batch not in (1, 2):
            raise ValueError(f"a covariance takes items of one or two axes, not shape {a.shape}")
        a = _as(a, wide_dtype(dtype))
        parts[place] = a[..., None, :] if a.ndim - is_batch == 1 else a if rowvar else a.mT
    return parts[0] if y is None else concatenate(parts, -2), dtype


def _centred(x: Any, weights: Any) -> Any:
    return x - average(x, -1, weights, keepdims=True, empty=0)


def _matrices(result: Any, dtype: Any) -> Any:
    """As NumPy gives them: that of one variable is a number."""
    result = _as(result, dtype)
    return result[..., 0, 0][()] if result.shape[-1] == 1 else result


def _as(x: Any, dtype: Any) -> Any:
    return in_dtype(unwrap(x)[0], dtype)
