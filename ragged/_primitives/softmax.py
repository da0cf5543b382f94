"""Softmax, and its logarithm, down each item. The rules read only the result."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import call_ufunc
from ragged._primitives.arithmetic import with_each_item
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
        spread = with_each_item("multiply", _shares(call), sums, offsets)
        return [call_ufunc(np.subtract, grad, spread, out=spread)]

    def jvp(self, call: Call, tangent: Array, *_: Any) -> Sequence[Array]:
        shares, tangent, offsets = _shares(call), widened(tangent), call.inputs[1]
        means = _primitives.segment_sum(call_ufunc(np.multiply, shares, tangent), offsets)
        centred = with_each_item("subtract", tangent, means, offsets)
        if not call.options["log"]:
            centred *= shares
        return [centred]


def _shares(call: Call) -> Array:
    out = widened(call.outputs[0])
    return call_ufunc(np.exp, out) if call.options["log"] else out


segment_softmax = _SegmentSoftmax()
