"""Looking up entries within each item."""

from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import call_ufunc
from ragged._buffers.devices import device_guard, device_of, move, namespace
from ragged._buffers.inputs import as_int64
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.by_position import goes_by_position
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import (
    assemble,
    concrete,
    is_traced,
    layout_of,
    primal,
    require_countable,
    rewrap,
    values_of,
)
from ragged._core.public import public
from ragged._core.segments import Segmented
from ragged._core.shape import normalize_axis, regular_sizes, values_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.indexing.take import item_holding, table_and_index
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.elementwise import apply_to_values
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array


@public(np.take_along_axis)
def take_along_axis(
    x: Any, index: Operand[Kind], axis: int | None = -1, *, check: bool = True
) -> Kind:
    """The entries of `x` at `index` along one axis, item by item.

    Parameters
    ----------
    x
        A ragged or a dense array.
    index
        Integers with as many axes as `x`, and any lengths along `axis`. The other axes broadcast.
        Negative ones count from the end.
    axis
        None flattens `x` first. Along the batch or an outer axis of nested lists, `index` has an
        entry for each position, as `argmax` and `argsort` give.
    check
        As in `take`.

    Returns
    -------
    array
        As long as `index` along `axis`, and dense if no ragged axis is left.

    Examples
    --------
    >>> x = ragged.array([[3, 9, 4], [5]])
    >>> ragged.take_along_axis(x, x.argmax(axis=1, keepdims=True), axis=1)
    array([[9],
           [5]])
    """
    x, ids = table_and_index(x, index)
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    if ids.ndim != x.ndim:
        raise ValueError(f"index must have {x.ndim} axes, as x has, not shape {ids.shape}")
    device = device_of(values_of(x))
    ids = ids.to_device(device) if isinstance(ids, RaggedArray) else move(ids, device)
    if goes_by_position(x.shape, (axis,)):
        return _by_position(x, concrete(ids), axis, check)  # type: ignore[no-any-return]
    if (numbers := host_numbers(x, ids, axis)) is not None:
        taken = _rows.gather(x._values.reshape(-1), numbers.reshape(-1))
        return rewrap(ids, taken.reshape(numbers.shape))  # type: ignore[no-any-return]
    segmented = Segmented(x, (axis,))
    table, offsets, outer = segmented.values, segmented.offsets, segmented.outer

    # These axes make up the columns of the table, and the others its items.
    columns = [
        other
        for other in range(1, x.ndim)
        if not isinstance(x.shape[other], Dim) and (other > axis or isinstance(x.shape[axis], Dim))
    ]
    thin = tuple(1 if a == axis or a in columns else size for a, size in enumerate(x.shape))
    ragged = [other for other, size in enumerate(thin) if isinstance(size, Dim)]

    def per_item(a: Array) -> Any:
        if outer is None:
            return a.reshape(thin)
        return assemble(a.reshape(outer.rows, *regular_sizes(thin)), outer, ragged)

    with device_guard(table):
        starts, lengths = per_item(offsets[:-1]), per_item(offsets[1:] - offsets[:-1])
        rows = _rows_at(ids, starts, lengths, table.shape[0], axis if check else None)
        if all(other > axis and ids.shape[other] == 1 for other in columns):
            numbers = values_of(rows)
            sizes = (*numbers.shape[: numbers.ndim - len(columns)], *(x.shape[a] for a in columns))
            return rewrap(rows, _rows.gather(table, numbers.reshape(-1)).reshape(sizes))  # type: ignore[no-any-return]
        column = namespace(table).arange(int(table.shape[1]))  # A compiler's may be a symbol.
        column = column.reshape([size if a in columns else 1 for a, size in enumerate(x.shape)])
        require_countable(rows, table.size + table.shape[1])
        elements = rows * table.shape[1] + column
        numbers = values_of(elements)
        taken = _rows.gather(table.reshape(-1), numbers.reshape(-1))
    return rewrap(elements, taken.reshape(numbers.shape))  # type: ignore[no-any-return]


def host_numbers(x: Any, index: Any, axis: int) -> Array | None:
    """The numbers in the flattened values of the entries that `take_along_axis` reads.

    This is the usual case, in one pass: both are (B, L*, ...) on the host, with nothing to
    broadcast and no index out of range. Any other gives None.
    """
    if axis != 1 or type(places := values_of(index)) is not np.ndarray:
        return None
    if layout_of(x).axes != (1,) or layout_of(index).axes != (1,):
        return None
    if x.shape[0] != index.shape[0] or x.shape[2:] != index.shape[2:]:
        return None
    return _rows.located(places, index._segments.offsets, x._segments.offsets)


def _by_position(x: RaggedArray, index: Any, axis: int, check: bool) -> Any:
    """`x[i, index[i, j, k], k]`, where the lists that `index` chooses among differ in length."""
    for other, (size, given) in enumerate(zip(x.shape, index.shape, strict=True)):
        if isinstance(size, Dim):  # One entry would be position 0 alone, and not be repeated.
            fits = size.max <= 1 or not (given._is_ones() if isinstance(given, Dim) else given == 1)
        else:
            fits = isinstance(given, Dim) or given == size or (other > 0 and 1 in (given, size))
        if other != axis and not fits:
            raise ValueError(
                f"index {index.shape} needs an entry for each position on axis {other} of "
                f"{x.shape}; to choose whole lists, write x[index]"
            )
    levels, ragged = x._layout
    with device_guard(numbers := values_of(index)):
        places = [numbers if a == axis else _places(index, a, n) for a, n in enumerate(x.shape)]
        at, total = _rows_at(places[0], 0, len(x), len(x), None), len(x)
        for level, other in enumerate(ragged):
            runs = levels.upto(level + 1).runs(level)
            found, flat = runs._beside(numbers), at.reshape(-1)
            starts, lengths = (
                _rows.gather(a, flat).reshape(at.shape) for a in (found.starts, found.lengths)
            )
            at, total = _rows_at(places[other], starts, lengths, runs._total, None), runs._total
        for other, size in enumerate(x.shape):
            if other and other not in ragged:
                at = _rows_at(places[other], at * size, (at < total) * size, total * size, None)
                total *= size
        if check and (outside := at == total).any():
            where = item_holding(rewrap(index, at), int(outside.argmax()))
            raise IndexError(f"an index{where} names no list along axis {axis} that is long enough")
        return rewrap(index, _rows.gather(x._values.reshape(-1), at.reshape(-1)).reshape(at.shape))


def _places(index: Any, axis: int, size: Any) -> Array:
    """Each entry's place along an axis of `size`, which broadcasts against the values."""
    numbers, (levels, ragged) = values_of(index), layout_of(index)
    sizes, xp = [1] * numbers.ndim, namespace(numbers)
    if axis and size == 1:
        return xp.zeros(sizes, dtype=np.int64)
    if axis in ragged:
        level = ragged.index(axis) + 1
        places = _rows.number_rows(levels.upto(level).runs(level - 1), numbers, positions=True)
        return _rows.spread(places, levels, level).reshape(levels.rows, *sizes[1:])
    if axis == 0:
        places = _rows.spread(xp.arange(levels.items, dtype=np.int64), levels, 0)
        return places.reshape(levels.rows, *sizes[1:])
    count = sizes[values_axis(axis, ragged)] = index.shape[axis] if isinstance(size, Dim) else size
    return xp.arange(count, dtype=np.int64).reshape(sizes)


def rows_within(index: RaggedArray, source: Levels) -> Array:
    """The rows of `source` at `index`, which counts along its last level. They are checked."""
    outer = source.upto(source.count - 1)
    runs = source.runs(outer.count)._beside(index._values)
    if source.count == 1 and index.ndim == 2:
        rows = _rows.located(index._values, index._segments.offsets, runs.offsets)
        if rows is not None:
            return rows
    sizes = (outer.rows, *(1,) * (index.ndim - source.count))
    starts, lengths = (
        assemble(a.reshape(sizes), outer, range(1, source.count))
        for a in (runs.starts, runs.lengths)
    )
    return values_of(_rows_at(index, starts, lengths, source.rows, source.count))


def _all_within(places: Array, lengths: Array) -> bool:
    """In one pass on the host: a negative place is huge when it is read as unsigned."""
    return bool((places.view(np.uint64) < as_int64(lengths).view(np.uint64)).all())


def _rows_at(index: Any, starts: Any, lengths: Any, total: int, checked_axis: int | None) -> Any:
    """`starts + index`, with negatives counted from `lengths`. One out of range gives `total`."""

    def locate(_: Any, index: Array, starts: Array, lengths: Array) -> Array:
        places = as_int64(index)
        if type(places) is type(lengths) is np.ndarray and _all_within(places, lengths):
            return call_ufunc(np.add, starts, places)
        (places,) = _dense.where(places < 0, places + lengths, places)
        return _dense.where((places >= 0) & (places < lengths), starts + places, total)[0]

    rows = primal(apply_to_values(locate, index, starts, lengths))
    if checked_axis is None:
        return rows
    with device_guard(numbers := values_of(rows)):
        if is_traced(numbers):
            message = f"an index is out of range for axis {checked_axis} of its item"
            (flat,) = _primitives.in_range(
                numbers.reshape(-1), least=0, stop=total, ignored=None, message=message
            )
            return rewrap(rows, flat.reshape(numbers.shape))
        if not (outside := numbers == total).any():
            return rows
        at = int(outside.argmax())
        found, size = (
            int(values_of(broadcast_to(a, rows.shape)).reshape(-1)[at]) for a in (index, lengths)
        )
    raise IndexError(
        f"index {found}{item_holding(rows, at)} is out of range for axis {checked_axis}, "
        f"of size {size}"
    )
