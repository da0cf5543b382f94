"""Read nested lists from another library's buffers, from the outermost level to the numbers.

Arrow and Awkward build them from the same few kinds of node. Each walks its own nodes, and tells a
`ListReader` what it meets. The reader follows only the entries that the rows reach, so whatever
lies outside a slice or under a null is never judged.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._dim import Dim, uniform
from ragged._dtypes import FLOAT64, INT64, check_dtype, scalar_of
from ragged._memory import read_only, require_room
from ragged._rows import Runs
from ragged.interop._arguments import allow_copy
from ragged.interop._entries import Bits, Entries
from ragged.kernels.interface import Array

_OUT_OF_ORDER = "they do not lie back to back in their buffer"


class ListReader:
    """Reads one chunk of `rows` rows, which errors number from `first_row`."""

    values: Array  # Set by the last step, with an axis for each int that ends `sizes`.

    def __init__(self, rows: int, fill: Any, copy: bool | None, first_row: int = 0) -> None:
        self.rows, self.copy, self.is_copy = rows, copy, False
        self.sizes: list[int | Dim] = []  # Of the axes so far; each Dim has every list's length.
        self.entries = Entries(slice(0, rows))
        self._fill, self._first_row = fill, first_row
        self._nulls: Array | None = None  # Which of `entries` hold rubbish, if any do.

    def nulls(self, found: Array) -> None:
        """Mark some of `entries` as null."""
        if not found.any():
            return
        if self._fill is None:
            raise ValueError(
                f"{self._name(found)} is null; pass fill=0, or another number, to put that for "
                "null numbers and make null lists empty"
            )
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

    def lists(self, starts: Array, stops: Array, limit: int, size: int | None = None) -> None:
        """Each of `entries` is a list within a node of `limit` entries, of `size` if declared."""
        starts = self._zero_at_nulls(starts)
        lengths = self._zero_at_nulls(stops) - starts
        outside = (lengths > 0) & ((starts < 0) | (stops > limit))
        self._refuse((lengths < 0) | outside, f"has offsets that fall or leave its {limit} values")
        if size is not None:
            self._refuse(lengths != size, f"does not have the length {size} that its type declares")
        dim = Dim._owning(lengths, len(self.sizes))
        self.sizes.append(dim if size is None else size)
        if size is not None and self._nulls is not None:
            self._nulls = self._nulls.repeat(size)
            self.entries = Entries(self._zero_at_nulls((starts[:, None] + np.arange(size)).ravel()))
            return
        self._nulls = None
        bases = starts - dim.offsets[:-1]  # All equal if the lists lie back to back.
        bases = bases if dim.min else bases[lengths > 0]
        first = int(bases[0]) if bases.size else 0
        if (bases == first).all():
            self.entries = Entries(slice(first, first + dim._total))
        else:
            require_room("an index of the values", (dim._total,), INT64, "cpu")
            self.entries = Entries(Runs(dim, starts, 1).numbers())

    def numbers(self, data: Array | Bits) -> None:
        """The last step. `data` has a row for each entry of the node, and may have more axes."""
        dtype = check_dtype(data.dtype, "the values' dtype")
        if not self.sizes and len(data.shape) == 1:
            raise TypeError(
                "the rows are numbers, not lists; group them with ragged.from_lengths or "
                "ragged.from_segment_ids"
            )
        has_nulls = self._nulls is not None and self._nulls.any()
        only_lists = isinstance(self._fill, list | tuple) and not self._fill
        if has_nulls and only_lists:
            raise ValueError(f"{self._name(self._nulls)} is null, and needs a number as its fill")
        fill = None if self._fill is None or only_lists else scalar_of(self._fill, dtype, "fill")
        if isinstance(data, Bits):
            self.copies("Arrow packs bools into bits")
        elif has_nulls:
            self.copies("their nulls are filled")
        elif not self.entries.is_slice:
            self.copies(_OUT_OF_ORDER)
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
        if not self.sizes:
            self.lists(zeros, zeros, 0)
        self.numbers(np.empty(0, FLOAT64))

    def transpose_last(self, order: Sequence[int]) -> None:
        """Once the numbers are read, reorder as many of the last axes, which are regular."""
        first = self.values.ndim - len(order)
        self.values = self.values.transpose(*range(first), *(first + axis for axis in order))
        self.sizes[-len(order) :] = self.values.shape[first:]

    def copies(self, reason: str) -> None:
        if self.entries.count:
            allow_copy(self.copy, reason)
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
        return f"row {self._first_row + entry}" + (f", at {inner}," if inner else "")


def joined(chunks: Sequence[ListReader]) -> RaggedArray:
    """The array that one or more finished readers of the same type hold."""
    first, items = chunks[0], sum(chunk.rows for chunk in chunks)
    holding = [chunk for chunk in chunks if len(chunk.values)] or [first]
    values, is_copy = holding[0].values, holding[0].is_copy
    if len(holding) > 1:
        allow_copy(first.copy, f"they lie in {len(holding)} chunks; import each chunk by itself")
        values, is_copy = np.concatenate([chunk.values for chunk in holding]), True

    # Lengths may depend on every axis before them, and so those axes are ragged too.
    last = len(first.sizes) - (values.ndim - 1)
    dims: list[Dim] = []
    for depth, size in enumerate(first.sizes[: max(last, 1)]):
        if not isinstance(size, Dim):
            size = uniform(dims[-1]._total if dims else items, size)._at_depth(depth)
        elif len(chunks) > 1:
            parts: list[Any] = [chunk.sizes[depth] for chunk in chunks]
            size = Dim._owning(np.concatenate([part.lengths for part in parts]), depth)
        dims.append(size)
    if last == 0:  # No length varies. As in `from_dense`, axis 1 is ragged all the same.
        dense, values = values, values.reshape(math.prod(values.shape[:2]), *values.shape[2:])
        if values.size and not np.may_share_memory(values, dense):
            allow_copy(first.copy, _OUT_OF_ORDER)
            is_copy = True

    if not first.copy:  # Even a copy, so that a write never works for some layouts only.
        values = read_only(values.view())
    elif not (is_copy and values.flags.writeable):
        values = values.copy()
    return RaggedArray(values, (items, *dims, *values.shape[1:]))
