"""What stands between the brackets of `x[key]`, checked and spelled out."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ragged._buffers.devices import is_dense, move
from ragged._buffers.inputs import UnevenLists, as_int64, column_library, imported
from ragged._buffers.tracer import refuse_abstract
from ragged._core.array import RaggedArray
from ragged._core.operands import as_plain, is_abstract
from ragged._core.shape import NO_AXIS_BEFORE_THE_BATCH, Shape

ALL = slice(None)
_FAR = 2**62  # Beyond any length, and two such numbers still add up within int64.


class Key(NamedTuple):
    """`entries` has an int, a slice or a host array for each axis, and None for each new one.

    A ragged mask or index is `leading`, and the entries of the axes that it takes are ALL.
    """

    entries: list[Any]
    leading: RaggedArray | None = None

    def per_axis(self) -> list[Any]:
        return [entry for entry in self.entries if entry is not None]


def parse(key: Any, shape: Shape) -> Key:
    given = list(key) if isinstance(key, tuple) else [key]
    leading = _leading(given.pop(0)) if given and isinstance(given[0], RaggedArray) else None
    entries = [ALL] * (0 if leading is None else axes_taken(leading)) + list(map(_entry, given))

    ellipses = [place for place, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    taken = sum(entry is not None for entry in entries) - len(ellipses)
    if taken > len(shape):
        raise IndexError(f"too many indices: {taken} for an array of {len(shape)} axes")
    place = ellipses[0] if ellipses else len(entries)
    entries[place : place + 1] = [ALL] * (len(shape) - taken)
    if entries[0] is None:
        raise IndexError(NO_AXIS_BEFORE_THE_BATCH)
    return Key(entries, leading)


def _leading(index: RaggedArray) -> Any:
    if is_abstract(index):
        way = "ragged.where" if index.dtype == bool else "ragged.take_along_axis"
        refuse_abstract("values", f"do it outside the compiled function, or use {way}")
    return as_plain(index)


def axes_taken(index: RaggedArray) -> int:
    """A mask takes as many axes as it has. Integers take one, after those that they nest in."""
    if index.dtype.kind not in "biu" and index.size:
        raise IndexError(f"a ragged index must hold integers or bools, not {index.dtype}")
    return index.ndim if index.dtype == bool else index._layout.levels.max_depth + 2


def _entry(entry: Any) -> Any:
    if entry is None or entry is ... or type(entry) is int:
        return entry
    if isinstance(entry, slice):
        return _slice(entry)
    if isinstance(entry, RaggedArray):
        raise IndexError("a ragged index covers the batch too, so it must come first: x[index]")
    if isinstance(entry, bool | np.bool_):
        raise IndexError(f"{entry} is not an index, as it would put an axis before the batch")
    is_array = hasattr(entry, "__array__") or is_dense(entry) or column_library(entry)
    if is_array or isinstance(entry, list | tuple | range):
        return _array(entry)
    if hasattr(entry, "__index__"):
        return operator.index(entry)
    raise IndexError(f"{entry!r} is not an index; use integers, slices, arrays, ... and None")


def _array(entry: Any) -> Any:
    """A mask or int64 indices on the host, where lengths are worked out; an int for a scalar."""
    try:
        found = move(imported(entry, "the index"), "cpu")
    except UnevenLists:
        raise IndexError("lists of different lengths are an index only as a ragged.array") from None
    if found.dtype == bool:
        if found.ndim != 1:
            raise IndexError(
                f"a dense mask must have one axis, not shape {found.shape}; a ragged one, as from "
                "ragged.from_dense or from_padded, selects within items"
            )
        return found
    if found.dtype.kind not in "iu" and found.size:
        raise IndexError(f"an array of {found.dtype} is not an index")
    if found.ndim == 0:
        return int(found)
    return as_int64(found)


def _slice(entry: slice) -> slice:
    start, stop, step = map(_bound, (entry.start, entry.stop, entry.step))
    if isinstance(step, np.ndarray) or step == 0:
        raise ValueError(f"the step of a slice must be one integer other than 0, not {step}")
    if start is None and stop is None and step is None:  # `0:` must copy, as `1:` does.
        return ALL
    return slice(start, stop, step or 1)


def _bound(bound: Any) -> Any:
    """None, an int, or an int for each item."""
    if bound is None:
        return None
    found = operator.index(bound) if isinstance(bound, int) else _entry(bound)
    if isinstance(found, int):
        return max(-_FAR, min(found, _FAR))
    if not isinstance(found, np.ndarray) or found.ndim != 1 or found.dtype == bool:
        raise IndexError(f"a slice's bound must be an integer or one for each item, not {bound!r}")
    return found.clip(-_FAR, _FAR)


def is_per_item(entry: Any) -> bool:
    return isinstance(entry, slice) and np.ndarray in (type(entry.start), type(entry.stop))


def chosen_items(batch: Any, count: int) -> Any:
    """The items that a slice, an index array or a mask chooses, or None for ALL."""
    if isinstance(batch, slice):
        return None if batch is ALL else np.arange(*batch.indices(count))
    return within(batch, count, 0)


def within(entry: Any, size: int, axis: int, place: str = "") -> Any:
    """An int, an index array or a mask for an axis of `size`, as indices from 0."""
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        if len(entry) != size:
            raise IndexError(
                f"the mask has {len(entry)} entries, but axis {axis}{place} has {size}"
            )
        return np.flatnonzero(entry)
    size = size if isinstance(entry, int) else int(size)  # NumPy cannot add a compiler's symbol.
    outside = (entry < -size) | (entry >= size)
    if outside if isinstance(entry, int) else outside.any():
        index = entry if isinstance(entry, int) else entry[outside][0]
        if axis == 0:
            raise IndexError(f"item {index} is out of range in a batch of {size}")
        raise IndexError(f"index {index} is out of range for axis {axis}{place}, of size {size}")
    return entry + size * (entry < 0)
