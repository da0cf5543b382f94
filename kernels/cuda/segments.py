"""Launchers for `reduce.cu` and `softmax.cu`, which cut their input into the same tiles."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ragged.kernels.cuda.launch import (
    WIDEST_ACCESS,
    Defines,
    Kernel,
    alignment,
    c_type,
    ceil_div,
    defines,
    empty,
    f64,
    i32,
    i64,
    next_power_of_two,
    pointer,
    u64,
)
from ragged.kernels.interface import Array, Reduction

_THREADS = 256
_JOIN_THREADS = 256
_TILE_BYTES = 32 * 1024
_SOFTMAX_OVERHANG = 0.375  # Of a span. A split costs softmax a second read, but reductions little.
_SLICE = 32  # Features. Narrow slices make tall tiles, which split fewer items.
_UNALIGNED_SLICE_BYTES = 512  # A slice that starts inside a sector wastes that sector.
_SECTOR = 32
_BYTE = np.dtype(np.uint8)

# Each reducer of reducers.cuh, and the most bytes that its state takes.
_REDUCERS: dict[Reduction, tuple[str, int]] = {
    "sum": ("Sum", 8),
    "prod": ("Product", 8),
    "mean": ("Mean", 8),
    "var": ("Variance<false>", 32),
    "std": ("Variance<true>", 32),
    "min": ("Extreme<false>", 8),
    "max": ("Extreme<true>", 8),
    "any": ("Any", 8),
    "all": ("All", 8),
    "count_nonzero": ("CountNonzero", 8),
    "logsumexp": ("LogSumExp", 16),
    "argmin": ("ArgExtreme<false>", 16),
    "argmax": ("ArgExtreme<true>", 16),
}

_reduce_tiles = Kernel(
    "reduce.cu", "reduce_tiles",
    out=pointer, values=pointer, offsets=pointer, scratch=pointer, items=i64, features=i64,
    spans=i64, span_length=i32, slice=i32, empty_bits=u64, ddof=f64,
)  # fmt: skip
_reduce_chains = Kernel(
    "reduce.cu", "reduce_chains",
    out=pointer, offsets=pointer, scratch=pointer, features=i64, spans=i64, ddof=f64,
)  # fmt: skip
_softmax_split_pieces = Kernel(
    "softmax.cu", "softmax_split_pieces",
    values=pointer, offsets=pointer, scratch=pointer, items=i64, features=i64,
    spans=i64, span_length=i32, overhang=i32, slice=i32,
)  # fmt: skip
_softmax_chains = Kernel("softmax.cu", "softmax_chains", scratch=pointer, features=i64, spans=i64)
_softmax_tiles = Kernel(
    "softmax.cu", "softmax_tiles", out=pointer, **_softmax_split_pieces.parameters
)


class _Tiling(NamedTuple):
    defines: Defines
    span_length: int
    overhang: int
    slice: int
    slices: int
    shared: int
    join_lanes: int
    state_bytes: int

    def scratch(self, spans: int, features: int, like: Array) -> Array:
        """Room for the Partials of fold.cuh."""
        return empty(((spans + 1) * 16 + 2 * spans * features * self.state_bytes,), _BYTE, like)

    def join_blocks(self, spans: int, features: int) -> int:
        if spans == 1:
            return 0
        runs = ceil_div(spans, _JOIN_THREADS // self.join_lanes)
        return runs * ceil_div(features, self.join_lanes)


@functools.lru_cache(maxsize=1024)
def _tiling(
    op: Reduction,
    dtype: np.dtype[Any],
    features: int,
    aligned: int,
    overhang: float,
    extra: Defines,
) -> _Tiling:
    """`aligned` is the widest access that the buffers' addresses allow."""
    itemsize = dtype.itemsize
    row_bytes = features * itemsize
    if row_bytes % _SECTOR == 0 and aligned == WIDEST_ACCESS:
        slice_ = min(features, _SLICE)
    else:
        even = ceil_div(row_bytes, ceil_div(row_bytes, _UNALIGNED_SLICE_BYTES))
        slice_ = min(features, ceil_div(even, _SECTOR) * _SECTOR // itemsize)
    whole_rows = slice_ == features
    vector = min(alignment(aligned, row_bytes) // itemsize, 4)
    join_lanes = min(next_power_of_two(features), 8)
    reducer, state_bytes = _REDUCERS[op]
    # A step on the line takes a row of the tile, or two bytes of its bounds.
    step_bytes = max(slice_ * itemsize, 2)
    span_length = _TILE_BYTES // step_bytes
    overhang_rows = int(span_length * overhang)
    variant = defines(
        T=c_type(dtype),
        Reducer=reducer,
        STATE_BYTES=state_bytes,
        THREADS=_THREADS,
        COPY_BYTES=aligned if whole_rows else alignment(aligned, row_bytes),
        WHOLE_ROWS=whole_rows,
        VECTOR=vector,
        LANES=min(next_power_of_two(slice_ // vector), 32),
        JOIN_THREADS=_JOIN_THREADS,
        JOIN_LANES=join_lanes,
    )
    shared = (span_length + overhang_rows) * step_bytes + 2 * WIDEST_ACCESS
    slices = ceil_div(features, slice_)
    return _Tiling(
        variant + extra, span_length, overhang_rows, slice_, slices, shared, join_lanes, state_bytes
    )


@functools.cache
def _writing(dtype: np.dtype[Any]) -> Defines:
    return defines(Out=c_type(dtype))


def segment_reduce(
    values: Array, offsets: Array, out: Array, *, op: Reduction, empty: Array, ddof: float
) -> None:
    if out.size == 0:
        return
    items, features = out.shape
    tiling = _tiling(op, values.dtype, features, alignment(values.data.ptr), 0, _writing(out.dtype))
    spans = ceil_div(len(values) + items, tiling.span_length)
    scratch = tiling.scratch(spans, features, out)
    _reduce_tiles(
        tiling.defines, spans * tiling.slices, _THREADS,
        out, values, offsets, scratch, items, features, spans, tiling.span_length, tiling.slice,
        int.from_bytes(empty.tobytes(), "little"), ddof,
        shared=tiling.shared,
    )  # fmt: skip
    _reduce_chains(
        tiling.defines, tiling.join_blocks(spans, features), _JOIN_THREADS,
        out, offsets, scratch, features, spans, ddof,
    )  # fmt: skip


def segment_softmax(values: Array, offsets: Array, out: Array, *, log: bool) -> None:
    if out.size == 0:
        return
    items, features = offsets.size - 1, out.shape[1]
    aligned = alignment(values.data.ptr, out.data.ptr)
    extra = (("LOG", int(log)),)
    tiling = _tiling("logsumexp", values.dtype, features, aligned, _SOFTMAX_OVERHANG, extra)
    spans = ceil_div(len(values) + items, tiling.span_length)
    scratch = tiling.scratch(spans, features, out)
    grid = tiling.defines, spans * tiling.slices, _THREADS
    tiles = (
        values, offsets, scratch, items, features,
        spans, tiling.span_length, tiling.overhang, tiling.slice,
    )  # fmt: skip
    if spans > 1:
        _softmax_split_pieces(*grid, *tiles, shared=tiling.shared)
        blocks = tiling.join_blocks(spans, features)
        _softmax_chains(tiling.defines, blocks, _JOIN_THREADS, scratch, features, spans)
    _softmax_tiles(*grid, out, *tiles, shared=tiling.shared)
