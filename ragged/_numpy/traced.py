"""NumPy's functions that only dense arrays have, for traced ones: built from what has rules."""

import inspect
import math
import string
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, namespace
from ragged._buffers.tracer import Tracer, refuse_write
from ragged._core.operands import cast, on_one_device
from ragged._core.shape import normalize_axes
from ragged._numpy.math import reductions
from ragged._numpy.math.einsum import einsum
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import where
from ragged._numpy.math.matmul import matmul
from ragged._primitives.operation import widened
from ragged.kernels.interface import Array


def dispatch(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = function.__name__
    home = np.linalg if name in ("norm", "vector_norm") else np
    if options.pop("out", None) is not None:
        refuse_write()
    if name not in FUNCTIONS or function is not getattr(home, name):
        raise NotImplementedError(
            f"{name} has no gradient rule; compose it of functions that have one, or make its "
            "arguments constants with ragged.detach"
        )
    if not args:  # NumPy has many names for a first parameter.
        args = (options.pop(next(iter(inspect.signature(function).parameters))),)
    return FUNCTIONS[name](*args, **options)


def _rearranged(name: str, distinct: bool, a: Tracer, *args: Any, **options: Any) -> Array:
    """For a function that only moves, repeats and zeroes elements: their numbers show how."""
    xp = namespace(a)
    with device_guard(a):
        numbers = xp.arange(1, a.size + 1, dtype=np.int64).reshape(a.shape)
        picked = xp.asarray(getattr(xp, name)(numbers, *args, **options))
        index = xp.where(picked == 0, a.size, picked - 1).reshape(-1)
    (rows,) = _primitives.gather(a.reshape(a.size, 1), index, distinct=distinct)
    return rows.reshape(picked.shape)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = on_one_device((a, b), ("a", "b"))
    pairs = (range(a.ndim - axes, a.ndim), range(axes)) if np.ndim(axes) == 0 else axes
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    of_a, of_b = normalize_axes(pairs[0], a.ndim), normalize_axes(pairs[1], b.ndim)
    for i, j in zip(of_a, of_b, strict=True):
        if a.shape[i] != b.shape[j]:
            raise ValueError(f"cannot pair axis {i} of {a.shape} with axis {j} of {b.shape}")
        right[j] = left[i]
    kept = [label for label in (*left, *right) if not (label in left and label in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


def _contraction(axis_of_b: int) -> Callable[[Any, Any], Array]:
    def call(a: Any, b: Any) -> Array:
        if np.ndim(a) == 0 or np.ndim(b) == 0:
            return run(np.multiply, (a, b))
        return _tensordot(a, b, (-1, max(axis_of_b, -np.ndim(b))))

    return call


def _outer(a: Any, b: Any) -> Array:
    a, b = on_one_device((a, b), ("a", "b"))
    return run(np.multiply, (a.reshape(-1, 1), b.reshape(1, -1)))


def _vdot(a: Any, b: Any) -> Array:
    a, b = on_one_device((a, b), ("a", "b"))
    return matmul(a.reshape(-1), b.reshape(-1))


def _norm(x: Tracer, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    is_matrix = len(range(x.ndim) if axis is None else normalize_axes(axis, x.ndim)) != 1
    if is_matrix and ord not in (None, "fro"):
        raise NotImplementedError(f"the matrix norm of order {ord!r} has no gradient rule")
    return _vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)


def _vector_norm(x: Tracer, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Array:
    if ord in (math.inf, -math.inf):
        return (reductions.max if ord > 0 else reductions.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return reductions.sum(x != 0, axis, dtype=x.dtype, keepdims=keepdims)
    total = reductions.sum(abs(widened(x)) ** ord, axis, keepdims=keepdims)
    is_zero = total == 0  # The derivative there is taken as 0, as that of `abs` is.
    return cast(where(is_zero, 0, where(is_zero, 1, total) ** (1 / ord)), x.dtype)


def _trace(a: Tracer, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return reductions.sum(FUNCTIONS["diagonal"](a, offset, axis1, axis2), -1)


_NO_REPEATS = "diag diagonal"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_rearranged, name, True) for name in _NO_REPEATS.split()},
    "dot": _contraction(-2),
    "einsum": einsum,
    "inner": _contraction(-1),
    "norm": _norm,
    "outer": _outer,
    "tensordot": _tensordot,
    "trace": _trace,
    "vdot": _vdot,
    "vector_norm": _vector_norm,
}
