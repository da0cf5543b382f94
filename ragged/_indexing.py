"""`x[key]`: views of items, of runs of items, and of regular axes."""

from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._dim import Dim
from ragged._shape import shape_around, values_axis
from ragged.kernels.interface import Array

_ALL = slice(None)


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
    on_batch, *on_items = _one_entry_per_axis(key if isinstance(key, tuple) else (key,), x.ndim)
    if on_batch is None:
        raise IndexError("the batch must stay the first axis; insert the new axis after it")
    if not isinstance(on_batch, slice):
        return item(x, int(on_batch))[tuple(on_items)]

    taking = [place for place, entry in enumerate(on_items) if entry is not None]
    place = taking[x._axis - 1]
    before, on_ragged, after = on_items[:place], on_items[place], on_items[place + 1 :]
    if on_ragged not in (_ALL, slice(0, None)):
        raise NotImplementedError(
            f"axis {x._axis} is ragged and can only be indexed by ':' across items; "
            "index one item, as in x[0, :5]"
        )
    x = _run_of_items(x, on_batch)
    axis = 1 + sum(entry is None or isinstance(entry, slice) for entry in before)
    return x._around(x.values[(_ALL, *before, *after)], axis)


def _one_entry_per_axis(key: tuple[Any, ...], ndim: int) -> list[Any]:
    """The key with `...` and the omitted axes spelled out. None entries stay, and take no axis."""
    for entry in key:
        basic = entry is None or entry is ... or isinstance(entry, slice | int | np.integer)
        if isinstance(entry, str | float | np.floating):
            raise IndexError(f"{entry!r} is not an index; use integers, slices, ... and None")
        if not basic or isinstance(entry, bool):
            raise NotImplementedError(
                f"indexing by {type(entry).__name__} is not supported; "
                "use integers, slices, ... and None"
            )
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
