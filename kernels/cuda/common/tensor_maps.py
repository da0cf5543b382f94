"""Tensor maps, which describe an array to the bulk tensor copies of tma.cuh."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_uint32, c_uint64, c_void_p
from typing import Any

import cupy
import numpy as np

TENSOR_MAP = np.dtype([("opaque", np.uint64, 16)])
PANEL = 64  # As in shared_tile.cuh.
_SPAN = 2**30  # MAP_SPAN of tma.cuh.
_WRAP = 2**64 // _SPAN
_MAP_ALIGNMENT = 64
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
    device: int, address: int, extents: Sequence[int], strides: Sequence[int], box_rows: int
) -> Any:
    """Of halves. Axes go from the contiguous one outward, and `strides` are the others' bytes.

    A copy takes one panel: `PANEL` along the first axis, by `box_rows` along the second.
    """
    rank, room = len(extents), np.empty(TENSOR_MAP.itemsize + _MAP_ALIGNMENT, np.uint8)
    skip, box = -room.ctypes.data % _MAP_ALIGNMENT, (PANEL, box_rows, *[1] * (rank - 2))
    with cupy.cuda.Device(device):
        cupy.cuda.runtime.setDevice(device)  # The driver needs a context, which a new thread lacks.
        failure = _encoder()(
            room.ctypes.data + skip, _UINT16, rank, address, (c_uint64 * rank)(*extents),
            (c_uint64 * rank)(*strides), (c_uint32 * rank)(*box), (c_uint32 * rank)(*[1] * rank),
            _NOT_INTERLEAVED, _SWIZZLE_128, _L2_PROMOTION_128, _FILL_WITH_ZEROS,
        )  # fmt: skip
    if failure:
        raise RuntimeError(f"cuTensorMapEncodeTiled failed with CUDA error {failure}")
    return room[skip : skip + TENSOR_MAP.itemsize].view(TENSOR_MAP)


def can_map(rows: int, row_stride: int, head_stride: int) -> bool:
    """Whether a map takes an array whose address and strides are multiples of 16 bytes."""
    return (
        0 < rows <= _LARGEST_COORDINATE
        and 0 < row_stride < _WRAP
        and 0 < head_stride <= _LARGEST_STRIDE
    )


# A map holds only numbers, so it stays right when another array takes the same place.
@functools.lru_cache(maxsize=1024)
def ragged_map(
    device: int, address: int, shape: tuple[int, int, int], row_stride: int, head_stride: int,
    box_rows: int,
) -> Any:  # fmt: skip
    """Of halves (rows, heads, features), such that a copy can stop at any row. Strides are bytes.

    A copy gives zeros only outside the map's extents, and an item ends in the middle of the array.
    So rows have two axes, both with the stride of a row: a long span, and the row at which that
    span ends. A copy of n rows starts n before the span's end, so the rest of its box lies outside.

    That puts every address one span too far. Starting the map before the array would undo it, but
    a load may fault if its map starts in unmapped memory, even if it reads nothing there. So a last
    axis, always at `_SPAN`, adds 2**64 bytes less one span, and the address wraps around.
    """
    rows, heads, features = shape
    extents = features, _SPAN, heads, rows + 1, _SPAN + 1
    strides = row_stride, head_stride, row_stride, _WRAP - row_stride
    return tensor_map(device, address, extents, strides, box_rows)


@functools.lru_cache(maxsize=1024)
def matrix_map(
    device: int, address: int, shape: tuple[int, int, int, int], strides: tuple[int, int, int],
    box_rows: int,
) -> Any:  # fmt: skip
    """Of halves (matrices, heads, rows, columns). Strides are bytes."""
    return tensor_map(device, address, shape[::-1], strides[::-1], box_rows)
