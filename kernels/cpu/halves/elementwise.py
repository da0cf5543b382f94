"""Elementwise work on halves, which NumPy does one value at a time.

The kernels go in steps of `HALF_STEP` values. A step that holds an *unusual* value is not written,
and is marked in `skipped` for NumPy to do. Unusual is whatever may raise a floating-point warning
other than underflow, or has bits that IEEE 754 leaves open. `out` may be an operand.
"""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
from llvmlite import ir

from ...interface import HALF_STEP, UNUSUAL_HALF, Array
from ..common.codegen import (
    Memory,
    Operand,
    Pointer,
    Variable,
    Vector,
    builder,
    coerce,
    llvm_type,
    when,
)
from ..common.compiler import Bytes, Kernel, memory_of
from ..common.launch import launch, share_blocks
from ..common.staging import staged
from ..common.vectors import (
    bits_of,
    load_upto,
    local_array,
    maximum,
    minimum,
    prefetch,
    sqrt,
    store,
    store_upto,
)

_COMPARISONS = {
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip
_EXTREMES = {
    "maximum": operator.gt,
    "minimum": operator.lt,
    "fmax": operator.gt,
    "fmin": operator.lt,
}


def _whole(rounding: str, x: Vector, _: Vector) -> Vector:
    """The sign is right already. Copying it stops LLVM from rounding float16 one lane at a time."""
    return x.intrinsic(rounding).intrinsic("copysign", x)


# float32 has over twice the digits of a half, so rounding to both is as good as rounding once.
_ARITHMETIC: dict[str, Callable[[Vector, Vector], Vector]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "copysign": lambda x, y: x.intrinsic("copysign", y),
    "positive": lambda x, _: x,
    "negative": lambda x, _: x * -1,
    "absolute": lambda x, _: x.intrinsic("fabs"),
    "square": lambda x, _: x * x,
    "sqrt": lambda x, _: sqrt(x),
    "reciprocal": lambda x, _: 1 / x,
    **{name: functools.partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    **dict.fromkeys(["deg2rad", "radians"], lambda x, _: x * (math.pi / 180)),
    "rad2deg": lambda x, _: x * (180 / math.pi),
    # Of bfloat16 it gives float32, which shows that NumPy rounds pi before it divides.
    "degrees": lambda x, _: x * (180 / float(np.float32(math.pi))),
}
# Of a half and the bits of infinity.
_TESTS: dict[str, Callable[[Vector, int], Vector]] = {
    "isnan": lambda x, infinity: _magnitude(x) > infinity,
    "isinf": lambda x, infinity: _magnitude(x) == infinity,
    "isfinite": lambda x, infinity: _magnitude(x) < infinity,
    "signbit": lambda x, _: x.view("int16") < 0,
}
_INFINITY_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F800000}
_BITS = Memory("uint16", "uint16")
_UPPER = 0xFFFF0000
_AHEAD = 1024  # How far to prefetch, in elements.


def half_ufunc(x: Array, y: Array, out: Array, skipped: Array, *, op: str) -> bool:
    periods = [a.size if a.shape == out.shape else a.size - HALF_STEP for a in (x, y)]
    # Halves of one kind are ordered by their bits, and only arithmetic widens them.
    as_stored = x.dtype == y.dtype
    memories = [
        memory_of(a.dtype, memory_of(a.dtype).stored if as_stored else None) for a in (x, y)
    ]
    kernel = _apply.variant(op, *memories, memory_of(out.dtype))
    return bool(launch(kernel, 4 * out.size, op, x, y, *periods, out.size, out, skipped))


def half_lookup(table: Array, x: Array, out: Array, skipped: Array) -> bool:
    kernel = _look_up.variant(_BITS, _BITS, _BITS)
    return bool(launch(kernel, 8 * out.size, table, x, out.size, out, skipped))


def _magnitude(x: Vector) -> Vector:
    """The bits without the sign, which order as the sizes do, with NaNs last."""
    if x.element == "float32":
        return x.view("int32") & 0x7FFFFFFF
    return x.view("int16") & 0x7FFF


def _key(x: Vector) -> Vector:
    """Integers that order as the numbers do. LLVM compares float16 one lane at a time."""
    size = _magnitude(x)
    return (x.view(size.element) < 0).select(0 - size, size)


def _in_pairs(function: Callable[[Vector, Vector], Vector], x: Vector, y: Vector) -> Vector:
    """Arithmetic on bfloat16 with no shuffle: a 32-bit lane holds two, which are widened in place.

    A NaN stays one. Its low 16 bits are zeros, as the operands' are, so rounding carries nothing.
    """
    pairs = [builder().bitcast(a.ir, llvm_type("uint32", a.lanes // 2)) for a in (x, y)]
    u, v = (Vector("uint32", x.lanes // 2, bits) for bits in pairs)

    def rounded(a: Vector, b: Vector) -> Vector:
        bits = function(a.view("float32"), b.view("float32")).view("uint32")
        return bits + 0x7FFF + (bits >> 16 & 1)

    both = rounded(u << 16, v << 16) >> 16 | rounded(u & _UPPER, v & _UPPER) & _UPPER
    return Vector(x.element, x.lanes, builder().bitcast(both.ir, x.ir.type))


@staged
def _result(op: str, x: Vector, y: Vector, out: Pointer) -> Vector:
    if op in _COMPARISONS:
        result = _COMPARISONS[op](_key(x), _key(y))
    elif op in _TESTS:
        result = _TESTS[op](x, _INFINITY_BITS[x.element])
    elif op in _EXTREMES:
        result = _EXTREMES[op](_key(x), _key(y)).select(x, y)
    elif x.element == out.memory.stored == "bfloat16":
        result = _in_pairs(_ARITHMETIC[op], x, y)
    else:
        result = _ARITHMETIC[op](x.to("float32"), y.to("float32"))
    return coerce(result, out.memory.stored, HALF_STEP)


def _among_first(mask: Vector, count: Operand) -> Operand:
    return bits_of(mask) & ((coerce(1, "int64") << minimum(count, HALF_STEP)) - 1)


@staged
def _is_unusual(op: str, x: Vector, y: Vector, result: Vector, count: Operand) -> Operand:
    """Whether any of the first `count` lanes is. An infinity that is only passed on is not."""
    if op in _TESTS:
        return coerce(False, "bool")
    if op not in _ARITHMETIC:
        mask = maximum(_magnitude(x), _magnitude(y)) > _INFINITY_BITS[x.element]
        if op in _EXTREMES:  # Libraries differ on which of 0 and -0 is greater.
            bits = _magnitude(x).element
            mask = mask | ((_key(x) == _key(y)) & (x.view(bits) != y.view(bits)))
        return _among_first(mask, count) != 0
    size, infinity = _magnitude(result), _INFINITY_BITS[result.element]
    lanes = Variable(bits_of(size >= infinity))
    with when(lanes.get() != 0):
        x_is_finite, y_is_finite = (_magnitude(a) < _INFINITY_BITS[a.element] for a in (x, y))
        is_new = (size == infinity) & x_is_finite & y_is_finite
        lanes.set(_among_first(is_new | (size > infinity), count))
    return lanes.get() != 0


@Kernel
def _apply(
    op: str, x: Pointer, y: Pointer, x_period: int, y_period: int, size: int, out: Pointer,
    skipped: Bytes, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share_blocks(size, HALF_STEP, part, parts)
    x_at, y_at, has_skipped = first % x_period, first % y_period, 0
    for at in range(first, stop, HALF_STEP):
        count = size - at
        prefetch(x + (x_at + _AHEAD), HALF_STEP)
        prefetch(y + (y_at + _AHEAD), HALF_STEP)
        a, b = load_upto(x + x_at, count, HALF_STEP), load_upto(y + y_at, count, HALF_STEP)
        result = _result(op, a, b, out)
        if _is_unusual(op, a, b, result, count):
            skipped[at // HALF_STEP] = has_skipped = 1
        else:
            store_upto(out + at, result, count)
        x_at += HALF_STEP if x_at + HALF_STEP < x_period else HALF_STEP - x_period
        y_at += HALF_STEP if y_at + HALF_STEP < y_period else HALF_STEP - y_period
    return has_skipped


@staged
def _entries(table: Pointer, keys: Pointer) -> Vector:
    """By plain loads, as gather instructions are no quicker and have no 16-bit form."""
    found = coerce(0, "uint16", HALF_STEP).ir
    for lane in range(HALF_STEP):
        found = builder().insert_element(found, table[keys[lane]].ir, ir.IntType(32)(lane))
    return Vector("uint16", HALF_STEP, found)


@staged
def _has_unusual(entries: Vector, count: Operand) -> Operand:
    return _among_first(entries == UNUSUAL_HALF, count) != 0


@Kernel
def _look_up(
    table: Pointer, x: Pointer, size: int, out: Pointer, skipped: Bytes, part: int, parts: int
) -> int:
    first, stop = share_blocks(size, HALF_STEP, part, parts)
    last_keys, has_skipped = local_array(x, HALF_STEP), 0
    for at in range(first, stop, HALF_STEP):
        keys, count = x + at, size - at
        if count < HALF_STEP:
            store(last_keys, load_upto(keys, count, HALF_STEP))
            keys = last_keys
        result = _entries(table, keys)
        if _has_unusual(result, count):
            skipped[at // HALF_STEP] = has_skipped = 1
        else:
            store_upto(out + at, result, count)
    return has_skipped
