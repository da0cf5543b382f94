"""Looking up the rows of a table."""

import math
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, require_host_or_same_device
from ragged._buffers.inputs import as_int, as_int64, extremes
from ragged._buffers.tracer import Tracer
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.operands import (
    as_scalar,
    assemble,
    into,
    is_array,
    is_traced,
    layout_of,
    primal,
    unwrap,
    values_of,
)
from ragged._core.public import implements, public
from ragged._core.shape import normalize_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.creation.from_buffers import nest
from ragged._numpy.manipulation.axes import make_ragged, moveaxis
from ragged._numpy.manipulation.reshape import ravel
from ragged.kernels.interface import Array


@public()
def take(table: Any, index: Operand[Kind], *, axis: int | None = 0, check: bool = True) -> Kind:
    """Copy the rows of a table at some indices, as an embedding does.

    Parameters
    ----------
    table : (N, ...)
        A dense array, or a ragged one, whose rows are its items.
    index
        Ragged or dense integers. Negative ones count from the end.
    axis
        The axis to take along, which must be 0 for a ragged `index`. None flattens `table` first.
    check
        An index out of range raises IndexError, which costs one wait if the indices are on a GPU.
        With False it gives a row of zeros instead. The indices of a ragged table are always
        checked, along any axis.

    Returns
    -------
    array
        On the device of `table`, whose `axis` gives way to the axes of `index`: `(N, D)` and
        `(B, L*)` give `(B, L*, D)`.

    Examples
    --------
    >>> ids = ragged.from_lengths(np.array([2, 0, 1]), [2, 1])
    >>> ragged.take(np.array([10, 20, 30]), ids).tolist()
    [[30, 10], [20]]
    """
    return _take(table, index, axis, check)  # type: ignore[no-any-return]


def _take(table: Any, index: Any, axis: int | None, check: bool) -> Any:
    table, ids = table_and_index(table, index)
    table, axis = (ravel(table), 0) if axis is None else (table, normalize_axis(axis, table.ndim))
    if axis and isinstance(ids, RaggedArray):
        raise ValueError("take has a ragged index only along axis 0; see take_along_axis")
    if isinstance(table, RaggedArray) and not isinstance(ids, RaggedArray):
        chosen = table[(*(slice(None),) * axis, ids)]
        with device_guard(table._values):
            return chosen if ids.ndim else chosen.copy()
    if axis:
        new = range(ids.ndim)
        taken = _take(moveaxis(table, axis, 0), ids, 0, check)
        return moveaxis(taken, [*new], [axis + place for place in new])
    if isinstance(table, RaggedArray):
        ids = make_ragged(ids.to_device("cpu"), range(1, ids.ndim))
        items = table[row_numbers(len(table), ids, True)]
        return nest(ids._layout.levels, items)
    taken = _rows.gather(table, row_numbers(table.shape[0], ids, check))
    taken = taken.reshape(values_of(ids).shape + table.shape[1:])
    if isinstance(ids, RaggedArray):
        return assemble(taken, *ids._layout)
    return as_scalar(taken)


@implements(np.take)
def take_as_numpy_does(a: Any, indices: Any, axis: int | None = None, out: Any = None) -> Any:
    """Unlike `take`, it flattens `a` by default."""
    if type(a) is Tracer and not isinstance(indices, RaggedArray):  # As its own library would.
        a, axis = (a.reshape(-1), 0) if axis is None else (a, normalize_axis(axis, a.ndim))
        return into(out, a[(*[slice(None)] * axis, indices)])
    return into(out, _take(a, indices, axis, True))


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
    require_host_or_same_device(rows, rows_name, numbers, name)
    return index


def row_numbers(
    rows: int, index: Any, check: bool, name: str = "index", extent: str = "a table of {} rows",
    *, least: int | None = None, ignored: int | None = None,
) -> Array:  # fmt: skip
    """The indices as a vector of int32 or int64, on their own device.

    With `check`, each must be `ignored` or lie in `[least, rows)`; `least` is `-rows` by default.
    `name` and `extent` word the error.
    """
    values, least = values_of(index), -rows if least is None else least
    with device_guard(values):
        flat = values.reshape(-1)
        numbers = flat if flat.dtype == np.int32 else as_int64(flat)
        if check and is_traced(flat):
            message = f"{name} {{}} is out of range for {extent}"
            return _primitives.in_range(
                numbers, least=least, stop=rows, ignored=ignored, message=message
            )[0]
        needs_search = check and flat.size and not _all_below(flat, rows)
        if needs_search and (at := _first_out_of_range(numbers, least, rows, ignored)) is not None:
            raise IndexError(
                f"{name} {int(flat[at])}{item_holding(index, at)} is out of range for "
                + extent.format(rows)
            )
        return numbers


def _all_below(index: Array, rows: int) -> bool:
    """A quick test, in one pass, that host indices all lie in `[0, rows)`."""
    if type(index) is not np.ndarray:
        return False
    first_negative = 1 << 8 * index.itemsize - (index.dtype.kind == "i")
    return int(index.view(f"u{index.itemsize}").max()) < min(rows, first_negative)


def _first_out_of_range(index: Array, least: int, stop: int, ignored: int | None) -> int | None:
    """The place of the first index out of range. Finding that there is none costs one wait."""
    if ignored is None:
        smallest, largest = extremes(index)
        if least <= smallest and largest < stop:
            return None
    wide = as_int64(index)
    outside = (wide < least) | (wide >= stop)
    if ignored is not None:
        outside &= wide != ignored
    return int(outside.argmax()) if outside.any() else None


def item_holding(x: Any, element: int) -> str:
    """Names the item that holds an element of the flattened values."""
    if x.ndim == 0:
        return ""
    row = element // math.prod(values_of(x).shape[1:])
    return f" in item {layout_of(x).levels.item_of(row)}"
