"""Softmax, and its logarithm, down each item. The rules read only the result."""

from collections.abc import Iterable, Sequence
from typing import Any

from ragged import _primitives
from ragged._buffers.devices import namespace
from ragged._primitives.base import ShapedLikeInput
from ragged._primitives.operation import Call, widened
from ragged.kernels.interface import Array, Kernels


class _SegmentSoftmax(ShapedLikeInput):
    def forward(self, kernels: Kernels, *arrays: Array, log: bool) -> None:
        kernels.segment_softmax(*arrays, log=log)

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.outputs

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        if not call.options["log"]:  # Its Jacobian is symmetric.
            return self.jvp(call, grad)
        grad, offsets = widened(grad), call.inputs[1]
        sums = _primitives.segment_sum(grad, offsets)
        return [grad - _with_each_item(_shares(call), sums, offsets, "multiply")]

    def jvp(self, call: Call, tangent: Array, *_: Any) -> Sequence[Array]:
        shares, tangent, offsets = _shares(call), widened(tangent), call.inputs[1]
        means = _primitives.segment_sum(shares * tangent, offsets)
        centred = _with_each_item(tangent, means, offsets, "subtract")
        if not call.options["log"]:
            centred *= shares
        return [centred]


def _shares(call: Call) -> Array:
    out = widened(call.outputs[0])
    return namespace(out).exp(out) if call.options["log"] else out


def _with_each_item(values: Array, per_item: Array, offsets: Array, op: str) -> Array:
    return _primitives.segment_arithmetic(values, per_item, offsets, op=op, reflected=False)[0]


segment_softmax = _SegmentSoftmax()
