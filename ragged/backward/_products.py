"""Matrix products and attention."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ragged import _attention, _dense, _matmul, _primitives
from ragged._axes import make_ragged
from ragged._derivatives import accept, refuse_traced
from ragged._devices import entered
from ragged._dtypes import floating, wide_dtype
from ragged._layers import linear_operands
from ragged._neighborhood import neighborhoods
from ragged._operands import cast, on_one_device, values_of
from ragged._operation import Call
from ragged.backward._common import gradients, has_gradient, pull, unbroadcast
from ragged.kernels.interface import Array


def matmul(grad: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The gradients of `a` and `b`, each summed over the axes along which it was broadcast."""
    a, b = on_one_device((a, b), ("the left operand", "the right"))
    wanted, dtype = (has_gradient(a), has_gradient(b)), floating(np.result_type(a.dtype, b.dtype))
    grad = accept(grad, "grad", _matmul.product_shape(a, b), values_of(a), dtype)
    if b.ndim <= 2:
        matrix = b if b.ndim == 2 else b[:, None]
        return gradients((a, b), _through_projection(grad, a, matrix, None), grad)
    left, full = (a, grad) if a.ndim > 1 else (a[None], grad[..., None, :])
    d_a = unbroadcast(_matmul.matmul(full, b.mT), left) if wanted[0] else None
    d_b = unbroadcast(_matmul.matmul(left.mT, full), b) if wanted[1] else None
    return gradients((a, b), (d_a, d_b), grad)


def linear(grad: Any, x: Any, weight: Any, bias: Any = None) -> tuple[Any, Any, Any]:
    """The gradients of `x`, `weight` and `bias`."""
    parameters = x, weight, bias = linear_operands(x, weight, bias)
    dtype = floating(np.result_type(*(a.dtype for a in parameters if a is not None)))
    grad = accept(grad, "grad", (*x.shape[:-1], len(weight)), values_of(x), dtype)
    d_x, d_matrix, d_bias = _through_projection(grad, x, weight.T, bias)
    return gradients(parameters, (d_x, None if d_matrix is None else d_matrix.T, d_bias), grad)


def _through_projection(grad: Any, x: Any, matrix: Array, bias: Array | None) -> Sequence[Any]:
    wanted, values = list(map(has_gradient, (x, matrix, bias))), values_of(x)
    working, count = _matmul.working_dtype(values, grad.dtype), math.prod(values.shape[:-1])
    with entered(values):
        rows = cast(values, working).reshape(count, len(matrix))
        grads = cast(values_of(grad), working).reshape(count, matrix.shape[1])
    options = {"by_columns": not matrix.flags.c_contiguous}
    return pull(
        _dense.product, Call((rows, cast(matrix, working), bias), [], options, wanted), grads
    )


def attention(
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool | Literal["top_left"] = False,
    window: Sequence[int | None] | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    result: Any = None,
    lse: Any = None,
) -> tuple[Any, Any, Any]:
    """The gradients of q, k and v, in memory that is linear in the rows.

    Unless both the forward's `result` and its `lse` are given, they are computed again. With
    `return_lse`, `grad` may be a pair, of which either is None for 0, and so may `result`.
    """
    refuse_traced(q, k, v)
    parameters, inputs, options = _attention.checked(q, k, v, causal, window, scale)
    grad, d_lse = grad if return_lse and isinstance(grad, tuple) else (grad, None)
    result, lse = result if return_lse and isinstance(result, tuple) else (result, lse)
    if grad is None and d_lse is None:
        raise TypeError("grad must hold the gradient of the result, of the lse, or both")
    queries, _, values = inputs[:3]

    def rows(a: Any, name: str, *features: int) -> Array | None:
        if a is None:
            return None
        dtype = queries.dtype if features else wide_dtype(queries.dtype)
        a = values_of(accept(a, name, (*parameters[0].shape[:3], *features), queries, dtype))
        with entered(a):
            return a.reshape(*queries.shape[:2], *features)

    grads = rows(grad, "grad", values.shape[2]), rows(d_lse, "the gradient of lse")
    outputs = [rows(result, "result", values.shape[2]), rows(lse, "lse")]
    if outputs[0] is None or outputs[1] is None:
        outputs = _primitives.attention(*inputs, **options)
    call = Call(inputs, list(map(_primitives.packed, outputs)), options, [True] * 3)
    return gradients(parameters, pull(_primitives.attention, call, *grads), queries)


def neighborhood_attention(
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    kernel_size: int | Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    causal: bool | Sequence[bool] = False,
    scale: float | None = None,
) -> tuple[Any, Any, Any]:
    """The gradients of q, k and v. The forward is computed again."""
    refuse_traced(q, k, v)
    problem = neighborhoods(q, k, v, kernel_size, stride, dilation, causal, scale)
    (q, _, v), inputs, options = problem.parameters, problem.inputs, problem.options
    grad = accept(grad, "grad", (*q.shape[:-1], v.shape[-1]), inputs[0], q.dtype)
    rows = make_ragged(grad, range(1, q.ndim - 2))._values
    call = Call(inputs, _primitives.neighborhood(*inputs, **options), options, [True] * 3)
    found = enumerate(pull(_primitives.neighborhood, call, rows, None))
    return gradients(
        problem.parameters, [values_of(problem.laid_out(*each)) for each in found], grad
    )
