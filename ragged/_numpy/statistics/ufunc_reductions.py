"""`reduce` of the ufuncs that have no function of their own, such as `np.gcd.reduce`.

Most others are declared with those functions, as `np.add.reduce` is with `sum`.
The rest depend on the order of their operands, and are refused.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of
from ragged._buffers.dtypes import check_dtype, require_real, scalar_of, wide_dtype
from ragged._core.operands import as_scalar, cast, in_dtype, into, on_device, primal, unwrap
from ragged._core.public import implements
from ragged._core.segments import Segmented
from ragged._core.shape import normalize_axes
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.math import reductions
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import where as choose
from ragged._numpy.math.reducing import Axes
from ragged._numpy.math.terms import reduce_rows, safe_sqrt
from ragged._numpy.statistics import nans
from ragged.kernels.interface import Array


def _parity(values: Array, offsets: Array) -> Array:
    return reduce_rows("count_nonzero", values, offsets) % 2 == 1


def _logaddexp(values: Array, offsets: Array) -> Array:
    return reduce_rows("logsumexp", values, offsets)


def _logaddexp2(values: Array, offsets: Array) -> Array:
    scale = _scale(values, offsets, 0)  # Taken out first, as rounding it would cost digits.
    shifted = values - _primitives.repeat(scale, offsets, values.shape[0])
    return scale + _logaddexp(shifted * math.log(2), offsets) / math.log(2)


def _hypot(values: Array, offsets: Array) -> Array:
    """Scaled, so that squares stay in range. An infinity wins even over NaN."""
    scale = _scale(abs(values), offsets, 1)
    scaled = values / _primitives.repeat(scale, offsets, values.shape[0])
    norms = scale * safe_sqrt(reduce_rows("sum", scaled * scaled, offsets))
    return choose(reduce_rows("any", run(np.isinf, (values,)), offsets), np.inf, norms)


def _scale(values: Array, offsets: Array, default: int) -> Array:
    """Each item's greatest value, as a constant, unless that is 0 or not finite."""
    greatest = reduce_rows("max", primal(values), offsets)
    return choose(run(np.isfinite, (greatest,)) & (greatest != 0), greatest, default)


# Of bools, the bitwise ufuncs are the logical ones, which have kernels.
_OF_BOOLS: dict[Any, Callable[..., Array]] = {
    np.bitwise_and: partial(reduce_rows, "all"),
    np.bitwise_or: partial(reduce_rows, "any"),
    np.bitwise_xor: _parity,
}


def _declare(ufunc: Any, identity: float, reduce: Callable[..., Array] | None = None) -> None:
    """Without `reduce`, the ufunc itself joins the rows in pairs."""

    @implements(ufunc.reduce)
    def reduction(
        x: Any, axis: Axes = 0, dtype: Any = None, out: Any = None, keepdims: bool = False,
        initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        x, values = unwrap(x)
        require_real(x.dtype, f"{ufunc.__name__}.reduce")
        given = x.dtype if dtype is None else check_dtype(dtype)
        dtype = ufunc(*[np.empty(0, given)] * 2).dtype  # NumPy refuses what has no meaning.
        neutral = np.array(identity).astype(wide_dtype(dtype))
        x = in_dtype(x, neutral.dtype)
        if where is not True:
            mask = on_device(unwrap(where, "where")[0], device_of(values))
            x = choose(fitted(mask, x.shape), x, neutral[()])
        axes = tuple(range(x.ndim) if axis is None else sorted(normalize_axes(axis, x.ndim)))
        segmented = Segmented(x, axes)
        arrays = segmented.values, segmented.offsets
        with device_guard(values), np.errstate(all="ignore"):
            if (kernel := _OF_BOOLS.get(ufunc, reduce) if dtype.kind == "b" else reduce) is None:
                (rows,) = _primitives.pairwise_reduce(
                    *arrays, ufunc=ufunc.__name__, identity=neutral
                )
            else:
                rows = kernel(*arrays)
            if initial is not None:
                rows = run(ufunc, (rows, scalar_of(initial, rows.dtype, "initial")[()]))
            result = segmented.reduced(cast(rows, dtype), keepdims)
        return into(out, as_scalar(result))


def _declare_extreme(ufunc: Any, function: Callable[..., Any]) -> None:
    """Unlike `max` and its like, the ufunc's `reduce` takes a dtype to cast to first."""

    @implements(ufunc.reduce)
    def reduction(x: Any, axis: Axes = 0, dtype: Any = None, **options: Any) -> Any:
        return function(x if dtype is None else x.astype(dtype, copy=False), axis, **options)


_declare_extreme(np.minimum, reductions.min)
_declare_extreme(np.maximum, reductions.max)
_declare_extreme(np.fmin, nans.nanmin)
_declare_extreme(np.fmax, nans.nanmax)
_declare(np.logical_xor, 0, _parity)
_declare(np.logaddexp, -math.inf, _logaddexp)
_declare(np.logaddexp2, -math.inf, _logaddexp2)
_declare(np.hypot, 0, _hypot)
_declare(np.bitwise_and, -1)
_declare(np.bitwise_or, 0)
_declare(np.bitwise_xor, 0)
_declare(np.gcd, 0)
_declare(np.lcm, 1)
