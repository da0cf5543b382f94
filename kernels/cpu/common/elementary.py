"""Elementary functions of vectors, each within a few ulp of float32 or of float64."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .codegen import Vector, coerce
from .staging import staged
from .target import FUSES_MULTIPLY_ADD
from .vectors import fma, maximum, minimum, where


class _Precision(NamedTuple):
    integer: str
    mantissa_bits: int
    exponent_bias: int
    ln2_parts: Sequence[float]
    """Their sum is ln 2. The first of two has so few bits that its multiples are exact."""
    exp_series: Sequence[float]
    """(exp(r) - 1) / r for |r| <= ln(2) / 2, lowest power first."""
    expm1_terms: int
    atanh_terms: int
    sine_terms: int
    tail_center: float
    tail_series: Sequence[float]
    """A Chebyshev fit of `(a + c) * exp(a**2 / 2) * tail(a)` in `a / (a + c) - 1/2`, where c is
    `tail_center`, from 0 to where the normal distribution's tail underflows."""


_PRECISIONS = {
    "float32": _Precision(
        integer="int32",
        mantissa_bits=23,
        exponent_bias=127,
        # By luck, ln 2 is within 2e-9 of a float32.
        ln2_parts=[math.log(2)] if FUSES_MULTIPLY_ADD else (0.693359375, -2.12194440e-4),
        # A minimax fit, to a relative error of 9.2e-8.
        exp_series=(0.999999707, 0.499991492, 0.166676366, 0.041897976, 0.00829030623),
        expm1_terms=7,
        atanh_terms=5,
        sine_terms=7,
        tail_center=3.0,
        tail_series=(
            0.729083667, -1.01866378, 0.920077654, -0.37810373, -0.16771219, 0.222533173,
            0.0699050298, -0.120621662, -0.0758762434,
        ),
    ),
    "float64": _Precision(
        integer="int64",
        mantissa_bits=52,
        exponent_bias=1023,
        ln2_parts=(6.93147180369123816490e-1, 1.90821492927058770002e-10),
        exp_series=[1 / math.factorial(power) for power in range(1, 14)],
        expm1_terms=13,
        atanh_terms=11,
        sine_terms=11,
        tail_center=5.0,
        tail_series=(
            0.769193049750063, -1.3307650057801137, 1.9812224638798976, -2.50826525337036,
            2.640325858727832, -2.2117964386095124, 1.3308842750554564, -0.38315222631909035,
            -0.2042545602687223, 0.27898831621182507, -0.060800883910346416, -0.10191425319907262,
            0.06832827604765777, 0.03261310297417929, -0.04538969964089296, -0.011054578897861347,
            0.02847903019959388, 0.005722444198157128, -0.017512814070807292,
            -0.005562012496092422, 0.008060553581761224, 0.004704509131645049,
        ),
    ),
}  # fmt: skip


def _horner(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = coerce(coefficients[-1], x.element, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Even and odd powers go apart: two short chains of dependent steps beat one long one."""
    square = x * x
    return fma(_horner(square, coefficients[1::2]), x, _horner(square, coefficients[::2]))


def _split_exponent(x: Vector) -> tuple[Vector, Vector]:
    """r and a power of two, such that exp(x) = power * exp(r) and |r| <= ln(2) / 2."""
    precision = _PRECISIONS[x.element]
    x = maximum(-precision.exponent_bias * math.log(2), x)  # Here `power` is all zero bits.
    # exp(x) = 2**n * exp(r). A float as large as `rounder` has no bits for a fraction, so the sum
    # rounds x / ln 2 to n, and its lowest bits are the exponent field of 2**n.
    rounder = 1.5 * 2.0**precision.mantissa_bits + precision.exponent_bias
    shifted = fma(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = x
    for part in precision.ln2_parts:
        r = fma(n, -part, r)
    return r, (shifted.view(precision.integer) << precision.mantissa_bits).view(x.element)


@staged
def exp(x: Vector, short_chains: bool = False) -> Vector:
    """exp(x) for x <= 0 or NaN. Results far into the subnormals are 0.

    `short_chains` takes more instructions and registers, and suits a loop that waits on latency.
    """
    precision = _PRECISIONS[x.element]
    r, power = _split_exponent(x)
    if short_chains:
        return fma(_polynomial(r, precision.exp_series), r * power, power)
    return _horner(r, [1, *precision.exp_series]) * power


@staged
def tanh(x: Vector) -> Vector:
    """By exp(-2 |x|) - 1, taken without cancelling, so that the *relative* error is small."""
    r, power = _split_exponent(x.intrinsic("fabs") * -2)
    series = [1 / math.factorial(n + 1) for n in range(_PRECISIONS[x.element].expm1_terms)]
    less_one = fma(_horner(r, series), r * power, power - 1)
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


@staged
def log(x: Vector) -> Vector:
    """The logarithm of a sum of exponentials: x is 0, NaN, or positive, normal and finite."""
    precision = _PRECISIONS[x.element]
    # x = 2**n * m, with m from sqrt(1/2) to sqrt(2), and log(m) = 2 atanh((m - 1) / (m + 1)).
    field = (x * math.sqrt(2)).view(precision.integer) >> precision.mantissa_bits
    n = field - precision.exponent_bias
    m = (x.view(precision.integer) - (n << precision.mantissa_bits)).view(x.element)
    s = (m - 1) / (m + 1)
    series = [2 / (2 * term + 1) for term in range(precision.atanh_terms)]
    result = fma(n.to("int32").to(x.element), math.log(2), s * _polynomial(s * s, series))
    return where(x > 0, result, where(x == 0, -math.inf, x))


def _error_of_square(a: Vector, square: Vector) -> Vector:
    """What rounding took from `square`, which is `a * a`."""
    if FUSES_MULTIPLY_ADD:
        return fma(a, a, square * -1)
    precision = _PRECISIONS[a.element]
    # Dekker's product: `high` has so few bits that its square is exact.
    dropped = precision.mantissa_bits // 2 + 1
    high = (a.view(precision.integer) & -(1 << dropped)).view(a.element)
    return (high * high - square) + (a - high) * (a + high)


def _times_bell(a: Vector, factor: Vector) -> Vector:
    """`factor * exp(-a**2 / 2)`, for an `a` that `_within_bell` has limited."""
    precision = _PRECISIONS[a.element]
    # As in `_split_exponent`, but r is -2 times as large, which saves halving the square.
    square = a * a
    rounder = 1.5 * 2.0**precision.mantissa_bits + precision.exponent_bias
    shifted = fma(square, -0.5 / math.log(2), rounder)
    n, r = shifted - rounder, square
    for part in precision.ln2_parts:
        r = fma(n, 2 * part, r)
    r += _error_of_square(a, square)  # exp would magnify it.
    power = (shifted.view(precision.integer) << precision.mantissa_bits).view(a.element)
    series = [term * (-0.5) ** place for place, term in enumerate([1, *precision.exp_series])]
    return _polynomial(r, series) * (power * factor)


def _within_bell(a: Vector) -> Vector:
    """`a`, or else the point from which `_times_bell` is 0."""
    return minimum(math.sqrt(2 * math.log(2) * _PRECISIONS[a.element].exponent_bias), a)


def times_normal_tail(a: Vector) -> Vector:
    """a >= 0 times the chance that a standard normal exceeds it, with a small *relative* error."""
    precision, a = _PRECISIONS[a.element], _within_bell(a)
    ratio = a / (a + precision.tail_center)
    return _times_bell(a, ratio) * _polynomial(ratio - 0.5, precision.tail_series)


def times_normal_tail_slope(a: Vector) -> Vector:
    """The derivative of `times_normal_tail`."""
    precision, a = _PRECISIONS[a.element], _within_bell(a)
    reciprocal = 1 / (a + precision.tail_center)
    tail = _polynomial(fma(a, reciprocal, -0.5), precision.tail_series) * reciprocal
    return _times_bell(a, fma(a, -1 / math.sqrt(2 * math.pi), tail))


def logistic_tail(a: Vector) -> Vector:
    """1 / (1 + exp(a)) for a >= 0."""
    small = exp(a * -1, short_chains=True)
    return small / (small + 1)


def cos_and_sin(turns: Vector, element: str) -> tuple[Vector, Vector]:
    """Of an angle in float64 turns, as `element`. The error is a few ulp of 1, at any angle."""
    halves = (turns - turns.intrinsic("rint")) * 2
    # Half a turn changes only the signs. What is left is at most a quarter turn either way.
    nearest = halves.intrinsic("rint")
    r = (halves - nearest).to(element)
    sign = fma(nearest.to(element).intrinsic("fabs"), -2, 1)
    powers = range(2 * _PRECISIONS[element].sine_terms)
    series = [(-1) ** (power // 2) * math.pi**power / math.factorial(power) for power in powers]
    return _horner(r * r, series[::2]) * sign, _horner(r * r, series[1::2]) * (r * sign)
