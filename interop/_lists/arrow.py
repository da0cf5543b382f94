"""Arrow columns of lists, and so those of Parquet, Polars and Hugging Face datasets."""

import math
from typing import Any

import numpy as np

from ragged._buffers.memory import read_only
from ragged._core.array import RaggedArray
from ragged._numpy.creation.from_items import RaggedAxes
from ragged.interop._bridge.arguments import allow_copy, as_copy_choice, optional_library
from ragged.interop._lists.arrow_tensors import as_parameters, as_tensors, tensor_type
from ragged.interop._lists.columns import import_lists
from ragged.interop._lists.export import Lists, as_nested_lists


def from_arrow(
    column: Any, *, fill: Any = None, copy: bool | None = None, ragged_axes: RaggedAxes = None
) -> RaggedArray:
    """An Arrow column of lists as a ragged array, around the same values where possible.

    Parameters
    ----------
    column
        A column of pyarrow, Polars or pandas, or anything with the Arrow PyCapsule protocol.
    fill
        Without it a null raises. With it, null numbers become `fill` and null lists empty.
        `fill=[]` accepts only null lists.
    copy : True, False or None
        The result is read-only unless this is True. False raises if the values must be copied.
    ragged_axes
        All the axes that are ragged; by default the type decides. With 1, lists of lists of D
        numbers give (B, L*, D).

    Returns
    -------
    RaggedArray
        (B, L*, ...) on the CPU, with an item for each row.

    Examples
    --------
    >>> import pyarrow as pa
    >>> ragged.interop.from_arrow(pa.array([[1, 2], None, [None, 4]]), fill=0).tolist()
    [[1, 2], [], [0, 4]]
    """
    optional_library("pyarrow", "arrow")
    return import_lists(column, fill, copy, ragged_axes, "from_arrow needs an Arrow column")


def to_arrow(x: Any, *, copy: bool | None = None, tensors: bool = False) -> Any:
    """An array as an Arrow column, around the same values where possible.

    Ragged axes become large lists and regular axes fixed-size lists. bfloat16 becomes float32.

    Parameters
    ----------
    x
        A ragged or dense array of any library.
    copy : True, False or None
        None shares the values where it can. False raises where it cannot, and True never shares.
    tensors
        Make each item a `variable_shape_tensor` instead, so that images keep their shape.

    Returns
    -------
    pyarrow.Array
        On the host, with a row for each item.

    Examples
    --------
    >>> column = ragged.interop.to_arrow(ragged.from_lengths(np.ones((3, 2), "int8"), [1, 2]))
    >>> print(column.type)
    large_list<item: fixed_size_list<item: int8>[2]>
    """
    pa, copy = optional_library("pyarrow", "arrow"), as_copy_choice(copy)
    if not tensors:
        return _lists(pa, x, copy)
    values, offsets, (shapes, uniform, order) = as_tensors(x)
    data = _lists(pa, values, copy)
    while pa.types.is_fixed_size_list(data.type):
        data = data.values
    sizes = pa.FixedSizeListArray.from_arrays(pa.array(shapes.ravel(), pa.int32()), len(order))
    kind = tensor_type(pa, data.type, len(order), as_parameters(uniform, order))
    fields = [pa.ListArray.from_arrays(offsets, data), sizes]
    storage = pa.StructArray.from_arrays(fields, ["data", "shape"])
    return pa.ExtensionArray.from_storage(kind, storage)


def _lists(pa: Any, x: Any, copy: bool | None) -> Any:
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
