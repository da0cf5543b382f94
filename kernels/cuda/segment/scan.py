"""The launcher for `scan.cu`."""

import functools
from typing import Any, Literal

import numpy as np

from ragged.kernels.cuda.common.launch import (
    CACHE_LINE,
    SECTOR,
    WARP,
    WIDEST_ACCESS,
    Kernel,
    alignment,
    ceil_div,
)
from ragged.kernels.cuda.segment.partition import partition
from ragged.kernels.cuda.segment.tiling import (
    FIXUP_THREADS,
    MAX_VECTOR,
    Tiling,
    make_tiling,
    reducer_of,
    slice_width,
)
from ragged.kernels.interface import Array, Reduction

# A scan reads again only the part ahead of a split.
_SPAN_BYTES, _OVERHANG_BYTES = 28 * 1024, 8 * 1024

_scan_last_pieces = Kernel("segment/scan.cu", "scan_last_pieces")
_scan_carries = Kernel("segment/scan.cu", "scan_carries")
_scan_tiles = Kernel("segment/scan.cu", "scan_tiles")


@functools.lru_cache(maxsize=1024)
def _choose_tiling(
    op: Reduction,
    dtype: np.dtype[Any],
    out_dtype: np.dtype[Any],
    features: int,
    aligned: int,
    out_aligned: int,
) -> Tiling:
    reducer = reducer_of(op, out_dtype, one_number=True)
    itemsize, out_size = dtype.itemsize, out_dtype.itemsize
    in_sectors = features * itemsize % SECTOR == 0 and aligned == out_aligned == WIDEST_ACCESS
    width = slice_width(features * out_size, out_size, in_sectors, False, softmax=True)
    width = min(features, max(width, SECTOR // itemsize))
    row_aligned = alignment(aligned, features * itemsize, width * itemsize)
    out_row_aligned = alignment(out_aligned, features * out_size, width * out_size)
    vector = min(row_aligned // itemsize, out_row_aligned // out_size, MAX_VECTOR)
    large_state = reducer.state_bytes > 8  # Several are held for each feature, in registers.
    vector = min(vector, 2) if large_state else vector
    threads = 256 if features * itemsize < SECTOR or width // vector > WARP else 128
    # Results that are wider than the values take cells of their own.
    tiles = 1 if out_size == itemsize else 2
    step_bytes = width * (itemsize + (tiles - 1) * out_size)
    span_length, overhang = _SPAN_BYTES // step_bytes, _OVERHANG_BYTES // step_bytes
    return make_tiling(
        reducer, dtype, out_dtype, features, width, vector,
        copy_bytes=aligned if width == features else row_aligned,
        threads=threads, resident_threads=512 if threads == 128 or large_state else 1024,
        span_length=span_length, overhang=overhang,
        shared=(span_length + overhang) * step_bytes + (2 * tiles - 1) * CACHE_LINE,
        scan=True, OUT_COPY_BYTES=out_aligned if width == features else out_row_aligned,
    )  # fmt: skip


def segment_scan(values: Array, offsets: Array, out: Array, *, op: Literal["sum", "prod"]) -> None:
    if out.size == 0:
        return
    aligned = alignment(values.data.ptr), alignment(out.data.ptr)
    tiling = _choose_tiling(op, values.dtype, out.dtype, out.shape[1], *aligned)
    scratch, blocks = partition(tiling, out.shape, offsets)
    _, features, spans = scratch
    tiles = tiling.defines, blocks, tiling.threads
    nodes = ceil_div(max(spans - 1, 1) * (features // tiling.vector), FIXUP_THREADS)
    _scan_last_pieces(*tiles, values, *scratch, shared=tiling.shared)
    _scan_carries(tiling.defines, nodes, FIXUP_THREADS, *scratch)
    _scan_tiles(*tiles, out, values, offsets, *scratch, shared=tiling.shared)
