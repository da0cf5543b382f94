"""Launchers for `layer_norm.cu` and `gelu.cu`, which need no offsets."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.launch import (
    Defines,
    Kernel,
    alignment,
    c_type,
    ceil_div,
    defines,
    f64,
    i64,
    next_power_of_two,
    pointer,
)
from ragged.kernels.interface import Array

_THREADS = 128
_WARP = 32
_MOST_HELD = 8

_layer_norm = Kernel(
    "layer_norm.cu", "layer_norm",
    out=pointer, x=pointer, weight=pointer, bias=pointer, rows=i64, features=i64, eps=f64,
)  # fmt: skip
_gelu = Kernel("gelu.cu", "gelu", out=pointer, x=pointer, size=i64)


@functools.lru_cache(maxsize=1024)
def _layer_norm_variant(dtype: np.dtype[Any], features: int, vector: int) -> tuple[Defines, int]:
    """The defines, and the rows that a block takes."""
    vectors = features // vector
    team = min(next_power_of_two(ceil_div(vectors, 4)), _WARP) if vectors <= 4 * _WARP else _THREADS
    # Never fewer than a sector's worth of neighbouring threads.
    team = max(team, min(next_power_of_two(vectors), 8))
    held = min(next_power_of_two(ceil_div(vectors, team)), _MOST_HELD)
    variant = defines(T=c_type(dtype), THREADS=_THREADS, TEAM=team, VECTOR=vector, HELD=held)
    return variant, _THREADS // team


def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, out: Array, *, eps: float
) -> None:
    if out.size == 0:
        return
    rows, features = x.shape
    addresses = [a.data.ptr for a in (x, weight, bias, out) if a is not None]
    vector = alignment(features * x.itemsize, *addresses) // x.itemsize
    variant, block_rows = _layer_norm_variant(x.dtype, features, vector)
    blocks = ceil_div(rows, block_rows)
    _layer_norm(variant, blocks, _THREADS, out, x, weight, bias, rows, features, eps)


@functools.cache
def _gelu_variant(dtype: np.dtype[Any], vector: int, approximate: bool) -> Defines:
    return defines(T=c_type(dtype), THREADS=_THREADS, VECTOR=vector, APPROXIMATE=approximate)


def gelu(x: Array, out: Array, *, approximate: bool) -> None:
    vector = alignment(x.data.ptr, out.data.ptr) // x.itemsize
    blocks = ceil_div(x.size, _THREADS * vector)
    _gelu(_gelu_variant(x.dtype, vector, approximate), blocks, _THREADS, out, x, x.size)
