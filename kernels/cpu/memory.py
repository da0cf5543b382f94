"""Aligned memory for results and scratch space."""

import ctypes
import math
from typing import Any

import numpy as np

from ..interface import Array

ALIGNMENT = 64
_BYTE = np.dtype(np.uint8)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], like: Array) -> Array:
    return allocate(shape, dtype)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    block = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, _BYTE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(block.data))
    return np.ndarray(shape, dtype, block, -address % ALIGNMENT)


def scratch_bytes(size: int) -> Array:
    return allocate((size,), _BYTE)
