"""Taking entries out of each item."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, move, namespace
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import concrete, into, on_device, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import normalize_axes, normalize_axis
from ragged._numpy.editing.lines import Lines, as_argument, is_along_rows, spliced
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math import reductions
from ragged._numpy.math.logic import where
from ragged._numpy.math.scans import diff
from ragged._numpy.math.triangles import places_along
from ragged._numpy.sorting.sort import sort


@public(np.delete, by_first=True)
def delete(x: Any, obj: Any, axis: int | None = None) -> Any:
    """Leave out the entries at given places.

    Parameters
    ----------
    x
        A ragged or a dense array.
    obj
        An index, a slice or a vector of indices for all items; or `(B, K)` or `(B, K*)` with
        indices for each. Bools mark places. Indices on a GPU cost a wait.
    axis
        None flattens `x` first.

    Returns
    -------
    array
        Shorter along `axis` by the number of distinct places.

    Examples
    --------
    >>> x = ragged.array([[1, 9, 2], [7, 3]])
    >>> ragged.delete(x, x.argmax(axis=1, keepdims=True), axis=1).tolist()
    [[1, 2], [3]]
    """
    a, axis = flattened_unless(x, axis)
    obj = obj if isinstance(obj, slice) else as_argument(obj, "obj", a)
    lines = Lines(a, axis, obj)
    if not isinstance(obj, slice) and obj.dtype == bool:
        lines.require_lengths(mask := lines.vectors(obj, "obj"), "the mask")
        return lines.take(mask.positions()[~mask])
    if is_along_rows(a, axis) and getattr(obj, "shape", None) == ():
        starts, before, left = lines.dim.offsets[:-1], lines.place_in_each(obj), lines.lengths - 1
        head = _rows.Piece(0, starts, before)
        tail = _rows.Piece(0, starts + before + 1, left - before)
        return spliced([a._values], [head, tail], left, distinct=True)
    index = places_named(lines, obj, 0)
    gone = index._dim.lengths
    if not isinstance(obj, slice) and index.max_length > 1:
        is_new = diff(sort(index, 1), axis=1, prepend=-1)
        gone = move(reductions.count_nonzero(is_new, 1), "cpu")
    dim, places = Dim._owning(lines.lengths - gone), lines.places()._values
    rows = on_device(index, lines.device) + lines.column(lines.dim.offsets[:-1])
    with device_guard(places):
        keep = namespace(places).ones(len(places), dtype=bool)
        keep[rows._values] = False
    return lines.taker(dim)(
        _primitives.compress(_rows.as_matrix(places), keep, rows=dim._total)[0][:, 0]
    )


@public(np.compress)
def compress(condition: Any, x: Any, axis: int | None = None, out: Any = None) -> Any:
    """The entries that a vector marks, or a ragged one for each item, as in `numpy.compress`."""
    a, own = unwrap(x)
    marks = unwrap(concrete(condition), "condition", "cpu")[0]
    marks = ravel(marks) if axis is None and isinstance(marks, RaggedArray) else marks
    if marks.ndim == 0:
        raise ValueError("condition must have at least one axis")
    a, axis = flattened_unless(a, axis)
    with device_guard(values_of(marks)):
        marks = as_argument(marks if marks.dtype == bool else marks != 0, "condition", own)
    if isinstance(marks, RaggedArray):
        if is_along_rows(a, axis) and marks.shape == a.shape[:2]:
            return into(out, a[marks])
    elif axis == 0 and not isinstance(a, RaggedArray) and marks.shape == a.shape[:1]:
        with device_guard(marks):
            rows = int(namespace(marks).count_nonzero(marks))
        (kept,) = _primitives.compress(_rows.as_matrix(a), move(marks, device_of(a)), rows=rows)
        return into(out, kept.reshape(rows, *a.shape[1:]))
    lines = Lines(a, axis, marks)
    marks = lines.vectors(marks, "condition")
    return into(out, lines.take(lines.checked(marks.positions()[marks])))


@public(np.extract)
def extract(condition: Any, x: Any) -> Any:
    """The elements at which `condition` holds, as one dense vector, as in `numpy.extract`."""
    a, values = unwrap(x)
    marks, _ = unwrap(condition, "condition", device_of(values))
    return compress(ravel(fitted(marks, a.shape) if isinstance(marks, RaggedArray) else marks), a)


@public(np.trim_zeros)
def trim_zeros(x: Any, trim: str = "fb", axis: int | Sequence[int] | None = None) -> Any:
    """Each item without the zeros at its front and its back, as in `numpy.trim_zeros`."""
    a, _ = unwrap(x)
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim must be 'f', 'b' or 'fb', not {trim!r}")
    inner = tuple(range(isinstance(a, RaggedArray), a.ndim))
    axes = inner if axis is None else normalize_axes(axis, a.ndim)
    with device_guard(values_of(a)):
        is_set = concrete(a) != 0
    key = [slice(None)] * a.ndim
    for along in axes:
        if isinstance(size := a.shape[along], Dim) and size.depth:
            raise ValueError(
                f"the lengths of axis {along} vary within items; ragged.concatenate(x) makes each "
                "of their lists an item"
            )
        places, others = places_along(is_set, along), inner if along else None
        stop = reductions.max(where(is_set, places + 1, 0), others, empty=0)
        start = reductions.min(where(is_set, places, 2**62), others, empty=0)
        start, stop = (move(b, "cpu") if b.ndim else int(b) for b in (start, stop))
        start = start * (stop > 0)
        keeps_back = "b" not in trim.lower()
        longest = size.max if isinstance(size, Dim) else size
        key[along] = slice(
            start if "f" in trim.lower() else 0, (stop > 0) * longest if keeps_back else stop
        )
    return a[tuple(key)]


def flattened_unless(x: Any, axis: int | None) -> tuple[Any, int]:
    a, _ = unwrap(x)
    return (ravel(a), 0) if axis is None else (a, normalize_axis(axis, a.ndim))


def places_named(lines: Lines, obj: Any, spare: int) -> RaggedArray:
    """The places that a slice, indices or bools name in each line."""
    if isinstance(obj, slice):
        return lines.places()[:, obj]
    index = lines.vectors(obj, "obj")
    return lines.checked(index.positions()[index] if obj.dtype == bool else index, spare)
