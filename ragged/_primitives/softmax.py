"""Softmax, and its logarithm, down each item. The rules read only the result."""

from collections.abc import Iterable, Sequence
from operator import sub
from typing import Any

import numpy as np

from ragged._primitives.base import ShapedLikeInput
from ragged._primitives.formulas import (
    PerItem,
    evaluate,
    exp_of_negative,
    for_reuse,
    of_ufunc,
    reduce_each,
)
from ragged._primitives.operation import Call
from ragged.kernels.interface import Array, Kernels


class _SegmentSoftmax(ShapedLikeInput):
    def forward(self, kernels: Kernels, *arrays: Array, log: bool) -> None:
        kernels.segment_softmax(*arrays, log=log)

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.outputs

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        if not call.options["log"]:  # Its Jacobian is symmetric.
            return self.jvp(call, grad)
        (out,), grad, offsets = call.outputs, for_reuse(grad), call.inputs[1]
        sums = PerItem(reduce_each("sum", _itself, grad, offsets=offsets), offsets)
        return [evaluate(_less_its_share, grad, out, sums, dtype=out.dtype)]

    def jvp(self, call: Call, tangent: Array, *_: Any) -> Sequence[Array]:
        (out,), tangent, offsets = call.outputs, for_reuse(tangent), call.inputs[1]
        if call.options["log"]:
            means = reduce_each("sum", _weighed_by_log, tangent, out, offsets=offsets)
            return [evaluate(sub, tangent, PerItem(means, offsets), dtype=out.dtype)]
        shares = for_reuse(out)
        means = PerItem(
            reduce_each("sum", of_ufunc(np.multiply), tangent, shares, offsets=offsets), offsets
        )
        return [evaluate(_centred_share, tangent, means, shares, dtype=out.dtype)]


def _itself(grad: Array) -> Array:
    return grad


def _less_its_share(grad: Array, log_shares: Array, sums: Any) -> Array:
    return of_ufunc(np.subtract)(grad, exp_of_negative(log_shares) * sums)


def _weighed_by_log(tangent: Array, log_shares: Array) -> Array:
    return of_ufunc(np.multiply)(tangent, exp_of_negative(log_shares))


def _centred_share(tangent: Array, means: Any, shares: Array) -> Array:
    centred = tangent - means
    centred *= shares
    return centred


segment_softmax = _SegmentSoftmax()
