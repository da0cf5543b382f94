"""`x[key] = value`. A key that copies is applied to the numbers of the elements, to find them."""

import math
from typing import Any

import numpy as np

from ragged import _indexing
from ragged._array import RaggedArray
from ragged._broadcasting import broadcast_to
from ragged._devices import entered, is_cupy, library, move, require_same_device
from ragged._dtypes import DType
from ragged._from_items import array
from ragged._inputs import as_dense
from ragged._keys import ALL, Key, parse
from ragged._operands import cast, is_array, rewrap, values_of
from ragged.kernels.interface import Array


def setitem(x: RaggedArray, key: Any, value: Any) -> None:
    if not is_cupy(x._values) and not x._values.flags.writeable:
        raise ValueError("the values of this array are read-only; assign to x.copy()")
    parsed, value = parse(key, x.shape), _as_value(value, x)
    with entered(x._values):
        if isinstance(parsed.entries[0], int):
            chosen, rest = _indexing.item_and_key(x, parsed)
            chosen[rest] = value
            return
        target, rest_key = _indexing.view(x, parsed)
        if _indexing.is_view(rest_key):
            target = _indexing.select(target, rest_key)
            _write(target._values, broadcast_to(value, target.shape)._values)
        elif not _filled_under_mask(target, rest_key, value):
            _scatter(target, rest_key, value)


def _as_value(value: Any, x: RaggedArray) -> Any:
    """An array of the dtype of `x`, on its device."""
    if not is_array(value) or (type(value) is np.ndarray and value.ndim == 0):
        return _from_python(value, x.dtype, x.device)
    values = as_dense(values_of(value), "the value")
    require_same_device(x._values, "the array", values, "the value")
    return rewrap(value, cast(values, x.dtype))


def _from_python(value: Any, dtype: DType, device: str) -> Any:
    if hasattr(value, "__len__") and getattr(value, "ndim", None) != 0:
        try:
            as_dense(value, "the value", "cpu")
        except ValueError:  # Its lists differ in length.
            return array(value, dtype, device=device)
    elif not isinstance(value, int):
        as_dense(value, "the value", "cpu")
    return move(
        np.array(value.item() if hasattr(value, "item") and not np.ndim(value) else value, dtype),
        device,
    )


def _write(target: Array, values: Array, **options: Any) -> None:
    xp = library(target)
    # CuPy's copy, unlike NumPy's, does not look for overlap.
    xp.copyto(target, values.copy() if xp.may_share_memory(target, values) else values, **options)


def _filled_under_mask(x: RaggedArray, key: Key, value: Any) -> bool:
    """Try `x[mask] = scalar` in one pass, which need not count the mask and so does not wait."""
    mask = key.leading
    if mask is None or mask.dtype != bool or value.ndim or mask.device != x.device:
        return False
    if mask.shape != x.shape[: mask.ndim] or any(entry is not ALL for entry in key.entries):
        return False
    column = mask[(..., *(None,) * (x.ndim - mask.ndim))]
    _write(x._values, value, where=broadcast_to(column, x.shape)._values.copy())
    return True


def _scatter(x: RaggedArray, key: Key, value: Any) -> None:
    # Regular axes at the end that the key leaves whole need no numbers.
    taken = 0 if key.leading is None else key.leading.ndim
    whole = 0
    while x.ndim - whole > max(x._layout.axes[-1] + 1, taken) and key.entries[-1 - whole] is ALL:
        whole += 1
    target, xp = x._values, library(x._values)
    sizes, features = target.shape[: target.ndim - whole], target.shape[target.ndim - whole :]
    numbers = x._around(xp.arange(math.prod(sizes)).reshape(sizes))
    picked = _indexing.select(numbers, Key(key.entries[: len(key.entries) - whole], key.leading))

    values = values_of(
        broadcast_to(_fitted(value, picked.ndim + whole), (*picked.shape, *features))
    )
    index = values_of(picked).reshape(-1)
    values = values.reshape(len(index), *features)
    if is_cupy(target):
        if xp.may_share_memory(target, values):
            values = values.copy()
        if value.ndim and _may_repeat(key):  # The last write must win, as it does in NumPy.
            last = xp.zeros(numbers.size, np.uint64)
            xp.maximum.at(last, index, xp.arange(len(index), dtype=np.uint64))
            values = values[last[index]]
    places = [index]
    for size in sizes[:0:-1]:
        places[:1] = xp.divmod(places[0], max(size, 1))
    target[tuple(places)] = values


def _fitted(value: Any, ndim: int) -> Any:
    """NumPy drops a value's spare leading axes of size 1."""
    while not isinstance(value, RaggedArray) and value.ndim > ndim and len(value) == 1:
        value = value[0]
    return value


def _may_repeat(key: Key) -> bool:
    entries: list[Any] = [*key.entries, key.leading]
    return any(is_array(entry) and entry.dtype != bool for entry in entries)
