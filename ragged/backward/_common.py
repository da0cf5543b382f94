"""What the backward functions share: checking operands, and undoing broadcasts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._autodiff.checks import Allocations, refuse_traced, shaped_like
from ragged._buffers.devices import device_guard, device_of, move, namespace
from ragged._buffers.dtypes import is_float, wide_dtype
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import layout_of, unwrap, values_of
from ragged._numpy.manipulation.broadcasting import broadcast_to, is_repeated
from ragged._numpy.math import reductions
from ragged._primitives.operation import Call, Operation, as_array
from ragged.kernels.interface import Array


def floats(x: Any, name: str = "x") -> tuple[Any, Array]:
    """`unwrap` for the one parameter that a gradient is asked for."""
    refuse_traced(x)
    x, values = unwrap(x, name)
    if not is_float(x.dtype):
        raise TypeError(f"{name} is of {x.dtype}, but only floats have gradients")
    return x, values


def has_gradient(a: Any) -> bool:
    refuse_traced(a)
    if a is not None and a.dtype.kind == "c":
        raise NotImplementedError(f"there are no gradient rules for {a.dtype}")
    return a is not None and is_float(a.dtype)


def pull(operation: Operation, call: Call, *grads: Any) -> Sequence[Any]:
    """Run a reverse rule as the tape does."""
    with device_guard(next(grad for grad in grads if grad is not None)), np.errstate(all="ignore"):
        return operation.vjp(call, *grads)


def unbroadcast(grad: Any, operand: Any) -> Array:
    """The values of `grad`, summed over the axes along which `operand` was repeated."""
    if isinstance(operand, RaggedArray) and is_repeated(operand.shape, grad.shape, layout_of(grad)):
        return _summed_by_number(grad, operand)
    sizes = (1,) * (grad.ndim - operand.ndim) + operand.shape
    repeated = [
        axis
        for axis, (size, full) in enumerate(zip(sizes, grad.shape, strict=True))
        if not isinstance(size, Dim) and size != full
    ]
    wide = None if operand.ndim else wide_dtype(grad.dtype)  # A Python float's must not overflow.
    summed = reductions.sum(grad, repeated, dtype=wide, keepdims=True) if repeated else grad
    return move(as_array(values_of(summed)), device_of(values_of(operand)))


def _summed_by_number(grad: Any, operand: RaggedArray) -> Array:
    """Broadcasting the numbers of the operand's elements shows where each one went."""
    values = operand._values
    with device_guard(values):
        numbers = namespace(values).arange(values.size, dtype=np.int64).reshape(values.shape)
        sources = values_of(broadcast_to(operand._holding(numbers), grad.shape)).reshape(-1)
        terms = values_of(grad).reshape(-1, 1)
        return _primitives.scatter_add(terms, sources, values.size).reshape(values.shape)


def gradients(parameters: Sequence[Any], found: Sequence[Any], grad: Any) -> tuple[Any, ...]:
    """Each in the shape of its parameter, and in memory of its own."""
    taken = Allocations()
    taken.add(values_of(grad))
    return tuple(
        shaped_like(a, taken.apart(values)) if has_gradient(a) else None
        for a, values in zip(parameters, found, strict=False)
    )
