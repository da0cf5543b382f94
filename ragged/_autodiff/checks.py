"""Gradients and tangents on their way in from a caller, and on their way back."""

from typing import Any

import numpy as np

from ragged._autodiff.traces import refuse_tracer
from ragged._buffers import allocation
from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import device_guard, device_of, require_same_device
from ragged._buffers.dtypes import DType, require_real
from ragged._buffers.memory import owner_of
from ragged._core.array import RaggedArray
from ragged._core.operands import cast, has_shape, is_traced, rewrap, unwrap, values_of
from ragged._core.shape import Shape
from ragged.kernels.interface import Array


def accept(given: Any, name: str, shape: Shape, beside: Array, dtype: DType | None = None) -> Any:
    """A checked derivative of an array of `shape`, in `dtype` or else that of `beside`."""
    refuse_traced(given)
    given, values = unwrap(given, name, device_of(beside))
    require_same_device(beside, "the array", values, name)
    require_real(values.dtype, "a gradient")
    if not has_shape(given, shape):
        raise ValueError(f"{name} must have shape {shape}, not {given.shape}")
    values = cast(values, beside.dtype if dtype is None else dtype)
    return rewrap(given, values)


def refuse_traced(*arrays: Any) -> None:
    for a in map(values_of, arrays):
        if is_traced(a):
            refuse_tracer(a)
        if (bridge := bridge_of(a)) is not None:
            raise TypeError(
                f"{bridge.name} differentiates its own arrays; for ragged's gradient functions, "
                "take views of them with ragged.interop.to_numpy or to_cupy"
            )


def shaped_like(x: Any, values: Array) -> Any:
    """`values` in the shape and dtype of `x`: contiguous, writable, and a scalar if of no axes."""
    with device_guard(values):
        values = values.reshape(values_of(x).shape)
        return as_result(x, as_own(values, x.dtype, copy=_is_small_part(values)))


def as_own(a: Array, dtype: DType, *, copy: bool = False) -> Array:
    """`a` in `dtype`, contiguous and writable."""
    is_plain = a.flags.c_contiguous and getattr(a.flags, "writeable", True)
    return allocation.aligned(allocation.astype(a, dtype, "C", copy=copy or not is_plain))


def _is_small_part(a: Array) -> bool:
    """Whether `a` would keep much more memory alive than it needs."""
    whole = owner_of(a) if isinstance(a, np.ndarray) else a.base
    return whole is not None and whole.nbytes > 2 * a.nbytes + 1024


def as_result(x: Any, values: Array) -> Any:
    if isinstance(x, RaggedArray):
        return x._around(values)
    return values[()] if isinstance(values, np.ndarray) and values.ndim == 0 else values


class Allocations:
    """The allocations in use. Callers may write to results, so a result must not lie in one."""

    def __init__(self) -> None:
        self._owners: dict[int, Any] = {}

    def __contains__(self, a: Array) -> bool:
        return id(owner_of(a)) in self._owners

    def add(self, a: Array) -> bool:
        """Whether the memory of `a` was new."""
        owner = owner_of(a)
        is_new = id(owner) not in self._owners
        self._owners[id(owner)] = owner
        return is_new

    def apart(self, a: Array) -> Array:
        with device_guard(a):
            return a if self.add(a) else allocation.copy(a)
