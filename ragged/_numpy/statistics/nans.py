"""Reductions and scans that skip NaN. An item of nothing but NaN counts as empty."""

from typing import Any

import numpy as np

from ragged._buffers.dtypes import check_dtype, is_float
from ragged._core.operands import unwrap
from ragged._core.public import public
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import where as choose
from ragged._numpy.math.reducing import Axes, ddof_of, reduce
from ragged._numpy.math.scans import cumprod, cumsum
from ragged.kernels.interface import Reduction


@public(np.nansum)
def nansum(
    x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False, empty: Any = None,
    out: Any = None, initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The sum along `axis`, without NaN.

    Parameters
    ----------
    x, axis, dtype, keepdims, out, initial, where
        As in `sum`.
    empty
        What an item with no numbers gives. By default that is 0.

    Returns
    -------
    array or scalar
        As from `sum`.

    Examples
    --------
    >>> ragged.nansum(ragged.array([[3, np.nan, 1], [np.nan], []]), axis=1)
    array([4., 0., 0.])
    """
    return _skipping(x, "sum", axis, out, keepdims, empty, dtype, where=where, initial=initial)


@public(np.nanprod)
def nanprod(
    x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False, empty: Any = None,
    out: Any = None, initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The product along `axis`, without NaN.

    Parameters
    ----------
    x, axis, dtype, keepdims, out, initial, where
        As in `prod`.
    empty
        What an item with no numbers gives. By default that is 1.

    Returns
    -------
    array or scalar
        As from `prod`.

    Examples
    --------
    >>> ragged.nanprod(ragged.array([[3, np.nan, 1], [np.nan], []]), axis=1)
    array([3., 1., 1.])
    """
    return _skipping(x, "prod", axis, out, keepdims, empty, dtype, where=where, initial=initial)


@public(np.nanmean)
def nanmean(
    x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False, empty: Any = None,
    out: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The mean along `axis`, without NaN.

    Parameters
    ----------
    x, axis, dtype, keepdims, out, where
        As in `mean`.
    empty
        What an item with no numbers gives. By default that is NaN.

    Returns
    -------
    array or scalar
        As from `mean`.

    Examples
    --------
    >>> ragged.nanmean(ragged.array([[3, np.nan, 1], [np.nan], []]), axis=1)
    array([ 2., nan, nan])
    """
    return _skipping(x, "mean", axis, out, keepdims, empty, dtype, where=where)


@public(np.nanvar)
def nanvar(
    x: Any, axis: Axes = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
    empty: Any = None, out: Any = None, where: Any = True, mean: Any = None,
    correction: float | None = None,
) -> Any:  # fmt: skip
    """The variance along `axis`, without NaN.

    Parameters
    ----------
    x, axis, dtype, ddof, keepdims, out, where, mean, correction
        As in `var`.
    empty
        What an item with no numbers gives. By default that is NaN.

    Returns
    -------
    array or scalar
        As from `var`. It is NaN where there are no more numbers than `ddof`.

    Examples
    --------
    >>> ragged.nanvar(ragged.array([[3, np.nan, 1], [np.nan], []]), axis=1)
    array([ 1., nan, nan])
    """
    ddof = ddof_of(ddof, correction)
    return _skipping(x, "var", axis, out, keepdims, empty, dtype, ddof, where=where, mean=mean)


@public(np.nanstd)
def nanstd(
    x: Any, axis: Axes = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
    empty: Any = None, out: Any = None, where: Any = True, mean: Any = None,
    correction: float | None = None,
) -> Any:  # fmt: skip
    """The standard deviation along `axis`, without NaN.

    Parameters
    ----------
    x, axis, dtype, ddof, keepdims, out, where, mean, correction
        As in `std`.
    empty
        What an item with no numbers gives. By default that is NaN.

    Returns
    -------
    array or scalar
        As from `std`. It is NaN where there are no more numbers than `ddof`.

    Examples
    --------
    >>> ragged.nanstd(ragged.array([[3, np.nan, 1], [np.nan], []]), axis=1)
    array([ 1., nan, nan])
    """
    ddof = ddof_of(ddof, correction)
    return _skipping(x, "std", axis, out, keepdims, empty, dtype, ddof, where=where, mean=mean)


@public(np.nanmin)
def nanmin(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The least element along `axis`, without NaN.

    Parameters
    ----------
    x, axis, keepdims, out, initial, where
        As in `min`.
    empty
        What an item with no numbers gives. By default that is NaN if it holds NaN, and as in `min`
        if it holds nothing.

    Returns
    -------
    array or scalar
        As from `min`.

    Examples
    --------
    >>> ragged.nanmin(ragged.array([[3, np.nan, 1], [np.nan], []]), axis=1)
    array([ 1., nan, inf])
    """
    return _skipping(x, "min", axis, out, keepdims, empty, where=where, initial=initial)


@public(np.nanmax)
def nanmax(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The greatest element along `axis`, without NaN.

    Parameters
    ----------
    x, axis, keepdims, out, initial, where
        As in `max`.
    empty
        What an item with no numbers gives. By default that is NaN if it holds NaN, and as in `max`
        if it holds nothing.

    Returns
    -------
    array or scalar
        As from `max`.

    Examples
    --------
    >>> ragged.nanmax(ragged.array([[3, np.nan, 1], [np.nan], []]), axis=1)
    array([  3.,  nan, -inf])
    """
    return _skipping(x, "max", axis, out, keepdims, empty, where=where, initial=initial)


@public(np.nanargmin)
def nanargmin(
    x: Any, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
) -> Any:  # fmt: skip
    """Where the first least element lies along `axis`, without NaN.

    Parameters
    ----------
    x, axis, keepdims, out
        As in `argmin`.
    empty
        What an item with no numbers gives. By default that is -1.

    Returns
    -------
    array or scalar
        As from `argmin`.

    Examples
    --------
    >>> ragged.nanargmin(ragged.array([[3, np.nan, 1], [np.nan], []]), axis=1)
    array([ 2, -1, -1])
    """
    return _skipping(x, "argmin", axis, out, keepdims, empty)


@public(np.nanargmax)
def nanargmax(
    x: Any, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
) -> Any:  # fmt: skip
    """Where the first greatest element lies along `axis`, without NaN.

    Parameters
    ----------
    x, axis, keepdims, out
        As in `argmax`.
    empty
        What an item with no numbers gives. By default that is -1.

    Returns
    -------
    array or scalar
        As from `argmax`.

    Examples
    --------
    >>> ragged.nanargmax(ragged.array([[3, np.nan, 1], [np.nan], []]), axis=1)
    array([ 0, -1, -1])
    """
    return _skipping(x, "argmax", axis, out, keepdims, empty)


@public(np.nancumsum, by_first=True)
def nancumsum(x: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """The running sum with NaN taken for 0, as in `numpy.nancumsum`."""
    return cumsum(_with_nan_as(0, x), axis, dtype, out)


@public(np.nancumprod, by_first=True)
def nancumprod(x: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """The running product with NaN taken for 1, as in `numpy.nancumprod`."""
    return cumprod(_with_nan_as(1, x), axis, dtype, out)


def _skipping(
    x: Any, op: Reduction, axis: Axes, out: Any, keepdims: bool, empty: Any, dtype: Any = None,
    ddof: float = 0, **terms: Any,
) -> Any:  # fmt: skip
    x, _ = unwrap(x)
    skips_nan = is_float(x.dtype)
    if skips_nan and dtype is not None and not is_float(check_dtype(dtype)):
        terms["where"] = run(np.equal, (x, x)) & terms["where"]  # The cast will hide each NaN.
        x = _with_nan_as(0, x)
    return reduce(x, op, axis, out, keepdims, empty, dtype, ddof, skips_nan=skips_nan, **terms)


def _with_nan_as(number: int, x: Any) -> Any:
    x, _ = unwrap(x)
    return choose(run(np.isnan, (x,)), x.dtype.type(number), x) if is_float(x.dtype) else x
