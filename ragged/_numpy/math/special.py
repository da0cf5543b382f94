"""NumPy's elementwise functions that are not ufuncs: `round`, `real`, `imag` and `nan_to_num`."""

from typing import Any

import numpy as np

from ragged._buffers.allocation import aligned
from ragged._buffers.dtypes import is_float
from ragged._buffers.tracer import refuse_write
from ragged._core.operands import concrete, into, is_traced
from ragged._core.public import implements
from ragged._numpy.math.elementwise import apply_to_values
from ragged._numpy.math.logic import where
from ragged.kernels.interface import Array


@implements(np.round, np.around)
def round(x: Any, decimals: int = 0, out: Any = None) -> Any:
    return into(out, _of_library("round", x, **_plain(decimals=decimals)))


@implements(np.real)
def real(x: Any) -> Any:
    return _keeping_gradient("real", x)


@implements(np.imag)
def imag(x: Any) -> Any:
    return _of_library("imag", x)


@implements(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, **replacements: Any) -> Any:
    if is_traced(x) and not copy:
        refuse_write()
    return _keeping_gradient("nan_to_num", x, copy=copy, **_plain(**replacements))


def _plain(**options: Any) -> dict[str, Any]:
    return {key: a.item() if is_traced(a) else a for key, a in options.items()}


def _of_library(name: str, x: Any, **options: Any) -> Any:
    """By the function of that name in the library of the values. Its gradient is 0."""

    def call(xp: Any, a: Array) -> Array:
        result = getattr(xp, name)(a, **options)
        return result if result is a or result.base is not None else aligned(result)

    return apply_to_values(call, concrete(x))


def _keeping_gradient(name: str, x: Any, **options: Any) -> Any:
    """`_of_library` for a function that leaves finite floats as they are."""
    if not (is_traced(x) and is_float(x.dtype)):
        return _of_library(name, x, **options)
    nan, high, low = getattr(np, name)(np.array([np.nan, np.inf, -np.inf], x.dtype), **options)
    return where(np.isfinite(x), x, where(x > 0, high, where(x < 0, low, nan)))
