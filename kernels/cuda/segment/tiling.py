"""How reductions, softmax, scans and bags cut their input into the tiles of `tile.cuh`."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ragged.kernels.cuda.common.launch import (
    CACHE_LINE,
    SECTOR,
    WARP,
    WIDEST_ACCESS,
    Defines,
    alignment,
    c_type,
    ceil_div,
    defines,
    next_power_of_two,
)
from ragged.kernels.interface import Reduction

COORD_BYTES, SEARCH_THREADS = 32, 8
RADIX, FIXUP_THREADS = 8, 128

_SLACK_BYTES = CACHE_LINE + 16  # A tile starts anywhere in a cache line; bounds follow it.
_MAX_VECTOR = 4
_TILE_BYTES = 32 * 1024
# A slice that starts inside a sector wastes part of it, so such slices are wide, in a larger tile.
_UNALIGNED_SLICE_BYTES, _UNALIGNED_TILE_BYTES = 512, 44 * 1024
# A split costs softmax a second read, so it gives part of its tile to the overhang.
_SOFTMAX_BYTES = 24 * 1024, 12 * 1024  # The span's and the overhang's.
# A scan reads again only the part ahead of a split.
_SCAN_SPAN_BYTES, _SCAN_OVERHANG_BYTES = 28 * 1024, 8 * 1024
_BAG_ROWS_PER_THREAD, _LONGEST_BAG_SPAN = 64, 1024


class Reducer(NamedTuple):
    name: str  # In reducers.cuh.
    state_bytes: int  # At most, whatever the dtype.


_REDUCERS: dict[Reduction, Reducer] = {
    "sum": Reducer("Sum", 8),
    "prod": Reducer("WrappingProduct", 8),
    "mean": Reducer("Mean", 8),
    "var": Reducer("Variance<false>", 32),
    "std": Reducer("Variance<true>", 32),
    "min": Reducer("Extreme<false>", 8),
    "max": Reducer("Extreme<true>", 8),
    "any": Reducer("Any", 8),
    "all": Reducer("All", 8),
    "count_nonzero": Reducer("CountNonzero", 8),
    "logsumexp": Reducer("LogSumExp", 16),
    "argmin": Reducer("ArgExtreme<false>", 16),
    "argmax": Reducer("ArgExtreme<true>", 16),
}


class Tiling(NamedTuple):
    defines: Defines
    partition_defines: Defines  # Fewer, so that one variant serves every reducer and dtype.
    threads: int
    span_length: int
    slices: int
    shared: int
    state_bytes: int
    vector: int


def _reducer(op: Reduction, out_dtype: np.dtype[Any], one_number: bool = False) -> Reducer:
    """With `one_number`, the state is as wide as the result, and at least a float."""
    if op == "prod" and out_dtype.kind not in "iu":
        return Reducer("ScaledProduct", 16)
    return Reducer(_REDUCERS[op].name, max(out_dtype.itemsize, 4)) if one_number else _REDUCERS[op]


def _even_slice(row_bytes: int, most: int) -> int:
    """The bytes, in whole sectors, that cut a row evenly into the fewest slices of up to `most`."""
    even_share = ceil_div(row_bytes, ceil_div(row_bytes, most))
    return ceil_div(even_share, SECTOR) * SECTOR


def _slice_width(
    row_bytes: int, itemsize: int, in_sectors: bool, large_state: bool, softmax: bool
) -> int:
    """The most features in a tile. Narrow slices make tall tiles, which split fewer items."""
    if not in_sectors:
        wastes_little = row_bytes > _UNALIGNED_SLICE_BYTES and row_bytes % WIDEST_ACCESS == 0
        most = _UNALIGNED_SLICE_BYTES // (2 if wastes_little else 1)
        return _even_slice(row_bytes, most) // itemsize
    if softmax:
        return 64 // itemsize
    return 64 if itemsize <= 2 and not large_state else 32


@functools.lru_cache(maxsize=1024)
def choose_tiling(
    op: Reduction,
    dtype: np.dtype[Any],
    out_dtype: np.dtype[Any],
    features: int,
    aligned: int,
    log_softmax: bool | None = None,
) -> Tiling:
    """`aligned` is the widest access that the addresses allow. Softmax gives `log_softmax`."""
    reducer, itemsize = _reducer(op, out_dtype), dtype.itemsize
    row_bytes = features * itemsize
    softmax = log_softmax is not None
    in_sectors = row_bytes % SECTOR == 0 and aligned == WIDEST_ACCESS
    large_state = reducer.state_bytes > 8
    width = min(features, _slice_width(row_bytes, itemsize, in_sectors, large_state, softmax))
    row_aligned = alignment(aligned, row_bytes)
    vector = min(row_aligned // itemsize, WIDEST_ACCESS // out_dtype.itemsize, _MAX_VECTOR)
    # Narrow rows make many pieces, which more threads can share.
    threads = 256 if row_bytes < SECTOR else 128
    # This caps the registers, of which vectors and 8-byte numbers need more.
    resident_threads = 512 if out_dtype.itemsize == 8 else 1024 if row_bytes == itemsize else 640

    span_bytes = _TILE_BYTES if in_sectors or width <= 32 else _UNALIGNED_TILE_BYTES
    span_bytes, overhang_bytes = _SOFTMAX_BYTES if softmax else (span_bytes, 0)
    # A step on the merge path takes a row of the tile, or two bytes of its bounds.
    step_bytes = max(width * itemsize, 2)
    span_length, overhang = span_bytes // step_bytes, overhang_bytes // step_bytes

    return _tiling(
        reducer, dtype, out_dtype, features, width, vector,
        copy_bytes=aligned if width == features else row_aligned,
        threads=threads, resident_threads=resident_threads,
        span_length=span_length, overhang=overhang,
        shared=(span_length + overhang) * step_bytes + _SLACK_BYTES,
        LOG=bool(log_softmax),
    )  # fmt: skip


@functools.lru_cache(maxsize=1024)
def choose_scan_tiling(
    op: Reduction,
    dtype: np.dtype[Any],
    out_dtype: np.dtype[Any],
    features: int,
    aligned: int,
    out_aligned: int,
) -> Tiling:
    reducer = _reducer(op, out_dtype, one_number=True)
    itemsize, out_size = dtype.itemsize, out_dtype.itemsize
    in_sectors = features * itemsize % SECTOR == 0 and aligned == out_aligned == WIDEST_ACCESS
    width = _slice_width(features * out_size, out_size, in_sectors, False, softmax=True)
    width = min(features, max(width, SECTOR // itemsize))
    row_aligned = alignment(aligned, features * itemsize, width * itemsize)
    out_row_aligned = alignment(out_aligned, features * out_size, width * out_size)
    vector = min(row_aligned // itemsize, out_row_aligned // out_size, _MAX_VECTOR)
    large_state = reducer.state_bytes > 8  # Several are held for each feature, in registers.
    vector = min(vector, 2) if large_state else vector
    threads = 256 if features * itemsize < SECTOR or width // vector > WARP else 128
    # Results that are wider than the values take cells of their own.
    tiles = 1 if out_size == itemsize else 2
    step_bytes = width * (itemsize + (tiles - 1) * out_size)
    span_length, overhang = _SCAN_SPAN_BYTES // step_bytes, _SCAN_OVERHANG_BYTES // step_bytes
    return _tiling(
        reducer, dtype, out_dtype, features, width, vector,
        copy_bytes=aligned if width == features else row_aligned,
        threads=threads, resident_threads=512 if threads == 128 or large_state else 1024,
        span_length=span_length, overhang=overhang,
        shared=(span_length + overhang) * step_bytes + (2 * tiles - 1) * CACHE_LINE,
        OUT_COPY_BYTES=out_aligned if width == features else out_row_aligned,
    )  # fmt: skip


@functools.lru_cache(maxsize=1024)
def choose_bag_tiling(
    op: Reduction,
    dtype: np.dtype[Any],
    features: int,
    aligned: int,
    index_dtype: np.dtype[Any],
    weighted: bool,
) -> Tiling:
    """The rows do not pass through shared memory, so a slice is as wide as a warp can load."""
    itemsize, threads = dtype.itemsize, 128
    width = min(features, _even_slice(features * itemsize, WARP * WIDEST_ACCESS) // itemsize)
    vector = alignment(aligned, features * itemsize) // itemsize
    rows_of_threads = threads // _lanes(width, vector)
    return _tiling(
        _reducer(op, dtype, one_number=True), dtype, dtype, features, width, vector,
        copy_bytes=itemsize, threads=threads, resident_threads=640,
        span_length=min(rows_of_threads * _BAG_ROWS_PER_THREAD, _LONGEST_BAG_SPAN), overhang=0,
        shared=0, Index=c_type(index_dtype), WEIGHTED=weighted, BAG_ROWS=8,
    )  # fmt: skip


def _lanes(width: int, vector: int) -> int:
    return min(next_power_of_two(width // vector), WARP)


def _tiling(
    reducer: Reducer, dtype: np.dtype[Any], out_dtype: np.dtype[Any], features: int, width: int,
    vector: int, *, copy_bytes: int, threads: int, resident_threads: int, span_length: int,
    overhang: int, shared: int, **more_defines: int | str,
) -> Tiling:  # fmt: skip
    spans = {"THREADS": threads, "SPAN": span_length, "OVERHANG": overhang}
    chosen = defines(
        **spans,
        T=c_type(dtype),
        Out=c_type(out_dtype),
        Reducer=reducer.name,
        STATE_BYTES=reducer.state_bytes,
        MIN_BLOCKS=resident_threads // threads,
        SLICE=width,
        WHOLE_ROWS=width == features,
        COPY_BYTES=copy_bytes,
        VECTOR=vector,
        LANES=_lanes(width, vector),
        RADIX=RADIX,
        FIXUP_THREADS=FIXUP_THREADS,
        **more_defines,
    )
    return Tiling(
        defines=chosen,
        partition_defines=defines(**spans, COORD_BYTES=COORD_BYTES, SEARCH_THREADS=SEARCH_THREADS),
        threads=threads,
        span_length=span_length,
        slices=ceil_div(features, width),
        shared=shared,
        state_bytes=reducer.state_bytes,
        vector=vector,
    )
