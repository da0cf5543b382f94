"""How reductions and softmax cut their input into the tiles of `tile.cuh`."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ragged.kernels.cuda.launch import (
    WIDEST_ACCESS,
    Defines,
    alignment,
    c_type,
    ceil_div,
    defines,
    next_power_of_two,
)

CUT_BYTES, CUT_THREADS = 32, 8
RADIX, JOIN_THREADS = 8, 128

_SECTOR = 32
_WARP = 32
_SLACK_BYTES = 128 + 16  # A tile starts anywhere in a cache line, and its bounds need two more.
_MAX_VECTOR = 4
_TILE_BYTES = 32 * 1024
# A slice that starts inside a sector wastes part of it, so such slices are wide, in a larger tile.
_UNALIGNED_SLICE_BYTES, _UNALIGNED_TILE_BYTES = 512, 44 * 1024
# A split costs softmax a second read, so it gives part of its tile to the overhang.
_SOFTMAX_SPAN_BYTES, _SOFTMAX_OVERHANG_BYTES = 24 * 1024, 12 * 1024


class Reducer(NamedTuple):
    name: str  # In reducers.cuh.
    state_bytes: int  # At most, whatever the dtype.


class Tiling(NamedTuple):
    defines: Defines
    threads: int
    span_length: int
    slices: int
    shared: int
    state_bytes: int
    vector: int


def _slice_width(
    row_bytes: int, itemsize: int, in_sectors: bool, large_state: bool, softmax: bool
) -> int:
    """The most features in a tile. Narrow slices make tall tiles, which split fewer items."""
    if not in_sectors:
        wastes_little = row_bytes > _UNALIGNED_SLICE_BYTES and row_bytes % WIDEST_ACCESS == 0
        most = _UNALIGNED_SLICE_BYTES // (2 if wastes_little else 1)
        even_share = ceil_div(row_bytes, ceil_div(row_bytes, most))
        return ceil_div(even_share, _SECTOR) * _SECTOR // itemsize
    if softmax:
        return 64 // itemsize
    return 64 if itemsize <= 2 and not large_state else 32


@functools.lru_cache(maxsize=1024)
def choose_tiling(
    reducer: Reducer,
    dtype: np.dtype[Any],
    out_dtype: np.dtype[Any],
    features: int,
    aligned: int,
    log_softmax: bool | None = None,
) -> Tiling:
    """`aligned` is the widest access that the addresses allow. Softmax gives `log_softmax`."""
    itemsize = dtype.itemsize
    row_bytes = features * itemsize
    softmax = log_softmax is not None
    in_sectors = row_bytes % _SECTOR == 0 and aligned == WIDEST_ACCESS
    large_state = reducer.state_bytes > 8
    width = min(features, _slice_width(row_bytes, itemsize, in_sectors, large_state, softmax))
    row_aligned = alignment(aligned, row_bytes)
    vector = min(row_aligned // itemsize, WIDEST_ACCESS // out_dtype.itemsize, _MAX_VECTOR)
    # Narrow rows make many pieces, which more threads can share.
    threads = 256 if row_bytes < _SECTOR else 128
    # This caps the registers, of which vectors and 8-byte numbers need more.
    resident_threads = 512 if out_dtype.itemsize == 8 else 1024 if row_bytes == itemsize else 640

    if softmax:
        span_bytes, overhang_bytes = _SOFTMAX_SPAN_BYTES, _SOFTMAX_OVERHANG_BYTES
    else:
        span_bytes, overhang_bytes = (
            _TILE_BYTES if in_sectors or width <= 32 else _UNALIGNED_TILE_BYTES,
            0,
        )
    # A step on the line takes a row of the tile, or two bytes of its bounds.
    step_bytes = max(width * itemsize, 2)
    span_length, overhang = span_bytes // step_bytes, overhang_bytes // step_bytes

    chosen = defines(
        T=c_type(dtype),
        Out=c_type(out_dtype),
        Reducer=reducer.name,
        STATE_BYTES=reducer.state_bytes,
        LOG=bool(log_softmax),
        THREADS=threads,
        MIN_BLOCKS=resident_threads // threads,
        SPAN=span_length,
        OVERHANG=overhang,
        SLICE=width,
        WHOLE_ROWS=width == features,
        COPY_BYTES=aligned if width == features else row_aligned,
        VECTOR=vector,
        LANES=min(next_power_of_two(width // vector), _WARP),
        CUT_BYTES=CUT_BYTES,
        CUT_THREADS=CUT_THREADS,
        RADIX=RADIX,
        JOIN_THREADS=JOIN_THREADS,
    )
    return Tiling(
        defines=chosen,
        threads=threads,
        span_length=span_length,
        slices=ceil_div(features, width),
        shared=(span_length + overhang) * step_bytes + _SLACK_BYTES,
        state_bytes=reducer.state_bytes,
        vector=vector,
    )
