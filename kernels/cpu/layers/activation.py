"""Activations and their slopes.

Each smooth one is x times a symmetric distribution function. With `tail` the chance of exceeding
|x|, that is `relu(x) - |x| * tail`, which neither cancels for negative x nor needs a branch.
"""

import math

from ...interface import Activation, Array
from ..common.codegen import Operand, Pointer, Vector, coerce
from ..common.compiler import Kernel, memory_of
from ..common.elementary import logistic_tail, times_normal_tail, times_normal_tail_slope
from ..common.launch import launch, share_blocks
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import fma, load_upto, maximum, minimum, store_upto, where

# The polynomials are long chains of dependent steps, so four registers go through together.
STEPS = {"float32": 4 * LANES, "float64": 2 * LANES}
# A logistic tail is 0 from here on, and a larger |x| might overflow on the way to making it NaN.
FAR = 1000
# (1 + tanh(u)) / 2 is the logistic function of 2u, which is LINEAR * x + CUBIC * x**3.
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


def activation(x: Array, out: Array, *, kind: Activation) -> None:
    memory = memory_of(x.dtype)
    launch(_activation.variant(kind, memory, memory), 8 * x.size, kind, x, x.size, out)


def activation_backward(x: Array, grad: Array, out: Array, *, kind: Activation) -> None:
    memory = memory_of(x.dtype)
    kernel = _activation_backward.variant(kind, memory, memory, memory)
    launch(kernel, 12 * x.size, kind, x, grad, x.size, out)


def _logistic_tail(kind: Activation, size: Vector) -> Vector:
    return logistic_tail(size if kind == "silu" else size * fma(size * size, CUBIC, LINEAR))


@staged
def _value(kind: Activation, x: Vector) -> Vector:
    if kind == "relu":
        return maximum(0, x)
    if kind == "gelu":
        return maximum(-0.0, x) - times_normal_tail(x.intrinsic("fabs"))
    size = minimum(FAR, x.intrinsic("fabs"))
    return fma(size * -1, _logistic_tail(kind, size), maximum(-0.0, x))


@staged
def _gradient(kind: Activation, x: Vector, grad: Vector) -> Vector:
    if kind == "relu":
        return where(x <= 0, 0, grad)
    if kind == "gelu":
        slope_below = times_normal_tail_slope(x.intrinsic("fabs"))
    else:
        size = minimum(FAR, x.intrinsic("fabs"))
        tail = _logistic_tail(kind, size)
        rate = size if kind == "silu" else size * fma(size * size, 3 * CUBIC, LINEAR)
        slope_below = tail * fma(rate, tail - 1, 1)
    return grad * where(x < 0, slope_below, 1 - slope_below)


@staged
def _step(x: Pointer) -> Operand:
    return coerce(STEPS[x.memory.computed], "int64")


@staged
def _load_step(source: Pointer, available: Operand) -> Vector:
    return load_upto(source, available, STEPS[source.memory.computed])


@Kernel
def _activation(
    kind: Activation, x: Pointer, size: int, out: Pointer, part: int, parts: int
) -> int:
    first, stop = share_blocks(size, _step(x), part, parts)
    for at in range(first, stop, _step(x)):
        store_upto(out + at, _value(kind, _load_step(x + at, size - at)), size - at)
    return 0


@Kernel
def _activation_backward(
    kind: Activation, x: Pointer, grad: Pointer, size: int, out: Pointer, part: int, parts: int
) -> int:
    first, stop = share_blocks(size, _step(x), part, parts)
    for at in range(first, stop, _step(x)):
        left = size - at
        result = _gradient(kind, _load_step(x + at, left), _load_step(grad + at, left))
        store_upto(out + at, result, left)
    return 0
