"""A product by NumPy's OpenBLAS on the calling thread alone, whatever its thread count is set to.

That count belongs to the process, so we only read it. But `cblas_?gemm_batch` gives each product of
a batch to one thread, and the first to its caller. So a batch of one wakes no other.
"""

import contextlib
import ctypes
import functools
import itertools
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from .host_memory import address_of
from .interface import Array

# In multiply-adds. Up to this many, the batched function of most releases crashes.
SMALL_WORK = 100**3
_ROW_MAJOR, _PLAIN, _TRANSPOSED = 101, 111, 112
_BITS_OF_ONE = {4: 0x3F800000, 8: 0x3FF0000000000000}
_CELLS = struct.Struct("14q")
_idle_frames: list[tuple[Any, tuple[Any, ...]]] = []


class Library(NamedTuple):
    get_num_threads: Callable[[], int]
    sgemm_batch: Callable[..., object]
    dgemm_batch: Callable[..., object]


@functools.cache
def find_library() -> Library | None:
    """NumPy's BLAS, if it is OpenBLAS 0.3.28 or later with threads of its own."""
    libraries = ThreadpoolController().select(internal_api="openblas").lib_controllers
    found = [each for each in libraries if each.threading_layer == "pthreads"]
    chosen = max(
        found, key=lambda each: "numpy.libs" in each.filepath, default=None
    )  # Not SciPy's.
    if chosen is None or sys.byteorder != "little":
        return None
    names = "openblas_get_num_threads", "cblas_sgemm_batch", "cblas_dgemm_batch"
    for prefix, suffix in itertools.product(("", "scipy_"), ("", "64_", "_64")):
        with contextlib.suppress(AttributeError):
            return Library(*(chosen.dynlib[prefix + name + suffix] for name in names))
    return None


def serial_gemm(library: Library, a: Array, b: Array, out: Array) -> None:
    """`out = a @ b`, of over `SMALL_WORK`. The rows of `out` are contiguous."""
    (m, k), n = a.shape, b.shape[1]
    (a, order_a, step_a), (b, order_b, step_b) = _as_blas_reads(a), _as_blas_reads(b)
    step_out = out.strides[0] // out.itemsize
    if max(m, n, k, step_a, step_b, step_out) >= 2**31:  # Some builds have 32-bit sizes.
        np.matmul(a, b, out=out)
        return
    try:
        cells, arguments = _idle_frames.pop()
    except IndexError:
        cells, arguments = _new_frame()
    _CELLS.pack_into(
        cells, 0, order_a, order_b, m, n, k, _BITS_OF_ONE[a.itemsize], address_of(a), step_a,
        address_of(b), step_b, 0, address_of(out), step_out, 1,
    )  # fmt: skip
    gemm = library.sgemm_batch if a.itemsize == 4 else library.dgemm_batch
    _under_errstate(functools.partial(gemm, *arguments))
    _idle_frames.append((cells, arguments))


def _new_frame() -> tuple[Any, tuple[Any, ...]]:
    """Cells, and the arguments that point to them. Making these takes as long as a small product.

    All but two are arrays of one entry. A 32-bit one is read from the low half of its cell.
    """
    cells = ctypes.create_string_buffer(_CELLS.size)
    *arrays, group_size = (ctypes.byref(cells, start) for start in range(0, _CELLS.size, 8))
    return cells, (_ROW_MAJOR, *arrays, ctypes.c_int64(1), group_size)


def _as_blas_reads(a: Array) -> tuple[Array, int, int]:
    """`a` or a copy, whether it is transposed, and its leading dimension."""
    (down, across), size = a.strides, a.itemsize
    if a.flags.aligned:
        if across == size and down >= a.shape[1] * size and not down % size:
            return a, _PLAIN, down // size
        if down == size and across >= len(a) * size and not across % size:
            return a, _TRANSPOSED, across // size
    return a.copy(order="C"), _PLAIN, a.shape[1]


def matmul(call: Callable[[], object]) -> None:
    """NumPy's warnings name this function."""
    call()


# A ufunc reports the floating-point flags that its loop raised, as `np.errstate` asks.
_under_errstate: Any = np.frompyfunc(matmul, 1, 1)
