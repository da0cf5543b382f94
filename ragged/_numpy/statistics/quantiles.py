"""Medians and quantiles. A primitive finds the rows that they lie at, and those are gathered."""

from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, move
from ragged._buffers.dtypes import floating, is_float, require_real, scalar_of, wide_dtype
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import as_scalar, cast, concrete, into, is_followed, primal, unwrap
from ragged._core.public import public
from ragged._core.segments import Segmented, as_columns
from ragged._core.shape import normalize_axes
from ragged._numpy.manipulation.joining import stack
from ragged._numpy.math.logic import where
from ragged._numpy.math.reducing import Axes
from ragged._numpy.statistics.weights import checked, weights_for
from ragged._primitives.quantiles import METHODS, PICKING_METHODS
from ragged.kernels.interface import Array


@public(np.median)
def median(
    x: Any, axis: Axes = None, out: Any = None, overwrite_input: bool = False,
    keepdims: bool = False, *, empty: Any = None,
) -> Any:  # fmt: skip
    """The middle element along `axis`, or the mean of the middle two.

    Parameters
    ----------
    x, axis, out, keepdims
        As in `mean`.
    overwrite_input
        Ignored: `x` stays as it is.
    empty
        What an empty item gives. By default that is NaN.

    Returns
    -------
    array or scalar
        As from `mean`. A NaN wins.

    Examples
    --------
    >>> ragged.median(ragged.array([[3, 1, 2], [], [4, 8]]), axis=1)
    array([ 2., nan,  6.])
    """
    return into(out, _quantiles(x, 0.5, axis, None, keepdims, None, empty, False))


@public(np.quantile)
def quantile(
    x: Any, q: Any, axis: Axes = None, out: Any = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: Any = None, empty: Any = None,
) -> Any:  # fmt: skip
    """The value along `axis` below which a fraction `q` of the elements lie.

    Parameters
    ----------
    x, axis, out, keepdims
        As in `mean`.
    q
        Numbers from 0 to 1. Their axes come first in the result, which must then be dense.
    overwrite_input
        Ignored: `x` stays as it is.
    method
        Any of NumPy's thirteen.
    weights
        As in `average`, for the method "inverted_cdf". They are checked, which waits for a GPU.
    empty
        What an item with no elements, or no weight, gives. By default that is NaN, or 0 if the
        result is of integers.

    Returns
    -------
    array or scalar
        As from `mean`, but that a method which picks one element keeps its dtype. A NaN wins.

    Examples
    --------
    >>> ragged.quantile(ragged.array([[1, 5, 3], [0, 8]]), [0.25, 1], axis=1)
    array([[2., 2.],
           [5., 8.]])
    """
    levels = _levels(q, 1)
    return into(out, _quantiles(x, levels, axis, method, keepdims, weights, empty, False))


@public(np.percentile)
def percentile(
    x: Any, q: Any, axis: Axes = None, out: Any = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: Any = None, empty: Any = None,
) -> Any:  # fmt: skip
    """The value along `axis` below which `q` percent of the elements lie.

    Parameters
    ----------
    x, q, axis, out, overwrite_input, method, keepdims, weights, empty
        As in `quantile`, with `q` from 0 to 100.

    Returns
    -------
    array or scalar
        As from `quantile`.

    Examples
    --------
    >>> ragged.percentile(ragged.array([[1, 5, 3], [0, 8]]), 75, axis=1)
    array([4., 6.])
    """
    levels = _levels(q, 100)
    return into(out, _quantiles(x, levels, axis, method, keepdims, weights, empty, False))


@public(np.nanmedian)
def nanmedian(
    x: Any, axis: Axes = None, out: Any = None, overwrite_input: bool = False,
    keepdims: bool = False, *, empty: Any = None,
) -> Any:  # fmt: skip
    """The median along `axis`, without NaN.

    Parameters
    ----------
    x, axis, out, overwrite_input, keepdims, empty
        As in `median`. An item of nothing but NaN counts as empty.

    Returns
    -------
    array or scalar
        As from `median`.

    Examples
    --------
    >>> ragged.nanmedian(ragged.array([[3, np.nan, 1], [np.nan]]), axis=1)
    array([ 2., nan])
    """
    return into(out, _quantiles(x, 0.5, axis, None, keepdims, None, empty, True))


@public(np.nanquantile)
def nanquantile(
    x: Any, q: Any, axis: Axes = None, out: Any = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: Any = None, empty: Any = None,
) -> Any:  # fmt: skip
    """Quantiles along `axis`, without NaN.

    Parameters
    ----------
    x, q, axis, out, overwrite_input, method, keepdims, weights, empty
        As in `quantile`. An item of nothing but NaN counts as empty.

    Returns
    -------
    array or scalar
        As from `quantile`.

    Examples
    --------
    >>> ragged.nanquantile(ragged.array([[3, np.nan, 1], [np.nan]]), 0.25, axis=1)
    array([1.5, nan])
    """
    levels = _levels(q, 1)
    return into(out, _quantiles(x, levels, axis, method, keepdims, weights, empty, True))


@public(np.nanpercentile)
def nanpercentile(
    x: Any, q: Any, axis: Axes = None, out: Any = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: Any = None, empty: Any = None,
) -> Any:  # fmt: skip
    """Percentiles along `axis`, without NaN.

    Parameters
    ----------
    x, q, axis, out, overwrite_input, method, keepdims, weights, empty
        As in `nanquantile`, with `q` from 0 to 100.

    Returns
    -------
    array or scalar
        As from `quantile`.

    Examples
    --------
    >>> ragged.nanpercentile(ragged.array([[3, np.nan, 1], [np.nan]]), 25, axis=1)
    array([1.5, nan])
    """
    levels = _levels(q, 100)
    return into(out, _quantiles(x, levels, axis, method, keepdims, weights, empty, True))


def _levels(q: Any, whole: int) -> Any:
    """`q` as fractions on the host. A Python number stays one, and so promotes nothing."""
    if type(q) not in (int, float):
        q, _ = unwrap(q, "q")
        if isinstance(q, RaggedArray) or is_followed(q):
            raise TypeError("q is shared by all items and has no gradient: give plain numbers")
        require_real(q.dtype, "q")
        q = move(concrete(q), "cpu")
    if not np.all((q >= 0) & (q <= whole)):
        raise ValueError(f"q must be from 0 to {whole}, not {q}")
    return q if whole == 1 else q / whole


def _quantiles(
    x: Any, levels: Any, axis: Axes, method: str | None, keepdims: bool, weights: Any, empty: Any,
    skips_nan: bool,
) -> Any:  # fmt: skip
    """A `method` of None is the median's, which differs from "linear" only in how it rounds."""
    x, _ = unwrap(x)
    require_real(x.dtype, "a quantile")
    if method is not None and method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if weights is not None and method != "inverted_cdf":
        raise ValueError(f'only method="inverted_cdf" takes weights, not {method!r}')
    if np.result_type(levels).kind in "biu":
        # As in NumPy, the integers 0 and 1 pick the extremes, even infinite or huge ones.
        levels, method = levels / 1, "lower" if method == "linear" else method
    dtype = x.dtype if method in PICKING_METHODS else floating(x.dtype)
    if method not in PICKING_METHODS and type(levels) is not float:
        dtype = np.result_type(dtype, levels.dtype)
    fill = scalar_of((np.nan if is_float(dtype) else 0) if empty is None else empty, dtype, "empty")
    axes = tuple(range(x.ndim) if axis is None else sorted(normalize_axes(axis, x.ndim)))
    segmented = Segmented(x, axes)
    shape = segmented.reduced_shape(keepdims)
    if np.ndim(levels) and any(isinstance(size, Dim) for size in shape):
        raise ValueError(
            f"the axes of q would come before the batch of a ragged result, {shape}; write "
            "np.stack([np.quantile(x, each, axis) for each in q], -1) to have them last"
        )

    q = tuple(np.ravel(levels).tolist())
    items, features = segmented.offsets.shape[0] - 1, segmented.values.shape[1]
    with device_guard(segmented.values), np.errstate(all="ignore"):
        column, offsets = as_columns(segmented.values, segmented.offsets)
        keys, options = primal(column)[:, 0], {"q": q, "skips_nan": skips_nan}
        if weights is None:
            rows, shares, is_empty = _primitives.quantile_rows(
                keys,
                offsets,
                method=method or "median",
                dtype=wide_dtype(floating(dtype)),
                **options,
            )
        else:
            weights = segmented.rows_of(primal(checked(weights_for(x, weights, axis))))
            rows, is_empty = _primitives.weighted_quantile_rows(
                keys, offsets, weights.T.reshape(-1), **options
            )
        found = _primitives.gather(column, rows.reshape(-1))[0].reshape(rows.shape)
        if method in PICKING_METHODS:
            found = found[0]
        else:
            found = cast(found, wide_dtype(dtype))
            found = cast(_between(found[0], found[1], shares, method is None), dtype)
        found = where(is_empty, fill[()], found).reshape(len(q), features, items)
        results = [segmented.reduced(found[i].T, keepdims) for i in range(len(q))]
        if np.ndim(levels):
            return (stack(results) if results else found).reshape(*levels.shape, *shape)
    return as_scalar(results[0])


def _between(low: Array, high: Array, share: Array, is_median: bool) -> Array:
    if is_median:  # Halving first keeps the sum in range.
        return where(share == 0, low, low * 0.5 + high * 0.5)
    step = high - low  # Starting from the nearer end keeps quantiles in order.
    return where(share < 0.5, low + step * share, high - step * (1 - share))
