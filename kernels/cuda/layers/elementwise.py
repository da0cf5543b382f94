"""How the kernels of `elementwise.cuh` share a flat array among threads."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.launch import Defines, alignment, c_type, ceil_div, defines
from ragged.kernels.interface import Array

_THREADS, _THREAD_BYTES = 128, 16


@functools.cache
def _variant(dtype: np.dtype[Any], read: int, write: int, **macros: str) -> Defines:
    """`read` and `write` are the bytes in an access."""
    read, write = read // dtype.itemsize, write // dtype.itemsize
    return defines(T=c_type(dtype), THREADS=_THREADS, READ=read, WRITE=write, **macros)


def plan_flat(out: Array, *inputs: Array, **macros: str) -> tuple[Defines, int, int]:
    """The variant, the blocks and their threads."""
    read, write = alignment(*[a.data.ptr for a in inputs]), alignment(out.data.ptr)
    blocks = ceil_div(out.nbytes, _THREADS * _THREAD_BYTES)
    return _variant(out.dtype, read, write, **macros), blocks, _THREADS
