"""Running sums and products down each item."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ragged import _primitives
from ragged._devices import namespace
from ragged._dtypes import DType, accumulator
from ragged._operation import Call, widened
from ragged._primitives.base import Outputs, Primitive
from ragged.kernels.interface import Array, Kernels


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
        terms = grad * products
        early = _sums_to_the_end(xp.where(before, terms, 0), offsets) / factors
        return [xp.where(before, early, xp.where(first, _sums_to_the_end(terms, offsets), 0))]

    def jvp(self, call: Call, tangent: Array, _: None) -> Sequence[Array]:
        values, offsets = call.inputs
        if call.options["op"] == "sum":
            return [_scan("sum", tangent, offsets)]
        xp, (factors, products, before, first) = namespace(tangent), _around_zeros(values, offsets)
        early = _scan("sum", xp.where(before, tangent / factors, 0), offsets)
        late = _scan("sum", xp.where(first, widened(tangent), 0), offsets)
        return [products * xp.where(before, early, late)]


class _AroundZeros(NamedTuple):
    """From an item's first zero on, running products change with that element alone."""

    factors: Array  # The values, with 1 for that zero.
    products: Array  # Their running products.
    before: Array
    first: Array


def _around_zeros(values: Array, offsets: Array) -> _AroundZeros:
    is_zero = values == 0
    zeros = _scan("sum", is_zero, offsets)
    first = is_zero & (zeros == 1)
    factors = namespace(values).where(first, 1, widened(values))
    return _AroundZeros(factors, _scan("prod", factors, offsets), zeros == 0, first)


def products_of_others(values: Array, offsets: Array) -> Array:
    """For each element, the product of the rest of its item. Nothing is divided, so 0 is safe."""
    after = _products_before(values[::-1], len(values) - offsets[::-1])[::-1]
    return _products_before(values, offsets) * after


def _products_before(values: Array, offsets: Array) -> Array:
    xp = namespace(values)
    (places,) = _primitives.segment_ids(offsets, rows=len(values), positions=True)
    shifted = xp.concatenate([values[:1], values[:-1]])
    return _scan("prod", xp.where(places[:, None] == 0, 1, shifted), offsets)


def _sums_to_the_end(values: Array, offsets: Array) -> Array:
    # Reversing all rows reverses each item, and the order of the items.
    return _scan("sum", values[::-1], len(values) - offsets[::-1])[::-1]


def _scan(op: str, values: Array, offsets: Array) -> Array:
    return segment_scan(values, offsets, op=op, dtype=accumulator(values.dtype))[0]


segment_scan = _SegmentScan()
