"""NumPy's elementwise functions that are not ufuncs, such as `round`, `real` and `nan_to_num`."""

from typing import Any

import numpy as np

from ragged._buffers.allocation import aligned, empty_like
from ragged._buffers.dtypes import FLOAT64, floating, is_float, require_real, wide_dtype
from ragged._buffers.inputs import as_int
from ragged._buffers.tracer import refuse_write
from ragged._core.operands import (
    concrete,
    in_dtype,
    into,
    is_abstract,
    is_traced,
    rewrap,
    unwrap,
    values_of,
)
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._numpy.creation.filling import zeros_like
from ragged._numpy.math.elementwise import apply_formula, apply_to_values, run
from ragged._primitives.formulas import choose, fuses, takes_halves
from ragged.kernels.interface import Array


@public(np.round, np.around, by_first=True)
def round(x: Operand[Kind], decimals: int = 0, out: Any = None) -> Kind:
    """The elements rounded, with ties to even, as in `numpy.round`."""
    a, _ = unwrap(x)
    if is_abstract(a) and is_float(a.dtype):  # NumPy's own steps.
        scale = 10.0 ** abs(as_int(decimals, "decimals"))
        scaled = run(np.rint, (a * scale if decimals >= 0 else a / scale,))
        return into(out, scaled / scale if decimals >= 0 else scaled * scale)  # type: ignore[no-any-return]
    options, values = _plain(decimals=decimals), values_of(a := concrete(a))
    if type(values) is np.ndarray and values.dtype.kind == "f" and values.ndim:
        rounded = np.round(values, **options, out=empty_like(values))  # Aligned, with no copy.
        return into(out, rewrap(a, rounded))  # type: ignore[no-any-return]
    return into(out, _of_library("round", a, **options))  # type: ignore[no-any-return]


@public(np.fix)
def fix(x: Operand[Kind], out: Any = None) -> Kind:
    """The elements rounded toward zero, as in `numpy.fix`."""
    return into(out, run(np.trunc, (x,)))  # type: ignore[no-any-return]


@public(np.real)
def real(x: Operand[Kind]) -> Kind:
    """The real parts, as in `numpy.real`."""
    a, _ = unwrap(x)
    return _of_library("real", a) if a.dtype.kind == "c" else a  # type: ignore[no-any-return]


@public(np.imag)
def imag(x: Operand[Kind]) -> Kind:
    """The imaginary parts, as in `numpy.imag`."""
    a, _ = unwrap(x)
    if is_abstract(a) and a.dtype.kind != "c":
        return run(np.less, (a, a)).astype(a.dtype)  # type: ignore[no-any-return]
    if a.dtype.kind != "c" and a.ndim:
        return zeros_like(concrete(a))  # type: ignore[no-any-return]
    return _of_library("imag", a)  # type: ignore[no-any-return]


@public(np.angle)
def angle(z: Operand[Kind], deg: bool = False) -> Kind:
    """The angles of complex numbers, as in `numpy.angle`."""
    a, _ = unwrap(z)
    radians = run(np.arctan2, (imag(a), real(a)) if a.dtype.kind == "c" else (0, a))
    return radians * (180 / np.pi) if deg else radians  # type: ignore[no-any-return]


@public(np.iscomplex)
def iscomplex(x: Operand[Kind]) -> Kind:
    """Where the imaginary part is not zero, as in `numpy.iscomplex`."""
    a, _ = unwrap(x)
    if a.dtype.kind == "c":
        return run(np.not_equal, (imag(a), 0))  # type: ignore[no-any-return]
    return zeros_like(a, bool) if a.ndim and not is_traced(a) else run(np.less, (a, a))  # type: ignore[no-any-return]


@public(np.isreal)
def isreal(x: Operand[Kind]) -> Kind:
    """Where the imaginary part is zero, as in `numpy.isreal`."""
    return run(np.logical_not, (iscomplex(x),))  # type: ignore[no-any-return]


@public(np.isposinf)
def isposinf(x: Operand[Kind], out: Any = None) -> Kind:
    """Where the elements are +inf, as in `numpy.isposinf`."""
    require_real(unwrap(x)[0].dtype, "isposinf")
    return into(out, run(np.equal, (x, np.inf)))  # type: ignore[no-any-return]


@public(np.isneginf)
def isneginf(x: Operand[Kind], out: Any = None) -> Kind:
    """Where the elements are -inf, as in `numpy.isneginf`."""
    require_real(unwrap(x)[0].dtype, "isneginf")
    return into(out, run(np.equal, (x, -np.inf)))  # type: ignore[no-any-return]


@public(np.sinc)
def sinc(x: Operand[Kind]) -> Kind:
    """`sin(pi x) / (pi x)`, which is 1 at 0, as in `numpy.sinc`."""
    a, _ = unwrap(x)
    dtype = a.dtype if a.dtype.kind == "c" else floating(a.dtype)
    turn = run(np.multiply, (in_dtype(a, wide_dtype(dtype)), np.pi))
    limit = 0.01 if np.finfo(turn.dtype).dtype == FLOAT64 else 0.25
    return apply_formula(_sinc, turn, run(np.sin, (turn,)), limit, dtype=dtype)  # type: ignore[no-any-return]


def _sinc(turn: Array, sine: Array, limit: float) -> Array:
    """Near 0 the quotient's derivative is a difference of huge terms, so a series stands in."""
    is_small = abs(turn) < limit
    small, large = choose(is_small, turn, 0), choose(is_small, 1, turn)
    square = small * small
    return choose(is_small, 1 - square / 6 * (1 - square / 20 * (1 - square / 42)), sine / large)


@public(np.nan_to_num, by_first=True)
def nan_to_num(
    x: Operand[Kind], copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Kind:
    """Finite numbers in place of NaN and the infinities, as in `numpy.nan_to_num`."""
    a, _ = unwrap(x)
    options = _plain(nan=nan, posinf=posinf, neginf=neginf)
    if is_traced(a) and not copy:
        refuse_write()
    is_fused = fuses(values_of(a)) and not any(map(np.ndim, options.values()))
    if not is_float(a.dtype) or (a.dtype.kind == "f" and not (is_traced(a) or is_fused)):
        return _of_library("nan_to_num", a, copy=copy, **options)  # type: ignore[no-any-return]
    # NumPy leaves bfloat16 as it is, has no gradients, and takes several passes.
    largest = np.nextafter(a.dtype.type(np.inf), a.dtype.type(0))
    given = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    nan, high, low = (a.dtype.type(n.item() if is_traced(n) else n) for n in given)
    with np.errstate(invalid="ignore"):
        result = apply_formula(_finite, a, nan, high, low, dtype=a.dtype)
    return into(None if copy else a, result)  # type: ignore[no-any-return]


@takes_halves
def _finite(x: Array, nan: Any, high: Any, low: Any) -> Array:
    return choose(abs(x) < np.inf, x, choose(x > 0, high, choose(x < 0, low, nan)))


def _plain(**options: Any) -> dict[str, Any]:
    return {key: a.item() if is_traced(a) else a for key, a in options.items()}


def _of_library(name: str, x: Any, **options: Any) -> Any:
    """By the function of that name in the library of the values. Its gradient is 0."""

    def call(xp: Any, a: Array) -> Array:
        result = getattr(xp, name)(a, **options)
        return result if result is a or result.base is not None else aligned(result)

    return apply_to_values(call, concrete(x))
