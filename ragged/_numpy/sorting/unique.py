"""The distinct values of an array, or of each item."""

from typing import Any, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, move, namespace
from ragged._buffers.dtypes import INT64, is_float, require_real
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble, concrete, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import normalize_axis
from ragged._numpy.manipulation.axes import in_logical_order, moveaxis, regular_as
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.nonzero import bits_and_zeros
from ragged.kernels.interface import Array


class UniqueAllResult(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    values: Any
    inverse_indices: Any


@public(np.unique)
def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct values in ascending order, of the whole array or of each item.

    Counting them costs one wait on a GPU.

    Parameters
    ----------
    x
        A ragged or a dense array.
    return_index, return_inverse, return_counts
        Also give each value's first place in `x`; each element's place among the values; and how
        often each value occurs.
    axis
        None flattens `x`. Along the innermost ragged axis, each item or list is taken alone. As in
        NumPy, whole rows are compared if it has other axes.
    equal_nan
        Whether all NaNs count as one. Rows that hold a NaN always differ.
    sorted
        Ignored: the values are always sorted.

    Returns
    -------
    array or tuple
        The values, then the int64 arrays that were asked for. With a ragged `axis` all are ragged.

    Examples
    --------
    >>> x = ragged.array([[3, 1, 3], [], [1]])
    >>> ragged.unique(x)
    array([1, 3])
    >>> values, counts = ragged.unique(x, return_counts=True, axis=1)
    >>> values.tolist(), counts.tolist()
    ([[1, 3], [], [1]], [[1, 2], [], [1]])
    """
    x, _ = unwrap(x)
    require_real(x.dtype, "unique")
    wanted = (True, return_index, return_inverse, return_counts)
    if axis is not None and isinstance(x, RaggedArray):
        _require_innermost(x, normalize_axis(axis, x.ndim))
        found = _unique_rows(x, wanted, equal_nan)
    else:
        axis = None if axis is None else normalize_axis(axis, x.ndim)
        ordered = in_logical_order(x) if isinstance(x, RaggedArray) else x
        rows = ravel(ordered) if axis is None else moveaxis(x, axis, 0)
        found = [values_of(a) for a in _unique_rows(as_one_item(rows), wanted, equal_nan)]
        if axis is not None:
            found[0] = moveaxis(found[0], 0, axis)
        elif return_inverse:
            inverse = rewrap(ordered, found[2].reshape(values_of(ordered).shape))
            found[2] = regular_as(inverse, x.shape) if isinstance(x, RaggedArray) else inverse
    results = tuple(a for a, is_wanted in zip(found, wanted, strict=True) if is_wanted)
    return results if len(results) > 1 else results[0]


@public(np.unique_values)
def unique_values(x: Any) -> Any:
    """The distinct elements in order, with every NaN, as in `numpy.unique_values`."""
    return unique(x, equal_nan=False)


@public(np.unique_counts)
def unique_counts(x: Any) -> UniqueCountsResult:
    """The distinct elements and how often each occurs, as in `numpy.unique_counts`."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@public(np.unique_inverse)
def unique_inverse(x: Any) -> UniqueInverseResult:
    """The distinct elements and the indices that rebuild `x`, as in `numpy.unique_inverse`."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@public(np.unique_all)
def unique_all(x: Any) -> UniqueAllResult:
    """The distinct elements, their first places, inverse and counts, as in `numpy.unique_all`."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def as_one_item(rows: Array) -> Any:
    concrete(rows)  # Under a compiler this raises, and says why.
    return assemble(rows, Levels(1).below(Dim([rows.shape[0]])), (1,))


def run_starts(ordered: Array, offsets: Array, equal_nan: bool) -> Array:
    """Which of the sorted rows (N, F) differ from the one before, or start an item."""
    xp, rows = namespace(ordered), len(ordered)
    with device_guard(ordered):
        differs = ordered[1:] != ordered[:-1]
        if is_float(ordered.dtype) and ordered.itemsize < 8:  # A GPU takes subnormals for zero.
            bits, is_zero = bits_and_zeros(ordered)
            differs |= (bits[1:] != bits[:-1]) & ~(is_zero[1:] & is_zero[:-1])
        if is_float(ordered.dtype) and equal_nan:
            differs &= ordered[:-1] == ordered[:-1]
        starts = xp.empty(rows + 1, dtype=bool)
        starts[1:rows] = differs[:, 0] if differs.shape[1] == 1 else differs.any(axis=1)
        starts[offsets] = True
    return starts[:rows]


def _require_innermost(x: RaggedArray, axis: int) -> None:
    levels, axes = x._layout
    if axis != axes[-1] or levels.dims[-1]._depth != levels.count - 1:
        raise ValueError(
            f"unique cannot compare the slices along axis {axis} of {x.shape}; give the innermost "
            "axis of lists, or for the elements of each item use x.reshape(len(x), -1) and axis=1"
        )


def _unique_rows(x: RaggedArray, wanted: tuple[bool, ...], equal_nan: bool) -> list[Any]:
    """The four results along the last ragged axis, with None for those that are not `wanted`."""
    (levels, axes), rows = x._layout, _rows.as_matrix(x._values)
    keys, outer = concrete(rows), levels.upto(levels.count - 1)
    offsets = concrete(levels.runs(outer.count)._beside(keys).offsets)
    xp, total = namespace(keys), len(keys)
    with device_guard(keys):
        if wanted[1] or wanted[2] or keys.shape[1] != 1:
            first_rows = _rows.repeat(offsets[:-1], offsets, total)
            order = _order_of_rows(keys, offsets, first_rows)
            (ordered,) = _primitives.gather(rows, order, distinct=True)
        else:
            options = {"indices": False, "descending": False}
            ordered = _primitives.segment_sort(rows[:, 0], offsets, **options)[0][:, None]
        starts = run_starts(concrete(ordered), offsets, equal_nan and x._values.ndim == 1)
        counts = _primitives.segment_reduce.directly(
            starts[:, None], offsets, "count_nonzero", np.zeros((), INT64)
        )
        inner = outer.below(Dim._owning(move(counts[:, 0], "cpu"), outer.count))

        def kept(a: Array) -> Array:
            return _primitives.compress(_rows.as_matrix(a), starts, rows=inner.rows)[0]

        values = kept(ordered).reshape(inner.rows, *x._values.shape[1:])
        found, nested = [assemble(values, inner, axes), None, None, None], range(1, inner.count + 1)
        if wanted[1]:
            found[1] = assemble(kept(order - first_rows)[:, 0], inner, nested)
        if wanted[2]:
            (ranks,) = _primitives.segment_scan(starts[:, None], offsets, op="sum", dtype=INT64)
            inverse = _rows.gather(ranks[:, 0] - 1, _primitives.inverse(order, total))
            found[2] = assemble(inverse, levels, nested)
        if wanted[3]:
            bounds = kept(xp.arange(total, dtype=INT64))[:, 0]
            ends = xp.concatenate([bounds, offsets[-1:]])[1:]
            found[3] = assemble(ends - bounds, inner, nested)
    return found


def _order_of_rows(keys: Array, offsets: Array, first_rows: Array) -> Array:
    """The numbers of the rows (N, F), with those of each item in lexicographic order."""
    order = namespace(keys).arange(len(keys), dtype=INT64)
    for done, column in enumerate(keys.T[::-1]):
        moved = _rows.gather(column, order) if done else column
        (places,) = _primitives.segment_sort(moved, offsets, indices=True, descending=False)
        order = _rows.gather(order, places + first_rows) if done else places + first_rows
    return order
