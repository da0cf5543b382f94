"""Repeating each entry, or each item's whole sequence."""

import math
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers import allocation
from ragged._buffers.devices import device_guard, device_of, move
from ragged._buffers.dtypes import FLOAT64
from ragged._buffers.inputs import as_int
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble, layout_of, on_device, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import (
    NO_AXIS_BEFORE_THE_BATCH,
    normalize_axis,
    parse_shape,
    regular_sizes,
    values_axis,
)
from ragged._core.typing import Kind, Operand
from ragged._numpy.creation.filling import zeros
from ragged._numpy.editing.lines import Lines, as_argument, is_along_rows, per_item, spliced
from ragged._numpy.editing.room import require_room_to_grow
from ragged._numpy.manipulation.rearranging import reshape
from ragged._numpy.manipulation.reshape import ravel
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array

_FEW_COPIES = 64  # The host lists a run for each copy of each item.


@public(np.repeat, by_first=True)
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
    """Repeat each entry along an axis.

    Parameters
    ----------
    x
        A ragged or a dense array.
    repeats
        One count for all entries, a column `(B, 1)` with one for each item, or a ragged `(B, L*)`
        with one for each entry. A vector has one for each entry along `axis`, as in NumPy. Counts
        on a GPU cost a wait.
    axis
        Along the batch whole items repeat. None flattens `x` and `repeats` first.

    Returns
    -------
    array
        As long along `axis` as the counts add up to.

    Examples
    --------
    >>> x = ragged.array([[1, 2], [3]])
    >>> ragged.repeat(x, ragged.array([[0, 2], [3]]), axis=1).tolist()
    [[2, 2], [3, 3, 3]]
    """
    a, _ = unwrap(x)
    counts: Any = repeats if type(repeats) is int else as_argument(repeats, "repeats", a)
    if axis is None:
        if isinstance(counts, RaggedArray):
            counts = ravel(counts + zeros(a.shape, bool, device=counts.device))
        a, axis = ravel(a), 0
    axis = normalize_axis(axis, a.ndim)
    if type(counts) is int or counts.shape in ((), (1,)):
        times = as_int(counts if type(counts) is int else int(counts.item()), "repeats", 0)
    elif counts.shape[1:] == (1,):
        times = per_item(counts, "repeats", a, 0)
    elif counts.ndim == 1 and isinstance(a.shape[axis], Dim):
        raise ValueError(
            f"a vector has a count for each entry, but axis {axis} is ragged; give a ragged array "
            "of counts, or for one count for each item a column, as in repeats[:, None]"
        )
    else:
        return _repeat_entries(a, counts, axis)
    require_room_to_grow("repeat", a, {axis: (times, 0)})
    return _stretched(a, times, axis, each_entry=True)


@public(np.tile, by_first=True)
def tile(x: Operand[Kind], reps: Any) -> Kind:
    """Repeat the whole array along its last axes.

    Parameters
    ----------
    x
        A ragged or a dense array.
    reps
        A count for the last axis, or a tuple for as many last axes. A count in the tuple may be a
        vector, with one for each item. A ragged array cannot gain axes.

    Returns
    -------
    array
        With each size multiplied by its count.

    Examples
    --------
    >>> ragged.tile(ragged.array([[1, 2], [3]]), 2).tolist()
    [[1, 2, 1, 2], [3, 3]]
    """
    a, _ = unwrap(x)
    reps = list(reps) if isinstance(reps, tuple | list) or np.ndim(reps) else [reps]
    if len(reps) > a.ndim:
        if isinstance(a, RaggedArray):
            raise ValueError(f"cannot tile {a.shape} by {tuple(reps)}: {NO_AXIS_BEFORE_THE_BATCH}")
        a = a[(None,) * (len(reps) - a.ndim)]
    counts = enumerate((per_item(n, "reps", a, 0) for n in reps), a.ndim - len(reps))
    growth = {axis: (n, 0) for axis, n in counts if np.ndim(n) or n != 1}
    require_room_to_grow("tile", a, growth)
    # A count of 0 comes first, so that nothing large is made on the way to nothing.
    for axis in sorted(growth, key=lambda axis: (bool(np.any(growth[axis][0])), -axis)):
        a = _stretched(a, growth[axis][0], axis, each_entry=False)
    with device_guard(values_of(a)):
        return a if growth else a.copy()  # type: ignore[no-any-return]


@public(np.resize, by_first=True)
def resize(x: Any, new_shape: Any) -> Any:
    """All elements in order, cut off or repeated to fill a shape, as in `numpy.resize`."""
    flat = ravel(unwrap(x)[0])
    shape, (levels, _) = parse_shape(new_shape)
    size = levels.rows * math.prod(regular_sizes(shape))
    if flat.size == 0:
        return zeros(shape, flat.dtype, device=device_of(flat))
    return reshape(tile(flat, -(-size // flat.size))[:size], shape)


def _stretched(x: Any, times: Any, axis: int, *, each_entry: bool) -> Any:
    """`times` is a result of `per_item`."""
    if axis == 0 and np.ndim(times):
        raise ValueError("axis 0 runs across the items, so it cannot have a count for each")
    (levels, ragged), values = layout_of(x), values_of(x)
    if type(times) is int and axis not in ragged and (axis or not ragged):
        return rewrap(x, _copies(values, times, values_axis(axis, ragged), each_entry))
    if type(times) is int and each_entry and axis == ragged[-1]:
        dim = Dim._owning(levels.dims[-1].lengths * times, levels.dims[-1].depth)
        longer = levels.upto(levels.count - 1).below(dim)
        return assemble(_copies(values, times, 0, each_entry), longer, ragged)
    if type(times) is int and is_along_rows(x, axis) and 0 < times <= _FEW_COPIES:
        whole = _rows.Piece(0, x._dim.offsets[:-1], x._dim.lengths)
        return spliced([values], [whole] * times, whole.lengths * times, distinct=False)
    lines = Lines(x, axis, times)
    times = lines.each(times)
    places = lines.places(lines.lengths * times)
    divisors = lines.column(np.maximum(times if each_entry else lines.lengths, 1))
    return lines.take(places // divisors if each_entry else places % divisors)


def _copies(a: Array, times: int, axis: int, each_entry: bool) -> Array:
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    with device_guard(a):
        # NumPy writes two scalars in less time than it takes to make and read their offset.
        is_cheap = times == 2 and not after and type(a) is np.ndarray
        if each_entry and axis == 0 and not is_cheap:
            offsets = _primitives.even_offsets(a, size, times)
            return _rows.repeat(a, offsets, size * times)
        sizes = (size, times) if each_entry else (times, size)
        single = a[(*[slice(None)] * (axis + each_entry), None)]
        if each_entry and not after and 0 < times <= 4:
            # Broadcasting would leave the library an inner loop of so few elements.
            (copies,) = _dense.concatenate(*[single] * times, axis=axis + 1)
        else:
            copies = allocation.copy(_dense.broadcast_to(single, (*before, *sizes, *after)))
        return copies.reshape(*before, size * times, *after)


def _repeat_entries(x: Any, counts: Any, axis: int) -> Any:
    lines = Lines(x, axis, counts)
    counts = lines.vectors(counts, "repeats")
    lines.require_lengths(counts, "repeats")
    with device_guard(counts._values):
        if counts.size:
            as_int(int(counts._values.min()), "repeats", 0)
        lengths = move(counts.sum(1, FLOAT64), "cpu")  # Exact for any that can fit.
    lines.require_room("repeat", lengths)
    dim = Dim._owning(lengths.astype(np.int64))
    are_rows = is_along_rows(lines.x, axis)  # Then the entries need no places.
    places = lines.x._values if are_rows else lines.places()._values
    with device_guard(places):
        ends = on_device(counts, lines.device)._values.cumsum(dtype=np.int64)
        (offsets,) = _dense.concatenate(zeros(1, np.int64, device=lines.device), ends, axis=0)
    repeated = _rows.repeat(places, offsets, dim._total)
    if are_rows:
        return assemble(repeated, Levels(len(lines.lengths)).below(dim), (1,))
    return lines.taker(dim)(repeated)
