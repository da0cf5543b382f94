"""Walk an Arrow array from its outermost type to its numbers.

Buffers are read directly. An array's `offset` applies to its own buffers, and not to its `values`.
"""

from typing import Any

import numpy as np

from ragged.interop._entries import Bits
from ragged.interop._list_import import ListReader
from ragged.kernels.interface import Array


def read_chunk(pa: Any, node: Any, reader: ListReader) -> None:
    if not all(buffer is None or buffer.is_cpu for buffer in node.buffers()):
        raise ValueError("the Arrow column is not in the host's memory; copy it there first")
    types = pa.types
    declared: list[int | None] = []  # The lengths that an extension type gives the next lists.
    while True:
        kind = node.type
        if isinstance(kind, pa.BaseExtensionType):
            if kind.extension_name == "arrow.fixed_shape_tensor":
                return _read_tensors(pa, node, reader)
            if kind.extension_name == "arrow.bool8":
                return _read_byte_bools(node.storage, reader)
            if kind.extension_name.startswith("datasets."):  # Array2D to Array5D.
                declared = list(getattr(kind, "shape", ()))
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
        node = _step_down(pa, node, reader, declared)


def _step_down(pa: Any, node: Any, reader: ListReader, declared: list[int | None]) -> Any:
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
    reader.lists(starts, stops, len(node.values), declared.pop(0) if declared else None)
    return node.values


def _read_tensors(pa: Any, node: Any, reader: ListReader) -> None:
    """`shape` is how a tensor is stored, and `permutation` the order in which its axes are seen."""
    shape, order, storage = node.type.shape, node.type.permutation, node.storage
    _mark_nulls(storage, reader)
    for size in shape:
        reader.fixed_lists(size)
    axes = len(reader.sizes)
    read_chunk(pa, _fixed_size_values(storage), reader)
    if order and order != sorted(order):
        if len(reader.sizes) > axes:
            raise TypeError(f"a permuted tensor must hold numbers, not {node.type.value_type}")
        reader.transpose_last(order)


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
