"""Choosing between arrays, and comparing whole ones."""

from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._devices import entered
from ragged._dim import Dim
from ragged._dtypes import is_half
from ragged._elementwise import apply_to_values
from ragged._from_items import array
from ragged._operands import into, on_one_device, values_of
from ragged.kernels.interface import Array


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` holds and `y` elsewhere. All three broadcast.

    >>> x = ragged.array([[1, -2], [-3]])
    >>> ragged.where(x > 0, x, 0).tolist()
    [[1, 0], [0]]
    """
    return apply_to_values(lambda xp, c, a, b: xp.where(xp.asarray(c), a, b), condition, x, y)


def clip(x: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    """`x` held between two bounds, which broadcast. None leaves a side open."""

    def clipped(xp: Any, a: Array, *given: Any) -> Array:
        a, bounds = xp.asarray(a), iter(given)
        for bound, limit, extreme in ((a_min, xp.maximum, max), (a_max, xp.minimum, min)):
            if bound is None:
                continue
            bound = next(bounds)
            if type(bound) is int and a.dtype.kind in "iu":  # One beyond the dtype holds nothing.
                info = np.iinfo(a.dtype)
                bound = extreme(bound, info.min if extreme is max else info.max)
            a = limit(a, bound)
        return a if given else a.copy()

    return into(out, apply_to_values(clipped, x, *(b for b in (a_min, a_max) if b is not None)))


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    def close(xp: Any, *operands: Any) -> Array:
        arrays = map(xp.asarray, operands)
        first, second = (a.astype(np.float32) if is_half(a.dtype) else a for a in arrays)
        return xp.isclose(first, second, rtol, atol, equal_nan)

    return apply_to_values(close, a, b)


def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `abs(a - b) <= atol + rtol * abs(b)` everywhere. The operands must broadcast."""
    return _all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether two arrays have equal shapes and entries.

    >>> ragged.array_equal(ragged.array([[1], [2, 3]]), ragged.array([[1, 2], [3]]))
    False
    """
    first, second = on_one_device(_parsed(a1, a2), ("one array", "the other"))
    if not _same_shape(first, second):
        return False

    def equal(xp: Any, a: Array, b: Array) -> Array:
        return (a == b) | ((a != a) & (b != b)) if equal_nan else a == b

    return _all(apply_to_values(equal, first, second))


def _parsed(a: Any, b: Any) -> list[Any]:
    """Lists beside a ragged array are read as it would be."""
    model = a if isinstance(a, RaggedArray) else b
    if not isinstance(model, RaggedArray):
        return [a, b]
    return [array(x, device=model.device) if isinstance(x, list | tuple) else x for x in (a, b)]


def _same_shape(a: Any, b: Any) -> bool:
    if a.ndim != b.ndim:
        return False
    for size, other in zip(a.shape, b.shape, strict=True):
        if isinstance(size, Dim) and isinstance(other, Dim):
            if a._layout.levels.difference(size, other):
                return False
        elif size != other:
            return False
    return True


def _all(flags: Any) -> bool:
    values = values_of(flags)
    with entered(np.asarray(values) if np.isscalar(values) else values):
        return bool(values.all())
