"""A ragged axis: its lengths, checked once and shared by every array derived from it."""

import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from ragged import _primitives
from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import device_of, is_cupy, move
from ragged._buffers.inputs import as_int, host_integers
from ragged._buffers.tracer import Tracer, refuse_abstract
from ragged._core.gpu_segments import GpuSegments
from ragged.kernels.interface import Array

ANY_LENGTH = 2**62
_serials = itertools.count()
Int64Array: TypeAlias = "np.ndarray[Any, np.dtype[np.int64]]"


class Segments(NamedTuple):
    """A Dim's int64 arrays on one device. Kernels trust them, so users never get to write them."""

    offsets: Array
    starts: Array
    lengths: Array


class _AbstractSegments(NamedTuple):
    """Segments of a Tracer. What is not asked for adds nothing to the compiler's graph."""

    offsets: Array

    @property
    def starts(self) -> Array:
        return self.offsets[:-1]

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]


AnySegments: TypeAlias = Segments | GpuSegments | _AbstractSegments


class Dim:
    """The lengths along a ragged axis. Dims are immutable and compare by value.

    Parameters
    ----------
    lengths
        A vector of integers, none negative, of any library. It is copied to the host.
    depth
        At depth 0 there is one length per item; at depth k, one per row of the k-th ragged axis.

    Notes
    -----
    `+`, `-`, `*`, `//` and `%` give a new Dim. The other operand is an int, a Dim of the same
    depth, or an integer for each length. A negative result raises ValueError.

    Examples
    --------
    >>> dim = ragged.Dim([3, 0, 2])
    >>> dim.offsets, dim.min, dim.max
    (array([0, 3, 3, 5]), 0, 3)
    >>> dim == ragged.Dim(np.array([3, 0, 2], "uint8"))
    True
    >>> (dim + 1) // 2
    Dim([2, 0, 1])
    """

    __module__ = "ragged"
    __slots__ = (
        "_by_device",
        "_count",
        "_depth",
        "_exports",
        "_host",
        "_is_abstract",
        "_max",
        "_min",
        "_serial",
        "_source",
        "_total",
        "_twin",
    )

    __array_ufunc__ = None  # So that `array * dim` comes here.

    _source: Any

    def __init__(self, lengths: Any, depth: int = 0) -> None:
        self._measure(host_integers(lengths, "lengths"), as_int(depth, "depth", 0))

    @staticmethod
    def _owning(lengths: Array, depth: int = 0) -> "Dim":
        """A Dim around int64 lengths that nobody will write to again, without a copy."""
        dim = object.__new__(Dim)
        dim._measure(lengths, depth)
        return dim

    @staticmethod
    def _known(by_device: dict[str, AnySegments], depth: int, least: int, most: int) -> "Dim":
        """A Dim around arrays that are checked already, in constant time."""
        dim = object.__new__(Dim)
        dim._keep(by_device, depth, least, most)
        return dim

    @staticmethod
    def _joined(dims: "list[Dim]") -> "Dim":
        """The lengths of Dims of one depth, end to end. Shifting offsets beats summing anew."""
        lengths, depth = np.concatenate([dim.lengths for dim in dims]), dims[0]._depth
        if lengths.size < 1024 * len(dims) or sum(dim._total for dim in dims) >= 2**63:
            return Dim._owning(lengths, depth)
        offsets, at = np.empty(lengths.size + 1, np.int64), 0
        offsets[0] = 0
        for dim in dims:
            np.add(dim.offsets[1:], offsets[at], offsets[at + 1 : at + 1 + dim._count])
            at += dim._count
        least, most = min(dim._min for dim in dims if dim._count), max(dim._max for dim in dims)
        return Dim._known(_sealed(offsets, lengths), depth, least, most)

    @staticmethod
    def _around(offsets: Any, total: Any) -> "Dim":
        """A Dim around a framework's offsets, which are read and checked when first needed."""
        dim = object.__new__(Dim)
        dim._source, dim._count, dim._total, dim._depth = offsets, offsets.shape[0] - 1, total, 0
        dim._is_abstract = False
        return dim

    @staticmethod
    def _abstract(offsets: Tracer, total: Any) -> "Dim":
        """A Dim with checked offsets that the host cannot see. It has only a count and a total."""
        dim = Dim._around(offsets, total)
        dim._is_abstract = True
        return dim

    @staticmethod
    def _lent(offsets: Array, total: int) -> "Dim":
        """A Dim for a custom_op's rules, around the checked offsets that a running graph has.

        On a GPU kernels read them in place, and the host does only if it is asked for lengths.
        """
        if isinstance(offsets, np.ndarray):
            return Dim._owning(np.diff(offsets))
        dim = Dim._around(offsets, total)
        dim._by_device = {device_of(offsets): _AbstractSegments(offsets)}
        return dim

    def __getattr__(self, name: str) -> Any:
        """Reached only for what `_around` left unset."""
        if name not in ("_by_device", "_exports", "_host", "_max", "_min", "_twin"):
            raise AttributeError(f"a Dim has no attribute {name!r}")
        self._read()
        return getattr(self, name)

    def _read(self) -> None:
        """Bring a framework's offsets to the host, which waits if they are on a GPU."""
        source = self._source
        if self._is_unknown():
            refuse_abstract("lengths")
        if source is not None:  # None if another thread has just read it.
            bridge = bridge_of(source)
            offsets = host_integers(source if bridge is None else bridge.view(source), "offsets")
            if offsets[0] != 0 or offsets[-1] != self._total:
                raise ValueError(
                    f"the offsets run from {offsets[0]} to {offsets[-1]}, over {self._total} rows"
                )
            self._measure(np.diff(offsets), 0)
            if bridge is not None:
                self._exports[bridge.place_of(source)] = source

    def _is_unknown(self) -> bool:
        source = self._source
        if source is None or self._is_abstract:
            return self._is_abstract
        return (bridge := bridge_of(source)) is not None and bool(bridge.is_abstract(source))

    def _is_lent(self) -> bool:
        """Whether it is from `_lent`, and its lengths are still on the GPU alone."""
        return self._source is not None and not self._is_abstract and is_cupy(self._source)

    def _measure(self, lengths: Array, depth: int) -> None:
        least, most = (int(lengths.min()), int(lengths.max())) if lengths.size else (0, 0)
        if least < 0:
            item = int(np.argmax(lengths < 0))
            raise ValueError(f"lengths cannot be negative, but item {item} has {lengths[item]}")
        offsets = np.empty(lengths.size + 1, np.int64)
        offsets[0] = 0
        np.cumsum(lengths, out=offsets[1:])
        if most * lengths.size >= 2**63 and offsets.min() < 0:
            raise ValueError(f"the lengths overflow int64 at item {np.argmax(offsets < 0) - 1}")
        self._keep(_sealed(offsets, lengths), depth, least, most)

    def _keep(self, by_device: dict[str, AnySegments], depth: int, least: int, most: int) -> None:
        self._by_device, self._host = by_device, by_device["cpu"]
        self._depth, self._min, self._max = depth, least, most
        self._count, self._total = self._host.lengths.size, int(self._host.offsets[-1])
        self._exports: dict[str, Any] = {}  # The offsets in each framework, on each device.
        self._twin: Array | None = None
        self._serial = next(_serials)  # Names it in caches. Unlike an id, it is never used again.
        self._is_abstract, self._source = False, None  # Last: it tells threads that all is set.

    def _at_depth(self, depth: int) -> "Dim":
        if depth == self._depth:
            return self
        return Dim._known(self._by_device, depth, self._min, self._max)

    @property
    def lengths(self) -> Int64Array:
        """The lengths, as a read-only int64 NumPy array."""
        return self._host.lengths  # type: ignore[no-any-return]

    @property
    def offsets(self) -> Int64Array:
        """0, then the running total of the lengths, as a read-only int64 NumPy array."""
        return self._host.offsets  # type: ignore[no-any-return]

    @property
    def depth(self) -> int:
        """0 for one length per item, k for one length per row of the k-th ragged axis."""
        return self._depth

    @property
    def min(self) -> int:
        """The least length, or 0 if there is none."""
        return self._min

    @property
    def max(self) -> int:
        """The greatest length, or 0 if there is none."""
        return self._max

    def _beside(self, a: Array) -> AnySegments:
        """The arrays on the device of `a`. The first call uploads them, without waiting."""
        if self._is_abstract:
            return _AbstractSegments(move(self._source, device_of(a)))
        device = device_of(a)
        if device not in self._by_device:
            self._by_device[device] = GpuSegments(self.offsets, self.lengths, device)
        return self._by_device[device]

    def _is_short(self) -> bool:
        """Whether all lengths are known to be 0 or 1. The total spares most Dims a read."""
        if self._source is not None and (self._is_unknown() or self._is_lent()):
            return False
        return self._total <= self._count and self._max <= 1

    def _is_ones(self) -> bool:
        return self._is_short() and self._total == self._count

    def _longest_over(self, limit: int) -> int:
        """The greatest length, or 0 if the total shows that none can exceed `limit`."""
        return self._max if self._total > limit else 0

    def _offsets_within(self, longest: int, beside: Array) -> Array:
        """The offsets on the device of `beside`. Abstract ones get a check against `longest`."""
        offsets = self._beside(beside).offsets
        return self._checked(offsets, None, longest) if self._is_abstract else offsets

    def _matches(self, other: "Dim") -> bool:
        """`==`, for Dims that must be equal. Abstract ones are compared as their graph runs."""
        if self._source is not other._source:
            for lent, twin in ((self, other), (other, self)):
                if lent._is_lent():
                    return lent._has_sizes_of(twin) and lent._assert_equal(twin)
        if self == other:
            return True
        traced, twin = (self, other) if self._is_abstract else (other, self)
        if not traced._is_abstract or not self._has_sizes_of(other):
            return False
        offsets = traced._source
        offsets._trace.keep(traced._checked(offsets, twin._beside(offsets).offsets, ANY_LENGTH))
        return True

    def _assert_equal(self, twin: "Dim") -> bool:
        """For a Dim that `_is_lent`: compare the offsets on the GPU, with no wait."""
        other = twin._beside(offsets := self._source).offsets
        _primitives.valid_offsets(offsets, other, rows=self._total, longest=ANY_LENGTH)
        return True

    def _checked(self, offsets: Array, twin: Array | None, longest: int) -> Array:
        if not offsets._trace.is_abstract(offsets._link):
            refuse_abstract("lengths")  # Outside a graph, an error is worth a wait: see `Crossing`.
        return _primitives.valid_offsets(offsets, twin, rows=self._total, longest=longest)[0]

    def _has_sizes_of(self, other: "Dim") -> bool:
        return bool(
            self._depth == other._depth
            and self._count == other._count
            and self._total == other._total
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Dim):
            return NotImplemented
        if self._depth != other._depth:
            return False
        if self._is_abstract or other._is_abstract:  # False means only "not known to be equal".
            both = self._is_abstract and other._is_abstract
            return both and self._source._link is other._source._link
        if self._source is not None or other._source is not None:
            if self._source is other._source:
                return True
            if not self._has_sizes_of(other):
                return False
        if self._host is other._host or self._twin is other.lengths:
            return True
        if not np.array_equal(self.lengths, other.lengths):
            return False
        self._twin = other.lengths  # A loop compares the same pair again and again.
        return True

    def __add__(self, other: Any) -> "Dim":
        return _arithmetic(operator.add, self, other)

    def __radd__(self, other: Any) -> "Dim":
        return _arithmetic(operator.add, other, self)

    def __sub__(self, other: Any) -> "Dim":
        return _arithmetic(operator.sub, self, other)

    def __rsub__(self, other: Any) -> "Dim":
        return _arithmetic(operator.sub, other, self)

    def __mul__(self, other: Any) -> "Dim":
        return _arithmetic(operator.mul, self, other)

    def __rmul__(self, other: Any) -> "Dim":
        return _arithmetic(operator.mul, other, self)

    def __floordiv__(self, other: Any) -> "Dim":
        return _arithmetic(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> "Dim":
        return _arithmetic(operator.floordiv, other, self)

    def __mod__(self, other: Any) -> "Dim":
        return _arithmetic(operator.mod, self, other)

    def __rmod__(self, other: Any) -> "Dim":
        return _arithmetic(operator.mod, other, self)

    def __hash__(self) -> int:
        return hash((self._depth, self.lengths.size, self._total, self._min, self._max))

    def __int__(self) -> NoReturn:
        raise TypeError("a ragged axis has no single size; use its .lengths, .min or .max")

    __index__ = __int__

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.lengths, self._depth)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        if int(protocol) > 2:
            return self.__reduce__()
        # `torch.save` uses protocol 2, and by default `torch.load` reads no NumPy arrays.
        return Dim, (self.lengths.tolist(), self._depth)

    def __repr__(self) -> str:
        if self._is_unknown():
            return f"Dim(<{self._count} traced lengths, {self._total} in all>)"
        lengths = self.lengths
        shown = lengths if lengths.size <= 6 else [*lengths[:3], "...", *lengths[-2:]]
        depth = f", depth={self._depth}" if self._depth else ""
        return f"Dim([{', '.join(map(str, shown))}]{depth})"


def _sealed(offsets: Array, lengths: Array) -> dict[str, AnySegments]:
    """New arrays as a Dim holds them. Views of read-only arrays cannot be made writable again."""
    lengths.flags.writeable = offsets.flags.writeable = False
    return {"cpu": Segments(offsets[:], offsets[:-1], lengths[:])}


def _arithmetic(op: Callable[[Any, Any], Any], a: Any, b: Any) -> Dim:
    dim, other = (a, b) if isinstance(a, Dim) else (b, a)
    if isinstance(other, Dim):
        if other.depth != dim.depth:
            raise ValueError(f"cannot combine Dims of depths {dim.depth} and {other.depth}")
        numbers = other.lengths
    elif isinstance(other, list | tuple | range) or getattr(other, "ndim", 0) > 0:
        numbers = host_integers(other, "the other operand")
    else:
        numbers = np.array(as_int(other, "the other operand"), np.int64)
    if numbers.ndim and numbers.size != dim._count:
        raise ValueError(f"cannot combine {dim._count} lengths with {numbers.size} numbers")
    left, right = (dim.lengths, numbers) if dim is a else (numbers, dim.lengths)
    if op in (operator.floordiv, operator.mod):
        if not right.all():
            raise ZeroDivisionError("cannot divide lengths by 0")
    elif (wraps := abs(op(left * 1.0, right)) >= 2**63).any():
        raise ValueError(f"the lengths overflow int64 at item {wraps.argmax()}")
    return Dim._owning(op(left, right), dim.depth)


def uniform(items: int, length: int) -> Dim:
    return Dim._owning(np.full(items, length, np.int64))


def describe_difference(a: Dim, b: Dim) -> str:
    """Why two unequal Dims of depth 0 differ, for an error message."""
    if a._count != b._count:
        return f"one has {a._count} items and the other {b._count}"
    if a._is_abstract or b._is_abstract:
        return f"the lengths add up to {a._total} in one and {b._total} in the other"
    item = int(np.argmax(a.lengths != b.lengths))
    return f"item {item} has length {a.lengths[item]} in one and {b.lengths[item]} in the other"
