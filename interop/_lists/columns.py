"""The one importer of columns: those of Arrow's protocol, of pandas and of Awkward.

`from_arrow` and `from_awkward` call it, and so does any other function that is given a column. The
libraries' own conversions to NumPy would turn a null into NaN, and round the integers beside it.
"""

import sys
from typing import Any

import numpy as np

from ragged._buffers.inputs import column_library
from ragged._buffers.memory import read_only
from ragged._core.array import RaggedArray
from ragged._numpy.creation.from_buffers import from_dense
from ragged._numpy.creation.from_items import as_axes, with_ragged_axes
from ragged.interop._bridge.arguments import as_copy_choice, optional_library
from ragged.interop._lists.arrow_nodes import as_chunked, read_arrow
from ragged.interop._lists.awkward_nodes import read_awkward
from ragged.interop._lists.objects import read_objects
from ragged.interop._lists.reader import OUT_OF_ORDER, Imported, Request, place_name, rearranged
from ragged.kernels.interface import Array


def import_lists(column: Any, fill: Any, copy: Any, ragged_axes: Any, needs: str) -> RaggedArray:
    """A column of lists, with the options of `from_arrow`. `needs` begins a TypeError's text."""
    request = Request(fill, as_copy_choice(copy))
    library = column_library(column)
    # First, because a stream can be read only once.
    if library != "awkward" and (names := _column_names(column)) is not None:
        raise TypeError(f"{needs}, not a whole table; choose among {names}")
    if library is None:
        raise TypeError(f"{needs}, not {_advice(column)}")
    found = _read(column, request)
    if found.array.dtype == object:
        found = read_objects(found.array, request)
    if not isinstance(dense := found.array, RaggedArray):
        if dense.ndim == 1 and dense.size:
            raise TypeError(
                "the rows are numbers, not lists; group them with ragged.from_lengths or "
                "ragged.from_segment_ids"
            )
        lists = from_dense(dense if dense.ndim > 1 else dense.reshape(0, 0))
        found = rearranged(found, lists, request.copy, OUT_OF_ORDER)
    if ragged_axes is not None:
        lists = with_ragged_axes(found.array, as_axes(ragged_axes))
        found = rearranged(found, lists, request.copy, "ragged_axes changes their order")
    x: RaggedArray = found.array
    if not copy:  # A copy is read-only too, or a write would work for some columns only.
        return x._around(read_only(x._values.view()))
    return x if found.is_copy and x._values.flags.writeable else x.copy()


def import_argument(column: Any, name: str) -> Any:
    """What any function takes a column for: an array on the host, which may share its memory.

    It is ragged if the type has lists, and an object array if the rows are Python objects. A table
    of numbers is a matrix.
    """
    library = column_library(column)
    if library == "arrow" and not _holds_objects(column):
        pa = optional_library("pyarrow", "arrow")
        if isinstance(column, pa.Scalar):  # A row of a column.
            return import_argument(pa.repeat(column, 1), name)[0]
        column = as_chunked(pa, column)
        if pa.types.is_struct(column.type):
            return _matrix([field.name for field in column.type], column.flatten(), name)
    elif library == "pandas" and column.ndim == 2:
        if not all(isinstance(dtype, np.dtype) for dtype in column.dtypes):
            return _matrix(list(column.columns), [each for _, each in column.items()], name)
        return np.asarray(column)
    return _read(column, Request(name=name)).array


def _read(column: Any, request: Request) -> Imported:
    library = column_library(column)
    if library == "awkward":
        return read_awkward(sys.modules["awkward"], column, request)
    if library == "pandas" and not hasattr(column.dtype, "pyarrow_dtype"):
        return Imported(_read_pandas(column, request), False)
    if _holds_objects(column):
        return Imported(np.asarray(column), False)
    pa = optional_library("pyarrow", "arrow")
    column = pa.array(column) if library == "pandas" else column
    return read_arrow(pa, as_chunked(pa, column), request)


def _read_pandas(column: Any, request: Request) -> Array:
    """With NumPy's dtypes a NaN is a number. The dtypes of pandas itself have nulls."""
    values = np.asarray(column)
    if values.ndim == 1 and values.dtype != object and not isinstance(column.dtype, np.dtype):
        nulls = np.asarray(column.isna())
        if nulls.any() and request.fill is None:
            request.refuse_null(place_name(int(nulls.argmax())))
    return values


def _holds_objects(column: Any) -> bool:
    """Polars would give Arrow their addresses."""
    return str(getattr(column, "dtype", None)) == "Object"


def _matrix(names: list[Any], columns: list[Any], name: str) -> Array:
    arrays = [import_argument(column, name) for column in columns]
    if not arrays or any(a.ndim != 1 or a.dtype == object for a in arrays):
        raise TypeError(f"{name} must be one column, not a whole table; choose among {names}")
    return np.stack(arrays, axis=1)


def _column_names(table: Any) -> list[Any] | None:
    if hasattr(type(table), "read_next_batch"):
        return list(table.schema.names)
    if hasattr(type(table), "column_names"):
        return list(table.column_names)
    return list(table.columns) if hasattr(type(table), "columns") else None


def _advice(column: Any) -> str:
    kind = type(column)
    library = kind.__module__.partition(".")[0]
    remedy = "use ragged.array for lists and arrays"
    if library == "datasets":
        remedy = 'pass dataset.with_format("arrow")[name]'
    return f"{library}.{kind.__name__}; {remedy}".removeprefix("builtins.")
