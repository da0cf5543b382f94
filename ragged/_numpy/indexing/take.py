"""Looking up the rows of a table."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, is_cupy, move, require_same_device
from ragged._buffers.inputs import as_dense, as_int, as_int64, extremes
from ragged._buffers.tracer import Tracer
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.levels import Levels
from ragged._core.operands import (
    as_floats,
    assemble,
    cast,
    into,
    is_array,
    is_traced,
    layout_of,
    on_one_device,
    primal,
    unwrap,
    values_of,
)
from ragged._core.public import implements, public
from ragged._core.shape import check_axis_count, normalize_axis
from ragged._numpy.creation.from_buffers import nest
from ragged._numpy.manipulation.axes import make_ragged, moveaxis, regular_as
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.manipulation.reshape import ravel
from ragged.kernels.interface import Array


@public()
def take(table: Any, index: Any, *, axis: int | None = 0, check: bool = True) -> Any:
    """A copy of the rows of `table` at ragged or dense `index`, on the device of the table.

    Negative indices count from the end. One out of range raises IndexError, which costs one wait
    if the indices are on a GPU; with `check=False` it gives a row of zeros instead. The rows of a
    ragged table are its items. Those are always checked, as is a dense index along another `axis`.

    >>> ids = ragged.from_lengths(np.array([2, 0, 1]), [2, 1])
    >>> ragged.take(np.array([10, 20, 30]), ids).tolist()
    [[30, 10], [20]]
    """
    table, index = table_and_index(table, index)
    table, axis = (ravel(table), 0) if axis is None else (table, normalize_axis(axis, table.ndim))
    if axis and isinstance(index, RaggedArray):
        raise ValueError("take has a ragged index only along axis 0; see take_along_axis")
    if isinstance(table, RaggedArray) and not isinstance(index, RaggedArray):
        chosen = table[(*(slice(None),) * axis, index)]
        with device_guard(table._values):
            return chosen if index.ndim else chosen.copy()
    if axis:
        new = range(index.ndim)
        taken = take(moveaxis(table, axis, 0), index, check=check)
        return moveaxis(taken, [*new], [axis + place for place in new])
    if isinstance(table, RaggedArray):
        index = make_ragged(index.to_device("cpu"), range(1, index.ndim))
        return nest(index._layout.levels, table[row_numbers(table, index, True)])
    taken = _rows.gather(table, row_numbers(table, index, check))
    taken = taken.reshape(values_of(index).shape + table.shape[1:])
    if isinstance(index, RaggedArray):
        return assemble(taken, *index._layout)
    return taken if taken.ndim else taken[()]


@implements(np.take)
def take_as_numpy_does(a: Any, indices: Any, axis: int | None = None, out: Any = None) -> Any:
    """Unlike `take`, it flattens `a` by default."""
    if type(a) is Tracer and not isinstance(indices, RaggedArray):  # As its own library would.
        a, axis = (a.reshape(-1), 0) if axis is None else (a, normalize_axis(axis, a.ndim))
        return into(out, a[(*[slice(None)] * axis, indices)])
    return into(out, take(a, indices, axis=axis))


@public()
def embedding_bag(
    table: Any,
    index: Any,
    mode: Literal["sum", "mean", "max"] = "sum",
    weights: Any = None,
    *,
    ignore_index: int | None = None,
    check: bool = True,
) -> Any:
    """`take(table, index)` reduced along the last axis of `index`, with no gathered copy.

    `weights`, which broadcast to `index`, scale the rows first; "max" takes none. Ids equal to
    `ignore_index` are left out, of a mean's count too, and an empty bag gives 0. Any other negative
    id is out of range. `check` is as in `take`.

    >>> table = np.array([[1.0, 10.0], [2.0, 20.0]])
    >>> ragged.embedding_bag(table, ragged.array([[0, 1, 1], []]))
    array([[ 5., 50.],
           [ 0.,  0.]])
    >>> ragged.embedding_bag(table, [[0, 1], [1, -1]], "mean", ignore_index=-1)
    array([[ 1.5, 15. ],
           [ 2. , 20. ]])
    """
    bags = bags_of(table, index, mode, weights, ignore_index, check)
    (out,) = _primitives.embedding_bag(*bags.inputs, **bags.options)
    return bags.laid_out(out.reshape(out.shape[0], *bags.table.shape[1:]), bags.index.ndim - 2)


class Bags(NamedTuple):
    """The checked arguments of `embedding_bag`, and the call of its primitive."""

    table: Array
    index: Any
    weights: Any
    levels: Levels  # Those of `index`, with all its axes made ragged.
    inputs: tuple[Array, ...]
    options: dict[str, Any]

    def laid_out(self, values: Array, level: int) -> Any:
        """Values for the rows of a level, under the axes of `index` up to that one."""
        result = assemble(values, self.levels.upto(level), range(1, level + 1))
        return regular_as(result, self.index.shape)


def bags_of(
    table: Any, index: Any, mode: str, weights: Any, ignore_index: int | None, check: bool
) -> Bags:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
    if mode == "max" and weights is not None:
        raise ValueError("mode='max' takes no weights")
    ignored = None if ignore_index is None else as_ignore_index(ignore_index)
    table, index = table_and_index(table, index)
    table = as_dense(table, "table")
    matrix = _rows.as_matrix(as_floats(table, "embedding_bag"))
    if index.ndim < 2:
        raise ValueError(f"index needs a batch axis and an axis of bags, not shape {index.shape}")
    check_axis_count(index.ndim + table.ndim - 2)
    axes, factors = range(1, index.ndim), None
    if weights is not None:
        _, weights = on_one_device((table, weights), ("table", "weights"))
        factors = make_ragged(fitted(weights, index.shape), axes)._values
        factors = cast(as_floats(factors, "embedding_bag"), matrix.dtype)
    bags = make_ragged(index, axes)
    extent = "a table of {} rows; an id that stands for padding must be given as ignore_index"
    rows = row_numbers(table, bags, check, extent=extent, least=0, ignored=ignored)
    levels, rows = bags._layout.levels, move(rows, device_of(table))
    offsets = levels.runs(levels.count - 1)._beside(table).offsets
    inputs, options = (matrix, rows, factors, offsets), {"mode": mode, "ignored": ignored}
    return Bags(table, index, weights, levels, inputs, options)


def as_ignore_index(value: Any) -> int:
    number = as_int(value, "ignore_index")
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"ignore_index must fit in int64, unlike {number}")
    return number


def table_and_index(table: Any, index: Any) -> tuple[Any, Any]:
    table, rows = unwrap(table, "table", device_of(values_of(index)) if is_array(index) else None)
    index = as_index(index, "index", rows, "table")
    if table.ndim == 0:
        raise ValueError("table must have at least one axis")
    return table, index


def as_index(index: Any, name: str, rows: Array, rows_name: str) -> Any:
    """Checked integers, on the host or beside the `rows` that they choose among."""
    index, numbers = unwrap(primal(index), name, "cpu")
    if numbers.dtype.kind not in "iu" and numbers.size:
        raise TypeError(f"{name} must hold integers, not {numbers.dtype}")
    if is_cupy(numbers):
        require_same_device(rows, rows_name, numbers, name)
    return index


def row_numbers(
    table: Any, index: Any, check: bool, name: str = "index", extent: str = "a table of {} rows",
    *, least: int | None = None, ignored: int | None = None,
) -> Array:  # fmt: skip
    """The indices as a vector of int32 or int64, where they are. The two texts word the error.

    The check allows `ignored`, and the numbers from `least`, by default minus the table's length.
    """
    rows, values = table.shape[0], values_of(index)
    least = -rows if least is None else least
    with device_guard(values):
        flat = values.reshape(-1)
        if check and is_traced(flat):
            message = f"{name} {{}} is out of range for {extent}"
            (flat,) = _primitives.in_range(
                flat if flat.dtype == np.int32 else as_int64(flat),
                least=least,
                stop=rows,
                ignored=ignored,
                message=message,
            )
        is_in_doubt = check and not is_traced(flat) and flat.size and not _all_below(flat, rows)
        if is_in_doubt and (at := _first_stray(flat, least, rows, ignored)) is not None:
            raise IndexError(
                f"{name} {int(flat[at])}{item_holding(index, at)} is out of range for "
                + extent.format(rows)
            )
        return flat if flat.dtype == np.int32 else as_int64(flat)


def _all_below(index: Array, rows: int) -> bool:
    """Whether one pass on the host shows them in range, as it does if none is negative."""
    if type(index) is not np.ndarray:
        return False
    first_negative = 1 << 8 * index.itemsize - (index.dtype.kind == "i")
    return int(index.view(f"u{index.itemsize}").max()) < min(rows, first_negative)


def _first_stray(index: Array, least: int, stop: int, ignored: int | None) -> int | None:
    """The place of the first index out of range. Finding that there is none costs one wait."""
    if ignored is None:
        smallest, largest = extremes(index)
        if least <= smallest and largest < stop:
            return None
    wide = as_int64(index)
    strays = (wide < least) | (wide >= stop)
    if ignored is not None:
        strays &= wide != ignored
    return int(strays.argmax()) if strays.any() else None


def item_holding(x: Any, element: int) -> str:
    """Names the item that holds an element of the flattened values."""
    if x.ndim == 0:
        return ""
    row = element // math.prod(values_of(x).shape[1:])
    return f" in item {layout_of(x).levels.item_of(row)}"
