"""The derivatives of the ufuncs. One table serves both modes and `ragged.backward`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.devices import is_dense, namespace
from ragged._buffers.dtypes import DType, wide_dtype
from ragged._primitives.formulas import choose, try_fused
from ragged.kernels.interface import Array


class Slope:
    """`g` times the derivative by one operand.

    The formula's other parameters say by their names what it reads, and so what the tape keeps:
    the operands `x` and `y`, the result `out`, and the array library `xp`.
    """

    def __init__(self, formula: Callable[..., Array]) -> None:
        self._formula = formula
        self._names = formula.__code__.co_varnames[1 : formula.__code__.co_argcount]
        self.reads_result = "out" in self._names

    def reads(self, operands: Sequence[Any], out: Any) -> list[Any]:
        named = dict(zip(("out", "x", "y"), (out, *operands), strict=False))
        return [named[name] for name in self._names if name != "xp"]

    def times(self, factor: Array, operands: Sequence[Any], out: Any) -> Array:
        return self.on(factor, self.reads(operands, out))

    def on(self, factor: Array, read: Sequence[Any], dtype: DType | None = None) -> Array:
        """`read` is what `reads` chose. Halves are worked in float32.

        The result is left so, unless the caller says that it would round it to `dtype`.
        """
        if not self._names:
            return self._formula(factor)
        wide = wide_dtype(factor.dtype)
        given = [a if is_dense(a) else wide.type(a) for a in (factor, *read)]
        if (out := try_fused(self._of_arrays, given, dtype or wide)) is not None:
            return out
        arrays = (allocation.astype(a, wide, copy=False) if is_dense(a) else a for a in given)
        return self._of_arrays(*arrays, xp=namespace(factor))

    def _of_arrays(self, *arrays: Any, xp: Any = np) -> Array:
        return self._formula(*arrays, *[xp] * ("xp" in self._names))


class _ByBase(Slope):
    def on(self, factor: Array, read: Sequence[Any], dtype: DType | None = None) -> Array:
        if not is_dense(read[1]) and read[1] == 2:  # The usual exponent, for which power is slow.
            return _SLOPES[np.square][0].on(factor, read[:1], dtype)
        return super().on(factor, read, dtype)


def _negated(g: Array) -> Array:
    return allocation.call_ufunc(np.negative, g)  # NumPy's own loop is slow on halves.


def _share(g: Array, wins: Array, ties: Array) -> Array:
    return choose(ties, g / 2, choose(wins, g, 0))


def _logistic(xp: Any, g: Array, x: Array, y: Array, rate: float) -> Array:
    return xp.where(x == y, g / 2, g / (1 + xp.exp((y - x) * rate)))


_LN2, _LN10 = math.log(2), math.log(10)

# A formula for each operand. None is for a result that is constant between steps, as floor's is.
_FORMULAS: dict[str, tuple[Callable[..., Array] | Slope | None, ...]] = {
    "positive conjugate modf": (lambda g: g,),
    "negative": (_negated,),
    "absolute fabs": (lambda g, x: choose(x < 0, -g, g * (x > 0)),),
    "ceil floor rint sign trunc": (None,),
    "square": (lambda g, x: g * (2 * x),),
    "sqrt": (lambda g, out: g / (2 * out),),
    "cbrt": (lambda g, out: g / (3 * out * out),),
    "reciprocal": (lambda g, out: -g * out * out,),
    "exp": (lambda g, out: g * out,),
    "exp2": (lambda g, out: g * out * _LN2,),
    "expm1": (lambda g, x, xp: g * xp.exp(x),),
    "log": (lambda g, x: g / x,),
    "log2": (lambda g, x: g / (x * _LN2),),
    "log10": (lambda g, x: g / (x * _LN10),),
    "log1p": (lambda g, x: g / (1 + x),),
    "sin": (lambda g, x, xp: g * xp.cos(x),),
    "cos": (lambda g, x, xp: -g * xp.sin(x),),
    "tan": (lambda g, out: g * (1 + out * out),),
    "arcsin": (lambda g, x, xp: g / xp.sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda g, x, xp: -g / xp.sqrt((1 - x) * (1 + x)),),
    "arctan": (lambda g, x: g / (1 + x * x),),
    "sinh": (lambda g, x, xp: g * xp.cosh(x),),
    "cosh": (lambda g, x, xp: g * xp.sinh(x),),
    "tanh": (lambda g, out: g * (1 - out) * (1 + out),),
    "arcsinh": (lambda g, x, xp: g / xp.hypot(x, 1),),
    "arccosh": (lambda g, x, xp: g / (xp.sqrt(x - 1) * xp.sqrt(x + 1)),),
    "arctanh": (lambda g, x: g / ((1 - x) * (1 + x)),),
    "deg2rad radians": (lambda g, xp: xp.deg2rad(g),),
    "rad2deg degrees": (lambda g, xp: xp.rad2deg(g),),
    "frexp": (lambda g, x, xp: xp.ldexp(g, -xp.frexp(x)[1]),),
    "add": (lambda g: g, lambda g: g),
    "subtract": (lambda g: g, _negated),
    "multiply": (lambda g, y: g * y, lambda g, x: g * x),
    "divide": (lambda g, y: g / y, lambda g, y, out: -g * out / y),
    "floor_divide": (None, None),
    "remainder divmod": (lambda g: g, lambda g, x, y, xp: -g * xp.floor_divide(x, y)),
    "fmod": (lambda g: g, lambda g, x, y, out, xp: g * xp.rint((out - x) / y)),
    "power float_power": (
        _ByBase(lambda g, x, y: g * y * x ** (y - (y != 0))),  # x ** 0 is constant, at 0 too.
        lambda g, x, out, xp: xp.where(out == 0, 0, g * out * xp.log(x + (x == 0))),
    ),
    "maximum": (
        lambda g, x, y: _share(g, (x > y) | (x != x), x == y),
        lambda g, x, y: _share(g, (y > x) | (y != y), x == y),
    ),
    "minimum": (
        lambda g, x, y: _share(g, (x < y) | (x != x), x == y),
        lambda g, x, y: _share(g, (y < x) | (y != y), x == y),
    ),
    "fmax": (
        lambda g, x, y: _share(g, (x > y) | (y != y), x == y),
        lambda g, x, y: _share(g, (y > x) | (x != x), x == y),
    ),
    "fmin": (
        lambda g, x, y: _share(g, (x < y) | (y != y), x == y),
        lambda g, x, y: _share(g, (y < x) | (x != x), x == y),
    ),
    "logaddexp": (
        lambda g, x, y, xp: _logistic(xp, g, x, y, 1),
        lambda g, x, y, xp: _logistic(xp, g, y, x, 1),
    ),
    "logaddexp2": (
        lambda g, x, y, xp: _logistic(xp, g, x, y, _LN2),
        lambda g, x, y, xp: _logistic(xp, g, y, x, _LN2),
    ),
    "hypot": (
        lambda g, x, out: g * (x / (out + (out == 0))),
        lambda g, y, out: g * (y / (out + (out == 0))),
    ),
    "arctan2": (
        lambda g, x, y, xp: g * (y / xp.hypot(x, y)) / xp.hypot(x, y),
        lambda g, x, y, xp: -g * (x / xp.hypot(x, y)) / xp.hypot(x, y),
    ),
    "copysign": (lambda g, x, out, xp: xp.where(x == out, g * (x != 0), -g), None),
    "heaviside": (None, lambda g, x: g * (x == 0)),
    "nextafter": (lambda g: g, None),
    "ldexp": (lambda g, y, xp: xp.ldexp(g, y.astype(np.int32)), None),
}
_SLOPES: dict[Any, tuple[Any, ...]] = {
    getattr(np, name): tuple(Slope(each) if callable(each) else each for each in formulas)
    for names, formulas in _FORMULAS.items()
    for name in names.split()
}


def slopes_of(ufunc: Any) -> tuple[Any, ...]:
    """A Slope or None for each operand of one of NumPy's ufuncs."""
    if ufunc not in _SLOPES:
        raise NotImplementedError(f"{ufunc.__name__} has no gradient rule")
    return _SLOPES[ufunc]


def moving_result(ufunc: Any) -> int:
    """Of two results one is a whole number, and the slopes are those of the other."""
    return int(ufunc is np.divmod)
