"""Row indices, and looking entries up by them."""

import math
from typing import Any, Literal

import numpy as np

from ragged import _primitives, _rows
from ragged._array import RaggedArray
from ragged._axes import make_ragged, make_regular
from ragged._broadcasting import broadcast_to
from ragged._creation import nest
from ragged._devices import device_of, entered, is_cupy, move, namespace, require_same_device
from ragged._dim import Dim
from ragged._elementwise import apply_to_values
from ragged._inputs import as_dense
from ragged._levels import Levels
from ragged._operands import (
    as_floats,
    assemble,
    cast,
    is_array,
    layout_of,
    on_one_device,
    rewrap,
    unwrap,
    values_of,
)  # fmt: skip
from ragged._reshape import ravel
from ragged._segments import segment
from ragged._shape import check_axis_count, normalize_axis, regular_sizes
from ragged.kernels.interface import Array


def positions(x: RaggedArray, axis: int) -> RaggedArray:
    levels, axes = x._layout
    if (found := normalize_axis(axis, x.ndim)) not in axes:
        raise ValueError(f"axis {axis} of {x.shape} is not ragged; pass axis={axes[0]}")
    level = axes.index(found) + 1
    numbers = _number_rows(x, levels.upto(level).runs(level - 1), positions=True)
    return _over_ragged_axes(_rows.spread(numbers, levels, level), levels)


def segment_ids(x: RaggedArray) -> RaggedArray:
    levels = x._layout.levels
    return _over_ragged_axes(_number_rows(x, levels.runs(0), positions=False), levels)


def _number_rows(x: RaggedArray, runs: Dim, positions: bool) -> Array:
    offsets = runs._beside(x._values).offsets
    return _primitives.segment_ids(offsets, rows=runs._total, positions=positions)[0]


def _over_ragged_axes(values: Array, levels: Levels) -> RaggedArray:
    x: RaggedArray = assemble(values, levels, range(1, levels.count + 1))
    return x


def take(table: Any, index: Any, *, axis: int | None = 0, check: bool = True) -> Any:
    """A copy of the rows of `table` at ragged or dense `index`, on the device of the table.

    Negative indices count from the end. One out of range raises IndexError, which costs one wait
    if the indices are on a GPU; with `check=False` it gives a row of zeros instead. The rows of a
    ragged table are its items. Those are always checked, as is a dense index along another `axis`.

    >>> ids = ragged.from_lengths(np.array([2, 0, 1]), [2, 1])
    >>> ragged.take(np.array([10, 20, 30]), ids).tolist()
    [[30, 10], [20]]
    """
    table, index = _table_and_index(table, index)
    table, axis = (ravel(table), 0) if axis is None else (table, normalize_axis(axis, table.ndim))
    if axis and isinstance(index, RaggedArray):
        raise ValueError("take has a ragged index only along axis 0; see take_along_axis")
    if isinstance(table, RaggedArray) and not isinstance(index, RaggedArray):
        chosen = table[(*(slice(None),) * axis, index)]
        with entered(table._values):
            return chosen if index.ndim else chosen.copy()
    if axis:
        xp, new = namespace(table), range(index.ndim)
        taken = take(xp.moveaxis(table, axis, 0), index, check=check)
        return xp.moveaxis(taken, [*new], [axis + place for place in new])
    if isinstance(table, RaggedArray):
        index = make_ragged(index.to_device("cpu"), range(1, index.ndim))
        return nest(index._layout.levels, table[_row_numbers(table, index, True)])
    taken = _rows.gather(table, _row_numbers(table, index, check))
    taken = taken.reshape(values_of(index).shape + table.shape[1:])
    if isinstance(index, RaggedArray):
        return assemble(taken, *index._layout)
    return taken if taken.ndim else taken[()]


def embedding_bag(
    table: Any,
    index: Any,
    mode: Literal["sum", "mean", "max"] = "sum",
    weights: Any = None,
    *,
    check: bool = True,
) -> Any:
    """`take(table, index)` reduced along the last axis of `index`, with no gathered copy.

    `weights`, which broadcast to `index`, scale the rows first; "max" takes none. An empty bag
    gives 0. `check` is as in `take`.

    >>> table = np.array([[1.0, 10.0], [2.0, 20.0]])
    >>> ragged.embedding_bag(table, ragged.array([[0, 1, 1], []]))
    array([[ 5., 50.],
           [ 0.,  0.]])
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
    if mode == "max" and weights is not None:
        raise ValueError("mode='max' takes no weights")
    table, index = _table_and_index(table, index)
    table = as_floats(as_dense(table, "table"), "embedding_bag")
    if index.ndim < 2:
        raise ValueError(f"index needs a batch axis and an axis of bags, not shape {index.shape}")
    check_axis_count(index.ndim + table.ndim - 2)
    axes = range(1, index.ndim)
    if weights is not None:
        _, weights = on_one_device((table, weights), ("table", "weights"))
        weights = make_ragged(broadcast_to(weights, index.shape), axes)._values
        weights = cast(as_floats(weights, "embedding_bag"), table.dtype)
    bags = make_ragged(index, axes)
    levels, rows = bags._layout.levels, _row_numbers(table, bags, check)
    (out,) = _primitives.embedding_bag(
        _rows.as_matrix(table),
        move(rows, device_of(table)),
        weights,
        levels.runs(levels.count - 1)._beside(table).offsets,
        mode=mode,
    )
    result = assemble(
        out.reshape(len(out), *table.shape[1:]), levels.upto(len(axes) - 1), axes[:-1]
    )
    for axis in reversed(axes[:-1]):
        if not isinstance(index.shape[axis], Dim):
            result = make_regular(result, axis, index.shape[axis])
    return result


def _table_and_index(table: Any, index: Any) -> tuple[Any, Any]:
    table, rows = unwrap(table, "table", device_of(values_of(index)) if is_array(index) else None)
    index, numbers = unwrap(index, "index", "cpu")
    if numbers.dtype.kind not in "iu" and numbers.size:
        raise TypeError(f"index must hold integers, not {numbers.dtype}")
    if is_cupy(numbers):
        require_same_device(rows, "table", numbers, "index")
    if table.ndim == 0:
        raise ValueError("table must have at least one axis")
    return table, index


def _row_numbers(table: Any, index: Any, check: bool) -> Array:
    """The indices as a vector of int32 or int64, where they are."""
    rows, values = len(table), values_of(index)
    with entered(values):
        flat = values.reshape(-1)
        if check and flat.size and not _all_within(flat, rows):
            wide = flat if flat.dtype == np.uint64 else flat.astype(np.int64)
            at = int(((wide >= rows) | (wide < (0 if wide is flat else -rows))).argmax())
            raise IndexError(
                f"index {int(flat[at])}{_place(index, at)} is out of range for a table of "
                f"{rows} rows"
            )
        return flat if flat.dtype == np.int32 else _as_int64(flat)


def _all_within(flat: Array, rows: int) -> bool:
    least, most = namespace(flat).stack([flat.min(), flat.max()]).tolist()
    return bool(-rows <= least and most < rows)


def _as_int64(index: Array) -> Array:
    if index.dtype == np.uint64:  # The largest must not turn negative, and so come into range.
        index = index.clip(None, np.uint64(2**62))
    return index.astype(np.int64, copy=False)


def _place(x: Any, element: int) -> str:
    """Names the item that holds an element of the flattened values."""
    if x.ndim == 0:
        return ""
    row = element // math.prod(values_of(x).shape[1:])
    return f" in item {layout_of(x).levels.item_of(row)}"


def take_along_axis(x: Any, index: Any, axis: int | None = -1, *, check: bool = True) -> Any:
    """The entries of `x` at `index` along one axis; their other axes broadcast.

    `index` has as many axes as `x`, and along `axis` any lengths. `check` is as in `take`.

    >>> x = ragged.array([[3, 9, 4], [5]])
    >>> ragged.take_along_axis(x, x.argmax(axis=1, keepdims=True), axis=1)
    array([[9],
           [5]])
    """
    x, index = _table_and_index(x, index)
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    if index.ndim != x.ndim:
        raise ValueError(f"index must have {x.ndim} axes, as x has, not shape {index.shape}")
    if axis == 0 and isinstance(x, RaggedArray):
        raise ValueError("take_along_axis works within items; x[index] chooses items")
    device = device_of(values_of(x))
    index = index.to_device(device) if isinstance(index, RaggedArray) else move(index, device)
    table, offsets, outer, _ = segment(x, (axis,), "index along")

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

    with entered(table):
        starts, lengths = per_item(offsets[:-1]), per_item(offsets[1:] - offsets[:-1])
        rows = _rows_at(index, starts, lengths, len(table), axis if check else None)
        if all(other > axis and index.shape[other] == 1 for other in columns):
            numbers = values_of(rows)
            sizes = (*numbers.shape[: numbers.ndim - len(columns)], *(x.shape[a] for a in columns))
            return rewrap(rows, _rows.gather(table, numbers.reshape(-1)).reshape(sizes))
        column = namespace(table).arange(table.shape[1])
        column = column.reshape([size if a in columns else 1 for a, size in enumerate(x.shape)])
        elements = rows * table.shape[1] + column
        numbers = values_of(elements)
        taken = _rows.gather(table.reshape(-1), numbers.reshape(-1))
    return rewrap(elements, taken.reshape(numbers.shape))


def rows_within(index: RaggedArray, source: Levels) -> Array:
    """The rows of `source` at `index`, which counts along its last level. They are checked."""
    outer = source.upto(source.count - 1)
    runs = source.runs(outer.count)._beside(index._values)
    sizes = (outer.rows, *(1,) * (index.ndim - source.count))
    starts, lengths = (
        assemble(a.reshape(sizes), outer, range(1, source.count))
        for a in (runs.starts, runs.lengths)
    )
    return values_of(_rows_at(index, starts, lengths, source.rows, source.count))


def _rows_at(index: Any, starts: Any, lengths: Any, total: int, checked_axis: int | None) -> Any:
    """`starts + index`, with negatives counted from `lengths`. One out of range gives `total`."""

    def locate(xp: Any, index: Array, starts: Array, lengths: Array) -> Array:
        places = _as_int64(index)
        places = xp.where(places < 0, places + lengths, places)
        return xp.where((places >= 0) & (places < lengths), starts + places, total)

    rows = apply_to_values(locate, index, starts, lengths)
    with entered(values_of(rows)):
        if checked_axis is None or not (outside := values_of(rows) == total).any():
            return rows
        at = int(outside.argmax())
        found, size = (
            int(values_of(broadcast_to(a, rows.shape)).reshape(-1)[at]) for a in (index, lengths)
        )
    raise IndexError(
        f"index {found}{_place(rows, at)} is out of range for axis {checked_axis}, of size {size}"
    )
