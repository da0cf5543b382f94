"""Adding entries to each item."""

from typing import Any

import numpy as np

from ragged._buffers.devices import device_of
from ragged._buffers.dtypes import DType, scalar_of
from ragged._buffers.inputs import UnevenLists, extremes
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import layout_of, on_device, unwrap, values_of
from ragged._core.public import public
from ragged._core.rows import Piece
from ragged._core.shape import normalize_axis
from ragged._numpy.creation.from_items import array
from ragged._numpy.editing.deleting import flattened_unless, places_named
from ragged._numpy.editing.lines import Lines, as_argument, is_along_rows, spliced
from ragged._numpy.editing.repeating import repeat
from ragged._numpy.editing.rolling import as_fill, holds_lists
from ragged._numpy.manipulation.axes import make_ragged, moveaxis
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.sorting.sort import argsort
from ragged.kernels.interface import Array


@public(np.append)
def append(x: Any, values: Any, axis: int | None = None) -> Any:
    """Add entries after the last one of each item.

    Parameters
    ----------
    x
        A ragged or a dense array.
    values
        An array to join to `x`. For a ragged `x`, a number or a dense array with fewer axes is
        added to every item, or along the batch is one more item.
    axis
        None flattens both first.

    Returns
    -------
    array
        In the dtype that both promote to.

    Examples
    --------
    >>> ragged.append(ragged.array([[1, 2], []]), [8, 9], axis=1).tolist()
    [[1, 2, 8, 9], [8, 9]]
    """
    a, own = unwrap(x)
    if axis is None or not isinstance(a, RaggedArray):
        return concatenate([a, values], axis)
    axis = normalize_axis(axis, a.ndim)
    if type(values) in (int, float):  # As in arithmetic, it does not widen the dtype.
        values = scalar_of(values, np.result_type(a.dtype, values), "values")
    new = _with_all_axes(unwrap(_parsed(values, a), "values", device_of(own))[0], a.ndim)
    return concatenate([a, _block(new, a, axis, new.shape[axis])], axis)


@public(np.insert)
def insert(x: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """Add entries before given places.

    Parameters
    ----------
    x
        A ragged or a dense array.
    obj
        An index, a slice or a vector of indices for all items; or `(B, K)` or `(B, K*)` with
        indices for each. Bools mark places. Indices on a GPU cost a wait.
    values
        One entry for each index, or any number for a single index. They are cast to the dtype of
        `x`. An array with fewer axes than a ragged `x` serves all items.
    axis
        None flattens `x` first.

    Returns
    -------
    array
        Longer along `axis` by the number of new entries.

    Examples
    --------
    >>> ragged.insert(ragged.array([[1, 2], [3]]), 1, 0, axis=1).tolist()
    [[1, 0, 2], [3, 0]]
    """
    a, axis = flattened_unless(x, axis)
    obj = obj if isinstance(obj, slice) else as_argument(obj, "obj", a)
    lines = Lines(a, axis, obj)
    is_one_place = getattr(obj, "shape", None) == () and obj.dtype != bool
    index = lines.place_in_each(obj, 1) if is_one_place else places_named(lines, obj, 1)
    new = as_fill(_parsed(values, a, a.dtype), "values", a)
    first = int(isinstance(a, RaggedArray) and axis > 0)  # The first axis that NumPy would see.
    is_whole = isinstance(a, RaggedArray) and (new.ndim == a.ndim or axis == 0)
    given, new = new.shape, _with_all_axes(new, a.ndim)
    if getattr(obj, "ndim", 1) == 0 and not is_whole:
        if first and new.shape[1] != 1:  # NumPy reads these one way for a batch, one for an item.
            raise ValueError(
                f"values of shape {given} could be an entry for each item, or several for all. "
                f"Give them {a.ndim} axes, with the new entries along axis {axis}: along axis 1, "
                "values[:, None] has one for each item, and values[None] serves all"
            )
        new = moveaxis(new, first, axis)
    is_single = not isinstance(obj, slice | RaggedArray) and obj.shape[-1:] in ((), (1,))
    size = new.shape[axis] if is_single and obj.dtype != bool else None
    if size is None:
        is_even = not isinstance(obj, slice | RaggedArray) and obj.dtype != bool
        size = obj.shape[-1] if is_even else lines.shape_with(index._dim.lengths)[axis]
        if holds_lists(a, axis):  # Lists do not broadcast.
            new = repeat(new, size, axis) if is_even and new.shape[axis] == 1 else new
            size = new.shape[axis]
    block = _block(new, a, axis, size)
    if is_one_place and is_along_rows(a, axis) and layout_of(block).axes in ((), (1,)):
        return _inserted_at(a, index, make_ragged(block, [1]))
    index = on_device(index, lines.device)
    joined = Lines(concatenate([lines.x, block], axis), axis, obj)
    if len(joined.lengths) != len(lines.lengths):
        raise ValueError("values has lengths for each list, so obj needs a vector for each too")
    added = joined.lengths - lines.lengths
    if is_single and obj.dtype != bool:
        index = fitted(values_of(index)[:, None], (len(added), Dim._owning(added)))
    elif (unequal := added != index._dim.lengths).any():
        raise ValueError(
            f"values must have an entry for each index, unlike in {lines.name_of(unequal.argmax())}"
        )
    # A stable sort puts each new entry just before the old one at its index.
    return joined.take(argsort(concatenate([2 * lines.places() + 1, 2 * index], 1), 1))


def _inserted_at(x: RaggedArray, places: Array, new: RaggedArray) -> Any:
    """Each item of `new` before a place of that item of `x`."""
    old, added = x._dim, new._dim
    pieces = [
        Piece(0, old.offsets[:-1], places),
        Piece(1, added.offsets[:-1], added.lengths),
        Piece(0, old.offsets[:-1] + places, old.lengths - places),
    ]
    return spliced([x._values, new._values], pieces, old.lengths + added.lengths, distinct=True)


def _parsed(values: Any, x: Any, dtype: DType | None = None) -> Any:
    """Lists as a dense or a ragged array. Their integers must fit `dtype`, if there is one."""
    if not isinstance(values, list | tuple):
        return values
    device = device_of(values_of(x))
    try:
        found = unwrap(values, "values", "cpu")[0]
    except UnevenLists:
        found = array(values, device="cpu")
    if dtype is not None and found.dtype.kind == "i" and found.size:
        for extreme in extremes(values_of(found)):
            scalar_of(extreme, dtype, "values")
    return on_device(found, device)


def _with_all_axes(a: Any, ndim: int) -> Any:
    if a.ndim >= ndim:
        return a
    if isinstance(a, RaggedArray):
        raise ValueError(f"ragged values must have {ndim} axes, as x has, not shape {a.shape}")
    return a[(None,) * (ndim - a.ndim)]


def _block(new: Any, x: Any, axis: int, size: Any) -> Any:
    """`new`, broadcast so that it has `size` along `axis` and can be joined to `x` there."""
    shape = [*x.shape[:axis], size, *x.shape[axis + 1 :]]
    for other, own in enumerate(new.shape[: x.ndim]):
        is_free = other > axis and isinstance(shape[other], Dim) and shape[other].depth >= axis
        is_matched = (
            other != axis and isinstance(shape[other], Dim) and type(own) is int and own != 1
        )
        if is_free or is_matched:  # `concatenate` takes these as they are, or checks them.
            shape[other] = own
    return fitted(new, tuple(shape))
