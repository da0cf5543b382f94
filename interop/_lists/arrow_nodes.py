"""Walk an Arrow array from its outermost type to its numbers.

Buffers are read directly. An array's `offset` applies to its own buffers, and not to its `values`.
"""

import sys
from typing import Any

import numpy as np

from ragged.interop._lists import arrow_tensors
from ragged.interop._lists.entries import Bits
from ragged.interop._lists.polars import from_polars
from ragged.interop._lists.reader import Imported, ListReader, Request, Tensors, joined, rearranged
from ragged.kernels.interface import Array

_FEW_CHUNKS = 64


def as_chunked(pa: Any, column: Any) -> Any:
    """A ChunkedArray from anything with Arrow's protocol. A table gives one of structs."""
    if isinstance(column, pa.ChunkedArray):
        return column
    try:
        if (pl := sys.modules.get("polars")) is not None and isinstance(column, pl.Series):
            return from_polars(pa, pl, column)
        if not isinstance(column, pa.Array) and not hasattr(column, "__arrow_c_stream__"):
            column = pa.array(column)
        return pa.chunked_array([column] if isinstance(column, pa.Array) else column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise TypeError(f"pyarrow cannot read the column ({error}); cast it first") from error


def read_arrow(pa: Any, column: Any, request: Request) -> Imported:
    """`column` is a ChunkedArray."""
    chunks = [chunk for chunk in column.chunks if len(chunk)] or [pa.nulls(0, column.type)]
    readers, first_row = [], 0
    for chunk in chunks if request.copy is False else _merged(pa, chunks):
        readers.append(ListReader(len(chunk), request, first_row))
        _read_chunk(pa, chunk, readers[-1])
        first_row += len(chunk)
    found = joined(readers)
    if readers[0].tensors is None:
        return found
    reason = "the tensors store a uniform axis before one that varies, or permute those that vary"
    return rearranged(found, arrow_tensors.folded(found.array, readers), request.copy, reason)


def _merged(pa: Any, chunks: list[Any]) -> list[Any]:
    """A shuffled dataset has a chunk for each row, and Arrow joins those far faster than we do."""
    if len(chunks) <= _FEW_CHUNKS:
        return chunks
    try:
        return [pa.concat_arrays(chunks)]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # As when 32-bit offsets overflow.
        half = len(chunks) // 2
        return _merged(pa, chunks[:half]) + _merged(pa, chunks[half:])


def _read_chunk(pa: Any, node: Any, reader: ListReader) -> None:
    if not all(buffer is None or buffer.is_cpu for buffer in node.buffers()):
        raise ValueError("the Arrow column is not in the host's memory; copy it there first")
    types = pa.types
    while True:
        kind = node.type
        if isinstance(kind, pa.BaseExtensionType):
            if kind.extension_name == "arrow.fixed_shape_tensor":
                return _read_tensors(pa, node, reader)
            if kind.extension_name == "arrow.bool8":
                return _read_byte_bools(node.storage, reader)
            if kind.extension_name == arrow_tensors.NAME:
                return _read_varying_tensors(pa, node, reader)
            # Ignore other extension types: pyarrow sees one only while its library is imported.
            node = node.storage
            continue
        if types.is_null(kind):
            reader.nulls(np.ones(reader.entries.count, bool))
            return reader.untyped()
        _mark_nulls(node, reader)
        if types.is_integer(kind) or types.is_floating(kind):
            return reader.numbers(_buffer(node, 1, _dtype(pa, kind)))
        if types.is_boolean(kind):
            return reader.numbers(_bits(node, 1))
        node = _step_down(pa, node, reader)


def _step_down(pa: Any, node: Any, reader: ListReader) -> Any:
    """Tell the reader of a node that holds another, and return that one."""
    types, kind, entries = pa.types, node.type, reader.entries
    if types.is_fixed_size_list(kind):
        reader.fixed_lists(kind.list_size)
        return _fixed_size_values(node)
    if types.is_dictionary(kind):
        index = entries.of(_buffer(node, 1, _dtype(pa, kind.index_type)))
        reader.indexed(index, len(node.dictionary))
        return node.dictionary
    if types.is_run_end_encoded(kind):
        runs = np.searchsorted(node.run_ends.to_numpy(), entries.numbers() + node.offset, "right")
        reader.indexed(runs, len(node.values))
        return node.values

    is_large = types.is_large_list(kind) or types.is_large_list_view(kind)
    width = np.int64 if is_large else np.int32
    if types.is_list(kind) or types.is_large_list(kind):
        offsets = _buffer(node, 1, width, extra=1)
        starts, stops = entries.of(offsets[:-1]), entries.of(offsets[1:])
    elif types.is_list_view(kind) or types.is_large_list_view(kind):
        starts = entries.of(_buffer(node, 1, width)).astype(np.int64)
        stops = starts + entries.of(_buffer(node, 2, width))
    elif types.is_struct(kind):
        names = [field.name for field in kind]
        raise TypeError(f"the column holds records, not numbers; choose one field among {names}")
    else:
        raise TypeError(f"the column holds {kind}, not bools, integers or floats; cast it first")
    reader.lists(starts, stops, len(node.values))
    return node.values


def _read_tensors(pa: Any, node: Any, reader: ListReader) -> None:
    """`shape` is how a tensor is stored, and `permutation` the order in which its axes are seen."""
    shape, order, storage = node.type.shape, node.type.permutation, node.storage
    _mark_nulls(storage, reader)
    for size in shape:
        reader.fixed_lists(size)
    axes = len(reader.sizes)
    _read_chunk(pa, _fixed_size_values(storage), reader)
    if order and order != sorted(order):
        if len(reader.sizes) > axes:
            raise TypeError(f"a permuted tensor must hold numbers, not {node.type.value_type}")
        reader.transpose_last(order)


def _read_varying_tensors(pa: Any, node: Any, reader: ListReader) -> None:
    """The numbers are read as flat lists, which are folded once all chunks are joined."""
    (uniform, order), storage = arrow_tensors.parameters_of(node.type), node.storage
    data, shape = storage.field("data"), storage.field("shape")
    if not order or data.type.value_type.num_fields:
        raise TypeError(f"a tensor must have axes and hold numbers, unlike {node.type}")
    for part in (storage, data, shape):
        _mark_nulls(part, reader)
    table = _buffer(_fixed_size_values(shape), 1, np.int32).reshape(len(node), len(order))
    counts = reader.entries.of(np.diff(_buffer(data, 1, np.int32, extra=1)))
    if None not in uniform:  # One axis must be ragged.
        uniform[order[0]] = None
    reader.tensors = Tensors(reader.shapes(table, counts, uniform), uniform, order)
    _read_chunk(pa, data, reader)


def _read_byte_bools(storage: Any, reader: ListReader) -> None:
    _mark_nulls(storage, reader)
    data = _buffer(storage, 1, np.uint8)
    if data.max(initial=0) > 1:
        reader.copies("their bools are bytes other than 0 and 1")
        data = data != 0
    reader.numbers(data.view(bool))


def _fixed_size_values(node: Any) -> Any:
    size = node.type.list_size
    return node.values.slice(node.offset * size, len(node) * size)


def _mark_nulls(node: Any, reader: ListReader) -> None:
    if node.null_count:
        reader.nulls(~reader.entries.of(_bits(node, 0)))


def _dtype(pa: Any, kind: Any) -> str:
    is_unsigned = pa.types.is_unsigned_integer(kind)
    return f"{'f' if pa.types.is_floating(kind) else 'u' if is_unsigned else 'i'}{kind.byte_width}"


def _bits(node: Any, place: int) -> Bits:
    return Bits(np.frombuffer(node.buffers()[place] or b"", np.uint8), node.offset, len(node))


def _buffer(node: Any, place: int, dtype: Any, extra: int = 0) -> Array:
    """A view that keeps the buffer alive, and that nobody can make writable."""
    if not len(node):  # It need have no buffers.
        return np.zeros(extra, dtype)
    memory = memoryview(node.buffers()[place]).toreadonly()
    return np.frombuffer(memory, dtype, len(node) + extra, node.offset * np.dtype(dtype).itemsize)
