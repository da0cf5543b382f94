"""Read nested lists from another library's buffers, from the outermost level to the numbers.

Arrow and Awkward build them from the same few kinds of node. Each walks its own nodes, and tells a
`ListReader` what it meets. The reader follows only the entries that the rows reach, so whatever
lies outside a slice or under a null is never checked.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ragged._buffers.dtypes import FLOAT64, INT64, DType, check_dtype, scalar_of
from ragged._buffers.memory import require_room
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.operands import values_of
from ragged._core.rows import Runs
from ragged.interop._bridge.arguments import allow_copy
from ragged.interop._lists.entries import Bits, Entries
from ragged.kernels.interface import Array

OUT_OF_ORDER = "they do not lie back to back in their buffer"


class Request(NamedTuple):
    """The caller's options. A function that has no `fill` gives its argument's `name` instead."""

    fill: Any = None
    copy: bool | None = None
    name: str | None = None

    def refuse_null(self, place: str) -> NoReturn:
        if self.fill is not None:
            raise ValueError(f"{place} is null, and needs a number as its fill")
        if self.name is not None:
            raise ValueError(
                f"{place} is null; fill or drop the nulls of {self.name} first. For a column of "
                "lists, ragged.interop.from_arrow(column, fill=0) does that"
            )
        raise ValueError(
            f"{place} is null; pass fill=0, or another number, to put that for null numbers and "
            "make null lists empty"
        )

    def number(self, dtype: DType) -> Array | None:
        """What stands for a null number, if anything does."""
        only_lists = isinstance(self.fill, list | tuple) and not self.fill
        return None if self.fill is None or only_lists else scalar_of(self.fill, dtype, "fill")


class Imported(NamedTuple):
    array: Any  # Dense, unless the type has lists of varying length.
    is_copy: bool


class Tensors(NamedTuple):
    """How flat lists fold into tensors of varying shape. Axes are numbered as they are stored."""

    shapes: Array  # A row for each tensor.
    uniform: list[int | None]  # The size of each regular axis.
    order: list[int]  # The axes, in the order in which they are seen.


class ListReader:
    """Reads one chunk of `rows` rows, which errors number from `first_row`."""

    values: Array  # Set by the last step, with an axis for each int that ends `sizes`.

    def __init__(self, rows: int, request: Request, first_row: int = 0) -> None:
        self.rows, self.request, self.is_copy = rows, request, False
        self.sizes: list[int | Dim] = []  # Of the axes so far; each Dim has every list's length.
        self.entries = Entries(slice(0, rows))
        self.tensors: Tensors | None = None  # If the last lists are flattened tensors.
        self._first_row = first_row
        self._nulls: Array | None = None  # Which of `entries` are null, if any are.

    def nulls(self, found: Array) -> None:
        """Mark some of `entries` as null."""
        if not found.any():
            return
        if self.request.fill is None:
            self.request.refuse_null(self._name(found))
        self._nulls = found if self._nulls is None else found | self._nulls

    def indexed(self, index: Array, limit: int) -> None:
        """Each of `entries` stands for the one at its `index` in a node of `limit` entries."""
        index = self._zero_at_nulls(index)
        self._refuse((index < 0) | (index >= limit), f"has an index outside its {limit} values")
        self.entries = Entries.at(index)

    def fixed_lists(self, size: int) -> None:
        """Entry i is a list of the `size` entries of the next node from `i * size` on."""
        self.sizes.append(size)
        self.entries = self.entries.times(size)
        if self._nulls is not None:
            self._nulls = self._nulls.repeat(size)

    def lists(self, starts: Array, stops: Array, limit: int) -> None:
        """Each of `entries` is a list within a node of `limit` entries."""
        starts = self._zero_at_nulls(starts)
        lengths = self._zero_at_nulls(stops) - starts
        outside = (lengths > 0) & ((starts < 0) | (stops > limit))
        self._refuse((lengths < 0) | outside, f"has offsets that fall or leave its {limit} values")
        dim = Dim._owning(lengths, len(self.sizes))
        self.sizes.append(dim)
        self._nulls = None
        bases = starts - dim.offsets[:-1]  # All equal if the lists lie back to back.
        bases = bases if dim.min else bases[lengths > 0]
        first = int(bases[0]) if bases.size else 0
        if (bases == first).all():
            self.entries = Entries(slice(first, first + dim._total))
        else:
            require_room("an index of the values", (dim._total,), INT64, "cpu")
            self.entries = Entries(Runs(dim, starts, 1).numbers())

    def shapes(self, table: Array, counts: Array, declared: Sequence[int | None]) -> Array:
        """The rows of `table` for `entries`, which are tensors of `counts` numbers; 0 if null."""
        shapes = self.entries.of(table).astype(INT64)
        unfit = (shapes < 0).any(axis=1) | (shapes.prod(axis=1, dtype=FLOAT64) != counts)
        self._refuse(unfit, "has a shape that does not fit its values")
        for axis, size in enumerate(declared):
            if size is not None:
                self._refuse(shapes[:, axis] != size, f"breaks its uniform_shape {list(declared)}")
        if self._nulls is not None:
            shapes[self._nulls] = [size or 0 for size in declared]
        return shapes

    def numbers(self, data: Array | Bits) -> None:
        """The last step. `data` has a row for each entry of the node, and may have more axes."""
        fill = self.request.number(check_dtype(data.dtype, "the values' dtype"))
        has_nulls = self._nulls is not None and self._nulls.any()
        if has_nulls and fill is None:
            self.request.refuse_null(self._name(self._nulls))
        if isinstance(data, Bits):
            self.copies("Arrow packs bools into bits")
        elif has_nulls:
            self.copies("their nulls are filled")
        elif not self.entries.is_slice:
            self.copies(OUT_OF_ORDER)
        values = self.entries.of(data)
        if has_nulls:
            values = values.copy() if self.entries.is_slice else values
            values[self._nulls] = fill
        rows = self.rows
        regular: list[int] = []
        for size in self.sizes:
            rows, regular = (size._total, []) if isinstance(size, Dim) else (rows, [*regular, size])
        self.values = values.reshape(rows, *regular, *values.shape[1:])
        self.sizes += values.shape[1:]

    def untyped(self) -> None:
        """The last step, at a node with no type: all its entries, if it has any, are null."""
        zeros = np.broadcast_to(np.int64(0), self.entries.count)
        if self.rows and not self.sizes:
            self.lists(zeros, zeros, 0)
        self.numbers(np.empty(0, FLOAT64))

    def transpose_last(self, order: Sequence[int]) -> None:
        """Once the numbers are read, reorder as many of the last axes, which are regular."""
        first = self.values.ndim - len(order)
        self.values = self.values.transpose(*range(first), *(first + axis for axis in order))
        self.sizes[-len(order) :] = self.values.shape[first:]

    def copies(self, reason: str) -> None:
        if self.entries.count:
            allow_copy(self.request.copy, reason)
            self.is_copy = True

    def _zero_at_nulls(self, integers: Array) -> Array:
        integers = integers.astype(INT64, copy=False)
        return integers if self._nulls is None else np.where(self._nulls, 0, integers)

    def _refuse(self, wrong: Array, fault: str) -> None:
        wrong = wrong if self._nulls is None else wrong & ~self._nulls
        if wrong.any():
            raise ValueError(f"{self._name(wrong)} {fault}")

    def _name(self, marked: Array) -> str:
        """The place of the first of `entries` that is marked."""
        entry = int(marked.argmax())
        inner: list[int] = []
        for size in reversed(self.sizes):
            if isinstance(size, Dim):
                above = int(np.searchsorted(size.offsets, entry, side="right")) - 1
                entry, place = above, entry - int(size.offsets[above])
            else:
                entry, place = divmod(entry, size)
            inner.insert(0, place)
        return place_name(self._first_row + entry, *inner)


def place_name(row: int, *inner: int) -> str:
    return f"row {row}" + (f", at {list(inner)}," if inner else "")


def joined(chunks: Sequence[ListReader]) -> Imported:
    """What one or more finished readers of the same type hold."""
    first, items = chunks[0], sum(chunk.rows for chunk in chunks)
    holding = [chunk for chunk in chunks if len(chunk.values)] or [first]
    values, is_copy = holding[0].values, holding[0].is_copy
    if len(holding) > 1:
        reason = f"they lie in {len(holding)} chunks; import each chunk by itself"
        allow_copy(first.request.copy, reason)
        values, is_copy = np.concatenate([chunk.values for chunk in holding]), True

    # Lengths may depend on every axis before them, and so those axes are ragged too.
    dims: list[Dim] = []
    for depth, size in enumerate(first.sizes[: len(first.sizes) - (values.ndim - 1)]):
        if not isinstance(size, Dim):
            size = uniform(dims[-1]._total if dims else items, size)._at_depth(depth)
        elif len(chunks) > 1:
            parts: list[Any] = [chunk.sizes[depth] for chunk in chunks]
            size = Dim._owning(np.concatenate([part.lengths for part in parts]), depth)
        dims.append(size)
    found = RaggedArray(values, (items, *dims, *values.shape[1:])) if dims else values
    return Imported(found, is_copy)


def rearranged(old: Imported, new: RaggedArray, copy: bool | None, reason: str) -> Imported:
    """`new` has the numbers of `old`. `reason` says why, if they had to be copied."""
    is_copy = bool(new.size) and not np.may_share_memory(new._values, values_of(old.array))
    if is_copy:
        allow_copy(copy, reason)
    return Imported(new, is_copy or old.is_copy)
