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

from ragged import _dense
from ragged._array import RaggedArray
from ragged._boundary import FUNCTIONS, bridged
from ragged._devices import entered, is_dense, move
from ragged._dim import Dim
from ragged._dtypes import INT64, DType, check_dtype, is_float
from ragged._elementwise import apply_operator
from ragged._levels import Levels
from ragged._matmul import matmul
from ragged._operands import assemble, values_of
from ragged._operation import Operation, as_array
from ragged._primitives.base import Primitive
from ragged._shape import check_rows
from ragged._tracer import Tracer, WriteRefused, refuse_leaving
from ragged._traces import Trace
from ragged.kernels.interface import Array


class _Flags(NamedTuple):
    c_contiguous: bool = True


class Sketch:
    """What shape logic may know of a framework's array. Kernels see to its real strides."""

    __slots__ = ("dtype", "shape", "total")
    flags = _Flags()

    def __init__(self, shape: Sequence[Any], dtype: DType, total: Any = None) -> None:
        """`total` marks offsets that nobody has checked, and says where they must end."""
        self.shape, self.dtype, self.total = tuple(shape), dtype, total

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
        """One of the operations of `_dense.py`, by the framework's own."""

    @abstractmethod
    def operate(self, name: str, *operands: Any) -> Any:
        """The operator of a ufunc's name, on the framework's own arrays and on numbers."""

    def operator(self, name: str, a: Any, b: Any, in_place: bool) -> Any:
        """An operator of RaggedArray. By default `+=` and its like make a new array."""
        if name in ("matmul", "divmod"):
            return _product(a, b) if name == "matmul" else _by_name(name, a, b)
        if type(b) in (int, float):
            return a._holding(self.operate(name, a._values, b))
        if type(a) in (int, float):
            return b._holding(self.operate(name, a, b._values))
        if self.line_up(a, b):
            return a._holding(self.operate(name, a._values, b._values))
        return _by_name(name, a, b)

    def call_quickly(self, number: int, args: Any, options: Any) -> RaggedArray | None:
        """A plain ufunc of arrays that line up, which needs no crossing; else None."""
        ufunc, x = vars(FUNCTIONS[number]).get("_ufunc"), args[0] if args else None
        if ufunc is None or options or ufunc.nout != 1 or len(args) != ufunc.nin:
            return None
        if type(x) is not RaggedArray or not self.owns(x._values):
            return None
        if not all(type(a) in (int, float) or self.line_up(x, a) for a in args[1:]):
            return None
        operands = list(map(values_of, args))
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

    def adopt_offsets(self, dim: Dim, beside: Array) -> Any:
        """A copy that may be cached."""
        with entered(beside):
            return self.adopt(dim._beside(beside).offsets.copy())

    def write(self, refusal: WriteRefused, function: Any, args: Any, options: Any) -> Any:
        """A call that writes in place."""
        raise TypeError(f"{self.name} arrays cannot be written to; use where, or concatenate")

    def call(self, number: int, args: Any, options: Any) -> Any:
        """A public function, on arguments of which some are the framework's."""
        crossing, function = Crossing(self, self.traced), FUNCTIONS[number]
        try:
            return crossing.leave(function(*crossing.enter(args), **crossing.enter(options)))
        except WriteRefused as refusal:
            return self.write(refusal, function, args, options)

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
        with entered(a):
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


_product = bridged(matmul)


@functools.cache
def _nothing(dtype: DType, device: str) -> Array:
    return move(np.empty(0, check_dtype(dtype)), device)


def outside(values: Any, offsets: Any, axis: int) -> RaggedArray:
    """An array with one ragged axis, around a framework's arrays. Nothing is read or checked."""
    x = object.__new__(RaggedArray)
    dim = Dim._around(offsets, values.shape[0])
    sizes = tuple(values.shape[1:])
    x._values, x._segments, x._dim, x._layout = values, offsets, dim, None  # type: ignore[assignment]
    x._shape = (offsets.shape[0] - 1, *sizes[: axis - 1], dim, *sizes[axis - 1 :])
    return x


def ragged_axes(x: RaggedArray) -> list[int]:
    return [axis for axis, size in enumerate(x._shape) if isinstance(size, Dim)]


def ragged_sizes(x: RaggedArray) -> tuple[Any, ...]:
    """The shape, with None for each regular axis."""
    return len(x), *(size if isinstance(size, Dim) else None for size in x._shape[1:])


def with_regular_sizes_of(values: Any, shape: tuple[Any, ...]) -> RaggedArray:
    """Undo `ragged_sizes`."""
    sizes = iter(values.shape[1:])
    return RaggedArray(values, [next(sizes) if size is None else size for size in shape])


class Crossing:
    """Takes the arguments of one call in through the boundary, and its results out."""

    def __init__(self, bridge: Bridge, convert: Callable[[Any], Any]) -> None:
        self._bridge, self._convert = bridge, convert
        self._given: dict[int, tuple[Any, Any]] = {}  # By the id of what each argument became.

    def enter(self, a: Any) -> Any:
        if type(a) is RaggedArray:
            return self._remember(a, self._enter_ragged(a)) if self._bridge.owns(a._values) else a
        if type(a) in (tuple, list):
            is_numbers = len(a) > 8 and type(a[0]) in (int, float)
            return a if is_numbers else type(a)(map(self.enter, a))
        if type(a) is Dim and not a._is_abstract and a._is_unknown():
            return Dim._abstract(self._bridge.traced(a._source, INT64), a._total)
        if type(a) is dict:
            return {key: self.enter(value) for key, value in a.items()}
        return self._remember(a, self._convert(a)) if self._bridge.owns(a) else a

    def _remember(self, given: Any, made: Any) -> Any:
        self._given[id(made)] = given, made
        return made

    def _enter_ragged(self, x: RaggedArray) -> Any:
        if x._shape is None:
            raise TypeError(
                "JAX filled this RaggedArray with leaves that are not rows and integer offsets; "
                "put its .values in another, with with_values"
            )
        values = self._convert(x._values)
        if x._layout is not None:
            check_rows(x._layout.levels, values.shape[0])  # A tensor can be resized in place.
            return assemble(values, *x._layout)
        return assemble(values, Levels(x._shape[0]).below(self.enter(x._dim)), ragged_axes(x))

    def leave(self, a: Any) -> Any:
        if id(a) in self._given:
            return self._given[id(a)][0]
        if type(a) is RaggedArray:
            return a if self._bridge.owns(a._values) else self._leave_ragged(a)
        if type(a) in (tuple, list):
            return type(a)(map(self.leave, a))
        return self._bridge.operand(a)

    def _leave_ragged(self, inner: RaggedArray) -> RaggedArray:
        return around(self._bridge, inner, self._bridge.operand(inner._values))


def around(bridge: Bridge, inner: RaggedArray, values: Any) -> RaggedArray:
    """The shape of `inner` around the framework's `values`, which are on its device."""
    dim = inner._dim
    if type(source := inner._segments.offsets) is Tracer:
        return outside(values, source._link, inner._layout.axes[0])
    key = f"{bridge.name} {inner.device}"
    if (offsets := dim._exports.get(key)) is None:
        offsets = bridge.adopt_offsets(dim, inner._values)
        if not bridge.is_abstract(offsets):
            dim._exports[key] = offsets
            bridge.mark_rows(values)
    x = object.__new__(RaggedArray)
    x._values, x._segments = values, offsets
    x._dim, x._layout, x._shape = dim, inner._layout, inner._shape
    return x
