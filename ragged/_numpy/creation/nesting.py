"""Walk down nested lists, level by level, to their numbers or their arrays."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NoReturn

import numpy as np

from ragged._buffers.devices import is_dense
from ragged._buffers.dtypes import DType
from ragged._buffers.inputs import column_library, read_column, refuse_foreign
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.shape import MAX_AXES
from ragged._numpy.creation.numbers import convert, is_number, join_numbers
from ragged.kernels.interface import Array

_LISTS = frozenset({list, tuple, range})
_SUSPICIOUS_LEVEL = 4  # From here on, checking the depth is cheaper than finding out by walking.


def is_sequence(a: object) -> bool:
    is_scalar = getattr(a, "ndim", 1) == 0
    has_entries = isinstance(a, Iterable) or column_library(a) is not None
    return has_entries and not (is_scalar or isinstance(a, str | bytes | Mapping | Set))


def plain(node: Any) -> Any:
    """A sequence of any kind as a list, a tuple, a range, or an array of numbers."""
    if type(node) in _LISTS or isinstance(node, RaggedArray):
        return node
    if not is_dense(node) and hasattr(node, "__array__"):
        node = np.asarray(node)
    if is_dense(node) and node.dtype.kind not in "OUST":
        return node
    return node.tolist() if is_dense(node) else list(node)


class Walk:
    """`nodes` are the sequences behind the rows of `levels`, starting with the items."""

    def __init__(self, items: list[Any], outer: "Walk | None" = None) -> None:
        """`outer` is a walk that may go over the same nodes afterwards."""
        self._items = items
        # An iterator can be read only once. It is kept too, so that its id stays its own.
        self._read: dict[int, tuple[Any, Any]] = {} if outer is None else outer._read
        self._passed: set[int] = set()
        self.levels = Levels(len(items))
        self._arrive(items)

    def _arrive(self, nodes: list[Any]) -> None:
        self.nodes, self.has_arrays = nodes, False
        if set(map(type, nodes)) <= _LISTS:
            return
        self.nodes = []
        for row, node in enumerate(nodes):
            if type(node) not in _LISTS and not isinstance(node, RaggedArray):
                if type(node) is not np.ndarray:
                    name = self.name_of(row)
                    refuse_foreign(node, name)
                    node = read_column(node, name)
                if not is_sequence(node):
                    self._refuse(row, node, nodes)
            if isinstance(node, Iterator):
                if id(node) not in self._read:
                    self._read[id(node)] = node, list(node)
                node = self._read[id(node)][1]
            self.nodes.append(plain(node))
        self.has_arrays = not set(map(type, self.nodes)) <= _LISTS

    def name_of(self, row: int) -> str:
        return _path(self.levels, row) if self.levels.count else f"item {row}"

    def descend(self, dtype: DType | None) -> Array | None:
        """Go down one level. If that holds the numbers, or nothing, return them."""
        nodes = self.nodes
        lengths = np.fromiter(map(len, nodes), np.int64, len(nodes))
        dim = Dim._owning(lengths, self.levels.count)
        self.levels = self.levels.below(dim)
        first = nodes[int(np.argmax(lengths > 0))][0] if dim.max else 0
        if not is_sequence(first):
            lists = list(map(list, nodes)) if self.has_arrays else nodes
            values = join_numbers(lists, dim.offsets, dtype)
            return self._refuse_numbers(dtype) if values is None else values
        # A list that turns up on two levels may contain itself, and then the levels never end.
        seen_before = not self._passed.isdisjoint(map(id, nodes))
        self._passed.update(map(id, nodes))
        if seen_before or id(first) in self._passed or self.levels.count == _SUSPICIOUS_LEVEL:
            self._check_depth()
        if self.levels.count + 1 >= MAX_AXES:
            raise ValueError(f"item {self.levels.item_of(0)} has more than {MAX_AXES} axes")
        self._arrive(list(itertools.chain.from_iterable(nodes)))
        return None

    def _refuse_numbers(self, dtype: DType | None) -> NoReturn:
        leaves = list(itertools.chain.from_iterable(self.nodes))
        start, stop = 0, len(leaves)
        while stop - start > 1:
            middle = (start + stop) // 2
            fits = convert(leaves[start:middle], dtype) is not None
            start, stop = (middle, stop) if fits else (start, middle)
        leaf = leaves[start]
        if not is_number(leaf):
            self._refuse(start, leaf, leaves)
        kind = OverflowError if isinstance(leaf, int | np.integer) else ValueError
        raise kind(
            f"item {self.levels.item_of(start)} does not fit in {dtype or 'any dtype'}: it holds "
            f"{leaf!r} at {_path(self.levels, start)}"
        )

    def _refuse(self, row: int, node: Any, nodes: list[Any]) -> NoReturn:
        """Explain why `node` does not belong among `nodes`."""
        self._check_depth()
        levels = self.levels
        item, path = levels.item_of(row), _path(levels, row)
        if levels.count == 0:
            raise TypeError(f"item {item} must be an array or a list, not {type(node).__name__}")
        if not is_number(node) and not is_sequence(node):
            raise TypeError(f"item {item} holds {node!r:.80} at {path}, which is not a number")
        other = next(i for i, a in enumerate(nodes) if is_sequence(a) != is_sequence(node))
        number, nested = (other, row) if is_sequence(node) else (row, other)
        raise ValueError(
            f"items must have the same number of axes, but {_path(levels, number)} is a number "
            f"and {_path(levels, nested)} is a sequence"
        )

    def _check_depth(self) -> None:
        heights: dict[int, int] = {}

        def height(node: Any, path: list[Any], item: int) -> int:
            if id(node) not in heights:
                if any(node is outer for outer in path):
                    raise ValueError(f"item {item} holds a list that contains itself")
                inner = [] if len(path) > MAX_AXES else list(_inner_lists(node))
                below = (height(child, [*path, node], item) for child in inner)
                heights[id(node)] = 1 + max(below, default=0)
            if len(path) + heights[id(node)] >= MAX_AXES:
                raise ValueError(f"item {item} has more than {MAX_AXES} axes")
            return heights[id(node)]

        for item, node in enumerate(self._items):
            if is_container(node):
                height(node, [], item)


def is_container(a: Any) -> bool:
    return isinstance(a, list | tuple) or (isinstance(a, np.ndarray) and a.dtype == object)


def _inner_lists(node: Any) -> Iterator[Any]:
    children = node.ravel() if isinstance(node, np.ndarray) else node
    return iter(()) if set(map(type, children)) <= {int, float} else filter(is_container, children)


def _path(levels: Levels, row: int) -> str:
    return "items" + "".join(f"[{index}]" for index in levels.place_of(row))
