"""Row indices, and looking rows up by them."""

import math
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._array import RaggedArray
from ragged._devices import device_of, entered, is_cupy, is_dense, move, require_same_device
from ragged._inputs import as_dense
from ragged._shape import normalize_axis
from ragged.kernels.interface import Array


def positions(x: RaggedArray, axis: int) -> RaggedArray:
    if normalize_axis(axis, x.ndim) != x._axis:
        raise ValueError(f"axis {axis} of {x.shape} is not ragged; pass axis={x._axis}")
    (found,) = _primitives.segment_ids(x._segments.offsets, rows=len(x.values), positions=True)
    return x._around(found, 1)


def segment_ids(x: RaggedArray) -> RaggedArray:
    (found,) = _primitives.segment_ids(x._segments.offsets, rows=len(x.values), positions=False)
    return x._around(found, 1)


def take(table: Any, index: Any, *, check: bool = True) -> Any:
    """The rows of a dense `table` at ragged or dense `index`, on the device of the table.

    Negative indices count from the end. One out of range raises IndexError, which costs one wait
    if the indices are on a GPU; with `check=False` it gives a row of zeros instead.

    >>> ids = ragged.from_lengths(np.array([2, 0, 1]), [2, 1])
    >>> ragged.take(np.array([10, 20, 30]), ids).tolist()
    [[30, 10], [20]]
    """
    if isinstance(table, RaggedArray):
        raise NotImplementedError(
            "take needs a dense table; table.values has the rows of all items"
        )
    owner = index if isinstance(index, RaggedArray) else None
    index = index if owner is None else owner.values
    table = as_dense(table, "table", device_of(index) if is_dense(index) else None)
    index = as_dense(index, "index", "cpu")
    if table.ndim == 0:
        raise ValueError("table must have at least one axis")
    if index.dtype.kind not in "iu" and index.size:
        raise TypeError(f"index must hold integers, not {index.dtype}")
    if is_cupy(index):
        require_same_device(table, "table", index, "index")
    with entered(index):
        flat = index.reshape(-1)
        if check:
            _check_range(flat, len(table), index.shape, owner)
        if flat.dtype == np.uint64:  # The largest must not turn negative, and so come into range.
            flat = flat.clip(None, np.uint64(len(table)))
        if flat.dtype != np.int32:
            flat = flat.astype(np.int64, copy=False)
    with entered(table):
        rows = table.reshape(len(table), math.prod(table.shape[1:]))
    (taken,) = _primitives.gather(rows, move(flat, device_of(table)))
    taken = taken.reshape(index.shape + table.shape[1:])
    if owner is not None:
        return owner.with_values(taken)
    return taken if taken.ndim else taken[()]


def _check_range(flat: Array, rows: int, shape: tuple[int, ...], owner: RaggedArray | None) -> None:
    # int64 holds the bounds whatever the dtype of the indices.
    outside = (
        flat >= np.uint64(rows)
        if flat.dtype == np.uint64
        else ((flat >= np.int64(rows)) | (flat < np.int64(-rows)))
    )
    if not outside.any():
        return
    at = int(outside.argmax())
    place = ""
    if shape:
        row = at // math.prod(shape[1:])
        item = row if owner is None else np.searchsorted(owner._dim.offsets, row, side="right") - 1
        place = f" in item {item}"
    raise IndexError(f"index {int(flat[at])}{place} is out of range for a table of {rows} rows")
