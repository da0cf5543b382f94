"""NumPy's functions that write to some elements of an array."""

from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard, device_of, move, namespace
from ragged._buffers.memory import require_writable
from ragged._buffers.tracer import refuse_write
from ragged._core.array import RaggedArray
from ragged._core.operands import is_array, is_traced, on_device, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import normalize_axis
from ragged._numpy.editing.repeating import resize
from ragged._numpy.indexing.setitem import fitted_value, write, write_at
from ragged._numpy.indexing.take import as_index, row_numbers, table_and_index
from ragged._numpy.indexing.take_along_axis import host_numbers, take_along_axis
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.triangles import diagonal_mask
from ragged.kernels.interface import Array


@public(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """Write `src` to `dst`, at the elements that `where` marks, as in `numpy.copyto`."""
    target = _target(dst, src)
    if type(src) in (bool, int, float, complex):
        np.copyto(np.empty((), dst.dtype), src, casting)
    elif is_array(src) and not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"cannot cast {src.dtype} to {dst.dtype} by the rule {casting!r}")
    elif not is_array(src) and not isinstance(dst, RaggedArray):
        np.copyto(np.empty(np.shape(src), dst.dtype), src, casting)
    with device_guard(target):
        values = fitted_value(src, dst.shape, target)
        if where is True:
            return write(target, values)
        mask, _ = unwrap(where, "where", device_of(target))
        if mask.dtype != bool:
            raise TypeError(f"where must hold bools, not {mask.dtype}")
        mask = broadcast_to(on_device(mask, device_of(target)), dst.shape)
        write(target, values, values_of(mask))


@public(np.put_along_axis)
def put_along_axis(x: Any, indices: Any, values: Any, axis: int | None) -> None:
    """Write to the entries that `take_along_axis` would read, as in `numpy.put_along_axis`."""
    target = _target(x, values)
    with device_guard(target):
        picked = _numbers_along(x, indices, axis)
        new = fitted_value(values, picked.shape, target)
        write_at(target, target.ndim, values_of(picked), new, may_repeat=True)


@public(np.put)
def put(x: Any, indices: Any, values: Any, mode: str = "raise") -> None:
    """Write to places among all elements, which count across items, as in `numpy.put`."""
    target = _target(x, values)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    index = ravel(as_index(indices, "indices", target, "x"))
    places = row_numbers(x.size, index, mode == "raise" or not x.size, extent="{} elements")
    with device_guard(target):
        places = move(places, device_of(target)).astype(np.int64, copy=False)
        if mode == "raise":
            places = places + (places < 0) * x.size
        else:
            places = places.clip(0, x.size - 1) if mode == "clip" else places % max(x.size, 1)
        _write_in_turn(target, _numbers_at(x, places), values, may_repeat=True)


@public(np.place)
def place(x: Any, mask: Any, values: Any) -> None:
    """Write `values` in turn to the marked elements, across items, as in `numpy.place`."""
    target = _target(x, values)
    with device_guard(target):
        numbers = _numbers_at(x, ravel(_marks(mask, x)).nonzero()[0])
        if numbers.size and not _flat(values, target).size:
            raise ValueError("place has no values to write")
        _write_in_turn(target, numbers, values, may_repeat=False)


@public(np.putmask)
def putmask(x: Any, mask: Any, values: Any) -> None:
    """Write to each marked element the value at its place in `x`, as in `numpy.putmask`."""
    target = _target(x, values)
    with device_guard(target):
        if not isinstance(values, RaggedArray):
            flat = _flat(values, target)
            if not flat.size:
                return
            values = flat[0:1].reshape(()) if flat.size == 1 else resize(flat, x.shape)
        copyto(x, values, "unsafe", _marks(mask, x))


@public(np.fill_diagonal)
def fill_diagonal(x: Any, value: Any) -> None:
    """Write a number to the diagonal of a matrix, or each item's, as in `numpy.fill_diagonal`."""
    target = _target(x, value)
    if x.ndim != 2 + isinstance(x, RaggedArray) or np.ndim(value):
        raise ValueError(
            "fill_diagonal takes a matrix or a ragged batch of them, and one number; "
            "copyto writes any array under any mask"
        )
    with device_guard(target):
        if target.ndim > 1:
            return copyto(x, value, "unsafe", diagonal_mask(x, lambda d: d == 0))
        # Both sides are ragged. Row i reaches the diagonal if it is longer than i.
        levels = x._layout.levels
        places, rows = levels.upto(1).places()[1], levels.runs(1)
        numbers = move((rows.offsets[:-1] + places)[places < rows.lengths], device_of(target))
        write_at(target, 1, numbers, fitted_value(value, numbers.shape, target), may_repeat=False)


def _target(x: Any, new: Any) -> Array:
    if not is_array(x):
        raise TypeError(f"only an array can be written to, not {type(x).__name__}")
    require_writable(target := values_of(x))
    if is_traced(new):
        refuse_write(target)
    return target


def _numbers(x: Any) -> Any:
    """Each element's place in the flattened values."""
    values = values_of(x)
    return rewrap(x, namespace(values).arange(values.size).reshape(values.shape))


def _numbers_along(x: Any, indices: Any, axis: int | None) -> Any:
    """Those of `_numbers` that `take_along_axis` reads."""
    if isinstance(indices, RaggedArray) and axis is not None:
        index = table_and_index(x, indices)[1]
        if (numbers := host_numbers(x, index, normalize_axis(axis, x.ndim))) is not None:
            return rewrap(index, numbers)
    return take_along_axis(_numbers(x), indices, axis)


def _numbers_at(x: Any, places: Array) -> Array:
    """Those of `_numbers` at some places of `ravel(x)`."""
    axes = x._layout.axes if isinstance(x, RaggedArray) else ()
    is_in_order = axes == tuple(range(1, len(axes) + 1))
    return places if is_in_order else ravel(_numbers(x))[places]


def _marks(mask: Any, x: Any) -> Any:
    device = device_of(values_of(x))
    mask = on_device(unwrap(mask, "mask", device)[0], device)
    return broadcast_to(mask if mask.dtype == bool else mask != 0, x.shape)


def _flat(values: Any, target: Array) -> Array:
    if isinstance(values, RaggedArray):
        values = ravel(values)
    return fitted_value(values, np.shape(values), target).reshape(-1)


def _write_in_turn(target: Array, numbers: Array, values: Any, may_repeat: bool) -> None:
    if (flat := _flat(values, target)).size:
        write_at(target, target.ndim, numbers, resize(flat, numbers.size), may_repeat)
