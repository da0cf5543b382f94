"""Reductions of only some elements, or with one more: `where=`, `initial=`, and skipping NaN.

An element that is left out becomes the reduction's identity, so that not even a NaN there reaches a
result or a gradient.
"""

import functools
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of
from ragged._buffers.dtypes import (
    DType,
    accumulator,
    floating,
    is_float,
    require_real,
    scalar_of,
    wide_dtype,
)
from ragged._core.operands import cast, on_device, unwrap
from ragged._core.rows import are_long
from ragged._core.segments import Segmented
from ragged._core.shape import Shape
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import where as choose
from ragged._primitives.reduce import lengths_of
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array, Reduction

_JOINS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_SKIPPING = {"min": np.fmin, "max": np.fmax}
_LONG_RUN = 32  # NumPy's inner loop pays for its start from so many elements on.


class Terms:
    """The elements that count in each item of `segmented`, which shows an array of `shape`."""

    def __init__(self, segmented: Segmented, shape: Shape, where: Any, skips_nan: bool) -> None:
        self._segmented, self._values, self._offsets = (
            segmented,
            segmented.values,
            segmented.offsets,
        )
        self._skips_nan = skips_nan and is_float(self._values.dtype)
        self._mask = None
        if where is not True:
            mask = self._beside(where, "where")
            if mask.dtype != bool:
                raise TypeError(f"where must be of bool, not {mask.dtype}")
            self._mask = segmented.rows_of(fitted(mask, shape))

    def reduced(
        self, op: Reduction, empty: Array, ddof: float, *, is_empty_given: bool, initial: Any,
        mean: Any,
    ) -> Array:  # fmt: skip
        """A row for each item. One with no terms gets `empty`, which has the result's dtype."""
        with device_guard(self._values), np.errstate(all="ignore"):
            if op == "mean" and self._skips_nan and self._mask is None:
                rows = cast(reduce_rows("nanmean", self._floats, self._offsets), empty.dtype)
                return self._or(rows, empty) if is_empty_given else rows
            if op in ("mean", "var", "std"):
                rows = self._mean(self._floats) if op == "mean" else self._spread(op, ddof, mean)
                return self._or(cast(rows, empty.dtype), empty)
            if op in ("argmin", "argmax"):
                return self._or(self._first_extreme("min" if op == "argmin" else "max"), empty)
            is_plain = self._mask is None and initial is None and not is_empty_given
            if op in _SKIPPING and self._skips_nan and is_plain and self._suits_numpy:
                return self._by_numpy(_SKIPPING[op], empty)
            rows = self._total(op, self._values)
            if initial is not None:
                rows = run(_JOINS[op], (rows, scalar_of(initial, rows.dtype, "initial")[()]))
            elif self._skips_nan and op in ("min", "max") and not is_empty_given:
                is_all_nan = (self._count == 0) & (self._lengths > 0)
                rows = choose(is_all_nan, rows.dtype.type(np.nan), rows)
            return self._or(rows, empty) if is_empty_given else rows

    @property
    def _suits_numpy(self) -> bool:
        a, items = self._values, self._offsets.shape[0] - 1
        if type(a) is not np.ndarray or type(self._offsets) is not np.ndarray or a.itemsize < 4:
            return False
        if a.shape[1] == 1:
            return bool(len(a) >= _LONG_RUN * items > 0)
        return a.shape[1] >= _LONG_RUN and are_long(items, a)

    def _by_numpy(self, ufunc: np.ufunc, empty: Array) -> Array:
        """It skips NaN in two passes, where filling and counting take four."""
        # A product is never a signalling NaN, at which C's fmax forgets the greatest so far.
        a, offsets = run(np.multiply, (self._values, 1)), self._offsets
        rows = allocate((len(offsets) - 1, a.shape[1]), a.dtype)
        rows[...] = empty
        filled = np.flatnonzero(self._lengths)
        if a.shape[1] == 1:
            rows[filled] = ufunc.reduceat(a, offsets[filled])
        else:
            for item in filled:
                ufunc.reduce(a[offsets[item] : offsets[item + 1]], 0, out=rows[item])
        return rows

    def _beside(self, a: Any, name: str) -> Any:
        device = device_of(self._values)
        return on_device(unwrap(a, name, device)[0], device)

    @functools.cached_property
    def _kept(self) -> Array | None:
        if not self._skips_nan:
            return self._mask
        is_number = run(np.equal, (self._values, self._values))
        return is_number if self._mask is None else is_number & self._mask

    @functools.cached_property
    def _lengths(self) -> Array:
        return lengths_of(self._offsets, self._offsets.dtype)

    @functools.cached_property
    def _count(self) -> Array:
        if self._mask is not None:
            return reduce_rows("count_nonzero", self._kept, self._offsets)
        if self._skips_nan:
            return self._lengths - reduce_rows("count_nan", self._values, self._offsets)
        return self._lengths

    @functools.cached_property
    def _floats(self) -> Array:
        return cast(self._values, wide_dtype(floating(self._values.dtype)))

    def _or(self, rows: Array, empty: Array) -> Array:
        return choose(self._count == 0, empty[()], rows)

    def _filled(self, a: Array, fill: Any) -> Array:
        return a if self._kept is None else choose(self._kept, a, a.dtype.type(fill))

    def _per_row(self, rows: Array) -> Array:
        return _primitives.repeat(rows, self._offsets, self._values.shape[0])

    def _total(self, op: Reduction, a: Array) -> Array:
        if op == "sum" and a is self._values and self._skips_nan and self._mask is None:
            return cast(reduce_rows("nansum", self._floats, self._offsets), a.dtype)
        return reduce_rows(op, self._filled(a, identity_of(op, a.dtype)[()]), self._offsets)

    def _mean(self, a: Array) -> Array:
        """0 where there are no terms, which keeps NaN out of the gradient."""
        return self._total("sum", a) / cast(run(np.maximum, (self._count, 1)), a.dtype)

    def _spread(self, op: Reduction, ddof: float, mean: Any) -> Array:
        a, segmented = self._floats, self._segmented
        if mean is None:
            a = a - self._per_row(self._mean(a))
            centres = self._mean(a)  # What rounding left of a large mean.
        else:
            centres = fitted(self._beside(mean, "mean"), segmented.reduced_shape(True))
            centres = cast(segmented.rows_of_reduced(centres), a.dtype)
        deviations = self._filled(a - self._per_row(centres), 0)
        squares = reduce_rows("sum", deviations * deviations, self._offsets)
        freedom = cast(self._count, a.dtype) - ddof
        rows = squares / choose(freedom > 0, freedom, 1)
        if op == "std":
            rows = safe_sqrt(rows)
        # With no freedom left, NumPy's var divides by 0, and its nanvar gives NaN.
        infinite = a.dtype.type(np.nan if self._skips_nan else np.inf)
        return choose(freedom > 0, rows, choose(squares > 0, infinite, a.dtype.type(np.nan)))

    def _first_extreme(self, op: Reduction) -> Array:
        """Filling alone would not do, as a term may be as infinite as the fill."""
        wins = self._values == self._per_row(self._total(op, self._values))
        return reduce_rows("argmax", wins, self._offsets)


def reduce_rows(op: Reduction, values: Array, offsets: Array) -> Array:
    return _primitives.segment_reduce.directly(values, offsets, op, identity_of(op, values.dtype))


def safe_sqrt(x: Any) -> Any:
    """Its derivative at 0 is taken as 0, as that of `abs` is."""
    is_zero = x == 0
    return choose(is_zero, 0, run(np.sqrt, (choose(is_zero, 1, x),)))


@functools.cache
def identity_of(op: Reduction, dtype: DType) -> Array:
    """What an empty item reduces to, as a 0-d array in the dtype of the result."""
    require_real(dtype, op)
    is_float = dtype == floating(dtype)
    match op:
        case "sum" | "prod":
            return np.array(op == "prod").astype(accumulator(dtype))
        case "mean" | "nanmean" | "var" | "std":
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
        case "nansum":
            return np.array(0, dtype)
        case "count_nonzero" | "count_nan":
            return np.array(0, np.int64)
        case "argmin" | "argmax":
            return np.array(-1, np.int64)
