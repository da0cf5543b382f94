"""Torch tensors and JAX arrays as values. `ragged.interop` has a Bridge for each.

Outside a public call such an array holds the framework's own values and offsets. At the boundary
each becomes a Tracer, whose operations the bridge hands to the framework, and results turn back.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._autodiff.traces import Trace
from ragged._buffers.boundary import DECLARATIONS, bridged
from ragged._buffers.devices import device_guard, is_dense, move
from ragged._buffers.dtypes import INT64, DType, check_dtype, is_float
from ragged._buffers.tracer import Tracer, WriteRefused, refuse_leaving
from ragged._core.array import RaggedArray
from ragged._core.dim import ANY_LENGTH, Dim
from ragged._core.operands import cast
from ragged._numpy.math.elementwise import apply_operator
from ragged._numpy.math.matmul import matmul
from ragged._primitives import dense as _dense
from ragged._primitives.base import Primitive
from ragged._primitives.operation import Operation, as_array
from ragged.interop._bridge.crossing import Crossing
from ragged.kernels.interface import Array


class _Flags(NamedTuple):
    c_contiguous: bool = True


class Sketch:
    """What shape logic may know of a framework's array. Kernels see to its real strides."""

    __slots__ = ("dtype", "shape")
    flags = _Flags()

    def __init__(self, shape: Sequence[Any], dtype: DType) -> None:
        self.shape, self.dtype = tuple(shape), dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def strides(self) -> tuple[Any, ...]:
        return tuple(self.itemsize * math.prod(self.shape[n + 1 :]) for n in range(self.ndim))


class _Checked(NamedTuple):
    """What came of checking an array of offsets or lengths."""

    scope: Any
    total: Any
    offsets: Callable[[], Any] | None  # None if the array is itself the result of a check.


class Bridge(Trace):
    """A Tracer's link is the framework's array, and its value an empty one on the same device."""

    name: str

    @abstractmethod
    def owns(self, a: Any) -> bool:
        """Whether `a` is one of the framework's arrays."""

    @abstractmethod
    def describe(self, a: Any) -> tuple[DType, str]:
        """Its dtype and device, by our names."""

    @abstractmethod
    def is_abstract(self, a: Any) -> bool:
        """Whether it stands for values to come, as under a compiler."""

    @abstractmethod
    def is_followed(self, link: Any) -> bool:
        """Whether the framework may be taking a derivative through its array."""

    @abstractmethod
    def view(self, a: Any) -> Array:
        """Its memory as a NumPy or CuPy array."""

    @abstractmethod
    def adopt(self, a: Array, copy: bool | None = None) -> Any:
        """Undo `view`. By default that copies only what the framework cannot take as it is."""

    @abstractmethod
    def stop_gradient(self, a: Any) -> Any: ...

    @abstractmethod
    def run_primitive(self, operation: Primitive, inputs: Sequence[Any], options: Any) -> Any:
        """Its results as Tracers, from Tracers, plain arrays and Nones."""

    @abstractmethod
    def run_dense(self, kind: str, operands: list[Any], **options: Any) -> Any:
        """One of the operations of `_primitives/dense.py`, by the framework's own."""

    @abstractmethod
    def operate(self, name: str, *operands: Any) -> Any:
        """The operator of a ufunc's name, on the framework's own arrays and on numbers."""

    @abstractmethod
    def notes_on(self, a: Any) -> dict[Any, Any]:
        """A dict that lives as long as the framework's array."""

    @abstractmethod
    def scope_of(self, a: Any) -> Any:
        """What is computed from `a` may be used again for as long as this stays equal."""

    @abstractmethod
    def keep(self, check: Tracer) -> None:
        """Have the compiler run a check of offsets, though nothing reads its result."""

    def reference_to(self, a: Any) -> Callable[[], Any]:
        """For `notes_on`. It may come to give None."""
        return lambda: a

    def checked_dim(
        self, given: Tracer, total: Any, to_offsets: Callable[[Tracer], Tracer] | None = None
    ) -> Dim:
        """An abstract Dim, from offsets or from what `to_offsets` turns into them.

        A graph checks each array once. The Dims that come of it share that check's result, and so
        are known to be equal.
        """
        notes, scope = self.notes_on(given._link), self.scope_of(given._link)
        offsets = None
        if (known := notes.get(to_offsets)) and known.scope == scope and known.total == total:
            offsets = given._link if known.offsets is None else known.offsets()
        if offsets is None:
            unchecked = cast(given, INT64) if to_offsets is None else to_offsets(given)
            (checked,) = _primitives.valid_offsets(unchecked, None, rows=total, longest=ANY_LENGTH)
            offsets = checked._link
            notes[to_offsets] = _Checked(scope, total, self.reference_to(offsets))
            self.notes_on(offsets)[None] = _Checked(self.scope_of(offsets), total, None)
        return Dim._abstract(self.traced(offsets, INT64), total)

    def values_of(self, x: RaggedArray) -> Any:
        """The values of `x`, for a use that a gradient should follow."""
        return x._values

    def unary(self, name: str, x: RaggedArray) -> Any:
        """An operator of RaggedArray that has one operand."""
        return x._holding(self.operate(name, self.values_of(x)))

    def operator(self, name: str, a: Any, b: Any, in_place: bool) -> Any:
        """An operator of RaggedArray. By default `+=` and its like make a new array."""
        if name in ("matmul", "divmod"):
            return matmul(a, b) if name == "matmul" else _by_name(name, a, b)
        if type(b) in (int, float):
            return a._holding(self.operate(name, self.values_of(a), b))
        if type(a) in (int, float):
            return b._holding(self.operate(name, a, self.values_of(b)))
        if self.line_up(a, b):
            return a._holding(self.operate(name, self.values_of(a), self.values_of(b)))
        return _by_name(name, a, b)

    def call_quickly(self, number: int, args: Any, options: Any) -> RaggedArray | None:
        """A plain ufunc of arrays that line up, which needs no crossing; else None."""
        ufunc, x = DECLARATIONS[number].ufunc, args[0] if args else None
        if ufunc is None or options or ufunc.nout != 1 or len(args) != ufunc.nin:
            return None
        if type(x) is not RaggedArray or not self.owns(x._values):
            return None
        if not all(type(a) in (int, float) or self.line_up(x, a) for a in args[1:]):
            return None
        operands = [self.values_of(a) if type(a) is RaggedArray else a for a in args]
        return x._holding(self.run_dense("elementwise", operands, ufunc=ufunc, function=ufunc))

    def line_up(self, a: Any, b: Any) -> bool:
        """A quick test that two operands are the framework's, of one shape and on one device."""
        return type(a) is type(b) and a._segments is b._segments and a._shape is b._shape

    def copied(self, a: Any) -> Any:
        return self.operand(self.traced(a).copy())

    def mark_rows(self, values: Any) -> None:
        """Tell the framework's compiler that the row total varies from batch to batch."""

    def shareable(self, offsets: Any) -> Any:
        """Offsets that a caller cannot spoil."""
        return offsets

    def device_of(self, a: Any) -> str:
        return self.describe(a)[1]

    def is_contiguous(self, a: Any) -> bool:
        return True

    def place_of(self, a: Any) -> str:
        """Arrays of one place may share a Dim's offsets."""
        return f"{self.name} {self.device_of(a)}"

    def adopt_offsets(self, dim: Dim, inner: Array, values: Any) -> Any:
        """A copy that may be cached, for the framework's `values`, which `inner` stands for."""
        with device_guard(inner):
            return self.result(dim._beside(inner).offsets.copy(), [values])

    def await_offsets(self, offsets: Any) -> None:
        """Make cached offsets ready for the current stream."""

    def result(self, a: Any, arguments: Sequence[Any]) -> Any:
        """`operand`, for what a call gives back. It belongs with the framework's `arguments`."""
        return self.operand(a)

    def write(self, refusal: WriteRefused, function: Any, args: Any, options: Any) -> Any:
        """A call that writes in place."""
        raise TypeError(f"{self.name} arrays cannot be written to; use where, or concatenate")

    def call(self, number: int, args: Any, options: Any) -> Any:
        """A public function, on arguments of which some are the framework's."""
        crossing, function = Crossing(self, self.traced), DECLARATIONS[number].function
        try:
            return crossing.run(function, args, options)
        except (IndexError, TypeError, ValueError) as error:
            # Nothing has been written. With the lengths, the call may work or fail more clearly.
            if not crossing.read_lengths():
                if not isinstance(error, WriteRefused):
                    raise
                return self.write(error, function, args, options)
        return Bridge.call(self, number, args, options)

    def traced(self, a: Any, dtype: DType | None = None) -> Tracer:
        """`dtype` is the one that kernels are to see, if the framework can only hold a narrower."""
        held, device = self.describe(a)
        dtype = held if dtype is None else dtype
        tracer = Tracer(_nothing(dtype, device), self, a, False)
        tracer._outline = Sketch(a.shape, dtype)
        return tracer

    def apply(self, operation: Operation, inputs: Sequence[Any], options: Any) -> list[Any]:
        for a in inputs:
            self._check_is_mine(a)
        if isinstance(operation, Primitive):
            return list(self.run_primitive(operation, inputs, options))
        kind = _dense.KINDS[operation]
        results = self.run_dense(kind, list(map(self.operand, inputs)), **options)
        results = results if isinstance(results, tuple) else [results]
        return [self.traced(a, self.full_dtype(a, inputs, options)) for a in results]

    def full_dtype(self, result: Any, inputs: Sequence[Any], options: Any) -> DType | None:
        return None

    def operand(self, a: Any) -> Any:
        if type(a) is Tracer:
            return a._link
        a = as_array(a)
        return self.adopt(a) if is_dense(a) else a

    def _check_is_mine(self, a: Any) -> None:
        if type(a) is Tracer and a._trace is not self:
            raise TypeError(f"{self.name} arrays cannot meet those of another kind of autodiff")

    def constant(self, a: Tracer) -> Any:
        """A plain view; or, if there are no values yet, a Tracer that no gradient follows."""
        if self.is_abstract(a._link):
            return self.detached(a)
        with device_guard(a):
            return self.view(a._link).astype(a.dtype, copy=False)

    def detached(self, a: Tracer) -> Any:
        return self.traced(self.stop_gradient(a._link), a.dtype)

    def released(self, a: Tracer) -> Array:
        return self.concrete(a)

    def unfollowed(self, a: Tracer) -> Array:
        if is_float(a.dtype) and self.is_followed(a._link):
            refuse_leaving()
        return self.concrete(a)

    def follow(self, *unused: Any) -> list[Any]:
        raise AssertionError("the framework follows derivatives, and `apply` never asks")


@bridged
def _by_name(name: str, a: Any, b: Any) -> Any:
    return apply_operator(getattr(np, name), a, b)


@functools.cache
def _nothing(dtype: DType, device: str) -> Array:
    return move(np.empty(0, check_dtype(dtype)), device)
