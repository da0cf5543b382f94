"""Arrow's `variable_shape_tensor`: each row is a flat list of numbers, and a shape.

pyarrow has no class for it. So its parameters are read and written as the JSON in a schema's
metadata.
"""

import ctypes
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._buffers.dlpack import _capsule_pointer
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import as_plain, layout_of, unwrap
from ragged._numpy.manipulation.axes import regular_as, transpose
from ragged.interop._lists.reader import ListReader, Tensors
from ragged.kernels.interface import Array

NAME = "arrow.variable_shape_tensor"
_NAME_KEY, _PARAMETERS_KEY = b"ARROW:extension:name", b"ARROW:extension:metadata"


def parameters_of(kind: Any) -> tuple[list[int | None], list[int]]:
    """The type's `uniform_shape` and `permutation`, or their defaults."""
    capsule = kind.__arrow_c_schema__()
    # An ArrowSchema starts with pointers to its format, its name and its metadata. That is a
    # count of pairs, and then each key and each value after its length.
    place = (ctypes.c_size_t * 3).from_address(_capsule_pointer(capsule, b"arrow_schema"))[2]
    count, place, texts = ctypes.c_int32.from_address(place).value, place + 4, []
    for _ in range(2 * count):
        texts.append(ctypes.string_at(place + 4, ctypes.c_int32.from_address(place).value))
        place += 4 + len(texts[-1])
    found = json.loads(dict(zip(texts[::2], texts[1::2], strict=True))[_PARAMETERS_KEY] or "{}")
    ndim = kind.storage_type.field("shape").type.list_size
    return found.get("uniform_shape") or [None] * ndim, found.get("permutation") or [*range(ndim)]


def as_parameters(uniform: list[int | None], order: list[int]) -> str:
    """Undo `parameters_of`."""
    permutation = {} if order == sorted(order) else {"permutation": order}
    return json.dumps({"uniform_shape": uniform} | permutation)


def tensor_type(pa: Any, values: Any, ndim: int, parameters: str) -> Any:
    storage = pa.struct({"data": pa.list_(values), "shape": pa.list_(pa.int32(), ndim)})
    field = pa.field("", storage, metadata={_NAME_KEY: NAME, _PARAMETERS_KEY: parameters})
    kind = pa.ipc.read_schema(pa.schema([field]).serialize()).field(0).type
    if not isinstance(kind, pa.BaseExtensionType):
        raise TypeError(f"pyarrow {pa.__version__} has no {NAME}; upgrade it")
    return kind


def folded(flat: RaggedArray, chunks: Sequence[ListReader]) -> RaggedArray:
    """`flat`, which the readers hold, with its last axis folded into the tensors' axes."""
    parts: list[Any] = [chunk.tensors for chunk in chunks]
    shapes, (_, uniform, order) = np.concatenate([part.shapes for part in parts]), parts[0]
    outer = flat.shape[:-1]
    count = 1 + max(axis for axis, size in enumerate(uniform) if size is None)
    dims = [Dim(shapes[:, axis], len(outer) - 1) for axis in range(count)]
    rows = int(shapes[:, :count].prod(axis=1).sum())
    x = RaggedArray(flat._values.reshape(rows, *uniform[count:]), (*outer, *dims, *uniform[count:]))
    sizes = [dim if size is None else size for dim, size in zip(dims, uniform, strict=False)]
    x = regular_as(x, (*outer, *sizes))
    return transpose(x, [*range(len(outer)), *(len(outer) + axis for axis in order)])


def as_tensors(x: Any) -> tuple[Array, Array, Tensors]:
    """The values, where each item starts among their numbers, and the items' shapes.

    Ragged axes are stored first, as they lie in the values.
    """
    x, values = unwrap(as_plain(x), device="cpu")
    if x.ndim < 2 or layout_of(x).levels.max_depth:
        raise ValueError(f"the items of {x.shape} are not tensors; export them as lists")
    ragged = layout_of(x).axes
    stored = [*ragged, *(axis for axis in range(1, x.ndim) if axis not in ragged)]
    sizes = [x.shape[axis] for axis in stored]
    shapes = np.empty((len(x), len(sizes)), np.int64)
    for axis, size in enumerate(sizes):
        shapes[:, axis] = size.lengths if isinstance(size, Dim) else size
    if max(math.prod(values.shape), shapes.max(initial=0)) >= 2**31:
        raise OverflowError(
            f"{x.shape} is too large for the 32-bit offsets of {NAME}; export slices of it, and "
            "join them with pyarrow.chunked_array"
        )
    offsets = np.append(0, shapes.prod(axis=1).cumsum()).astype(np.int32)
    uniform = [None if isinstance(size, Dim) else size for size in sizes]
    return values, offsets, Tensors(shapes, uniform, [*map(stored.index, range(1, x.ndim))])
