"""NumPy's ufuncs as functions that take ragged arrays, dense arrays and scalars."""

from collections.abc import Callable
from typing import Any, Protocol, overload

import numpy as np

from ragged._core.array import RaggedArray
from ragged._core.public import public
from ragged._numpy.math.elementwise import apply_ufunc


class Ufunc(Protocol):
    """Tells type checkers that a ragged operand makes the result ragged."""

    @overload
    def __call__(self, a: RaggedArray, /, *others: Any, **options: Any) -> RaggedArray: ...
    @overload
    def __call__(self, a: Any, b: RaggedArray, /, *others: Any, **options: Any) -> RaggedArray: ...
    @overload
    def __call__(self, *operands: Any, **options: Any) -> Any: ...


def _elementwise(ufunc: np.ufunc) -> Ufunc:
    def function(*operands: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, *operands, **options)

    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = (
        f"`numpy.{ufunc.__name__}`, on the device of its operands. "
        "It takes `out=`, `dtype=` and `casting=`."
    )
    return public(ufunc=ufunc)(function)


absolute = abs = _elementwise(np.absolute)
add = _elementwise(np.add)
arccos = _elementwise(np.arccos)
arccosh = _elementwise(np.arccosh)
arcsin = _elementwise(np.arcsin)
arcsinh = _elementwise(np.arcsinh)
arctan = _elementwise(np.arctan)
arctan2 = _elementwise(np.arctan2)
arctanh = _elementwise(np.arctanh)
bitwise_and = _elementwise(np.bitwise_and)
bitwise_or = _elementwise(np.bitwise_or)
bitwise_xor = _elementwise(np.bitwise_xor)
cbrt = _elementwise(np.cbrt)
ceil = _elementwise(np.ceil)
conjugate = conj = _elementwise(np.conjugate)
copysign = _elementwise(np.copysign)
cos = _elementwise(np.cos)
cosh = _elementwise(np.cosh)
deg2rad = _elementwise(np.deg2rad)
degrees = _elementwise(np.degrees)
divide = true_divide = _elementwise(np.divide)
divmod: Callable[..., Any] = _elementwise(np.divmod)
equal = _elementwise(np.equal)
exp = _elementwise(np.exp)
exp2 = _elementwise(np.exp2)
expm1 = _elementwise(np.expm1)
fabs = _elementwise(np.fabs)
float_power = _elementwise(np.float_power)
floor = _elementwise(np.floor)
floor_divide = _elementwise(np.floor_divide)
fmax = _elementwise(np.fmax)
fmin = _elementwise(np.fmin)
fmod = _elementwise(np.fmod)
frexp: Callable[..., Any] = _elementwise(np.frexp)
gcd = _elementwise(np.gcd)
greater = _elementwise(np.greater)
greater_equal = _elementwise(np.greater_equal)
heaviside = _elementwise(np.heaviside)
hypot = _elementwise(np.hypot)
invert = _elementwise(np.invert)
isfinite = _elementwise(np.isfinite)
isinf = _elementwise(np.isinf)
isnan = _elementwise(np.isnan)
lcm = _elementwise(np.lcm)
ldexp = _elementwise(np.ldexp)
left_shift = _elementwise(np.left_shift)
less = _elementwise(np.less)
less_equal = _elementwise(np.less_equal)
log = _elementwise(np.log)
log10 = _elementwise(np.log10)
log1p = _elementwise(np.log1p)
log2 = _elementwise(np.log2)
logaddexp = _elementwise(np.logaddexp)
logaddexp2 = _elementwise(np.logaddexp2)
logical_and = _elementwise(np.logical_and)
logical_not = _elementwise(np.logical_not)
logical_or = _elementwise(np.logical_or)
logical_xor = _elementwise(np.logical_xor)
maximum = _elementwise(np.maximum)
minimum = _elementwise(np.minimum)
modf: Callable[..., Any] = _elementwise(np.modf)
multiply = _elementwise(np.multiply)
negative = _elementwise(np.negative)
nextafter = _elementwise(np.nextafter)
not_equal = _elementwise(np.not_equal)
positive = _elementwise(np.positive)
power = _elementwise(np.power)
rad2deg = _elementwise(np.rad2deg)
radians = _elementwise(np.radians)
reciprocal = _elementwise(np.reciprocal)
remainder = mod = _elementwise(np.remainder)
right_shift = _elementwise(np.right_shift)
rint = _elementwise(np.rint)
sign = _elementwise(np.sign)
signbit = _elementwise(np.signbit)
sin = _elementwise(np.sin)
sinh = _elementwise(np.sinh)
sqrt = _elementwise(np.sqrt)
square = _elementwise(np.square)
subtract = _elementwise(np.subtract)
tan = _elementwise(np.tan)
tanh = _elementwise(np.tanh)
trunc = _elementwise(np.trunc)
