"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._autodiff.checks import accept
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import floating
from ragged._core.operands import cast, on_one_device, values_of
from ragged._nn.steps import linear_operands
from ragged._numpy.math import matmul as _matmul
from ragged._primitives import dense as _dense
from ragged._primitives.matmul import working_dtype
from ragged._primitives.operation import Call
from ragged.backward._common import gradients, has_gradient, pull, unbroadcast
from ragged.kernels.interface import Array


def matmul(grad: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The backward pass of `ragged.matmul`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    a, b
        As in the forward call.

    Returns
    -------
    d_a, d_b
        Each is in the shape and dtype of its argument, or None if that was left out or is not of
        floats. It is summed over the axes along which that was broadcast.

    Examples
    --------
    >>> a, b = ragged.array([[[1.0, 2.0]], [[3.0, 4.0]]]), np.array([10.0, 20.0])
    >>> d_a, d_b = ragged.backward.matmul(ragged.ones_like(a @ b), a, b)
    >>> d_a.tolist(), d_b
    ([[[10.0, 20.0]], [[10.0, 20.0]]], array([4., 6.]))
    """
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
    """The backward pass of `ragged.nn.linear`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, weight, bias
        As in the forward call.

    Returns
    -------
    d_x, d_weight, d_bias
        Each is in the shape and dtype of its argument, or None if that was left out or is not of
        floats.

    Examples
    --------
    >>> x = ragged.array([[[3.0, 4.0]], []])
    >>> ragged.backward.linear(ragged.array([[[1.0]], []]), x, np.ones((1, 2)), np.zeros(1))[1:]
    (array([[3., 4.]]), array([1.]))
    """
    parameters = x, weight, bias = linear_operands(x, weight, bias)
    dtype = floating(np.result_type(*(a.dtype for a in parameters if a is not None)))
    grad = accept(grad, "grad", (*x.shape[:-1], len(weight)), values_of(x), dtype)
    d_x, d_matrix, d_bias = _through_projection(grad, x, weight.T, bias)
    return gradients(parameters, (d_x, None if d_matrix is None else d_matrix.T, d_bias), grad)


def _through_projection(grad: Any, x: Any, matrix: Array, bias: Array | None) -> Sequence[Any]:
    wanted, values = list(map(has_gradient, (x, matrix, bias))), values_of(x)
    working, count = working_dtype(values, grad.dtype), math.prod(values.shape[:-1])
    with device_guard(values):
        rows = cast(values, working).reshape(count, len(matrix))
        grads = cast(values_of(grad), working).reshape(count, matrix.shape[1])
    options = {"by_columns": not matrix.flags.c_contiguous}
    return pull(
        _dense.product, Call((rows, cast(matrix, working), bias), [], options, wanted), grads
    )
