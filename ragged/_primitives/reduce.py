"""The reduction of each item. Both rules come from one slope for each element."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import call_ufunc
from ragged._buffers.devices import device_guard, kernels_for_type, namespace
from ragged._buffers.dtypes import DType, wide_dtype
from ragged._buffers.tracer import Tracer
from ragged._primitives.arithmetic import with_each_item
from ragged._primitives.base import Outputs, Primitive, packed
from ragged._primitives.operation import Call, widened
from ragged._primitives.scaled import Scaled
from ragged._primitives.scan import products_of_others
from ragged._primitives.ufunc_rules import choose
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
        return [_times_slopes(call, _primitives.repeat(widened(grad), offsets, rows))]

    def jvp(self, call: Call, tangent: Array, *_: Any) -> Sequence[Array]:
        offsets, op = call.inputs[1], call.options["op"]
        if op in ("sum", "mean"):
            return [_reduced(op, tangent, offsets)]
        return [segment_sum(_times_slopes(call, tangent), offsets)]


def _times_slopes(call: Call, factors: Array) -> Array:
    """An element that has no part in the result gets exactly 0, even of an infinite factor."""
    if call.options["op"] == "prod":
        return products_of_others(*call.inputs).times(Scaled.of(factors)).rounded()
    slopes = _slopes(call)
    xp, terms = namespace(slopes), call_ufunc(np.multiply, slopes, factors)
    if call.options["op"] not in ("var", "std"):
        return choose(xp, slopes == 0, slopes, terms)
    xp.copyto(terms, slopes, where=slopes == 0)  # Quicker, as long as zeros are rare.
    return terms


def _slopes(call: Call) -> Array:
    """How fast its item's result changes with each element."""
    (values, offsets), op = call.inputs, call.options["op"]
    xp = namespace(values)
    if op == "nansum":
        return (values == values).astype(values.dtype)
    if op == "nanmean":
        count = _reduced("count_nonzero", values == values, offsets, np.dtype(np.int64))
        return _only_at(values == values, 1 / count.astype(values.dtype), offsets)
    if op in ("min", "max"):
        return _only_at(*_winners(call), offsets)
    values = widened(values)
    if op == "logsumexp":  # An item that is masked throughout must not make NaN.
        (shares,) = _primitives.segment_softmax(values, offsets, log=False)
        return choose(xp, values == -np.inf, 0, shares)
    centred = values
    for _ in range(2):  # The second takes away what rounding left of a large mean.
        centred = with_each_item("subtract", centred, _reduced("mean", centred, offsets), offsets)
    count = xp.maximum(lengths_of(offsets, values.dtype) - call.options["ddof"], 0)
    if op == "var":
        scale = xp.broadcast_to(2 / count, (len(count), values.shape[1]))
    else:
        std = _reduced("std", values, offsets, ddof=call.options["ddof"])
        scale = xp.where(std == 0, 0, 1 / (count * std))
    return with_each_item("multiply", centred, scale.astype(values.dtype, copy=False), offsets)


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
    return choose(namespace(mask), mask, _primitives.repeat(per_item, offsets, len(mask)), 0)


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
