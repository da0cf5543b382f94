"""How pickle reaches the values of a ragged array."""

import copy
import operator
from typing import Any, SupportsIndex

import numpy as np

from ragged._buffers.devices import device_guard, is_cupy, is_dense
from ragged.kernels.interface import Array


def picklable(values: Array, protocol: int) -> Any:
    """Values in a form that NumPy will hand to pickle as a buffer, which can go out of band."""
    if protocol < 5 or not is_dense(values):
        return _on_its_device(values)
    with device_guard(values):
        packed = values if values.flags.c_contiguous else values.copy(order="C")
    return _on_its_device(packed) if values.dtype.name != "bfloat16" else _Reinterpreted(packed)


def _on_its_device(values: Array) -> Any:
    return _Downloaded(values) if is_cupy(values) else values


class _Downloaded:
    """CuPy downloads an array in the stream of the current device, even if that is not its own."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        with device_guard(self._values):
            return self._values.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        return copy.deepcopy(self._values, memo)


class _Reinterpreted:
    """bfloat16 has no buffer format, so its bits travel as uint16."""

    def __init__(self, values: Array) -> None:
        self._bits, self._dtype = _on_its_device(values.view(np.uint16)), values.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.call, (operator.methodcaller("view", self._dtype), self._bits)
