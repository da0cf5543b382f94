"""Derivatives, integrals and phases of sampled signals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import INT64, DType, floating, is_float, require_real, wide_dtype
from ragged._buffers.tracer import is_weak
from ragged._core import operands
from ragged._core.array import RaggedArray
from ragged._core.operands import cast, on_one_device, primal
from ragged._core.public import public
from ragged._core.rows import gather
from ragged._core.segments import Segmented
from ragged._core.shape import check_independent, normalize_axes, normalize_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.manipulation.broadcasting import broadcast_shape, fitted
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.logic import where
from ragged._numpy.math.ufuncs import add, isfinite, subtract
from ragged._numpy.signal.common import Places, beside_numbers, listed
from ragged._primitives.formulas import choose, evaluate, for_reuse, reduce_each
from ragged.kernels.interface import Array


@public(np.gradient)
def gradient(
    f: Any, *spacings: Any, axis: int | Sequence[int] | None = None, edge_order: int = 1
) -> Any:
    """Slopes by central differences, and by one-sided ones at the ends of each item.

    Parameters
    ----------
    f
        A ragged or a dense array of samples.
    *spacings
        One number for all axes, or for each axis a number or the samples' coordinates. Those of a
        ragged axis are (B, L*), or have all axes of `f` up to that one.
    axis
        One axis or several, but not the batch of a ragged `f`. None takes all.
    edge_order
        1 or 2: the order of the differences at the ends. An item with no more samples gets NaN.

    Returns
    -------
    array or tuple of arrays
        Floats in the shape of `f`, for each axis.

    Examples
    --------
    >>> ragged.gradient(ragged.array([[1, 4, 9], [2, 0]]), axis=1).tolist()
    [[3.0, 4.0, 5.0], [-2.0, -2.0]]
    """
    f, _ = operands.unwrap(f, "f")
    f, *given = beside_numbers({"f": f} | {f"spacing {i}": a for i, a in enumerate(spacings)})
    require_real(f.dtype, "gradient")
    named = listed(range(f.ndim) if axis is None else axis)
    normalize_axes(tuple(named), f.ndim)  # Refuses an axis that is named twice.
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order!r}")
    if not given or (len(given) == 1 and _is_number(given[0])):
        given = (given or [1]) * len(named)
    if len(given) != len(named):
        raise TypeError(f"gradient got {len(given)} spacings for {len(named)} axes")
    pairs = zip(named, given, strict=True)
    slopes = [_slopes(f, normalize_axis(a, f.ndim), spacing, edge_order) for a, spacing in pairs]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    items, dtype = _along(f, axis, "gradient"), floating(f.dtype)
    if isinstance(size := f.shape[axis], int) and size <= edge_order:
        raise ValueError(f"gradient needs {edge_order + 1} samples, but axis {axis} has {size}")
    is_even, wide = _is_number(spacing), wide_dtype(dtype)
    with device_guard(items.values):
        at = Places(items.values, items.offsets)
        if is_even and edge_order == 1:
            y, dx = for_reuse(cast(items.values, dtype)), _step_in(spacing, wide)
            around = *at.neighbours(y), at.is_first, at.is_last
            return items.restore(evaluate(_even_slopes, *around, dx, dtype=dtype))
        y = cast(items.values, wide)
        if not is_even:
            x = items.rows_of(fitted(_aligned(spacing, f, axis), f.shape))
            x = cast(x, _subtractable(x.dtype))

        def gap(low: Array, high: Array, exists: Array) -> Array:
            """1 where an item is too short. A NaN here would reach the derivatives."""
            if is_even:
                gaps = cast(high - low, wide)[:, None] * spacing
            else:
                gaps = gather(x, high) - gather(x, low)
            return where(exists, cast(gaps, wide), 1)

        low, high = at.before(at.own), at.after(at.own)
        has_two = (low < high)[:, None]
        rises = gather(y, high) - gather(y, low)
        slopes = where(has_two, rises / gap(low, high, has_two), math.nan)

        # The slope of the parabola through three samples, at a distance t from the middle one.
        middle = where(low == at.own, high, where(high == at.own, low, at.own))
        low, high = at.before(middle), at.after(middle)
        is_whole = ((low < middle) & (middle < high))[:, None]
        left, right = gap(low, middle, is_whole), gap(middle, high, is_whole)
        t = where(at.is_first, -left, where(at.is_last, right, 0))
        # The weights add up to 0, so the samples' common level is taken out before it can round.
        # No two gaps are multiplied, since that could leave the range.
        centre = gather(y, middle)
        level = where(isfinite(centre), primal(centre), 0)
        curved = (
            (gather(y, low) - level) * ((2 * t - right) / (left + right) / left)
            + (centre - level) * ((right - left - 2 * t) / left / right)
            + (gather(y, high) - level) * ((2 * t + left) / (left + right) / right)
        )
        # In an evenly spaced item, a NaN does not reach its own slope.
        is_uneven = at.spread(_primitives.segment_sum(cast(left != right, wide), items.offsets)) > 0
        is_end = at.is_first | at.is_last
        slopes = where(is_uneven & ~is_end, curved, slopes)
        if edge_order == 2:
            slopes = where(is_end, where(is_whole, curved, math.nan), slopes)
        return items.restore(cast(slopes, dtype))


def _even_slopes(
    before: Array, y: Array, after: Array, is_first: Array, is_last: Array, dx: Any
) -> Array:
    rises, is_alone = choose(is_last, y, after) - choose(is_first, y, before), is_first & is_last
    # The 0 keeps a lone NaN out of the derivative by `dx`.
    rises = choose(is_first | is_last, choose(is_alone, 0, rises), rises * 0.5)
    return choose(is_alone, math.nan, rises / dx)


def _step_in(step: Any, dtype: DType) -> Any:
    return cast(step, dtype) if hasattr(step, "dtype") else step


@public(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The integral along an axis, by the trapezoidal rule.

    Parameters
    ----------
    y
        A ragged or a dense array of samples.
    x
        Their coordinates. Those of a ragged axis are (B, L*), or have all axes up to that one.
    dx
        Their spacing, if there is no `x`: a number, or an array with a 1 at `axis`.
    axis
        Any but the batch of a ragged `y`.

    Returns
    -------
    array
        Floats, without `axis`. An item of under two samples gives 0.

    Examples
    --------
    >>> ragged.trapezoid(ragged.array([[1, 3, 3], [5]]), ragged.array([[0, 1, 3], [7]]))
    array([8., 0.])
    """
    y, steps = on_one_device((y, x), "yx") if x is not None else beside_numbers({"y": y, "dx": dx})
    axis = normalize_axis(axis, getattr(y, "ndim", 0))
    dtype = y.dtype if is_weak(steps) else np.result_type(y.dtype, steps.dtype)
    require_real(dtype, "trapezoid")
    if x is not None:
        steps = _aligned(steps, y, axis)
    elif not _is_number(steps) and (*[1] * y.ndim, *steps.shape)[axis - y.ndim] != 1:
        raise ValueError(f"dx must not vary along axis {axis}; pass the coordinates as x instead")
    axis -= y.ndim  # Broadcasting may add leading axes.
    y = y if _is_number(steps) else fitted(y, broadcast_shape([y, steps]))
    items, wide = _along(y, axis + y.ndim, "trapezoid"), wide_dtype(floating(dtype))
    with device_guard(items.values):
        rows, at = cast(items.values, wide), Places(items.values, items.offsets)
        steps = steps if _is_number(steps) else items.rows_of(fitted(steps, y.shape))
        if x is not None:
            steps = cast(steps, _subtractable(steps.dtype))
            steps = where(at.is_first, 0, steps - where(at.is_first, 0, at.previous(steps)))
        sides = rows, at.previous(rows), at.is_first, _step_in(steps, wide)
        areas = reduce_each("sum", _areas, *sides, offsets=items.offsets)
        return items.reduced(cast(areas, floating(dtype)), keepdims=False)


def _areas(y: Array, before: Array, is_first: Array, dx: Any) -> Array:
    return choose(is_first, 0, y * 0.5 + before * 0.5) * dx


@public(np.unwrap, by_first=True)
def unwrap(
    p: Operand[Kind], discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Kind:
    """Undo jumps of whole periods within each item.

    Parameters
    ----------
    p, discont, axis, period
        As in `numpy.unwrap`.

    Returns
    -------
    array
        Floats, unless `p` and `period` are integers. Those widen to int64 if they are unsigned or
        cannot hold the period; uint64 stays.

    Examples
    --------
    >>> ragged.unwrap(ragged.array([[250, 4, 9], [7]], dtype="uint8"), period=256).tolist()
    [[250, 260, 265], [7]]
    """
    a, _ = operands.unwrap(p, "p")
    require_real(a.dtype, "unwrap")
    items = _along(a, normalize_axis(axis, a.ndim), "unwrap")
    is_whole = not is_float(a.dtype) and isinstance(period, int | np.integer)
    dtype = _unwrapped_dtype(a.dtype, period) if is_whole else floating(a.dtype)
    period = int(period) if is_whole else float(period)
    half = period // 2 if is_whole else period / 2
    with device_guard(items.values):
        rows = cast(items.values, _subtractable(dtype))
        at, fixed = Places(rows, items.offsets), primal(rows)
        jumps = where(at.is_first, 0, fixed - where(at.is_first, 0, at.previous(fixed)))
        least = (jumps + half) % period - half
        if not (is_whole and period % 2):  # A jump of just half a period keeps its sign.
            least = where((least == -half) & (jumps > 0), half, least)
        is_small = abs(jumps) < (period / 2 if discont is None else float(discont))
        steps = where(is_small | at.is_first, 0, least - jumps)
        (turns,) = _primitives.segment_scan(steps, items.offsets, op="sum", dtype=rows.dtype)
        return items.restore(cast(add(rows, turns), dtype))  # type: ignore[no-any-return]


@public(np.ediff1d, by_first=True)
def ediff1d(x: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    """The differences of all elements, flattened across the items, as in `numpy.ediff1d`."""
    ends = {name: a for name, a in [("to_begin", to_begin), ("to_end", to_end)] if a is not None}
    flat, *arrays = map(ravel, on_one_device((x, *ends.values()), ("x", *ends)))
    for name, a in zip(ends, arrays, strict=True):
        if not np.can_cast(a.dtype, flat.dtype, "same_kind"):
            raise TypeError(f"{name} is {a.dtype}, which cannot be cast to {flat.dtype}")
    with device_guard(flat):
        parts = [cast(a, flat.dtype) for a in arrays]
        parts.insert(to_begin is not None, subtract(flat[1:], flat[:-1]))
    return concatenate(parts) if ends else parts[0]


def _unwrapped_dtype(dtype: DType, period: Any) -> DType:
    """A counter that wraps at the end of its dtype needs a wider one."""
    if dtype == np.uint64:
        return dtype
    dtype = np.result_type(dtype, period)
    return dtype if dtype.kind == "i" and abs(period) <= np.iinfo(dtype).max else INT64


def _along(x: Any, axis: int, function: str) -> Segmented:
    if isinstance(x, RaggedArray) and axis == 0:
        raise ValueError(
            f"the items differ in length, so {function} cannot go along the batch; pass axis=1 to "
            "work within each item"
        )
    check_independent(x.shape, (axis,), f"take {function} along")
    return Segmented(x, (axis,))


def _is_number(a: Any) -> bool:
    return not getattr(a, "ndim", 0)


def _aligned(x: Any, samples: Any, axis: int) -> Any:
    """Coordinates along `axis`, with the axes that they need in order to broadcast."""
    require_real(x.dtype, "a coordinate")
    after, given = [None] * (samples.ndim - axis - 1), x.shape
    if isinstance(x, RaggedArray) and x.ndim == 2:
        x = x[(slice(None), *[None] * (axis - 1), slice(None), *after)]
    elif x.ndim == 1 or (isinstance(x, RaggedArray) and x.ndim == axis + 1):
        x = x[(..., *after)]
    size = x.shape[-1 - len(after)] if x.ndim > len(after) else None
    if size is None or (isinstance(size, int) and size != samples.shape[axis]):
        raise ValueError(
            f"coordinates of shape {given} do not match axis {axis} of {samples.shape}"
        )
    return x


def _subtractable(dtype: DType) -> DType:
    """In which differences neither wrap nor round much."""
    return wide_dtype(dtype) if is_float(dtype) else INT64
