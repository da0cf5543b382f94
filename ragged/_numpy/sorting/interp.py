"""Linear interpolation, item by item."""

import math
from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import FLOAT64, require_real
from ragged._core import rows as _rows
from ragged._core.dim import Dim
from ragged._core.operands import as_scalar, in_dtype, on_one_device, values_of
from ragged._core.public import public
from ragged._numpy.manipulation.broadcasting import broadcast_shape, fitted
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import where
from ragged._numpy.sorting.lists import Lists, queries_for
from ragged._numpy.sorting.search import require_lists
from ragged.kernels.interface import Array


@public(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: float | None = None
) -> Any:
    """Interpolate linearly between the points of each item.

    Parameters
    ----------
    x
        Where to evaluate: item i uses the points of item i. All items share a scalar or a dense
        vector.
    xp, fp : (B, L*), (B, M) or (M,)
        The points' coordinates, which must rise, and their values. All items share a dense vector.
    left, right
        The result before the first point and after the last, by default that point's value. Give
        one for each item as `(B, 1)`, or as `(B,)` if `x` is a scalar.
    period
        The coordinates repeat with this period. `xp` may then be in any order, and `left` and
        `right` are ignored.

    Returns
    -------
    array
        float64, in the shape of `x`. A shared `x` gains the leading axes of `xp`. An item that has
        no points gives NaN.

    Examples
    --------
    >>> times, values = ragged.array([[0, 4], [1, 2, 3]]), ragged.array([[0, 8], [5, 7, 1]])
    >>> ragged.interp([1, 2.5], times, values)
    array([[2., 5.],
           [5., 4.]])
    """
    arrays = on_one_device((x, xp, fp), ("x", "xp", "fp"))
    for a in arrays:
        require_real(a.dtype, "interp")
    x, xp, fp = (in_dtype(a, FLOAT64) for a in arrays)
    xp, fp = _points(xp, fp)
    count = xp.ndim - 1
    with device_guard(values_of(x)), np.errstate(all="ignore"):
        if period is not None:
            if not 0 < (period := abs(float(period))) < math.inf:
                raise ValueError(f"period must be finite and not 0, unlike {period}")
            x, xp, left, right = x % period, xp % period, None, None
        knots, heights, queries = Lists(xp, count), Lists(fp, count), queries_for(xp, count, x, "x")
        coordinates, values, at = knots.values, heights.values, queries.values
        if period is not None:
            order = knots.sorted(indices=True) + knots.spread(knots.offsets[:-1])
            coordinates, values = _rows.gather(coordinates, order), _rows.gather(values, order)

        first, last = queries.spread(knots.offsets[:-1]), queries.spread(knots.offsets[1:] - 1)
        above = first + queries.places(coordinates, knots.offsets, "right")
        is_before, is_after = above == first, above > last
        ends = (first, last) if period is None else (last, first)
        rows = where(is_before, ends[0], above - 1), where(is_after, ends[1], above)
        x0, x1 = (_rows.gather(coordinates, row) for row in rows)
        f0, f1 = (_rows.gather(values, row) for row in rows)
        is_valid = (last >= first) & (at == at)
        is_between = is_valid & ~(is_before | is_after)
        if period is not None:
            x0, x1 = where(is_before, x0 - period, x0), where(is_after, x1 + period, x1)
            is_between = is_valid
        result = queries.restore(where(is_valid, _line(at, x0, x1, f0, f1, is_between), np.nan))
        if left is not None:
            result = _with_end(result, queries.restore(is_valid & is_before), left, "left")
        if right is not None:
            is_beyond = queries.restore(is_valid & is_after & (at > x0))
            result = _with_end(result, is_beyond, right, "right")
    return as_scalar(result)


def _points(xp: Any, fp: Any) -> tuple[Any, Any]:
    """Both in one shape."""
    require_lists(xp, "xp")
    require_lists(fp, "fp")
    if not _are_equally_long(xp, fp):
        raise ValueError(f"xp and fp must have equal lengths, unlike {xp.shape} and {fp.shape}")
    if xp.ndim == fp.ndim == 1 and xp.shape[0] == 0:
        raise ValueError("xp has no points")
    shape = broadcast_shape([xp, fp])
    return fitted(xp, shape), fitted(fp, shape)


def _are_equally_long(a: Any, b: Any) -> bool:
    """Along the last axis, where a length of 1 must not broadcast."""
    size, other = a.shape[-1], b.shape[-1]
    if isinstance(size, Dim) and isinstance(other, Dim):
        return a.shape[0] == b.shape[0] and not a._layout.levels.difference(size, other)
    if isinstance(size, Dim):
        return bool((size.lengths == other).all())
    return _are_equally_long(b, a) if isinstance(other, Dim) else bool(size == other)


def _with_end(result: Any, is_beyond: Any, end: Any, name: str) -> Any:
    if np.ndim(end):  # It must not widen the result.
        end = fitted(on_one_device((result, end), ("x", name))[1], result.shape)
    return where(is_beyond, end, result)


def _line(x: Array, x0: Array, x1: Array, f0: Array, f1: Array, is_between: Array) -> Array:
    """The line through two points where `is_between`, and else `f0`.

    What is not finite is kept out of the arithmetic, where it would spoil every gradient.
    """
    if all(type(a) is np.ndarray for a in (x, x0, f0)):  # On the host, looking costs no wait.
        width, rise = x1 - x0, f1 - f0
        slope = where(is_between, rise / width, 0.0)
        if all(np.isfinite(a).all() for a in (width, rise, slope)):
            return f0 + slope * where(is_between, x - x0, 0.0)
    # The difference of two finite numbers may overflow, but not that of their halves.
    across, up = (where(run(np.isfinite, (d,)), 1.0, 0.5) for d in (x1 - x0, f1 - f0))
    x, x0, x1, f0, f1 = x * across, x0 * across, x1 * across, f0 * up, f1 * up
    width, rise = x1 - x0, f1 - f0
    has_width, has_rise = run(np.isfinite, (width,)), run(np.isfinite, (rise,))
    is_smooth = is_between & has_width & has_rise
    width, rise = where(is_smooth, width, 1.0), where(is_smooth, rise, 0.0)
    # Where the slope would overflow, distances are measured in widths.
    unit = where(run(np.isfinite, (rise / width,)), 1.0, width)
    slope = rise / (width / unit)
    # An infinite value fills the whole interval. A point at infinity has no pull on it.
    limit = where(has_rise, where(x0 == -np.inf, f1, f0), f0 + f1)
    start = where(is_between & ~is_smooth & (x != x0), limit, f0)
    return (start + slope * (where(is_smooth, x - x0, 0.0) / unit)) / up
