"""Tensor maps, which describe an array to the bulk tensor copies of tma.cuh."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

TENSOR_MAP = np.dtype([("opaque", np.uint64, 16)])
PANEL = 64  # As in shared_tile.cuh.
_SPAN = 256  # MAP_SPAN of tma.cuh.
_HALF_BYTES, _MAP_ALIGNMENT = 2, 64
_LARGEST_STRIDE, _LARGEST_COORDINATE = 2**40 - 1, 2**31 - 1
# The driver's CU_TENSOR_MAP_ constants.
_UINT16, _NOT_INTERLEAVED, _SWIZZLE_128, _L2_PROMOTION_128, _FILL_WITH_ZEROS = 1, 0, 3, 2, 0


@functools.cache
def _encoder() -> Any:
    """CuPy has no wrapper for it."""
    encode = ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled
    encode.argtypes = [c_void_p, c_uint32, c_uint32, *[c_void_p] * 5, *[c_uint32] * 4]
    return encode


def tensor_map(
    address: int, extents: Sequence[int], strides: Sequence[int], box: Sequence[int]
) -> Any:
    """Of halves. Axes go from the contiguous one outward, and `strides` are the others' bytes."""
    rank, room = len(extents), np.empty(TENSOR_MAP.itemsize + _MAP_ALIGNMENT, np.uint8)
    skip = -room.ctypes.data % _MAP_ALIGNMENT
    failure = _encoder()(
        room.ctypes.data + skip, _UINT16, rank, address, (c_uint64 * rank)(*extents),
        (c_uint64 * rank)(*strides), (c_uint32 * rank)(*box), (c_uint32 * rank)(*[1] * rank),
        _NOT_INTERLEAVED, _SWIZZLE_128, _L2_PROMOTION_128, _FILL_WITH_ZEROS,
    )  # fmt: skip
    if failure:
        raise RuntimeError(f"cuTensorMapEncodeTiled failed with CUDA error {failure}")
    return room[skip : skip + TENSOR_MAP.itemsize].view(TENSOR_MAP)


def can_map(address: int, rows: int, row_stride: int, head_stride: int) -> bool:
    """Whether `ragged_map` takes an array whose address and strides are multiples of 16 bytes."""
    return (
        0 < rows <= _LARGEST_COORDINATE
        and 0 < head_stride <= _LARGEST_STRIDE
        and 0 < _SPAN * row_stride <= min(address, _LARGEST_STRIDE)
    )


# A map holds only numbers, so it stays right when another array takes the same place.
@functools.lru_cache(maxsize=1024)
def ragged_map(
    address: int, shape: tuple[int, int, int], row_stride: int, head_stride: int,
    box_rows: int, box_columns: int,
) -> Any:  # fmt: skip
    """Of halves (rows, heads, features), such that a copy can stop at any row.

    A copy gives zeros only outside the map's extents, and an item ends in the middle of the array.
    So rows have two axes, both with the stride of a row: a span of 256, and the row at which that
    span ends. A copy of n rows starts n before the end, so the rest of its box lies outside.
    The map starts 255 rows before the array, but no copy reads those.
    """
    rows, heads, features = shape
    return tensor_map(
        address - (_SPAN - 1) * row_stride,
        extents=(PANEL, _SPAN, features // PANEL, heads, rows),
        strides=(row_stride, PANEL * _HALF_BYTES, head_stride, row_stride),
        box=(PANEL, box_rows, box_columns // PANEL, 1, 1),
    )


@functools.lru_cache(maxsize=1024)
def matrix_map(
    address: int, shape: tuple[int, int, int, int], strides: tuple[int, int, int], box_lines: int
) -> Any:
    """Of halves (starts, heads, lines, length), whose box is one panel. Strides are in elements.

    Unlike in `ragged_map`, the length need not be whole panels. With 0 for `lines`, each start has
    one line, and a copy can stop at any of them by the same means as there.
    """
    starts, heads, lines, length = shape
    start_stride, head_stride, line_stride = (_HALF_BYTES * stride for stride in strides)
    if not lines:
        address, lines = address - (_SPAN - 1) * line_stride, _SPAN
    return tensor_map(
        address,
        extents=(length, lines, heads, starts),
        strides=(line_stride, head_stride or line_stride, start_stride or line_stride),
        box=(PANEL, box_lines, 1, 1),
    )
