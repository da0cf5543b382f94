"""The operators, methods and dispatch hooks that RaggedArray and Tracer have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ragged


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: ragged._elementwise.run(ufunc, (self,))


def _binary(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._operate(ufunc, self, other)


def _operators(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Any], ...]:
    """An operator's plain, reflected and in-place methods."""
    return (
        _binary(ufunc),
        lambda self, other: self._operate(ufunc, other, self),
        lambda self, other: self._operate(ufunc, self, other, (self,)),
    )


def _method(name: str) -> Callable[..., Any]:
    """A method with ndarray's positional order, rather than that of our own function."""

    def method(self: Any, *args: Any, **options: Any) -> Any:
        return ragged._protocols.call_like_numpy(name, self, *args, **options)

    method.__name__, method.__qualname__ = name, f"RaggedArray.{name}"
    method.__doc__ = f"`numpy.{name}` of this array. See also `ragged.{name}`, if there is one."
    return method


class ArrayMethods:
    __slots__ = ("__weakref__",)

    @property
    def real(self) -> Any:
        """The real parts."""
        return ragged._protocols.call_like_numpy("real", self)

    @property
    def imag(self) -> Any:
        """The imaginary parts."""
        return ragged._protocols.call_like_numpy("imag", self)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """`ragged.clip` of this array."""
        return ragged.clip(self, min, max, out)

    def _operate(self, ufunc: np.ufunc, a: Any, b: Any, outs: tuple[Any, ...] = ()) -> Any:
        return ragged._elementwise.apply_operator(ufunc, a, b, outs)

    sum, prod, mean, var, std = map(_method, ["sum", "prod", "mean", "var", "std"])
    min, max, argmin, argmax = map(_method, ["min", "max", "argmin", "argmax"])
    any, all, cumsum, cumprod = map(_method, ["any", "all", "cumsum", "cumprod"])
    argsort, ravel, round = map(_method, ["argsort", "ravel", "round"])
    squeeze, take = map(_method, ["squeeze", "take"])

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    conj = _unary(np.conjugate)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__":
            return ragged._protocols.dispatch_ufunc_method(ufunc, method, operands, options)
        return ragged._elementwise.apply_ufunc(ufunc, *operands, **options)

    def __cupy_override_elementwise_kernel__(self, ufunc: Any, *args: Any, **options: Any) -> Any:
        return ragged._elementwise.apply_ufunc(ufunc, *args, **options)

    def __cupy_override_reduction_kernel__(self, kernel: Any, axis: Any, *unused: Any) -> Any:
        # Reached by a function that was imported from CuPy before `_cupy_dispatch` wrapped it.
        if kernel.name != "cupy_count_nonzero":
            raise TypeError(f"{kernel.name} is not supported on ragged arrays")
        return ragged.count_nonzero(self, axis)

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        return ragged._protocols.dispatch(function, args, options)


def spread(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The numbers in `f(a, b)` or in `f((a, b))`."""
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list | range | np.ndarray):
        return tuple(arguments[0])
    return arguments
