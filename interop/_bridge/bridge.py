"""Torch tensors and JAX arrays as values. `ragged.interop` has a Bridge for each.

Outside a public call such an array holds the framework's own values and offsets. At the boundary
each becomes a Tracer, whose operations the bridge hands to the framework, and results turn back.
"""

import contextlib
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._autodiff.traces import Trace
from ragged._buffers.boundary import DECLARATIONS, bridged
from ragged._buffers.devices import device_guard, is_dense, move
from ragged._buffers.dtypes import INT64, DType, check_dtype, is_float
from ragged._buffers.tracer import Tracer, WriteRefused, refuse_abstract, refuse_leaving
from ragged._core.array import RaggedArray
from ragged._core.dim import ANY_LENGTH, Dim
from ragged._core.operands import cast
from ragged._numpy.math.elementwise import apply_operator
from ragged._numpy.math.matmul import matmul
from ragged._primitives.base import Primitive
from ragged._primitives.dense import KINDS
from ragged._primitives.operation import Operation, as_array
from ragged.interop._bridge.crossing import Crossing
from ragged.kernels.interface import Array


class ArraySpec:
    """The shape and dtype of a framework's array.

    Shape logic treats it as contiguous. Its real strides matter only once a kernel runs.
    """

    __slots__ = ("dtype", "shape")
    flags = SimpleNamespace(c_contiguous=True)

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
    """The cached result of checking an array of offsets or lengths."""

    scope: Any
    total: Any
    offsets: Callable[[], Any] | None  # None if the array is itself the result of a check.


class Bridge(Trace):
    """Runs our operations on one framework's arrays.

    The `_link` of one of its Tracers is the framework's array. The `_value` is an empty NumPy or
    CuPy array of the same dtype and device.
    """

    name: str
    is_writable = False  # Whether its arrays can be written to in place.
    dense_operations: Mapping[str, Any]  # The framework's own, by the names in `dense.KINDS`.
    operators: Mapping[str, Any]  # By their ufuncs' names. They take its arrays, and numbers.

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
    def is_followed(self, link: Any, /) -> bool:
        """Whether the framework may be taking a derivative through its array."""

    @abstractmethod
    def view(self, a: Any, /) -> Array:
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
    def notes_on(self, a: Any) -> dict[Any, Any]:
        """A dict that lives as long as the framework's array."""

    @abstractmethod
    def scope_of(self, a: Any) -> Any:
        """A key for results cached on `a`: they are stale once it changes."""

    @abstractmethod
    def keep(self, check: Tracer) -> None:
        """Have the compiler run a check of offsets, though nothing reads its result."""

    def reference_to(self, a: Any) -> Callable[[], Any]:
        """A reference to keep in `notes_on`. It may be a weak one, and later give None."""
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
        return x._holding(self.operators[name](self.values_of(x)))

    def operator(self, name: str, a: Any, b: Any, in_place: bool) -> Any:
        """An operator of RaggedArray. By default `+=` and its like make a new array."""
        if name in ("matmul", "divmod"):
            return matmul(a, b) if name == "matmul" else _apply_operator(name, a, b)
        if type(b) in (int, float):
            return a._holding(self.operators[name](self.values_of(a), b))
        if type(a) in (int, float):
            return b._holding(self.operators[name](a, self.values_of(b)))
        if self.same_layout(a, b):
            return a._holding(self.operators[name](self.values_of(a), self.values_of(b)))
        return _apply_operator(name, a, b)

    def try_fast_path(self, number: int, args: Any, options: Any) -> RaggedArray | None:
        """A plain ufunc of arrays that line up, which needs no crossing; else None."""
        ufunc, x = DECLARATIONS[number].ufunc, args[0] if args else None
        if ufunc is None or options or ufunc.nout != 1 or len(args) != ufunc.nin:
            return None
        if type(x) is not RaggedArray or not self.owns(x._values):
            return None
        if not all(type(a) in (int, float) or self.same_layout(x, a) for a in args[1:]):
            return None
        operands = [self.values_of(a) if type(a) is RaggedArray else a for a in args]
        return x._holding(self.dense_operations["elementwise"](*operands, ufunc=ufunc))

    def same_layout(self, a: Any, b: Any) -> bool:
        """A quick test that two operands are the framework's, of one shape and on one device."""
        return type(a) is type(b) and a._segments is b._segments and a._shape is b._shape

    def eagerly(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function that keeps state on the host, out of the sight of any compiler."""
        return function(*args)

    def staying_writable(self) -> contextlib.AbstractContextManager[object]:
        """Arrays made under this can be written to later, in whatever mode the framework is."""
        return contextlib.nullcontext()

    def mark_rows_dynamic(self, values: Any) -> None:
        """Tell the framework's compiler that the row total varies from batch to batch."""

    def shareable(self, offsets: Any) -> Any:
        """Offsets to give the user, whose writes or donation must not reach the cached ones."""
        return offsets

    def device_of(self, a: Any) -> str:
        return self.describe(a)[1]

    def is_contiguous(self, a: Any) -> bool:
        return True

    def place_of(self, a: Any) -> str:
        """The key under which a Dim caches its offsets for arrays like `a`."""
        return f"{self.name} {self.device_of(a)}"

    def adopt_offsets(self, dim: Dim, inner: Array, values: Any) -> Any:
        """A copy of the offsets of `dim`, to cache beside `values`. `inner` is on their device."""
        with device_guard(inner):
            return self.result(dim._beside(inner).offsets.copy(), [values])

    def await_offsets(self, offsets: Any) -> None:
        """Make cached offsets ready for the current stream."""

    def result(self, a: Any, arguments: Sequence[Any]) -> Any:
        """`operand` for a call's result, placed as the framework would from its `arguments`."""
        return self.operand(a)

    def write(self, refusal: WriteRefused, function: Any, args: Any, options: Any) -> Any:
        """A call that writes in place."""
        raise TypeError(f"{self.name} arrays cannot be written to; use where, or concatenate")

    def call(self, number: int, args: Any, options: Any) -> Any:
        """A public function, on arguments of which some are the framework's."""
        return self.run(DECLARATIONS[number].function, args, options, self.traced)

    def run(self, function: Any, args: Any, options: Any, convert: Callable[[Any], Tracer]) -> Any:
        """`convert` makes the Tracer for each of the framework's arrays among the arguments."""
        crossing = Crossing(self, convert)
        try:
            return crossing.run(function, args, options)
        except (IndexError, TypeError, ValueError) as error:
            # Nothing has been written yet, so try again if the host can read more lengths.
            # The call may then work, or fail more clearly.
            if not crossing.read_lengths():
                if not isinstance(error, WriteRefused):
                    raise
                return self.write(error, function, args, options)
        return self.run(function, args, options, convert)

    def traced(self, a: Any, dtype: DType | None = None) -> Tracer:
        """A Tracer for `a`. Kernels see it as `dtype`, which may be wider than its own."""
        held, device = self.describe(a)
        dtype = held if dtype is None else dtype
        tracer = Tracer(empty_array(dtype, device), self, a, False)
        tracer._outline = ArraySpec(a.shape, dtype)
        return tracer

    def apply(self, operation: Operation, inputs: Sequence[Any], options: Any) -> list[Any]:
        for a in inputs:
            if type(a) is Tracer and a._trace is not self:
                raise TypeError(f"{self.name} arrays cannot meet those of another kind of autodiff")
        if isinstance(operation, Primitive):
            return list(self.run_primitive(operation, inputs, options))
        results = self.dense_operations[KINDS[operation]](*map(self.operand, inputs), **options)
        results = results if isinstance(results, tuple) else [results]
        return [self.traced(a, self.full_dtype(a, inputs, options)) for a in results]

    def full_dtype(self, result: Any, inputs: Sequence[Any], options: Any) -> DType | None:
        """The dtype that kernels must see `result` as, if the framework has narrowed it."""
        return None

    def operand(self, a: Any) -> Any:
        """A Tracer or a plain array as the framework's array. Anything else stays as it is."""
        if type(a) is Tracer:
            return a._link
        a = as_array(a)
        return self.adopt(a) if is_dense(a) else a

    def lifted(self, a: Array) -> Tracer:
        """A plain array as a constant of the compiler's graph."""
        return self.traced(self.operand(a), a.dtype)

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
            if self.is_abstract(self.stop_gradient(a._link)):  # `detach` would be no cure.
                refuse_abstract("values")
            refuse_leaving()
        return self.concrete(a)

    def follow(self, *unused: Any) -> list[Any]:
        raise AssertionError("the framework follows derivatives, and `apply` never asks")


@bridged
def _apply_operator(name: str, a: Any, b: Any) -> Any:
    return apply_operator(getattr(np, name), a, b)


@functools.cache
def empty_array(dtype: DType, device: str) -> Array:
    return move(np.empty(0, check_dtype(dtype)), device)
