"""Arrays on their way into one public call on a framework's values, and out again."""

from collections.abc import Callable
from typing import Any

from ragged._buffers.dtypes import INT64
from ragged._buffers.tracer import Tracer
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble
from ragged._core.shape import check_rows


def wrap_offsets(values: Any, offsets: Any, axis: int, dim: Dim | None = None) -> RaggedArray:
    """An array with one ragged axis, around a framework's arrays. Nothing is read or checked.

    `dim` is that of the offsets, if they have one already.
    """
    x = object.__new__(RaggedArray)
    dim = Dim._around(offsets, values.shape[0]) if dim is None else dim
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
    """Takes the arguments of one call in through a `Bridge`, and its results out.

    A Dim that the host has not read goes in as an abstract one, so that the call makes no wait.
    """

    def __init__(self, bridge: Any, convert: Callable[[Any], Any]) -> None:
        self._bridge, self._convert = bridge, convert
        self._given: dict[int, tuple[Any, Any]] = {}  # By the id of what each argument became.
        self._arrays: list[Any] = []  # The framework's own, among the arguments.
        self._unread: list[tuple[Dim, Any, Dim]] = []  # (as given, its offsets, abstract)

    def run(self, function: Callable[..., Any], args: Any, options: Any) -> Any:
        return self._leave(function(*self._enter(args), **self._enter(options)))

    def read_lengths(self) -> bool:
        """Have the host read the arguments' Dims. Returns whether there were any to read."""
        readable = [dim for dim, _, _ in self._unread if not dim._is_unknown()]
        for dim in readable:
            dim._read()
        return bool(readable)

    def _enter(self, a: Any) -> Any:
        if type(a) is RaggedArray:
            return self._remember(a, self._enter_ragged(a)) if self._bridge.owns(a._values) else a
        if type(a) in (tuple, list):
            is_numbers = len(a) > 8 and type(a[0]) in (int, float)
            return a if is_numbers else type(a)(map(self._enter, a))
        if type(a) is Dim and self._bridge.owns(offsets := a._source):
            inner: Dim = self._bridge.checked_dim(self._bridge.traced(offsets, INT64), a._total)
            self._unread.append((a, offsets, inner))
            return inner
        if type(a) is dict:
            return {key: self._enter(value) for key, value in a.items()}
        return self._remember(a, self._enter_dense(a)) if self._bridge.owns(a) else a

    def _remember(self, given: Any, made: Any) -> Any:
        self._given[id(made)] = given, made
        return made

    def _enter_dense(self, a: Any) -> Any:
        self._arrays.append(a)
        return self._convert(a)

    def _enter_ragged(self, x: RaggedArray) -> Any:
        if x._shape is None:
            raise TypeError(
                "JAX filled this RaggedArray with leaves that are not rows and integer offsets, as "
                "it does a gradient or a tangent g; x.with_values(g.values) has the lengths of x"
            )
        values = self._enter_dense(self._bridge.values_of(x))
        levels, axes = x._layout or (Levels(x._shape[0]).below(self._enter(x._dim)), ragged_axes(x))
        check_rows(levels, values.shape[0])  # A tensor can be resized in place.
        return assemble(values, levels, axes)

    def _leave(self, a: Any) -> Any:
        if id(a) in self._given:
            return self._given[id(a)][0]
        if type(a) is RaggedArray:
            return a if self._bridge.owns(a._values) else self._leave_ragged(a)
        if type(a) in (tuple, list):
            return type(a)(map(self._leave, a))
        if isinstance(a, tuple):  # A named one.
            return type(a)(*map(self._leave, a))
        if type(a) is Dim and a._is_abstract:
            return self._leave_dim(a._source, a._total)[0]
        return self._bridge.result(a, self._arrays)

    def _leave_dim(self, checked: Tracer, total: Any) -> tuple[Dim, Any]:
        """The Dim and the offsets that came in, if these are the result of checking them."""
        for dim, offsets, inner in self._unread:
            if checked is inner._source:
                return dim, offsets
        return Dim._around(checked._link, total), checked._link

    def _leave_ragged(self, x: RaggedArray) -> RaggedArray:
        values = self._bridge.result(x._values, self._arrays)
        if not x._dim._is_abstract:
            return wrap_like(self._bridge, x, values)
        if x._layout.levels.count > 1:
            x._dim._read()  # It raises: an array with traced offsets has one ragged axis.
        dim, offsets = self._leave_dim(x._segments.offsets, x._dim._total)
        return wrap_offsets(values, offsets, x._layout.axes[0], dim)


def wrap_like(bridge: Any, inner: RaggedArray, values: Any) -> RaggedArray:
    """The known shape of `inner` around the framework's `values`, which are on its device."""
    dim, key = inner._dim, bridge.place_of(values)
    if (offsets := dim._exports.get(key)) is None:
        offsets = bridge.adopt_offsets(dim, inner._values, values)
        if not bridge.is_abstract(offsets):
            dim._exports[key] = offsets
            bridge.mark_rows_dynamic(values)
    else:
        bridge.await_offsets(offsets)
    x = inner._holding(values)
    x._segments, x._is_cut_off = offsets, False  # An unset slot is slow to test.
    return x
