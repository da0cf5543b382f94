"""Launchers for `reduce.cu` and `softmax.cu`."""

import numpy as np

from ragged.kernels.cuda import launch
from ragged.kernels.cuda.launch import Defines, Kernel, alignment, ceil_div, f64, i64, pointer, u64
from ragged.kernels.cuda.tiling import (
    CUT_BYTES,
    CUT_THREADS,
    JOIN_THREADS,
    RADIX,
    Reducer,
    Tiling,
    choose_tiling,
)
from ragged.kernels.interface import Array, Reduction

_BYTE = np.dtype(np.uint8)
_REDUCERS: dict[Reduction, Reducer] = {
    "sum": Reducer("Sum", 8),
    "prod": Reducer("Product", 8),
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

_CUTS = {"cuts": pointer, "offsets": pointer, "items": i64, "spans": i64}
_PARTIALS = {"scratch": pointer, "features": i64, "spans": i64}
_TILES = {"out": pointer, "values": pointer, "offsets": pointer, **_PARTIALS}

_reduce_cuts = Kernel("reduce.cu", "find_cuts", **_CUTS)
_reduce_tiles = Kernel("reduce.cu", "reduce_tiles", **_TILES, empty_bits=u64, ddof=f64)
_reduce_chains = Kernel("reduce.cu", "reduce_chains", out=pointer, **_PARTIALS, ddof=f64)
_softmax_cuts = Kernel("softmax.cu", "find_cuts", **_CUTS)
_softmax_split_pieces = Kernel("softmax.cu", "softmax_split_pieces", values=pointer, **_PARTIALS)
_softmax_chains = Kernel("softmax.cu", "softmax_chains", **_PARTIALS)
_softmax_tiles = Kernel("softmax.cu", "softmax_tiles", **_TILES)

_Grid = tuple[Defines, int, int]


def _cut_into_spans(
    find_cuts: Kernel, tiling: Tiling, values: Array, offsets: Array
) -> tuple[tuple[Array, int, int], _Grid, _Grid]:
    """The arguments that make the Partials of chains.cuh, and the grids for tiles and chains."""
    (rows, features), items = values.shape, offsets.size - 1
    spans = ceil_div(rows + items, tiling.span_length)
    vectors = features // tiling.vector
    slots, counters = 2 * (spans - 1) * features, (spans - 1) // RADIX * vectors
    size = (spans + 1) * CUT_BYTES + slots * tiling.state_bytes + 4 * counters
    scratch = launch.empty((size,), _BYTE, offsets)
    blocks = ceil_div((spans + 1) * CUT_THREADS, tiling.threads)
    find_cuts(tiling.defines, blocks, tiling.threads, scratch, offsets, items, spans)
    join_blocks = ceil_div(max(spans - 1, 1) * vectors, JOIN_THREADS)
    return (
        (scratch, features, spans),
        (tiling.defines, spans * tiling.slices, tiling.threads),
        (tiling.defines, join_blocks, JOIN_THREADS),
    )


def segment_reduce(
    values: Array, offsets: Array, out: Array, *, op: Reduction, empty: Array, ddof: float
) -> None:
    if out.size == 0:
        return
    aligned = alignment(values.data.ptr)
    tiling = choose_tiling(_REDUCERS[op], values.dtype, out.dtype, out.shape[1], aligned)
    partials, tiles, chains = _cut_into_spans(_reduce_cuts, tiling, values, offsets)
    empty_bits = int.from_bytes(empty.tobytes(), "little")
    _reduce_tiles(*tiles, out, values, offsets, *partials, empty_bits, ddof, shared=tiling.shared)
    _reduce_chains(*chains, out, *partials, ddof)


def segment_softmax(values: Array, offsets: Array, out: Array, *, log: bool) -> None:
    if out.size == 0:
        return
    aligned = alignment(values.data.ptr, out.data.ptr)
    tiling = choose_tiling(_REDUCERS["logsumexp"], out.dtype, out.dtype, out.shape[1], aligned, log)
    partials, tiles, chains = _cut_into_spans(_softmax_cuts, tiling, values, offsets)
    _softmax_split_pieces(*tiles, values, *partials, shared=tiling.shared)
    _softmax_chains(*chains, *partials)
    _softmax_tiles(*tiles, out, values, offsets, *partials, shared=tiling.shared)
