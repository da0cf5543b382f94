"""The reduction of each item. Both rules come from one slope for each element."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, kernels_for_type, namespace
from ragged._buffers.dtypes import DType, wide_dtype
from ragged._buffers.tracer import Tracer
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
    return choose(namespace(slopes), slopes == 0, slopes, slopes * factors)


def _slopes(call: Call) -> Array:
    """How fast its item's result changes with each element."""
    (values, offsets), (out,), op = call.inputs, call.outputs, call.options["op"]
    xp = namespace(values)

    def per_row(a: Array) -> Array:
        return _primitives.repeat(a, offsets, len(values))

    if op == "nansum":
        return (values == values).astype(values.dtype)
    if op == "nanmean":
        count = _reduced("count_nonzero", values == values, offsets, np.dtype(np.int64))
        return choose(xp, values == values, per_row(1 / count.astype(values.dtype)), 0)
    if op in ("min", "max"):
        extreme = per_row(_reduced(op, values, offsets) if out is None else out)
        wins = (values == extreme) | (values != values)
        ties = _reduced("count_nonzero", wins, offsets, np.dtype(np.int64))
        return choose(xp, wins, per_row(1 / ties.astype(wide_dtype(values.dtype))), 0)
    values = widened(values)
    if op == "logsumexp":  # An item that is masked throughout must not make NaN.
        (shares,) = _primitives.segment_softmax(values, offsets, log=False)
        return choose(xp, values == -np.inf, 0, shares)
    centred = values - per_row(_reduced("mean", values, offsets))
    centred -= per_row(_reduced("mean", centred, offsets))  # What rounding left of a large mean.
    count = xp.maximum(lengths_of(offsets, values.dtype) - call.options["ddof"], 0)
    if op == "var":
        return centred * per_row(2 / count)
    std = _reduced("std", values, offsets, ddof=call.options["ddof"])
    return centred * per_row(xp.where(std == 0, 0, 1 / (count * std)))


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
