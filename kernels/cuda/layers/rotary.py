"""The launcher for `rotary.cu`."""

import functools
import math
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.launch import Defines, Kernel, alignment, c_type, ceil_div, defines
from ragged.kernels.interface import Array

_THREADS = 128
# What a thread has in flight: so many bytes, but no more units than this.
_HELD_BYTES, _MOST_HELD = 64, 4

_rotary = Kernel("layers/rotary.cu", "rotary")


@functools.lru_cache(maxsize=1024)
def _variant(
    dtype: np.dtype[Any], position: np.dtype[Any], pairs: int, vector: int, interleaved: bool
) -> tuple[Defines, int, int]:
    """The defines, the lines that a block takes, and the blocks along a line."""
    unit = ceil_div(vector, 2) if interleaved else vector
    units = pairs // unit
    slices = ceil_div(units, _THREADS // unit)
    width = ceil_div(units, slices)
    held = min(_HELD_BYTES // (2 * unit * dtype.itemsize), _MOST_HELD)
    lines = held * _THREADS // width
    variant = defines(
        T=c_type(dtype), Position=c_type(position), THREADS=_THREADS, PAIRS=pairs,
        INTERLEAVED=interleaved, VECTOR=vector, UNIT=unit, WIDTH=width, LINES=lines,
    )  # fmt: skip
    return variant, lines, ceil_div(units, width)


def rotary(
    x: Array, positions: Array, out: Array, *, base: float, interleaved: bool, inverse: bool
) -> None:
    if out.size == 0:
        return
    rows, heads, depth = x.shape
    pairs, itemsize, strides = depth // 2, x.itemsize, x.strides[:2]
    run = depth if interleaved else pairs
    vector = alignment(x.data.ptr, out.data.ptr, *strides, run * itemsize) // itemsize
    variant, lines, slices = _variant(x.dtype, positions.dtype, pairs, vector, interleaved)
    _rotary(
        variant, ceil_div(rows * heads, lines) * slices, _THREADS,
        out, x, positions, rows * heads, heads, *[stride // itemsize for stride in strides],
        (-1 if inverse else 1) / math.tau, -math.log2(base) / pairs,
    )  # fmt: skip
