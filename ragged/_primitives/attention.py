"""Flash attention, over a band or a neighborhood. Its rules recompute the weights from the lse."""

from collections.abc import Iterable, Sequence
from typing import Any

from ragged._buffers.devices import namespace
from ragged._buffers.dtypes import wide_dtype
from ragged._primitives.base import Backward, Outputs, Primitive, with_packed_heads
from ragged._primitives.operation import Call
from ragged.kernels.interface import Array, AttentionParams, Kernels, NeighborhoodParams


class Attention(Primitive):
    """Takes q, k and v, the offsets of q, and the offsets and lengths of k."""

    differentiable: Sequence[int] = (0, 1, 2)

    def outputs(self, q: Array, k: Array, v: Array, *_: Array, **options: Any) -> Outputs:
        rows, heads, _size = q.shape
        return [((rows, heads, v.shape[2]), q.dtype), ((rows, heads), wide_dtype(q.dtype))]

    def lay_out(self, a: Array) -> Array:
        return with_packed_heads(a)

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.attention(AttentionParams(*arrays[:6], **options), *arrays[6:])

    def residuals(self, call: Call) -> Iterable[Any]:
        return *call.inputs, *call.outputs

    def vjp(self, call: Call, d_out: Array, d_lse: Array) -> Sequence[Array]:
        d_out = or_zero_rows(d_out, call.outputs[0])
        return _backward(*call.inputs, *call.outputs, d_out, d_lse, **call.options)

    def jvp(self, call: Call, *tangents: Any) -> Sequence[Array]:
        given = map(or_zero_rows, tangents[:3], call.inputs)
        return _tangent(*call.inputs, *call.outputs, *given, **call.options)


def or_zero_rows(a: Array | None, like: Array) -> Array:
    if a is not None:
        return a
    xp = namespace(like)
    return xp.broadcast_to(xp.zeros(like.shape[2], dtype=like.dtype), like.shape)


class Derivative(Backward):
    """Takes inputs of the forward, then its results, packed, then any derivatives."""

    def lay_out(self, a: Array) -> Array:
        return with_packed_heads(a)


class _AttentionBackward(Derivative):
    def outputs(self, *inputs: Array, **_: Any) -> Outputs:
        return [(a.shape, a.dtype) for a in inputs[:3]]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.attention_backward(AttentionParams(*arrays[:6], **options), *arrays[6:])


class _AttentionTangent(Derivative):
    def outputs(self, *inputs: Array, **_: Any) -> Outputs:
        return [(a.shape, a.dtype) for a in inputs[6:8]]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.attention_tangent(AttentionParams(*arrays[:6], **options), *arrays[6:])


class _Neighborhood(Attention):
    """Takes q, k and v, their offsets, and each axis's sizes. Only its own rules read the lse."""

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.neighborhood(*_with_grouped_sizes(arrays, options))

    def vjp(self, call: Call, d_out: Array, d_lse: Array) -> Sequence[Array]:
        return _neighborhood_backward(*call.inputs, *call.outputs, d_out, **call.options)

    def jvp(self, call: Call, *tangents: Any) -> Sequence[Array]:
        given = map(or_zero_rows, tangents[:3], call.inputs)
        return _neighborhood_tangent(*call.inputs, *call.outputs, *given, **call.options)


class _NeighborhoodBackward(_AttentionBackward):
    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.neighborhood_backward(*_with_grouped_sizes(arrays, options))


class _NeighborhoodTangent(Derivative):
    def outputs(self, *inputs: Array, **_: Any) -> Outputs:
        return [(a.shape, a.dtype) for a in inputs[-5:-3]]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.neighborhood_tangent(*_with_grouped_sizes(arrays, options))


def _with_grouped_sizes(arrays: Sequence[Array], options: dict[str, Any]) -> list[Any]:
    end = 4 + len(options["windows"])
    return [NeighborhoodParams(*arrays[:4], arrays[4:end], **options), *arrays[end:]]


flash_attention = Attention()
neighborhood = _Neighborhood()
_neighborhood_backward = _NeighborhoodBackward()
_neighborhood_tangent = _NeighborhoodTangent()
_backward = _AttentionBackward()
_tangent = _AttentionTangent()
