"""`x @ W`: all rows of all items against one dense matrix, as one product."""

import math
from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._devices import entered
from ragged._dtypes import is_half
from ragged._inputs import dense_beside
from ragged.kernels.interface import Array


def matmul(x: Any, weight: Any) -> RaggedArray:
    if not isinstance(x, RaggedArray) or isinstance(weight, RaggedArray):
        raise NotImplementedError("@ takes a ragged array on its left and a dense one on its right")
    weight = dense_beside(weight, "the right operand", x.values, "the left")
    if weight.ndim == 0:
        raise ValueError("@ does not take a scalar; use *")
    if weight.ndim > 2:
        raise NotImplementedError(f"@ takes one matrix or vector for all items, not {weight.shape}")
    if x._axis == x.ndim - 1:
        raise ValueError(f"the last axis of {x.shape} is ragged, so no one matrix fits every item")
    if x.shape[-1] != len(weight):
        raise ValueError(
            f"cannot multiply {x.shape} by {weight.shape}: {x.shape[-1]} is not {len(weight)}"
        )
    return x._around(project(x.values, weight))


def project(a: Array, weight: Array, bias: Array | None = None) -> Array:
    """`a @ weight + bias` on checked dense arrays, through one 2-D product."""
    dtype = np.result_type(a.dtype, weight.dtype, *([] if bias is None else [bias.dtype]))
    # NumPy has no BLAS for halves.
    working = np.float32 if is_half(dtype) and isinstance(a, np.ndarray) else dtype
    with entered(a):
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1]).astype(working, copy=False)
        product = rows @ weight.astype(working, copy=False)
        if bias is not None:
            product += bias
        return product.astype(dtype, copy=False).reshape(a.shape[:-1] + weight.shape[1:])
