"""Reductions of only some elements, or with one more: `where=`, `initial=`, and skipping NaN.

An element that is left out becomes the reduction's identity, so that not even a NaN there reaches a
result or a gradient.
"""

import functools
import operator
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
from ragged._core.segments import Segmented
from ragged._core.shape import Shape
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import where as choose
from ragged._primitives import formulas
from ragged._primitives.formulas import PerItem, evaluate, reduce_each, takes_halves
from ragged._primitives.reduce import lengths_of
from ragged.kernels.interface import Array, Reduction

_BOOL = np.dtype(bool)
_JOINS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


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
            if op == "mean":
                rows = self._mean(self._total("sum", self._floats))
                return self._or(cast(rows, empty.dtype), empty)
            if op in ("var", "std"):
                return self._or(cast(self._spread(op, ddof, mean), empty.dtype), empty)
            if op in ("argmin", "argmax"):
                return self._or(self._first_extreme("min" if op == "argmin" else "max"), empty)
            rows = self._total(op, self._values)
            if initial is not None:
                rows = run(_JOINS[op], (rows, scalar_of(initial, rows.dtype, "initial")[()]))
            elif self._skips_nan and op in ("min", "max") and not is_empty_given:
                if type(rows) is np.ndarray and np.isfinite(rows).all():  # It saves the count.
                    return rows
                is_all_nan = (self._count == 0) & (self._lengths > 0)
                rows = choose(is_all_nan, rows.dtype.type(np.nan), rows)
            return self._or(rows, empty) if is_empty_given else rows

    def _beside(self, a: Any, name: str) -> Any:
        device = device_of(self._values)
        return on_device(unwrap(a, name, device)[0], device)

    @functools.cached_property
    def _kept(self) -> Array | None:
        if not self._skips_nan:
            return self._mask
        is_number = evaluate(_is_number, self._values, dtype=_BOOL)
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

    def _total(self, op: Reduction, a: Array) -> Array:
        """`a` is the values, in their own dtype or as floats."""
        if self._mask is None and not self._skips_nan:
            return reduce_rows(op, a, self._offsets)
        if self._mask is None and op == "sum":
            return cast(reduce_rows("nansum", self._floats, self._offsets), a.dtype)
        fill = a.dtype.type(identity_of(op, a.dtype)[()])
        filled = (_number_or, a, fill) if self._mask is None else (_kept_or, a, self._kept, fill)
        if is_float(a.dtype) and op in ("sum", "min", "max"):
            return cast(reduce_each(op, *filled, offsets=self._offsets), a.dtype)
        return reduce_rows(op, evaluate(*filled, dtype=a.dtype), self._offsets)

    def _mean(self, sums: Array) -> Array:
        """0 where there are no terms, which keeps NaN out of the gradient."""
        return sums / cast(run(np.maximum, (self._count, 1)), sums.dtype)

    def _spread(self, op: Reduction, ddof: float, mean: Any) -> Array:
        a, kept, offsets, segmented = self._floats, self._kept, self._offsets, self._segmented
        if mean is None:
            centres = [PerItem(self._mean(self._total("sum", a)), offsets)]
            # What rounding left of a large mean.
            rest = reduce_each("sum", _deviations, a, kept, *centres, offsets=offsets)
            centres.append(PerItem(self._mean(rest), offsets))
        else:
            given = fitted(self._beside(mean, "mean"), segmented.reduced_shape(True))
            centres = [PerItem(cast(segmented.rows_of_reduced(given), a.dtype), offsets)]
        squares = reduce_each("sum", _squared_deviations, a, kept, *centres, offsets=offsets)
        freedom = cast(self._count, a.dtype) - ddof
        rows = squares / choose(freedom > 0, freedom, 1)
        if op == "std":
            rows = safe_sqrt(rows)
        # With no freedom left, NumPy's var divides by 0, and its nanvar gives NaN.
        infinite = a.dtype.type(np.nan if self._skips_nan else np.inf)
        return choose(freedom > 0, rows, choose(squares > 0, infinite, a.dtype.type(np.nan)))

    def _first_extreme(self, op: Reduction) -> Array:
        """Filling alone would not do, as a term may be as infinite as the fill."""
        extremes = PerItem(self._total(op, self._values), self._offsets)
        wins = evaluate(_equals, self._values, extremes, dtype=_BOOL)
        return reduce_rows("argmax", wins, self._offsets)


@takes_halves
def _is_number(a: Array) -> Array:
    return a == a


@takes_halves
def _equals(a: Array, b: Any) -> Array:
    return a == b


@takes_halves
def _number_or(a: Array, fill: Any) -> Array:
    return formulas.choose(a == a, a, fill)


@takes_halves
def _kept_or(a: Array, kept: Array, fill: Any) -> Array:
    return formulas.choose(kept, a, fill)


def _deviations(a: Array, kept: Array | None, *centres: Any) -> Array:
    a = functools.reduce(operator.sub, centres, a)
    return a if kept is None else formulas.choose(kept, a, 0)


def _squared_deviations(*operands: Any) -> Array:
    return (deviations := _deviations(*operands)) * deviations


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
