"""Arrow columns of lists, and so those of Parquet, Polars and Hugging Face datasets."""

import math
from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._memory import read_only
from ragged.interop._arguments import allow_copy, as_copy_choice, optional_library
from ragged.interop._arrow_nodes import read_chunk
from ragged.interop._list_export import Lists, as_nested_lists
from ragged.interop._list_import import ListReader, joined

_FEW_CHUNKS = 64


def from_arrow(column: Any, *, fill: Any = None, copy: bool | None = None) -> RaggedArray:
    """An Arrow column of lists as an array on the CPU, around the same values where possible.

    `column` is a pyarrow array, chunked or not, or anything with the Arrow PyCapsule protocol. A
    null raises unless `fill` is given: then null numbers become `fill`, and null lists empty.
    `fill=[]` accepts only null lists. The result is read-only unless `copy=True`; `copy=False`
    raises if the values must be copied.

    >>> import pyarrow as pa
    >>> ragged.interop.from_arrow(pa.array([[1, 2], None, [None, 4]]), fill=0).tolist()
    [[1, 2], [], [0, 4]]
    """
    pa, copy = optional_library("pyarrow", "arrow"), as_copy_choice(copy)
    chunks, readers, first_row = _chunks_of(pa, column), [], 0
    for chunk in chunks if copy is False else _merged(pa, chunks):
        readers.append(ListReader(len(chunk), fill, copy, first_row))
        read_chunk(pa, chunk, readers[-1])
        first_row += len(chunk)
    return joined(readers)


def _chunks_of(pa: Any, column: Any) -> list[Any]:
    """At least one pyarrow array."""
    if isinstance(column, pa.Array):
        return [column]
    if not isinstance(column, pa.ChunkedArray):
        _refuse_table(pa, column)  # First, because a stream can be read only once.
        if hasattr(column, "__arrow_c_stream__"):
            column = pa.chunked_array(column)
        elif hasattr(column, "__arrow_c_array__"):
            return [pa.array(column)]
        else:
            raise TypeError(f"from_arrow needs an Arrow column, not {_advice(column)}")
    return [chunk for chunk in column.chunks if len(chunk)] or [pa.nulls(0, column.type)]


def _merged(pa: Any, chunks: list[Any]) -> list[Any]:
    """A shuffled dataset has a chunk for each row, and Arrow joins those far faster than we do."""
    if len(chunks) <= _FEW_CHUNKS:
        return chunks
    try:
        return [pa.concat_arrays(chunks)]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # As when 32-bit offsets overflow.
        half = len(chunks) // 2
        return _merged(pa, chunks[:half]) + _merged(pa, chunks[half:])


def _refuse_table(pa: Any, table: Any) -> None:
    if isinstance(table, pa.RecordBatchReader):
        names = table.schema.names
    elif hasattr(type(table), "column_names"):
        names = table.column_names
    elif hasattr(type(table), "columns"):
        names = list(table.columns)
    else:
        return
    raise TypeError(f"from_arrow needs one column, not a whole table; choose among {names}")


def _advice(column: Any) -> str:
    kind = type(column)
    library = kind.__module__.partition(".")[0]
    remedy = {
        "awkward": "use from_awkward",
        "datasets": 'pass dataset.with_format("arrow")[name]',
    }.get(library, "ragged.array takes lists and arrays")
    return f"{library}.{kind.__name__}; {remedy}".removeprefix("builtins.")


def to_arrow(x: Any, *, copy: bool | None = None) -> Any:
    """A pyarrow array with a row for each item, around the same values where possible.

    Ragged axes become large lists and regular axes fixed-size lists; bfloat16 becomes float32.
    `copy=True` never shares the values, and `copy=False` raises if they must be copied.

    >>> column = ragged.interop.to_arrow(ragged.from_lengths(np.ones((3, 2), "int8"), [1, 2]))
    >>> print(column.type)
    large_list<item: fixed_size_list<item: int8>[2]>
    """
    pa, copy = optional_library("pyarrow", "arrow"), as_copy_choice(copy)
    axes, values, is_copy = as_nested_lists(x, copy, "Arrow")
    if values.dtype.kind == "c":
        raise TypeError(
            f"Arrow has no {values.dtype}; export ragged.stack([np.real(x), np.imag(x)], -1)"
        )
    if values.dtype.kind == "b":
        if values.size:
            allow_copy(copy, "Arrow packs bools into bits")
        flat = np.packbits(values, axis=None, bitorder="little")
    elif not (values.flags.c_contiguous and values.flags.aligned):
        allow_copy(copy, "they are strided or unaligned, and Arrow's buffers cannot be")
        flat = values.flatten()
    else:
        flat = values.flatten() if copy and not is_copy else values.reshape(-1)
    buffers = [None, pa.py_buffer(read_only(flat))]
    column = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, buffers)

    shape = values.shape
    regular = [Lists(math.prod(shape[:axis]), None, shape[axis]) for axis in range(1, len(shape))]
    for rows, offsets, size in (*reversed(regular), *axes):
        if offsets is None:
            kind, buffers = pa.list_(column.type, size), [None]
        else:
            kind, buffers = pa.large_list(column.type), [None, pa.py_buffer(offsets)]
        column = pa.Array.from_buffers(kind, rows, buffers, children=[column])
    return column
