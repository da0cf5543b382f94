"""Refuse, before any work is done, a result that cannot fit or must not be written."""

import functools
import math
import os
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._buffers.dtypes import DType
from ragged._buffers.tracer import Tracer, refuse_write
from ragged.kernels.interface import Array

ALWAYS_FITS = 2**30  # Up to so many bytes, nobody asks how much memory the device has.
# CuPy has no read-only arrays. These, by their ids, own memory that we refuse to write to.
_frozen: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
# And these own memory that nobody can write to, as it is never handed out.
_private: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def read_only(view: Array) -> Array:
    """`view`, marked. On a GPU the mark covers all views of the same array."""
    if isinstance(view, np.ndarray):
        view.flags.writeable = False
    else:
        _frozen[id(view.base)] = view.base
    return view


def owner_of(a: Array) -> Any:
    """What holds the whole allocation that `a` lies in."""
    if not isinstance(a, np.ndarray):
        return a.data.mem
    while isinstance(a.base, np.ndarray):
        a = a.base
    return a


def looks_constant(a: Array) -> bool:
    """Whether `a` is read-only, or the array that it views. An alias may still write."""
    if not isinstance(a, np.ndarray):
        return id(a.base) in _frozen
    # A broadcast is read-only whatever it views, so its own flag says nothing.
    is_broadcast = not all(a.strides)
    return not (owner_of(a).flags.writeable and (a.flags.writeable or is_broadcast))


def mark_private(view: Array) -> None:
    """Promise that no user gets the GPU array that this is a view of, and that we only append."""
    _private[id(view.base)] = view.base


def is_private(a: Array) -> bool:
    return id(a.base) in _private


def is_read_only(a: Array) -> bool:
    if isinstance(a, np.ndarray):
        return not a.flags.writeable
    repeats = any(size > 1 and not step for size, step in zip(a.shape, a.strides, strict=True))
    return bool(repeats and a.size) or id(a.base) in _frozen


def require_writable(a: Array) -> None:
    if type(a) is Tracer:
        refuse_write(a)
    if is_read_only(a):
        raise ValueError("the values of this array are read-only; assign to x.copy()")


def require_room(what: str, sizes: Sequence[int], dtype: DType, device: str) -> None:
    needed = math.prod(sizes) * dtype.itemsize
    if needed > ALWAYS_FITS and needed > (total := _capacity(device)):
        raise MemoryError(
            f"{what} of shape {tuple(sizes)} cannot fit in memory: it takes "
            f"{needed / 2**30:,.1f} GiB, and {device} has {total / 2**30:,.1f}"
        )


@functools.cache
def _capacity(device: str) -> int:
    if device != "cpu":
        return int(sys.modules["cupy"].cuda.Device(int(device.removeprefix("cuda:"))).mem_info[1])
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return sys.maxsize  # The allocation will fail by itself.
