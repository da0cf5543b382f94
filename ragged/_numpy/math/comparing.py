"""Comparing whole arrays."""

from typing import Any

import numpy as np

from ragged._buffers.allocation import aligned
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import is_half
from ragged._core.array import RaggedArray
from ragged._core.operands import concrete, has_shape, on_one_device, values_of
from ragged._core.public import implements, public
from ragged._numpy.creation.from_items import array
from ragged._numpy.creation.nesting import is_sequence
from ragged._numpy.manipulation.axes import make_ragged
from ragged._numpy.math.elementwise import apply_to_values
from ragged.kernels.interface import Array


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    def close(xp: Any, *operands: Any) -> Array:
        arrays = map(xp.asarray, operands)
        first, second = (a.astype(np.float32) if is_half(a.dtype) else a for a in arrays)
        return aligned(xp.isclose(first, second, float(rtol), float(atol), equal_nan))

    return apply_to_values(close, concrete(a), concrete(b))


@public(np.allclose)
def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `abs(a - b) <= atol + rtol * abs(b)` everywhere. The operands must broadcast."""
    return _all(isclose(a, b, rtol, atol, equal_nan))


@public(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether two arrays have equal shapes and entries.

    >>> ragged.array_equal(ragged.array([[1], [2, 3]]), ragged.array([[1, 2], [3]]))
    False
    """
    first, second = on_one_device(_parsed(a1, a2), ("one array", "the other"))
    if not has_shape(first, second.shape):
        return False

    def equal(xp: Any, a: Array, b: Array) -> Array:
        return (a == b) | ((a != a) & (b != b)) if equal_nan else a == b

    return _all(apply_to_values(equal, first, second))


def _parsed(a: Any, b: Any) -> list[Any]:
    """Lists beside a ragged array are read as it would be."""
    model = a if isinstance(a, RaggedArray) else b
    if not isinstance(model, RaggedArray):
        return [a, b]
    axes = model._layout.axes
    return [_like(x, axes, model.device) if isinstance(x, list | tuple) else x for x in (a, b)]


def _like(lists: Any, axes: tuple[int, ...], device: str) -> Any:
    if not all(map(is_sequence, lists)):
        return lists
    x = array(lists, device=device)
    return make_ragged(x, [axis for axis in axes if axis < x.ndim])


def _all(flags: Any) -> bool:
    values = values_of(flags)
    with device_guard(np.asarray(values) if np.isscalar(values) else values):
        return bool(values.all())
