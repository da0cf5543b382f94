"""The launcher for `embedding_bag.cu`."""

import functools
from typing import Any, Literal

import numpy as np

from ragged.kernels.cuda.common.launch import WARP, WIDEST_ACCESS, Kernel, alignment, c_type
from ragged.kernels.cuda.segment.partition import fixup_grid, partition
from ragged.kernels.cuda.segment.tiling import (
    Tiling,
    even_slice,
    lanes_for,
    make_tiling,
    reducer_of,
)
from ragged.kernels.interface import Array, Reduction

_BAG_ROWS_PER_THREAD, _LONGEST_BAG_SPAN = 64, 1024

_bag_tiles = Kernel("segment/embedding_bag.cu", "bag_tiles")
_bag_fixup = Kernel("segment/embedding_bag.cu", "reduce_fixup")


@functools.lru_cache(maxsize=1024)
def _choose_tiling(
    op: Reduction,
    dtype: np.dtype[Any],
    features: int,
    aligned: int,
    index_dtype: np.dtype[Any],
    weighted: bool,
) -> Tiling:
    """The rows do not pass through shared memory, so a slice is as wide as a warp can load."""
    itemsize, threads = dtype.itemsize, 128
    width = min(features, even_slice(features * itemsize, WARP * WIDEST_ACCESS) // itemsize)
    vector = alignment(aligned, features * itemsize) // itemsize
    rows_of_threads = threads // lanes_for(width, vector)
    return make_tiling(
        reducer_of(op, dtype, one_number=True), dtype, dtype, features, width, vector,
        copy_bytes=itemsize, threads=threads, resident_threads=640,
        span_length=min(rows_of_threads * _BAG_ROWS_PER_THREAD, _LONGEST_BAG_SPAN), overhang=0,
        shared=0, Index=c_type(index_dtype), WEIGHTED=weighted, BAG_ROWS=8,
    )  # fmt: skip


def embedding_bag(
    table: Array, index: Array, weights: Array | None, offsets: Array, out: Array, *,
    mode: Literal["sum", "mean", "max"],
) -> None:  # fmt: skip
    if out.size == 0:
        return
    table_rows, features = table.shape
    aligned = alignment(table.data.ptr, out.data.ptr)
    tiling = _choose_tiling(mode, table.dtype, features, aligned, index.dtype, weights is not None)
    scratch, tiles = partition(tiling, (index.size, features), offsets)
    _bag_tiles(
        tiling.defines, tiles, tiling.threads,
        out, table, index, weights, offsets, *scratch, table_rows,
    )  # fmt: skip
    _bag_fixup(*fixup_grid(tiling, tiles), out, *scratch, 0.0)
