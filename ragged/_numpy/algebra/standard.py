"""Functions of `linalg` that differ from those of the same name outside it, and matrix powers."""

from typing import Any

import numpy as np

from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import in_dtype, on_one_device, unwrap
from ragged._core.public import public
from ragged._numpy.algebra import diagonals, products
from ragged._numpy.creation.filling import ones_like
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.matmul import matmul
from ragged._numpy.math.scans import cumsum


@public(np.linalg.cross, module="ragged.linalg")
def cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    """The cross product of vectors of 3 along a regular axis, as in `numpy.linalg.cross`."""
    return products.cross(a, b, axis=axis)


@public(np.linalg.diagonal, module="ragged.linalg")
def diagonal(x: Any, *, offset: int = 0) -> Any:
    """The diagonals of the matrices in the last two axes, as in `numpy.linalg.diagonal`."""
    return diagonals.diagonal(x, offset, -2, -1)


@public(np.linalg.trace, module="ragged.linalg")
def trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    """The traces of the matrices in the last two axes, as in `numpy.linalg.trace`."""
    return diagonals.trace(x, offset, -2, -1, dtype)


@public(np.linalg.outer, module="ragged.linalg")
def outer(a: Any, b: Any) -> Any:
    """`ragged.outer` of dense vectors or of items that are vectors, as in `numpy.linalg.outer`."""
    a, b = on_one_device((a, b), ("a", "b"))
    if any(x.ndim != 1 + isinstance(x, RaggedArray) for x in (a, b)):
        raise ValueError(f"outer takes vectors, not {a.shape} and {b.shape}")
    return products.outer(a, b)


@public(np.linalg.matrix_power, module="ragged.linalg")
def matrix_power(x: Any, n: int) -> Any:
    """Square matrices to a power that is not negative, as in `numpy.linalg.matrix_power`."""
    x, _ = unwrap(x)
    if (n := as_int(n, "n")) < 0:
        raise NotImplementedError(
            "a negative power needs an inverse, which is out of scope. For each item alone, write "
            f"[np.linalg.matrix_power(item, {n}) for item in x]"
        )
    if not _is_square(x):
        raise ValueError(f"the last two axes of {x.shape} hold no square matrices")
    if n == 0:
        ones = ones_like(x, np.int64)
        is_on = run(np.equal, (cumsum(ones, -1), cumsum(ones, -2)))
        return in_dtype(is_on, x.dtype)
    result = x
    for bit in f"{n:b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, x) if bit == "1" else result
    return result


def _is_square(x: Any) -> bool:
    if x.ndim < 2 + isinstance(x, RaggedArray):
        return False
    rows, columns = x.shape[-2:]
    if isinstance(rows, Dim) and isinstance(columns, Dim):
        return not x._layout.levels.difference(rows, columns)
    return bool(rows == columns)
