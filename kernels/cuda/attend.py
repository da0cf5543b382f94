"""The launcher for `attention.cu`, and its choice of tiles, which `neighborhood.cu` shares."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ragged.kernels.cuda.attention_limits import limits_of
from ragged.kernels.cuda.launch import (
    WIDEST_ACCESS,
    Defines,
    Kernel,
    alignment,
    architecture,
    c_type,
    ceil_div,
    defines,
    empty,
    f64,
    i32,
    i64,
    pointer,
    record,
)
from ragged.kernels.interface import Array, Scoring

WARP = 32
# The bytes of shared memory for each column of a tile, in the `Mask` of neighborhood_boxes.cuh.
MASK_BYTES = 8
# A warp keeps its queries in registers if they and its outputs are so few blocks of 16 x 16.
_MOST_BLOCKS_TO_HOLD_QUERIES = 16
# Keys are split until there are enough blocks to fill the largest GPUs, but not into pieces so
# short that starting and merging them would be much of the work.
_BLOCKS_TO_FILL, _LEAST_PIECE = 4096, 256
_MERGE_WARPS = 8

_attention = Kernel(
    "attention.cu", "attention",
    out=pointer, lse=pointer, q=pointer, k=pointer, v=pointer,
    q_offsets=pointer, k_starts=pointer, k_lengths=pointer, items=i64, heads=i32, group=i32,
    q_row_stride=i64, q_head_stride=i64, k_row_stride=i64, k_head_stride=i64,
    v_row_stride=i64, v_head_stride=i64, scale=f64, limits=record, pieces=i32,
)  # fmt: skip
_merge = Kernel(
    "attention_merge.cu", "attention_merge",
    out=pointer, lse=pointer, sums=pointer, tallies=pointer, pieces=i32, features=i32, unit=f64,
)  # fmt: skip


class _Tiles(NamedTuple):
    warps: int
    warp_queries: int
    keys: int
    min_blocks: int = 1
    quick: bool = True


class Variant(NamedTuple):
    defines: Defines
    threads: int
    block_rows: int
    shared: int


def length_class_of(rows: int, items: int) -> int:
    """0, 1 or 2 for short, middling or long items: large tiles pay only where items fill them."""
    return (rows >= 40 * items) + (rows >= 384 * items)


def uses_tensor_cores(dtype: np.dtype[Any], arch: int) -> bool:
    return dtype.itemsize == 2 and arch >= 80


def is_tuned(head: int, value_head: int, aligned: bool, arch: int) -> bool:
    """Tuned tiles use every register there is, and would spill in any other variant."""
    return arch in (80, 90) and aligned and head % 16 == value_head % 16 == 0


def _tensor_core_tiles(head: int, value_head: int, length_class: int, tuned: bool) -> _Tiles:
    widest = max(head, value_head)
    if widest > 128:
        return _Tiles(1, 16, 16, quick=False) if length_class == 0 else _Tiles(4, 16, 32)
    if not tuned:
        return (_Tiles(1, 16, 16, quick=False), _Tiles(4, 16, 32), _Tiles(4, 16, 64))[length_class]
    if widest > 64:
        return (_Tiles(1, 16, 16, 12, False), _Tiles(2, 32, 32), _Tiles(4, 32, 32))[length_class]
    return (_Tiles(1, 16, 16, 20, False), _Tiles(4, 16, 64, 4), _Tiles(4, 32, 64))[length_class]


def _tensor_core_boxes(head: int, value_head: int, length_class: int, tuned: bool) -> _Tiles:
    """A warp takes the fewest rows that it can: each further one widens what they all compute."""
    widest = max(head, value_head)
    if length_class == 0:
        return _Tiles(1, 16, 16, quick=False)
    if widest > 64:
        return _Tiles(4, 16, 32)
    return _Tiles(4, 16, 64, (4 if widest <= 32 else 3) if tuned else 1)


def _tensor_core_shared(head: int, value_head: int, tiles: _Tiles) -> int:
    """The layout of attention_mma.cuh."""
    key_row, value_row = (32 * ceil_div(size, 16) for size in (head, value_head))
    queries = tiles.warps * tiles.warp_queries
    return queries * max(key_row, value_row) + 2 * tiles.keys * (key_row + value_row)


def _exact_tiles(head: int, value_head: int, length_class: int, number_bytes: int) -> _Tiles:
    row_bytes = max(head, value_head) * number_bytes
    if row_bytes > 1024:
        return _Tiles(2, 4, 8)
    if row_bytes > 512:
        return _Tiles(2, 8, 16)
    if length_class == 0:
        return _Tiles(2, 8, 16)
    return _Tiles(4, 16, 32) if row_bytes <= 256 else _Tiles(2, 16, 32)


def _exact_shared(head: int, value_head: int, tiles: _Tiles, number_bytes: int) -> int:
    """The layout of attention_exact.cuh."""
    key_row = 16 * (ceil_div(head * number_bytes, 16) | 1)
    value_row = 128 * ceil_div(value_head * number_bytes, 128)
    weight_row = (tiles.keys + 8) * number_bytes
    queries = tiles.warps * tiles.warp_queries
    return queries * (key_row + weight_row) + tiles.keys * (key_row + value_row)


@functools.cache
def forward_variant(
    dtype: np.dtype[Any], head: int, value_head: int, aligned: bool, length_class: int, arch: int,
    neighborhood: bool, scored: bool = False, split: bool = False,
) -> Variant:  # fmt: skip
    tensor_cores = uses_tensor_cores(dtype, arch)
    if tensor_cores:
        tuned = is_tuned(head, value_head, aligned, arch) and not (scored or split)
        choose = _tensor_core_boxes if neighborhood else _tensor_core_tiles
        tiles = choose(head, value_head, length_class, tuned)
        shared = _tensor_core_shared(head, value_head, tiles)
    else:
        number_bytes = max(dtype.itemsize, 4)
        tiles = _exact_tiles(head, value_head, length_class, number_bytes)
        shared = _exact_shared(head, value_head, tiles, number_bytes)
    if neighborhood:
        shared += (2 if tensor_cores else 1) * tiles.keys * MASK_BYTES
    feature_blocks = ceil_div(head, 16) + ceil_div(value_head, 16)
    chosen = defines(
        T=c_type(dtype),
        HEAD=head,
        VALUE_HEAD=value_head,
        ALIGNED=aligned,
        NEIGHBORHOOD=neighborhood,
        SCORED=scored,
        SPLIT=split,
        TENSOR_CORES=tensor_cores,
        WARPS=tiles.warps,
        WARP_ROWS=tiles.warp_queries,
        TILE_KEYS=tiles.keys,
        HOLD=tiles.warp_queries // 16 * feature_blocks <= _MOST_BLOCKS_TO_HOLD_QUERIES,
        QUICK=tiles.quick and not scored,
        SHARED_BYTES=shared,
        MIN_BLOCKS=tiles.min_blocks,
    )
    return Variant(chosen, tiles.warps * WARP, tiles.warps * tiles.warp_queries, shared)


def strides_of(q: Array, k: Array, v: Array) -> tuple[list[int], bool]:
    """The row and head stride of each, in elements, and whether rows move 16 bytes at a time."""
    itemsize = q.itemsize
    strides = (*q.strides[:2], *k.strides[:2], *v.strides[:2])
    sizes = (q.shape[2] * itemsize, v.shape[2] * itemsize)
    aligned = alignment(q.data.ptr, k.data.ptr, v.data.ptr, *strides, *sizes) == WIDEST_ACCESS
    return [stride // itemsize for stride in strides], aligned


def _pieces(
    queries: int, keys: int, items: int, heads: int, left: int, right: int, top_left: bool
) -> int:
    """Among how many blocks to split the keys of each tile of queries, from the totals."""
    if keys < 2 * _LEAST_PIECE * items or length_class_of(queries, items) > 0:
        return 1
    # Where the queries line up with an end of the keys, the window's other side bounds them.
    reach = right if top_left else left
    seen = keys if reach < 0 else min(keys, reach + queries)
    blocks = (queries // 16 + items) * heads
    return max(min(_BLOCKS_TO_FILL // blocks, seen // _LEAST_PIECE), 1)


def attention(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array,
    k_starts: Array,
    k_lengths: Array,
    out: Array,
    lse: Array,
    *,
    scale: float,
    left: int,
    right: int,
    top_left: bool,
    scoring: Scoring | None = None,
) -> None:
    if lse.size == 0:
        return
    (rows, heads, head), (_, key_heads, value_head) = q.shape, v.shape
    items, arch = k_starts.size, architecture(out.data.device_id)
    strides, aligned = strides_of(q, k, v)
    length_class = length_class_of(rows, items)
    pieces = _pieces(rows, k.shape[0], items, heads, left, right, top_left)
    scored, split = scoring is not None, pieces > 1
    variant = forward_variant(
        q.dtype, head, value_head, aligned, length_class, arch, False, scored, split
    )
    results = [out, lse]
    if split:
        results = [empty((rows, heads, pieces, size), lse.dtype, lse) for size in (value_head, 2)]
    _attention(
        variant.defines, (rows // variant.block_rows + items) * heads * pieces, variant.threads,
        *results, q, k, v, q_offsets, k_starts, k_lengths, items, heads, heads // key_heads,
        *strides, scale, limits_of(left, right, top_left, scoring, heads), pieces,
        shared=variant.shared,
    )  # fmt: skip
    if split:
        _merge(
            defines(T=c_type(q.dtype), WARPS=_MERGE_WARPS), lse.size * ceil_div(value_head, WARP),
            _MERGE_WARPS * WARP, out, lse, *results, pieces, value_head,
            1.0 if scored else math.log(2),
        )  # fmt: skip
