"""Let one function body serve ragged and dense operands."""

from typing import Any

from ragged._array import RaggedArray
from ragged._devices import entered
from ragged._dtypes import DType, floating, require_real
from ragged._inputs import as_dense
from ragged.kernels.interface import Array


def unwrap(x: Any, name: str = "x") -> tuple[Any, Array]:
    """A checked ragged or dense array, and its buffer."""
    if isinstance(x, RaggedArray):
        return x, x._values
    x = as_dense(x, name)
    return x, x


def rewrap(x: Any, values: Array) -> Any:
    """New values with the same rows, in the kind of array that `x` is."""
    return x._around(values) if isinstance(x, RaggedArray) else values


def cast(a: Array, dtype: DType) -> Array:
    """A dense array in `dtype`; not a copy if it has it already."""
    if a.dtype == dtype:
        return a
    with entered(a):
        return a.astype(dtype)


def as_floats(a: Array, function: str) -> Array:
    require_real(a.dtype, function)
    return cast(a, floating(a.dtype))
