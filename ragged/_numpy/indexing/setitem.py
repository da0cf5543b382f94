"""`x[key] = value`. A key that copies is applied to the numbers of the elements, to find them."""

import math
from typing import Any

import numpy as np

from ragged._buffers.devices import (
    device_guard,
    device_of,
    is_cupy,
    move,
    namespace,
    require_same_device,
)
from ragged._buffers.inputs import UnevenLists, as_dense, column_library
from ragged._buffers.memory import require_writable
from ragged._buffers.tracer import refuse_write
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import assemble, cast, is_array, is_traced, rewrap, values_of
from ragged._core.shape import Shape, parse_shape
from ragged._numpy.creation.from_items import array
from ragged._numpy.indexing import getitem
from ragged._numpy.indexing.keys import ALL, Key, chosen_items, is_per_item, parse
from ragged._numpy.indexing.selection import Selection
from ragged._numpy.manipulation.broadcasting import broadcast_to, check_broadcasts_to
from ragged.kernels.interface import Array


def setitem(x: RaggedArray, key: Any, value: Any) -> None:
    require_writable(x._values)
    if is_traced(value):
        refuse_write()
    parsed = parse(key, x.shape)
    with device_guard(x._values):
        if isinstance(parsed.entries[0], int):
            _set_in_item(x, parsed, value)
            return
        target, rest = getitem.view(x, parsed)
        if getitem.is_view(rest):
            target = getitem.select(target, rest)
            write(target._values, fitted_value(value, target.shape, x._values))
        elif _slices_long_items(target, rest):
            _set_in_each_item(target, rest.entries[1], value)
        elif not _filled_under_mask(target, rest, value):
            _scatter(target, rest, value)


def _slices_long_items(x: RaggedArray, key: Key) -> bool:
    if key.leading is not None or x._layout.axes != (1,) or not _rows.are_long(len(x), x._values):
        return False
    batch, rows, *others = key.entries
    is_slice = isinstance(rows, slice) and not is_per_item(rows)
    return is_slice and all(entry is ALL for entry in (batch, *others))


def _set_in_each_item(x: RaggedArray, rows: slice, value: Any) -> None:
    """An item's slice is a view, so its elements need no numbers."""
    targets = [item[rows] for item in x]
    dim = Dim(list(map(len, targets)))
    values = _apart(fitted_value(value, (len(x), dim, *x.shape[2:]), x._values), x._values)
    for target, part in zip(targets, _rows.slices(dim), strict=True):
        target[...] = values[part]


def _set_in_item(x: RaggedArray, key: Key, value: Any) -> None:
    item, rest = getitem.item_and_key(x, key)
    if isinstance(item, RaggedArray):
        item[rest] = value
    elif any(isinstance(entry, np.ndarray) for entry in rest):
        picked = namespace(item).arange(item.size).reshape(item.shape)[rest]
        write_at(
            item, item.ndim, picked, fitted_value(value, picked.shape, x._values), may_repeat=True
        )
    else:
        target = item[(*rest, ...)]
        write(target, fitted_value(value, target.shape, x._values))


def fitted_value(value: Any, shape: Shape, x: Array) -> Array:
    """The values of `value` broadcast to `shape`, in the dtype of `x` and on its device."""
    if is_array(value) and (value.ndim or is_cupy(value)):
        values = as_dense(values_of(value), "the value")
        require_same_device(x, "the array", values, "the value")
        value = rewrap(value, cast(values, x.dtype))
    else:
        value = _from_python(value, shape, x)
    # NumPy drops a value's spare leading axes of size 1.
    while not isinstance(value, RaggedArray) and value.ndim > len(shape) and len(value) == 1:
        value = value[0]
    return values_of(broadcast_to(value, shape))


def _from_python(value: Any, shape: Shape, x: Array) -> Any:
    """Lists are read as dense if that fits, and else as ragged where `shape` is."""
    axes = [axis for axis, size in enumerate(shape) if isinstance(size, Dim)]
    try:
        # An int beyond 64 bits has no dtype of its own, but may fit a float.
        found = np.empty(()) if isinstance(value, int) else as_dense(value, "the value", "cpu")
    except UnevenLists:
        return array(value, x.dtype, device=device_of(x), ragged_axes=axes or None)
    if axes and found.ndim == len(shape):
        try:
            check_broadcasts_to(found.shape, *parse_shape(shape))
        except ValueError:
            return array(value, x.dtype, device=device_of(x), ragged_axes=axes)
    # Python's numbers are checked against the dtype, where NumPy's would wrap.
    plain = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return move(np.array(found if column_library(value) else plain, x.dtype), device_of(x))


def write(target: Array, values: Array, where: Array | None = None) -> None:
    options = {} if where is None else {"where": _apart(where, target)}
    namespace(target).copyto(target, _apart(values, target), **options)


def _apart(values: Array, target: Array) -> Array:
    """CuPy, unlike NumPy, does not look for overlap."""
    return values.copy() if namespace(target).may_share_memory(target, values) else values


def _filled_under_mask(x: RaggedArray, key: Key, value: Any) -> bool:
    """Try `x[mask] = scalar` in one pass, which need not count the mask and so does not wait."""
    mask = key.leading
    is_scalar = np.isscalar(value) or getattr(value, "ndim", None) == 0
    if mask is None or mask.dtype != bool or not is_scalar or mask.device != x.device:
        return False
    if mask.shape != x.shape[: mask.ndim] or any(entry is not ALL for entry in key.entries):
        return False
    where = broadcast_to(mask[(..., *(None,) * (x.ndim - mask.ndim))], x.shape)._values
    write(x._values, fitted_value(value, (), x._values), where)
    return True


def _scatter(x: RaggedArray, key: Key, value: Any) -> None:
    # Regular axes at the end that the key leaves whole need no numbers.
    numbered = max(x._layout.axes[-1] + 1, 0 if key.leading is None else key.leading.ndim)
    whole = 0
    while x.ndim - whole > numbered and key.entries[-1 - whole] is ALL:
        whole += 1
    target, covered = x._values, x._values.ndim - whole
    numbers, batch = _numbers(x, key.entries[0], target.shape[1:covered])
    entries = [batch, *key.entries[1 : len(key.entries) - whole]]
    try:
        picked = getitem.select(numbers, Key(entries, key.leading))
    except IndexError:
        getitem.select(x, key)  # This names the item as the caller counts it.
        raise
    values = fitted_value(value, (*picked.shape, *target.shape[covered:]), x._values)
    indices: list[Any] = [*key.entries, key.leading]
    may_repeat = any(is_array(index) and index.dtype != bool for index in indices)
    write_at(target, covered, values_of(picked), values, may_repeat)


def _numbers(x: RaggedArray, batch: Any, sizes: tuple[int, ...]) -> tuple[RaggedArray, Any]:
    """The numbers of the elements of the items that `batch` chooses, and what is left of it."""
    levels, axes = x._layout
    xp = namespace(x._values)
    if (items := chosen_items(batch, len(x))) is None:
        rows = xp.arange(levels.rows)
    else:
        selection = Selection(levels, items.ravel())
        selection.keep_the_rest()
        rows, levels = _rows.numbers_beside(selection.runs(), x._values), selection.levels
        batch = ALL if isinstance(batch, slice) else np.arange(items.size).reshape(items.shape)
    if sizes:
        rows = rows[:, None] * math.prod(sizes) + xp.arange(math.prod(sizes))
    return assemble(rows.reshape(levels.rows, *sizes), levels, axes), batch


def write_at(target: Array, covered: int, numbers: Array, values: Array, may_repeat: bool) -> None:
    """Write to the places that `numbers` count out over the first `covered` axes."""
    xp, index, sizes = namespace(target), numbers.reshape(-1), target.shape[:covered]
    values = _apart(values, target).reshape(len(index), *target.shape[covered:])
    if may_repeat and is_cupy(target) and values.strides[0]:  # The last write must win.
        last = xp.zeros(math.prod(sizes), dtype=np.uint64)
        xp.maximum.at(last, index, xp.arange(len(index), dtype=np.uint64))
        values = values[last[index]]
    if target.flags.c_contiguous:
        target, sizes = target.reshape(math.prod(sizes), *target.shape[covered:]), ()
    places = [index]
    for size in sizes[:0:-1]:
        places[:1] = xp.divmod(places[0], max(size, 1))
    target[tuple(places)] = values
