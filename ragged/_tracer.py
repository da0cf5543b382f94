"""What a function is given in place of a dense array while it is being differentiated.

A traced RaggedArray is an ordinary one whose `values` is a Tracer, so no shape logic needs a rule.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

import ragged
from ragged._methods import ArrayMethods, spread
from ragged.kernels.interface import Array


class Tracer(ArrayMethods):
    """A float array, the `Trace` that follows it, and that trace's record of it."""

    __slots__ = ("_is_scalar", "_is_weak", "_link", "_trace", "_value")

    def __init__(self, value: Array, trace: Any, link: Any, is_scalar: bool) -> None:
        self._value, self._trace, self._link = value, trace, link
        self._is_scalar = is_scalar  # Whether NumPy would have a scalar here, and no array.
        self._is_weak = False  # Whether it stands for a Python float, which promotes nothing.

    def __getattr__(self, name: str) -> Any:
        if name in _DESCRIBING:
            return getattr(self._value, name)
        if name in _WRITING:
            return refuse_write
        if name in _LEAVING:
            return _refuse_leaving
        raise AttributeError(f"a traced array has no attribute {name!r} with a gradient rule")

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._value.shape
        return shape

    @property
    def dtype(self) -> Any:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def detach(self) -> Array:
        """A plain copy, through which no gradient flows. A view would let residuals be changed."""
        with ragged._devices.entered(self._value):
            return self._value.copy()

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        if order != "C":
            raise NotImplementedError(f"reshape has no gradient rule in order {order!r}")
        return ragged._dense.reshape(self, shape=spread(shape))[0]

    def transpose(self, *axes: Any) -> Any:
        order = range(self.ndim)[::-1] if axes in ((), (None,)) else spread(axes)
        return ragged._dense.transpose(self, order=tuple(order))[0]

    def swapaxes(self, a: int, b: int) -> Any:
        return self.transpose(ragged._shape.swapped_order(self.ndim, a, b))

    def squeeze(self, axis: Any = None) -> Any:
        return self.reshape(self._value.squeeze(axis).shape)

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
        dtype = ragged._dtypes.check_dtype(dtype)
        if not copy and dtype == self.dtype and order == "K":
            return self
        return ragged._dense.convert(self, dtype=dtype, order=order)[0]

    def copy(self, order: str = "C") -> Any:
        return self.astype(self.dtype, order)

    def flatten(self) -> Any:
        return self.reshape(-1)

    def conjugate(self) -> Any:
        return self.conj()

    def dot(self, other: Any) -> Any:
        return np.dot(self, other)

    def repeat(self, repeats: Any, axis: int | None = None) -> Any:
        return np.repeat(self, repeats, axis)

    def diagonal(self, *args: Any, **options: Any) -> Any:
        return np.diagonal(self, *args, **options)

    def trace(self, *args: Any, **options: Any) -> Any:
        return np.trace(self, *args, **options)

    def _operate(self, ufunc: np.ufunc, a: Any, b: Any, outs: tuple[Any, ...] = ()) -> Any:
        # NumPy's scalars cannot be written to, so `total += x` only gives the name a new value.
        result = super()._operate(ufunc, a, b, () if self._is_scalar else outs)
        if type(result) is Tracer:
            result._is_weak = is_weak(a) and is_weak(b)
        return result

    def __neg__(self) -> Any:
        return self._as_weak(np.negative(self))

    def __pos__(self) -> Any:
        return self._as_weak(np.positive(self))

    def __abs__(self) -> Any:
        return self._as_weak(np.absolute(self))

    def _as_weak(self, result: Any) -> Any:
        result._is_weak = self._is_weak
        return result

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return ragged._dense.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        refuse_write()

    def __bool__(self) -> bool:
        return bool(self._value)

    def __repr__(self) -> str:
        return f"Traced({self._value!r})"

    def __format__(self, spec: str) -> str:
        return format(self._value, spec)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()


def refuse_write(*args: Any, **options: Any) -> NoReturn:
    raise TypeError(
        "an in-place write that involves a traced array would lose its gradient; make a new array "
        "instead, as with x = x + y, where or concatenate"
    )


def _refuse_leaving(*args: Any, **options: Any) -> NoReturn:
    raise TypeError(
        "a traced array cannot become a plain array or a number, or be written into one, as its "
        "gradient would be lost; join traced arrays with stack or concatenate, or stop the "
        "gradient with ragged.detach"
    )


_DESCRIBING = frozenset({"device", "flags", "itemsize", "nbytes", "nonzero", "size", "strides"})
_WRITING = frozenset({"fill", "partition", "put", "resize", "sort"})
_LEAVING = frozenset({"get", "item", "tobytes", "tofile", "tolist", "view"})
for _name in ("array", "complex", "dlpack", "dlpack_device", "float", "int", "reduce_ex"):
    setattr(Tracer, f"__{_name}__", _refuse_leaving)


def untraced(a: Any) -> Any:
    """The array behind a Tracer, for a use that no gradient can follow. Anything else stays."""
    return a._value if type(a) is Tracer else a


def is_weak(a: Any) -> bool:
    return type(a) in (bool, int, float) or (type(a) is Tracer and a._is_weak)
