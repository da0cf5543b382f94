"""Cross-entropy of a linear layer's logits, which exist only for one chunk of rows at a time.

The rules must make the logits again: a fourth product beside the usual three. But the gradient of
a sum of losses is known up to one factor, so the forward pass can find it *ahead*, while it has
each chunk's logits.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import astype, call_ufunc
from ragged._buffers.devices import device_guard, kernels_for, namespace
from ragged._buffers.dtypes import is_half, wide_dtype
from ragged._primitives import dense
from ragged._primitives.base import Outputs, Primitive, new_output
from ragged._primitives.matmul import layer_product, working_dtype
from ragged._primitives.operation import Call, in_places, total, widened
from ragged.kernels.interface import Array, Kernels

# A chunk is an eighth of the rows, but no more than make its products efficient. So many logits
# are too few to be worth cutting.
_CHUNKS, _EFFICIENT_ROWS, FEW_LOGITS = 8, 1024, 2**24


class _Chunk(NamedTuple):
    rows: slice
    is_ignored: Array  # (rows,)
    x: Array  # With zeros in ignored rows, whose NaN must not reach the weight's gradient.
    losses: Array
    slopes: Array | None  # Of each row's loss by its logits.


class _LinearCrossEntropy(Primitive):
    """Takes x (N, D), the weight (C, D), the bias (C,) or None, all of one dtype, and the targets.

    Gives each row's loss, and then the gradients of their sum that `ahead` asks for, one flag for
    each of the three. A caller that asks for any promises to use the losses only in their sum.
    """

    differentiable = (0, 1, 2)

    def outputs(self, *inputs: Any, ahead: Sequence[bool], **_: Any) -> Outputs:
        shapes = [a.shape for a, is_ahead in zip(inputs, ahead, strict=False) if is_ahead]
        return [(shape, wide_dtype(inputs[0].dtype)) for shape in (inputs[3].shape, *shapes)]

    def forward(
        self, kernels: Kernels, *arrays: Any, ahead: Sequence[bool], ignore_index: int
    ) -> None:
        inputs, losses, sums = arrays[:4], arrays[4], in_places(arrays[5:], ahead)
        with device_guard(losses), np.errstate(all="ignore"):
            _accumulate(inputs, ignore_index, None, losses, *sums)

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.outputs[1:] if _is_all_ahead(call) else call.inputs

    def vjp(self, call: Call, grad: Array, *_: Any) -> Sequence[Any]:
        if _is_all_ahead(call):
            # The mean of no targets passes NaN back, but ignored rows have no gradient.
            counted = (call.inputs[3] != call.options["ignore_index"]).astype(grad.dtype)
            factor = namespace(grad).where(_sum(counted, 0) > 0, grad[:1], 0) if len(grad) else 0
            sums = in_places(call.outputs[1:], call.options["ahead"])
            return [a * factor if on else None for a, on in zip(sums, call.wanted, strict=False)]
        kernels = kernels_for(grad)
        found = [
            new_output(kernels, a.shape, wide_dtype(a.dtype), grad) if on else None
            for a, on in zip(call.inputs[:3], call.wanted, strict=False)
        ]
        _accumulate(call.inputs, call.options["ignore_index"], grad, None, *found)
        return found

    def jvp(self, call: Call, t_x: Array, t_weight: Array, t_bias: Array, _: None) -> Sequence[Any]:
        (x, weight, bias, targets), losses = call.inputs, call.outputs[0]
        xp, ignored = namespace(x), call.options["ignore_index"]
        weight, t_weight, t_bias = map(_for_blas, (weight, t_weight, t_bias))
        tangent, chunks = xp.empty_like(losses), _chunks(x, weight, bias, targets, ignored, True)
        for rows, _is_ignored, part, _losses, slopes in chunks:
            pairs = (None if t_x is None else _for_blas(t_x[rows]), weight), (part, t_weight)
            terms = [_product(a, b.T) for a, b in pairs if a is not None and b is not None]
            moved = xp.where(slopes == 0, 0, widened(slopes) * total([*terms, t_bias]))
            tangent[rows] = _sum(moved, 1)
        return tangent, *[None] * sum(call.options["ahead"])


def _is_all_ahead(call: Call) -> bool:
    return all(a or not on for a, on in zip(call.options["ahead"], call.wanted, strict=False))


def _chunks(
    x: Array, weight: Array, bias: Array | None, targets: Array, ignore_index: int, slopes: bool
) -> Iterator[_Chunk]:
    xp, (classes, features), bias = namespace(x), weight.shape, _for_blas(bias)
    step = max(min(-(-len(x) // _CHUNKS), max(_EFFICIENT_ROWS, features)), FEW_LOGITS // classes, 1)

    def chunk(rows: slice) -> _Chunk:
        is_ignored = targets[rows] == ignore_index
        (part,) = dense.where.compute(is_ignored[:, None], x.dtype.type(0), x[rows])
        part = _for_blas(part.astype(x.dtype, copy=False))
        inputs = layer_product(part, weight.T, bias), targets[rows]
        options = {"ignore_index": ignore_index}
        outputs = _primitives.cross_entropy(*inputs, **options)
        if not slopes:
            return _Chunk(rows, is_ignored, part, outputs[0], None)
        call = Call(inputs, outputs, options, (True, False))
        (found,) = _primitives.cross_entropy.vjp(call, xp.ones_like(outputs[0]))
        return _Chunk(rows, is_ignored, part, outputs[0], found)

    return (chunk(slice(start, start + step)) for start in range(0, len(x), step))


def _accumulate(
    inputs: Sequence[Any], ignore_index: int, grad: Array | None, losses: Array | None,
    d_x: Array | None, d_weight: Array | None, d_bias: Array | None,
) -> None:  # fmt: skip
    """Fill those of the results that are given. A `grad` of None stands for ones."""
    x, weight, bias, targets = inputs
    xp, weight = namespace(x), _for_blas(weight)
    sums = [a for a in (d_weight, d_bias) if a is not None]
    for a in sums:
        a.fill(0)
    chunks = _chunks(x, weight, bias, targets, ignore_index, d_x is not None or bool(sums))
    # The slopes lie between -1 and 1, where halves are at their best, so `grad` never scales them.
    for rows, is_ignored, part, found, slopes in chunks:
        factors = xp.where(is_ignored, 0, 1 if grad is None else grad[rows])
        factors = factors.astype(found.dtype)[:, None]
        if losses is not None:
            losses[rows] = found
        if d_x is not None:
            xp.multiply(_product(slopes, weight), factors, out=d_x[rows])
        if d_weight is not None:
            d_weight += _weighted_rows(slopes, call_ufunc(xp.multiply, part, factors))
        if d_bias is not None:
            d_bias += _weighted_rows(slopes, factors)[:, 0]
        del slopes  # Before the next chunk's are made.


def _weighted_rows(slopes: Array, rows: Array) -> Array:
    """`slopes.T @ rows`, for wide rows. For halves, each column is scaled to fill their range."""
    if not is_half(slopes.dtype):
        return _product(slopes.T, rows)
    xp = namespace(rows)
    _, exponents = xp.frexp(_sum(abs(rows), 0))  # No entry of the product exceeds that sum.
    scaled = astype(xp.ldexp(rows, 15 - exponents), slopes.dtype)
    return xp.ldexp(_product(slopes.T, scaled), exponents - 15)


def _product(a: Array, b: Array) -> Array:
    return widened(_primitives.dense_product(a, b))


def _sum(a: Array, axis: int) -> Array:
    return _primitives.segment_sum(*_primitives.segment_dense(a, (axis,))).reshape(-1)


def _for_blas(a: Array | None) -> Array:
    return None if a is None else astype(a, working_dtype(a, a.dtype), copy=False)


linear_cross_entropy = _LinearCrossEntropy()
