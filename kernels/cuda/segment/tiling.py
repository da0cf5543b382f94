"""How reductions and softmax cut their input into the tiles of `tile.cuh`.

Scans and bags choose their own, with the helpers here.
"""

import functools
import math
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
from ragged.kernels.interface import Array, Reduction

COORD_BYTES, SEARCH_THREADS = 32, 8
RADIX, FIXUP_THREADS = 8, 128
SOFTMAX_GROUP = 3
# Up to this size, the tiles fill a large GPU about once, and each launch is much of the time.
ONE_LAUNCH_BYTES = 48 * 2**20
SHORT = 48  # The mean length up to which a batch's items count as short.

_SLACK_BYTES = CACHE_LINE + 16  # A tile starts anywhere in a cache line; bounds follow it.
MAX_VECTOR = 4
_TILE_BYTES = 32 * 1024
# A slice that starts inside a sector wastes part of it, so such slices are wide, in a larger tile.
_UNALIGNED_SLICE_BYTES, _UNALIGNED_TILE_BYTES = 512, 44 * 1024
# A split costs softmax a second read, so it gives part of its tile to the overhang.
_SOFTMAX_BYTES = 24 * 1024, 12 * 1024  # The span's and the overhang's.
_STRETCH_THREADS, _STRETCH_OVERHANG = 256, 256
_STRETCH_CHUNKS, _WIDENED_STRETCH_CHUNKS = 7, 3
_ONE_NUMBER = ("sum", "mean", "min", "max")  # Their states are as wide as their results.
_STRIP_SLICE_BYTES = 256
_COUNTER_BYTES = 4 * 4  # Of one slice at one border, in fixup.cuh.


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
    "count_nan": Reducer("CountNan", 8),
    "nansum": Reducer("NanSum", 8),
    "nanmean": Reducer("NanMean", 16),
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
    border_bytes: int  # The scratch memory for each border between two spans.
    counter_bytes: int  # The part of that which `partition` clears.
    vector: int
    one_launch: bool


def reducer_of(op: Reduction, out_dtype: np.dtype[Any], one_number: bool = False) -> Reducer:
    """With `one_number`, the state is as wide as the result, and at least a float."""
    if op == "prod" and out_dtype.kind not in "iu":
        return Reducer("ScaledProduct", 16)
    return Reducer(_REDUCERS[op].name, max(out_dtype.itemsize, 4)) if one_number else _REDUCERS[op]


def even_slice(row_bytes: int, most: int) -> int:
    """The bytes, in whole sectors, that cut a row evenly into the fewest slices of up to `most`."""
    even_share = ceil_div(row_bytes, ceil_div(row_bytes, most))
    return ceil_div(even_share, SECTOR) * SECTOR


def slice_width(
    row_bytes: int, itemsize: int, in_sectors: bool, large_state: bool, softmax: bool
) -> int:
    """The most features in a tile. Narrow slices make tall tiles, which split fewer items."""
    if not in_sectors:
        wastes_little = row_bytes > _UNALIGNED_SLICE_BYTES and row_bytes % WIDEST_ACCESS == 0
        most = _UNALIGNED_SLICE_BYTES // (2 if wastes_little else 1)
        return even_slice(row_bytes, most) // itemsize
    if softmax:
        return 64 // itemsize
    return 64 if itemsize <= 2 and not large_state else 32


def classify(values: Array, items: int) -> tuple[bool, bool]:
    """Whether the items are short, and whether the batch takes one launch."""
    rows, features = values.shape
    return rows <= SHORT * items, (rows + items) * features * values.itemsize <= ONE_LAUNCH_BYTES


@functools.lru_cache(maxsize=1024)
def choose_tiling(
    op: Reduction,
    dtype: np.dtype[Any],
    out_dtype: np.dtype[Any],
    features: int,
    aligned: int,
    short: bool,
    one_launch: bool,
    log_softmax: bool | None = None,
) -> Tiling:
    """`aligned` is the widest access that the addresses allow. Softmax gives `log_softmax`."""
    reducer, itemsize = reducer_of(op, out_dtype), dtype.itemsize
    row_bytes = features * itemsize
    softmax = log_softmax is not None
    one_number = op in _ONE_NUMBER and (itemsize >= 4 or dtype.kind not in "biu")
    if short and features == 1 and (softmax or one_number):
        return _stretches(reducer, dtype, out_dtype, aligned, one_launch, log_softmax)

    in_sectors = row_bytes % SECTOR == 0 and aligned == WIDEST_ACCESS
    large_state = reducer.state_bytes > 8
    width = min(features, slice_width(row_bytes, itemsize, in_sectors, large_state, softmax))
    row_aligned = alignment(aligned, row_bytes)
    vector = min(row_aligned // itemsize, WIDEST_ACCESS // out_dtype.itemsize, MAX_VECTOR)
    # Narrow rows make many pieces, which more threads can share.
    threads = 256 if row_bytes < SECTOR else 128
    # This caps the registers, of which vectors and 8-byte numbers need more.
    resident_threads = 512 if out_dtype.itemsize == 8 else 1024 if row_bytes == itemsize else 640

    span_bytes = _TILE_BYTES if in_sectors or width <= 32 else _UNALIGNED_TILE_BYTES
    span_bytes, overhang_bytes = _SOFTMAX_BYTES if softmax else (span_bytes, 0)
    if softmax and features == 1 and itemsize == 4:
        resident_threads = 1536  # As many as the shared memory allows.
    strips = softmax and not short and in_sectors and row_bytes % CACHE_LINE == 0
    if strips:
        width = math.gcd(row_bytes, _STRIP_SLICE_BYTES) // itemsize
        span_bytes, overhang_bytes = _TILE_BYTES, 0
    # A step on the merge path takes a row of the tile, or two bytes of its bounds.
    step_bytes = max(width * itemsize, 2)
    span_length, overhang = span_bytes // step_bytes, overhang_bytes // step_bytes

    return make_tiling(
        reducer, dtype, out_dtype, features, width, vector,
        copy_bytes=aligned if width == features else row_aligned,
        threads=threads, resident_threads=resident_threads,
        span_length=span_length, overhang=overhang,
        shared=(span_length + overhang) * step_bytes + _SLACK_BYTES, one_launch=one_launch,
        STRETCH=0, STRIP_ROWS=strips * span_bytes // (threads * WIDEST_ACCESS),
        LOG=bool(log_softmax), GROUP=SOFTMAX_GROUP,
    )  # fmt: skip


def _stretches(
    reducer: Reducer, dtype: np.dtype[Any], out_dtype: np.dtype[Any], aligned: int,
    one_launch: bool, log_softmax: bool | None,
) -> Tiling:  # fmt: skip
    """For `stretch.cuh`. Running totals that are wider than the values take cells of their own."""
    itemsize, total_size = dtype.itemsize, max(out_dtype.itemsize, 4)
    in_place, chunk = total_size == itemsize, WIDEST_ACCESS // itemsize
    stretch = chunk * (_STRETCH_CHUNKS if in_place else _WIDENED_STRETCH_CHUNKS)
    cells = _STRETCH_THREADS * stretch
    shared = (cells + stretch) * itemsize + 2 * CACHE_LINE + (0 if in_place else cells * total_size)
    return make_tiling(
        reducer, dtype, out_dtype, 1, 1, 1,
        copy_bytes=aligned, threads=_STRETCH_THREADS,
        resident_threads=512 if total_size == 8 else 1536 if log_softmax is None else 1024,
        span_length=cells - _STRETCH_OVERHANG - chunk, overhang=_STRETCH_OVERHANG,
        shared=shared, one_launch=one_launch, STRETCH=stretch, STRIP_ROWS=0,
        LOG=bool(log_softmax), GROUP=SOFTMAX_GROUP,
    )  # fmt: skip


def lanes_for(width: int, vector: int) -> int:
    return min(next_power_of_two(width // vector), WARP)


def make_tiling(
    reducer: Reducer, dtype: np.dtype[Any], out_dtype: np.dtype[Any], features: int, width: int,
    vector: int, *, copy_bytes: int, threads: int, resident_threads: int, span_length: int,
    overhang: int, shared: int, one_launch: bool = False, scan: bool = False,
    **more_defines: int | str,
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
        LANES=lanes_for(width, vector),
        RADIX=RADIX,
        FIXUP_THREADS=FIXUP_THREADS,
        ONE_LAUNCH=one_launch,
        **more_defines,
    )
    slices, carry_outs = ceil_div(features, width), features * reducer.state_bytes
    counter_bytes = 0 if scan else slices * _COUNTER_BYTES
    if scan:  # As in carries.cuh. A scan's tiles clear its counters.
        border_bytes = carry_outs + ceil_div(4 * features // vector, RADIX)
    else:
        border_bytes = 2 * carry_outs + counter_bytes
    return Tiling(
        defines=chosen,
        partition_defines=defines(**spans, COORD_BYTES=COORD_BYTES, SEARCH_THREADS=SEARCH_THREADS),
        threads=threads,
        span_length=span_length,
        slices=slices,
        shared=shared,
        border_bytes=border_bytes,
        counter_bytes=counter_bytes,
        vector=vector,
        one_launch=one_launch,
    )
