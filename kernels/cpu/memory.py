"""Aligned memory for results and scratch space."""

import contextlib
import ctypes
import math
import mmap
import os
import sys
from typing import Any

import numpy as np

from ..interface import Array

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
# From this size on `malloc` maps new pages every time, so nothing is lost by mapping them here.
MAPPED_SIZE = 32 << 20
_BYTE = np.dtype(np.uint8)


class _Pages(mmap.mmap):
    """Private, anonymous pages that hold one array, of `used` bytes."""

    used: int


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], like: Array) -> Array:
    return allocate(shape, dtype)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size >= MAPPED_SIZE and (pages := _map(size)) is not None:
        return np.ndarray(shape, dtype, pages, -_address(pages) % HUGE_PAGE)
    block = np.empty(size + ALIGNMENT, _BYTE)
    return np.ndarray(shape, dtype, block, -_address(block) % ALIGNMENT)


def _address(buffer: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def _map(size: int) -> _Pages | None:
    """Map whole huge pages: faulting in a small page costs several times as much as filling it."""
    if sys.platform != "linux":
        return None
    try:
        pages = _Pages(-1, size + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        return None  # NumPy will raise its own, clearer error.
    pages.used = size
    if os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0":
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def zero_lazily(array: Array) -> bool:
    """Try to zero a whole result of `allocate` without touching it, as `np.zeros` would."""
    owner = array.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if sys.platform == "linux" and isinstance(owner, _Pages) and owner.used == array.nbytes:
        with contextlib.suppress(OSError):
            owner.madvise(mmap.MADV_DONTNEED)
            return True
    return False


def scratch_bytes(size: int) -> Array:
    return allocate((size,), _BYTE)
