"""The operators of RaggedArray and Tracer, and the hooks by which NumPy and CuPy reach them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ragged._buffers.allocation import call_ufunc, result_dtypes
from ragged._buffers.boundary import bridged
from ragged._buffers.halves import LEAST_SIZE
from ragged._core.array import RaggedArray
from ragged._numpy.dispatch import dispatch, dispatch_ufunc_method
from ragged._numpy.inspection import array_namespace
from ragged._numpy.math.elementwise import apply_ufunc
from ragged._numpy.math.reductions import count_nonzero
from ragged.kernels.host_memory import allocate

_POWERS = {2: np.square, 0.5: np.sqrt}  # NumPy's own `**` takes these, which are quicker.

# Ufuncs go by name, which `torch.compile` can follow. On the CPU the commonest operands need no
# bridge and no lining up, and take a short cut: the general way takes longer than small work.


def _unary(name: str) -> Callable[[Any], RaggedArray]:
    def method(self: Any) -> Any:
        if type(self) is RaggedArray and type(a := self._values) is np.ndarray:
            return self._holding(call_ufunc(getattr(np, name), a))
        return self._apply(name)

    return method


def _binary(name: str, *, reflected: bool = False) -> Callable[[Any, Any], RaggedArray]:
    has_short_cut = name not in ("divmod", "matmul")
    is_power = name == "power" and not reflected

    def method(self: Any, other: Any) -> Any:
        ours = type(self)
        kind: Any = type(other)
        if has_short_cut and ours is RaggedArray and type(a := self._values) is np.ndarray:
            b = other if kind is int or kind is float else None
            if kind is ours and other._shape is self._shape and type(other._values) is np.ndarray:
                b, kind = other._values, other._values.dtype
            if b is not None and a.flags.c_contiguous:
                ufunc = getattr(np, name)
                if a.size >= LEAST_SIZE and 2 in (a.itemsize, getattr(b, "itemsize", 0)):
                    out = call_ufunc(ufunc, b, a) if reflected else call_ufunc(ufunc, a, b)
                elif is_power and type(b) is kind and b in _POWERS and a.dtype.char in "fd":
                    out = _POWERS[b](a, allocate(a.shape, a.dtype))
                elif reflected:
                    out = ufunc(b, a, allocate(a.shape, result_dtypes(ufunc, kind, a.dtype)[0]))
                else:
                    out = ufunc(a, b, allocate(a.shape, result_dtypes(ufunc, a.dtype, kind)[0]))
                return self._holding(out)
        return self._operate(name, other, self) if reflected else self._operate(name, self, other)

    return method


def _operators(name: str) -> tuple[Callable[[Any, Any], RaggedArray], ...]:
    """An operator's plain, reflected and in-place methods."""
    return (
        _binary(name),
        _binary(name, reflected=True),
        lambda self, other: self._operate(name, self, other, (self,)),
    )


class Operators:
    """The class must have `_apply` and `_operate`, which run a ufunc of one or two operands."""

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __matmul__: Callable[..., Any]  # The product of two ragged arrays may be dense.
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __divmod__: Any = _binary("divmod")
    __rdivmod__: Any = _binary("divmod", reflected=True)
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("absolute"), _unary("invert")

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return array_namespace(api_version)

    @bridged
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__":
            return dispatch_ufunc_method(ufunc, method, operands, options)
        return apply_ufunc(ufunc, *operands, **options)

    @bridged
    def __cupy_override_elementwise_kernel__(self, ufunc: Any, *args: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, *args, **options)

    def __cupy_override_reduction_kernel__(self, kernel: Any, axis: Any, *unused: Any) -> Any:
        if kernel.name != "cupy_count_nonzero":
            raise TypeError(
                f"{kernel.name} takes no ragged or traced arrays; "
                "call NumPy's function or ragged's, which run on the GPU too"
            )
        return count_nonzero(self, axis)

    @bridged
    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        return dispatch(function, args, options)
