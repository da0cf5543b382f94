"""Aligned memory for results and scratch space.

Having the system fault in and zero new pages takes about as long as a kernel takes to fill them.
`malloc` avoids that for small blocks by reusing freed ones, and this module does so for the rest.
"""

import ctypes
import math
import mmap
import os
import sys
import threading
import tracemalloc
from typing import Any

import numpy as np

from .interface import Array
from .spare_pages import Mapping, Spares

ALIGNMENT = 64
PAGE = 4 << 10
HUGE_PAGE = 2 << 20
POOLED_SIZE = 128 << 10  # From this size on, `malloc` soon gives a freed block's pages back.
ADVISED_SIZE = 4 << 20  # From this one NumPy, too, asks for huge pages.
MAPPED_SIZE = 8 << 20  # And from this one it is worth a huge page more to have only whole ones.
STREAMED_SIZE = 32 << 20  # As much as a last-level cache holds.
KEPT_SCRATCH = 1 << 20  # Each thread keeps up to this much, as a lease costs a small call dearly.
# Arrays that lie a multiple of 256 MB apart evict each other from AMD's first-level cache. So each
# starts up to this many pages into its mapping: a prime, which no such distance is a multiple of.
STAGGER = 61
_BYTE = np.dtype(np.uint8)
_pointer_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__  # In NumPy's ABI, an array's address follows the object's head.

_spares = Spares()
if hasattr(os, "register_at_fork"):
    # After a fork both processes would have to copy each page to write to it.
    os.register_at_fork(before=_spares.release_all, after_in_child=_spares.reset)


class _Scratch(threading.local):
    kept: Array = np.empty(0, _BYTE)


_scratch = _Scratch()


class _Lease:
    """The base of one array and of all its views, which gives up their pages after the last."""

    __slots__ = ("__array_interface__", "pages", "recycled", "size")

    def __init__(self, pages: Mapping, size: int, recycled: bool) -> None:
        self.pages, self.size, self.recycled = pages, size, recycled
        data = (pages.start, False)
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}

    def __reduce__(self) -> Any:
        raise TypeError("the base of an array cannot be copied: copy the array")

    def __del__(self, exiting: Any = sys.is_finalizing) -> None:
        if not exiting():  # By then this module's globals may be gone.
            _spares.keep(self.pages)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any], like: Array | None = None) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size >= POOLED_SIZE and (lease := _lease(size)) is not None:
        return np.ndarray(shape, dtype, np.asarray(lease))
    block = np.empty(size + ALIGNMENT, _BYTE)
    return np.ndarray(shape, dtype, block, -_pointer_at(id(block) + _DATA_FIELD).value % ALIGNMENT)


empty = allocate


def address_of(array: Array) -> int:
    """`array.ctypes.data`, in a fifth of the time."""
    return _pointer_at(id(array) + _DATA_FIELD).value


def _lease(size: int) -> _Lease | None:
    """None leaves it to NumPy, which `tracemalloc` sees and whose errors are clearer."""
    if tracemalloc.is_tracing():
        return None
    spare = _spares.take(size)
    if spare is not None and spare.capacity >= size:
        return _Lease(spare, size, recycled=True)
    if not _spares.is_usable():
        return None
    if size >= MAPPED_SIZE:
        # Growing it could split huge pages. Unmapped, its pages are the system's next to hand out.
        spare = None
    try:
        pages = _map(size, spare)
    except (OSError, OverflowError):
        _spares.mappings.clear()
        return None
    return _Lease(pages, size, recycled=pages is spare)


def _map(size: int, outgrown: Mapping | None) -> Mapping:
    """Sizes are rounded up, so that the next batch's result most often fits too."""
    is_huge = size >= MAPPED_SIZE
    capacity = size + -size % min(1 << (size.bit_length() - 3), HUGE_PAGE)
    if outgrown is None:
        pages = Mapping(-1, capacity + is_huge * 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    else:
        (pages := outgrown).resize(capacity)  # Its pages stay, so only the rest will fault.
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    if is_huge:  # Faulting in a small page costs several times as much as filling it.
        start += -start % HUGE_PAGE
        start += start // HUGE_PAGE % STAGGER * PAGE
    pages.start, pages.capacity, pages.is_huge = start, capacity, is_huge
    if size >= ADVISED_SIZE and os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0":
        pages.advise("MADV_HUGEPAGE")
    return pages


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
    return (sparse or not lease.recycled) and lease.pages.advise("MADV_DONTNEED")


def suits_streaming(rows: Array) -> bool:
    """Whether each row is whole cache lines, and the first would be evicted before its next use."""
    return rows.nbytes >= STREAMED_SIZE and not (rows.ctypes.data | rows.strides[0]) % ALIGNMENT


def scratch_bytes(size: int) -> Array:
    """At least so many, for one run of a kernel on this thread."""
    if size > KEPT_SCRATCH:
        return allocate((size,), _BYTE)
    if size > (kept := _scratch.kept).size:
        block = np.empty(size + ALIGNMENT, _BYTE)
        kept = _scratch.kept = block[-address_of(block) % ALIGNMENT :][:size]
    return kept
