"""The fused layers, which treat each row or element alone."""

from collections.abc import Iterable, Sequence
from typing import Any

from ragged import _primitives
from ragged._buffers.devices import namespace
from ragged._buffers.dtypes import wide_dtype
from ragged._primitives.base import (
    Backward,
    Outputs,
    Primitive,
    ShapedLikeInput,
    seed_of,
    with_packed_heads,
)
from ragged._primitives.operation import Call, Linear, in_places, total, widened
from ragged.kernels.interface import Array, Kernels


class _Norm(ShapedLikeInput):
    differentiable = (0, 1, 2)

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.norm(*arrays, **options)

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.inputs[:2]

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        x, weight, _ = call.inputs
        d_x, *sums = _norm_backward(x, weight, grad, sums=call.wanted[1:], **call.options)
        return d_x, *in_places(sums, call.wanted[1:])

    def jvp(self, call: Call, t_x: Array, t_weight: Array, t_bias: Array) -> Sequence[Any]:
        (x, weight, _), terms = call.inputs, []
        if t_x is not None:  # Without the weight, the Jacobian is symmetric.
            (moved,) = _norm_backward(x, None, t_x, sums=(False, False), **call.options)
            terms.append(moved if weight is None else widened(moved) * weight)
        if t_weight is not None:
            terms += self(x, t_weight, None, **call.options)
        if t_bias is not None:
            terms.append(namespace(x).broadcast_to(t_bias, x.shape))
        return [total(map(widened, terms))]


class _NormBackward(Backward):
    """`sums` says whether the gradients of the weight and of the bias follow that of x."""

    def outputs(self, x: Array, *_: Array, sums: Sequence[bool], **options: Any) -> Outputs:
        return [(x.shape, x.dtype), *[(x.shape[1:], x.dtype)] * sum(sums)]

    def forward(
        self, kernels: Kernels, *arrays: Array, sums: Sequence[bool], **options: Any
    ) -> None:
        x, weight, grad, d_x, *others = arrays
        d_weight, d_bias = in_places(others, sums)
        kernels.norm_backward(x, weight, grad, d_x, d_weight, d_bias, **options)


class _Activation(ShapedLikeInput):
    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.activation(*arrays, **options)

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.inputs

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        return _activation_backward(call.inputs[0], grad, **call.options)

    jvp = vjp


class _ActivationBackward(Backward, ShapedLikeInput):
    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.activation_backward(*arrays, **options)


class _Rotary(Linear, ShapedLikeInput):
    lay_out = staticmethod(with_packed_heads)

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.rotary(*arrays, **options)

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        return self(grad, call.inputs[1], **call.options | {"inverse": not call.options["inverse"]})


class _Dropout(Linear, ShapedLikeInput):
    """The second input, if there is one, is the seed."""

    def forward(self, kernels: Kernels, *arrays: Array, seed: int, **options: Any) -> None:
        x, held, out = arrays
        kernels.dropout(x, out, seed=seed_of(held, seed), **options)

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        return self(grad, call.inputs[1], **call.options)


class _CrossEntropy(Primitive):
    """Gives each row's loss, and two moments that only its own rules read."""

    def outputs(self, logits: Array, targets: Array, **_: Any) -> Outputs:
        dtype = wide_dtype(logits.dtype)
        return [(targets.shape, dtype), ((targets.size, 2), dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.cross_entropy(*arrays, **options)

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.inputs[0], call.outputs[1]

    def vjp(self, call: Call, grad: Array, *_: Any) -> Sequence[Array]:
        return _cross_entropy_backward(*call.inputs, call.outputs[1], grad, **call.options)

    def jvp(self, call: Call, tangent: Array, _: None) -> Sequence[Any]:
        xp, (logits, targets), (loss, _moments) = namespace(tangent), call.inputs, call.outputs
        (slopes,) = self.vjp(call._replace(inputs=(widened(logits), targets)), xp.ones_like(loss))
        terms = xp.where(slopes == 0, slopes, slopes * tangent)
        return _primitives.segment_sum(*_primitives.segment_dense(terms, (1,)))[:, 0], None


class _CrossEntropyBackward(Backward, ShapedLikeInput):
    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.cross_entropy_backward(*arrays, **options)


norm = _Norm()
activation = _Activation()
rotary = _Rotary()
dropout = _Dropout()
cross_entropy = _CrossEntropy()
_norm_backward = _NormBackward()
_activation_backward = _ActivationBackward()
_cross_entropy_backward = _CrossEntropyBackward()
