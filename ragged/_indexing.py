"""`x[key]`: views of items, of runs of items, and of regular axes."""

import operator
from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._devices import is_dense
from ragged._dim import Dim
from ragged._shape import shape_around, values_axis
from ragged.kernels.interface import Array

_ALL = slice(None)
_WHOLE_AXIS = [slice(start, None, step) for start in (None, 0) for step in (None, 1)]


def item(x: RaggedArray, index: int) -> Array:
    if not -len(x) <= index < len(x):
        raise IndexError(f"item {index} is out of range in a batch of {len(x)}")
    index %= len(x)
    offsets = x._dim.offsets
    rows = x.values[int(offsets[index]) : int(offsets[index + 1])]
    if x._axis == 1:
        return rows
    return rows.transpose([values_axis(axis, x._axis) for axis in range(1, x.ndim)])


def getitem(x: RaggedArray, key: Any) -> Any:
    if type(key) is int:
        return item(x, key)
    key = tuple(map(_basic_entry, key if isinstance(key, tuple) else (key,)))
    on_batch, *on_items = _one_entry_per_axis(key, x.ndim)
    if on_batch is None:
        raise IndexError("the batch must stay the first axis; insert the new axis after it")
    if not isinstance(on_batch, slice):
        chosen = item(x, on_batch)
        _check_bounds(on_items, chosen.shape, f" of item {on_batch}")
        return chosen[tuple(on_items)]

    taking = [place for place, entry in enumerate(on_items) if entry is not None]
    place = taking[x._axis - 1]
    before, on_ragged, after = on_items[:place], on_items[place], on_items[place + 1 :]
    if on_ragged not in _WHOLE_AXIS:
        raise NotImplementedError(
            f"axis {x._axis} is ragged and can only be indexed by ':' across items; "
            "index one item, as in x[0, :5]"
        )
    _check_bounds(on_items, x.shape[1:], "")
    x = _run_of_items(x, on_batch)
    axis = 1 + sum(entry is None or isinstance(entry, slice) for entry in before)
    return x._around(x.values[(_ALL, *before, *after)], axis)


def _basic_entry(entry: Any) -> Any:
    """An int, a slice, `...` or None."""
    if isinstance(entry, slice):
        return slice(_plain(entry.start), _plain(entry.stop), _plain(entry.step))
    entry = _plain(entry)
    if entry is None or entry is ... or type(entry) is int:
        return entry
    if isinstance(entry, bool | np.bool_ | list | tuple | range) or hasattr(entry, "__dlpack__"):
        raise NotImplementedError(
            f"indexing by {type(entry).__name__} is not supported; "
            "use integers, slices, ... and None"
        )
    if hasattr(entry, "__index__"):
        return operator.index(entry)
    raise IndexError(f"{entry!r} is not an index; use integers, slices, ... and None")


def _plain(number: Any) -> Any:
    """An integer scalar as an int. Where NumPy gives a scalar, CuPy gives a 0-d array."""
    if number is None or type(number) is int:
        return number
    is_scalar = isinstance(number, np.generic) or (is_dense(number) and number.ndim == 0)
    return int(number) if is_scalar and number.dtype.kind in "iu" else number


def _check_bounds(on_items: list[Any], sizes: tuple[Any, ...], place: str) -> None:
    """NumPy would name an axis of `values`, not the one that the caller sees."""
    taking = (entry for entry in on_items if entry is not None)
    for axis, (entry, size) in enumerate(zip(taking, sizes, strict=True), 1):
        if isinstance(entry, int) and not -size <= entry < size:
            raise IndexError(
                f"index {entry} is out of range for axis {axis}{place}, of size {size}"
            )


def _one_entry_per_axis(key: tuple[Any, ...], ndim: int) -> list[Any]:
    """The key with `...` and the omitted axes spelled out. None entries stay, and take no axis."""
    if key.count(...) > 1:
        raise IndexError("an index can have only one ellipsis")
    omitted = ndim - sum(entry is not None and entry is not ... for entry in key)
    if omitted < 0:
        raise IndexError(f"too many indices: {ndim - omitted} for an array of {ndim} axes")
    place = key.index(...) if ... in key else len(key)
    return [*key[:place], *[_ALL] * omitted, *key[place + 1 :]]


def _run_of_items(x: RaggedArray, run: slice) -> RaggedArray:
    start, stop, step = run.indices(len(x))
    if step != 1:
        raise NotImplementedError("a slice of the batch must have step 1")
    stop = max(start, stop)
    if stop - start == len(x):
        return x
    dim = x._dim
    values = x.values[int(dim.offsets[start]) : int(dim.offsets[stop])]
    return RaggedArray(values, shape_around(values.shape, Dim(dim.lengths[start:stop]), x._axis))
