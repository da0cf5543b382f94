"""Running sums and products down each item."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import namespace
from ragged._buffers.dtypes import DType, accumulator
from ragged._primitives.base import Outputs, Primitive
from ragged._primitives.operation import Call, total, widened
from ragged._primitives.scaled import Scaled
from ragged.kernels.interface import Array, Kernels

_BAND = 1500  # Of exponents. Three cover the quotient of any two float64 numbers.


class _SegmentScan(Primitive):
    def outputs(self, values: Array, offsets: Array, *, dtype: DType, **_: Any) -> Outputs:
        return [(values.shape, dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, dtype: DType, **options: Any) -> None:
        kernels.segment_scan(*arrays, **options)

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.inputs if call.options["op"] == "prod" else ()

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        values, offsets = call.inputs
        if call.options["op"] == "sum":
            return [_sums_to_the_end(grad, offsets)]
        xp, (factors, products, before, first) = namespace(grad), _around_zeros(values, offsets)
        terms, inverses = (
            Scaled.of(grad, _needs_exponents(values)).times(products),
            factors.inverse(),
        )
        early = _sums_times(_sums_to_the_end, terms.only(before), offsets, inverses)
        late = _sums_times(_sums_to_the_end, terms, offsets, inverses)
        return [xp.where(before, early, xp.where(first, late, 0))]

    def jvp(self, call: Call, tangent: Array, _: None) -> Sequence[Array]:
        values, offsets = call.inputs
        if call.options["op"] == "sum":
            return [_running_sums(tangent, offsets)]
        xp, (factors, products, before, first) = namespace(tangent), _around_zeros(values, offsets)
        terms = Scaled.of(tangent, _needs_exponents(values)).times(factors.inverse())
        early = _sums_times(_running_sums, terms.only(before), offsets, products)
        late = _sums_times(_running_sums, terms.only(first), offsets, products)
        return [xp.where(before, early, late)]


class _AroundZeros(NamedTuple):
    """From an item's first zero on, running products change with that element alone."""

    factors: Scaled  # The values, with 1 for that zero.
    products: Scaled  # Their running products.
    before: Array
    first: Array


def _around_zeros(values: Array, offsets: Array) -> _AroundZeros:
    is_zero = values == 0
    zeros = _running_sums(is_zero, offsets)
    first = is_zero & (zeros == 1)
    factors, exponents = Scaled.of(namespace(values).where(first, 1, widened(values)), False), 0
    if _needs_exponents(values):
        factors = _balanced(factors.mantissas, offsets)
        exponents = _running_sums(factors.exponents, offsets)
    products = Scaled(_scan("prod", factors.mantissas, offsets), exponents)
    return _AroundZeros(factors, products, zeros == 0, first)


def _needs_exponents(values: Array) -> bool:
    """float64 has room for every running product that matters to a narrower result."""
    return bool(values.dtype == np.float64)


def _balanced(values: Array, offsets: Array) -> Scaled:
    """The values, scaled so that the mantissas of any run within an item have a product near 1.

    Each gives up the power of two by which it moves the running product.
    """
    xp, (mantissas, exponents) = namespace(values), Scaled.of(values)
    logs = xp.log2(abs(mantissas))
    logs = xp.where(xp.isfinite(logs), logs, 0)
    steps = xp.rint(_running_sums(logs, offsets))
    steps -= _shifted(steps, offsets, 0)
    return Scaled(xp.ldexp(mantissas, -steps.astype(np.int32)), exponents + steps.astype(np.int64))


def _sums_times(
    sums: Callable[[Array, Array], Array], terms: Scaled, offsets: Array, factors: Scaled
) -> Array:
    """`sums(terms) * factors`, where only the result need be within range.

    Small, middling and large terms are summed apart, each at a scale that suits them.
    """
    if isinstance(terms.exponents, int):
        return Scaled(sums(terms.mantissas, offsets), 0).times(factors).rounded()
    bands = ((terms.exponents + _BAND // 2) // _BAND).clip(-1, 1)
    scaled = Scaled(terms.mantissas, terms.exponents - bands * _BAND).rounded()
    xp = namespace(scaled)
    parts = (Scaled(sums(xp.where(bands == b, scaled, 0), offsets), b * _BAND) for b in (-1, 0, 1))
    return total(part.times(factors).rounded() for part in parts)


def products_of_others(values: Array, offsets: Array) -> Scaled:
    """For each element, the product of the rest of its item. Nothing is divided, so 0 is safe."""
    mantissas, exponents = _balanced(values, offsets)
    after = _products_before(mantissas[::-1], len(values) - offsets[::-1])[::-1]
    whole = _primitives.repeat(_primitives.segment_sum(exponents, offsets), offsets, len(values))
    return Scaled(_products_before(mantissas, offsets) * after, whole - exponents)


def _products_before(values: Array, offsets: Array) -> Array:
    return _scan("prod", _shifted(values, offsets, 1), offsets)


def _shifted(values: Array, offsets: Array, fill: int) -> Array:
    """The row before each, or `fill` at the start of an item."""
    first = np.asarray(fill, values.dtype)
    return _primitives.segment_shift(values, offsets, None, by=1, fill=first, reverse=False)[0]


def _running_sums(values: Array, offsets: Array) -> Array:
    return _scan("sum", values, offsets)


def _sums_to_the_end(values: Array, offsets: Array) -> Array:
    # Reversing all rows reverses each item, and the order of the items.
    return _running_sums(values[::-1], len(values) - offsets[::-1])[::-1]


def _scan(op: str, values: Array, offsets: Array) -> Array:
    return segment_scan(values, offsets, op=op, dtype=accumulator(values.dtype))[0]


segment_scan = _SegmentScan()
