"""The methods by which a Tracer stands in for a dense array."""

from typing import Any

import numpy as np

from ragged._buffers.devices import device_of
from ragged._buffers.dtypes import check_dtype
from ragged._buffers.tracer import Tracer, is_weak
from ragged._core.shape import swapped_order, unpack_varargs
from ragged._numpy.math.elementwise import apply_operator, run
from ragged._numpy.methods.ndarray import NdarrayMethods
from ragged._numpy.methods.operators import Operators
from ragged._primitives import dense as _dense


class TracerMethods(Operators, NdarrayMethods):
    @property
    def T(self: Any) -> Any:
        return self.transpose()

    def reshape(self: Any, *shape: Any, order: str = "C") -> Any:
        if order != "C":
            raise NotImplementedError(f"reshape has no gradient rule in order {order!r}")
        return _dense.reshape(self, shape=unpack_varargs(shape))[0]

    def transpose(self: Any, *axes: Any) -> Any:
        order = range(self.ndim)[::-1] if axes in ((), (None,)) else unpack_varargs(axes)
        return _dense.transpose(self, order=tuple(order))[0]

    def swapaxes(self: Any, a: int, b: int) -> Any:
        return self.transpose(swapped_order(self.ndim, a, b))

    def squeeze(self: Any, axis: Any = None) -> Any:
        return self.reshape(np.broadcast_to(False, self.shape).squeeze(axis).shape)

    def astype(self: Any, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
        dtype = check_dtype(dtype)
        if not copy and dtype == self.dtype and order == "K":
            return self
        return _dense.convert(self, dtype=dtype, order=order)[0]

    def copy(self: Any, order: str = "C") -> Any:
        return self.astype(self.dtype, order)

    def flatten(self: Any) -> Any:
        return self.reshape(-1)

    def _operate(self: Any, name: str, a: Any, b: Any, outs: tuple[Any, ...] = ()) -> Any:
        # NumPy's scalars cannot be written to, so `total += x` only gives the name a new value.
        result = apply_operator(getattr(np, name), a, b, () if self._is_scalar else outs)
        if type(result) is Tracer:
            result._is_weak = is_weak(a) and is_weak(b)
        return result

    def _apply(self: Any, name: str) -> Any:
        result = run(getattr(np, name), (self,))
        if type(result) is Tracer:
            result._is_weak = self._is_weak
        return result

    def __getitem__(self: Any, key: Any) -> Any:
        return _dense.getitem(self, key)

    def _move(self: Any, device: str, non_blocking: bool) -> Any:
        options = {"device": device, "non_blocking": non_blocking and device != "cpu"}
        return _dense.transfer(self, source=device_of(self), **options)[0]
