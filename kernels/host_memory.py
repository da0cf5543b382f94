"""Aligned memory for results and scratch space.

Having the system fault in and zero new pages takes about as long as a kernel takes to fill them.
`malloc` avoids that for small blocks by reusing freed ones, and this module does so for large ones.
"""

import contextlib
import ctypes
import math
import mmap
import os
import sys
from typing import Any

import numpy as np

from .interface import Array

ALIGNMENT = 64
PAGE = 4 << 10
HUGE_PAGE = 2 << 20
# A few blocks of this size are enough for `malloc` to give their pages back when they are freed.
MAPPED_SIZE = 8 << 20
DEFAULT_SPARE_MB = 512
STREAMED_SIZE = 32 << 20  # As much as a last-level cache holds.
# Arrays that lie a multiple of 256 MB apart evict each other from AMD's first-level cache. So each
# starts up to this many pages into its mapping: a prime, which no such distance is a multiple of.
STAGGER = 61
_BYTE = np.dtype(np.uint8)
_pointer_at = ctypes.c_void_p.from_address
_first_byte = ctypes.c_char.from_buffer


def _advise(pages: mmap.mmap, advice: str) -> bool:
    try:
        pages.madvise(getattr(mmap, advice))
    except (AttributeError, OSError):
        return False
    return True


class _Spares:
    """Mappings that no array uses, oldest first, of at most `limit` bytes in all.

    A finalizer may call `keep` on any thread, even in the middle of another call, so a lock could
    deadlock. Instead each step on the list is atomic, and whoever removes a mapping owns it.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.mappings: list[mmap.mmap] = []

    def take(self, size: int) -> mmap.mmap | None:
        """The smallest mapping of `size` to twice that, and the latest of its equals."""
        latest_first = self.mappings[::-1]
        for pages in sorted(latest_first, key=len):
            if size <= len(pages) <= 2 * size:
                with contextlib.suppress(ValueError):
                    self.mappings.remove(pages)
                    return pages
        return None

    def keep(self, pages: mmap.mmap) -> None:
        """Until the pages are written again, the system may take them back if it runs short."""
        if len(pages) <= self.limit and _advise(pages, "MADV_FREE"):
            self.mappings.append(pages)
            while sum(map(len, self.mappings[:])) > self.limit:
                del self.mappings[:1]


def _spare_limit() -> int:
    text = os.environ.get("RAGGED_SPARE_MB", "").strip() or str(DEFAULT_SPARE_MB)
    if not text.isdecimal():
        raise ValueError(f"RAGGED_SPARE_MB must be an integer of at least 0, not {text!r}")
    return int(text) << 20


_spares = _Spares(_spare_limit())
if hasattr(os, "register_at_fork"):
    # After a fork both processes would have to copy each page to write to it.
    os.register_at_fork(before=_spares.mappings.clear)
if _spares.limit:
    # glibc keeps freed memory up to twice the largest block that it has unmapped, if that is under
    # 32 MB. Ours bypass it, so this one teaches it instead. No page of it is touched.
    np.empty(31 << 20, _BYTE)


class _Lease:
    """The base of one array and of all its views, which gives up their pages after the last."""

    def __init__(self, pages: mmap.mmap, size: int, recycled: bool) -> None:
        self.pages, self.size, self.recycled = pages, size, recycled
        start = _address(pages)
        start += -start % HUGE_PAGE
        data = (start + start // HUGE_PAGE % STAGGER * PAGE, False)
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}

    def __reduce__(self) -> Any:
        raise TypeError("the base of an array cannot be copied: copy the array")

    def __del__(self, exiting: Any = sys.is_finalizing) -> None:
        if not exiting():  # By then this module's globals may be gone.
            _spares.keep(self.pages)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any], like: Array | None = None) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size >= MAPPED_SIZE and (lease := _lease(size)) is not None:
        return np.ndarray(shape, dtype, np.asarray(lease))
    block = np.empty(size + ALIGNMENT, _BYTE)
    return np.ndarray(shape, dtype, block, -_address(block) % ALIGNMENT)


empty = allocate


def address_of(array: Array) -> int:
    """`array.ctypes.data`, in a fifth of the time. It is the first field after the object's head."""
    return _pointer_at(id(array) + object.__basicsize__).value or 0


def _address(buffer: Any) -> int:
    return ctypes.addressof(_first_byte(buffer))


def _lease(size: int) -> _Lease | None:
    """Use whole huge pages: faulting in a small page costs several times as much as filling it."""
    if sys.platform != "linux":
        return None
    room = size + STAGGER * PAGE + HUGE_PAGE
    room += -room % HUGE_PAGE
    if (pages := _spares.take(room)) is not None:
        return _Lease(pages, size, recycled=True)
    try:
        pages = mmap.mmap(-1, room, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        _spares.mappings.clear()
        return None  # NumPy will try again, and raise its own, clearer error.
    if os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0":
        _advise(pages, "MADV_HUGEPAGE")
    return _Lease(pages, size, recycled=False)


def zero_lazily(array: Array, *, sparse: bool) -> bool:
    """Try to zero a whole result of `allocate` without touching it, as `np.zeros` would.

    Writing zeros to recycled pages is quicker than trading them for new ones, unless the array is
    `sparse`: whole pages of it will never be written.
    """
    lease = array.base
    while isinstance(lease, np.ndarray):
        lease = lease.base
    if not isinstance(lease, _Lease) or lease.size != array.nbytes:
        return False
    return (sparse or not lease.recycled) and _advise(lease.pages, "MADV_DONTNEED")


def suits_streaming(rows: Array) -> bool:
    """Whether each row is whole cache lines, and the first would be evicted before its next use."""
    return rows.nbytes >= STREAMED_SIZE and not (rows.ctypes.data | rows.strides[0]) % ALIGNMENT


def scratch_bytes(size: int) -> Array:
    return allocate((size,), _BYTE)
