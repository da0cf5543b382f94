"""The reduction of each item. Both rules come from one slope for each element."""

import math
from collections.abc import Iterable, Sequence
from operator import sub
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import astype, call_ufunc
from ragged._buffers.devices import device_guard, kernels_for_type, namespace
from ragged._buffers.dtypes import DType, wide_dtype
from ragged._buffers.tracer import Tracer
from ragged._primitives.base import Outputs, Primitive, packed
from ragged._primitives.formulas import PerItem, choose, evaluate, reduce_each
from ragged._primitives.operation import Call, widened
from ragged._primitives.scaled import Scaled
from ragged._primitives.scan import products_of_others
from ragged.kernels.interface import Array, Kernels, Reduction


class _SegmentReduce(Primitive):
    def outputs(self, values: Array, offsets: Array, *, empty: Array, **_: Any) -> Outputs:
        return [((offsets.size - 1, values.shape[1]), empty.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.segment_reduce(*arrays, **options)

    def directly(self, values: Array, offsets: Array, op: Reduction, empty: Array) -> Array:
        """A call on a Dim's own offsets. On small arrays, passing options on outlasts the work."""
        if type(values) is Tracer or type(offsets) is Tracer:
            return self(values, offsets, op=op, empty=empty, ddof=0.0)[0]
        kernels = kernels_for_type(type(values))
        out = kernels.empty((offsets.size - 1, values.shape[1]), empty.dtype, values)
        kernels.segment_reduce(packed(values), offsets, out, op=op, empty=empty, ddof=0.0)
        return out

    def residuals(self, call: Call) -> Iterable[Any]:
        if call.options["op"] in ("sum", "mean"):
            return ()
        return (
            (*call.inputs, *call.outputs) if call.options["op"] in ("min", "max") else call.inputs
        )

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        """The output may be None."""
        (values, offsets), op = call.inputs, call.options["op"]
        rows = values.shape[0]
        if op == "mean":
            wide = widened(grad)
            grad = (wide / lengths_of(offsets, wide.dtype)).astype(grad.dtype, copy=False)
        if op in ("sum", "mean"):
            return [_primitives.repeat(grad, offsets, rows)]
        if op in ("min", "max"):
            wins, shares = _winners(call)
            return [_only_at(wins, shares * widened(grad), offsets)]
        if op == "prod":
            return [_through_product(values, offsets, widened(grad))]
        return [_times_slopes(call, PerItem(widened(grad), offsets))]

    def jvp(self, call: Call, tangent: Array, *_: Any) -> Sequence[Array]:
        (values, offsets), op = call.inputs, call.options["op"]
        if op in ("sum", "mean"):
            return [_reduced(op, tangent, offsets)]
        if op == "prod":
            return [segment_sum(_times_others(values, offsets, tangent), offsets)]
        return [segment_sum(_times_slopes(call, tangent), offsets)]


def _through_product(values: Array, offsets: Array, grad: Array) -> Array:
    """The host divides an item's product by each factor, if that product is a normal number.

    Zeros are left out of that product, and then clear the gradients of the other factors.
    """

    def without_dividing() -> Array:
        factors = _primitives.repeat(grad, offsets, len(values))
        return astype(_times_others(values, offsets, factors), grad.dtype, copy=False)

    if type(values) is not np.ndarray:  # A GPU would have to wait, or to work out both.
        return without_dividing()
    factors = widened(values)
    if has_zeros := (is_zero := factors == 0).any():
        factors = choose(is_zero, 1, factors)
    products = _reduced("prod", factors, offsets)
    scaled, is_empty = products * grad, lengths_of(offsets, offsets.dtype) == 0
    divides = _is_normal(products) & (_is_normal(scaled) | (grad == 0)) | is_empty
    if (divides == is_empty).all():
        return without_dividing()
    (out,) = _primitives.segment_arithmetic(factors, scaled, offsets, op="divide", reflected=True)
    if has_zeros:
        zeros = _reduced("count_nonzero", is_zero, offsets, np.dtype(np.int64))
        zeros = _primitives.repeat(zeros.clip(max=2).astype(np.uint8), offsets, len(values))
        out = choose(zeros == is_zero, out, 0)
    if divides.all():
        return out
    return choose(_primitives.repeat(divides, offsets, len(values)), out, without_dividing())


def _is_normal(a: Array) -> Array:
    return np.isfinite(a) & (abs(a) >= np.finfo(a.dtype).tiny)


def _times_others(values: Array, offsets: Array, factors: Array) -> Array:
    return products_of_others(values, offsets).times(Scaled.of(factors)).rounded()


def _times_slopes(call: Call, factors: Array | PerItem) -> Array:
    """`factors` times how fast its item's result changes with each element."""
    (values, offsets), op = call.inputs, call.options["op"]
    wide = wide_dtype(values.dtype)
    if op in ("var", "std"):
        values = widened(values)
        return evaluate(_deviations_times, values, *_of_spread(call, values), factors, dtype=wide)
    if op == "logsumexp":
        (shares,) = _primitives.segment_softmax(values := widened(values), offsets, log=False)
        return evaluate(_shares_times, shares, values, factors, dtype=wide)
    if op == "nansum":
        slopes = (values == values).astype(wide)
    elif op == "nanmean":
        count = _reduced("count_nonzero", values == values, offsets, np.dtype(np.int64))
        slopes = _only_at(values == values, 1 / count.astype(wide), offsets)
    else:
        slopes = _only_at(*_winners(call), offsets)
    return evaluate(_times, slopes, factors, dtype=wide)


def _times(slopes: Array, factors: Any) -> Array:
    """An element that has no part in the result gets exactly 0, even of an infinite factor."""
    return choose(slopes == 0, slopes, slopes * factors)


def _shares_times(shares: Array, values: Array, factors: Any) -> Array:
    """An item that is masked throughout must not make NaN."""
    return choose((values == -np.inf) | (shares == 0), 0, shares * factors)


def _deviations_times(values: Array, mean: Any, remainder: Any, scale: Any, factors: Any) -> Array:
    return _times((values - mean - remainder) * scale, factors)


def _of_spread(call: Call, values: Array) -> list[PerItem]:
    """The mean, what rounding left of a large one, and the slope for a deviation of 1."""
    xp, offsets, ddof = namespace(values), call.inputs[1], call.options["ddof"]
    mean, lengths = _reduced("mean", values, offsets), lengths_of(offsets, values.dtype)
    remainder = reduce_each("sum", sub, values, PerItem(mean, offsets), offsets=offsets) / lengths
    count = xp.maximum(lengths - ddof, 0)
    if call.options["op"] == "var":
        scale = xp.broadcast_to(2 / count, mean.shape)
    else:
        std = _reduced("std", values, offsets, ddof=ddof)
        scale = xp.where(std == 0, 0, 1 / (count * std))
    scale = packed(scale.astype(values.dtype, copy=False))
    return [PerItem(a, offsets) for a in (mean, remainder, scale)]


def _winners(call: Call) -> tuple[Array, Array]:
    """Which elements are their item's extreme, and the share of it that each of those has."""
    (values, offsets), (out,) = call.inputs, call.outputs
    extremes = _reduced(call.options["op"], values, offsets) if out is None else out
    wins = call_ufunc(np.equal, values, _primitives.repeat(extremes, offsets, len(values)))
    wins |= call_ufunc(np.not_equal, values, values)
    ties = _reduced("count_nonzero", wins, offsets, np.dtype(np.int64))
    return wins, 1 / ties.astype(wide_dtype(values.dtype))


def _only_at(mask: Array, per_item: Array, offsets: Array) -> Array:
    """Its item's value for each element of the mask, and 0 for the others."""
    return choose(mask, _primitives.repeat(per_item, offsets, len(mask)), 0)


def _reduced(
    op: Reduction, values: Array, offsets: Array, dtype: DType | None = None, ddof: float = 0.0
) -> Array:
    zero = np.zeros((), dtype or values.dtype)
    return segment_reduce(values, offsets, op=op, empty=zero, ddof=ddof)[0]


def segment_sum(values: Array, offsets: Array) -> Array:
    """Of floats or int64."""
    return _reduced("sum", values, offsets)


def lengths_of(offsets: Array, dtype: DType) -> Array:
    """(B, 1)"""
    return (offsets[1:] - offsets[:-1]).astype(dtype)[:, None]


def running_offsets(lengths: Array) -> Array:
    """The offsets of int64 `lengths` (B, 1), made where those are."""
    xp = namespace(lengths)
    lengths = xp.concatenate([xp.zeros((1, 1), dtype=lengths.dtype), lengths])
    everything = even_offsets(lengths, 1, len(lengths))
    return _primitives.segment_scan(lengths, everything, op="sum", dtype=lengths.dtype)[0][:, 0]


def segment_dense(a: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Rows and offsets, with an item for each run of elements of a dense array along `axes`."""
    # Leading axes become items and trailing ones features, so adjacent axes need no copy.
    first = axes[0] if axes else 0
    stop = first + len(axes)
    if axes and axes[-1] >= stop:
        trailing = (axis for axis in range(first, a.ndim) if axis not in axes)
        a = a.transpose(*range(first), *axes, *trailing)
    items, length = math.prod(a.shape[:first]), math.prod(a.shape[first:stop])
    with device_guard(a):
        return a.reshape(items * length, math.prod(a.shape[stop:])), even_offsets(a, items, length)


def even_offsets(beside: Array, items: int, length: int) -> Array:
    if type(beside) is Tracer:
        return beside._trace.even_offsets(beside, items, length)
    xp = namespace(beside)
    with device_guard(beside):
        if length:
            return xp.arange(0, items * length + 1, length, dtype=np.int64)
        return xp.zeros(items + 1, dtype=np.int64)


segment_reduce = _SegmentReduce()
