"""The tiles of `forward.cu`, and the macros that all of attention's kernels share."""

import functools
from typing import NamedTuple

from ragged.kernels.cuda.attention.params import Problem, Traits
from ragged.kernels.cuda.common.launch import WARP, Defines, c_type, ceil_div, defines

# Bytes of shared memory for each column of a tile, in the `Mask` of neighborhood/boxes.cuh.
MASK_BYTES = 8
# A warp keeps its queries in registers if they and its outputs are so few blocks of 16 x 16.
_MOST_BLOCKS_TO_HOLD_QUERIES = 16


class _Tiles(NamedTuple):
    warps: int
    warp_queries: int
    keys: int
    min_blocks: int = 1


class Variant(NamedTuple):
    defines: Defines
    threads: int
    block_rows: int
    shared: int


def length_class_of(rows: int, problem: Problem) -> int:
    """0, 1 or 2 for short, middling or long items: large tiles pay only where items fill them.

    A launch of the long items alone has class 2. Any other goes by the mean of the whole batch.
    """
    if problem.struct.least_length:
        return 2
    items: int = problem.sequences
    return (rows >= 40 * items) + (rows >= 384 * items)


def uses_tensor_cores(traits: Traits) -> bool:
    return traits.dtype.itemsize == 2 and traits.arch >= 80


def is_tuned(traits: Traits) -> bool:
    """Tuned tiles use every register there is, and would spill in any other variant."""
    is_plain = traits.aligned and not (traits.scored or traits.paged)
    return is_plain and traits.arch in (80, 90) and traits.head % 16 == traits.value_head % 16 == 0


def variant_of(traits: Traits, warps: int, warp_rows: int, shared: int, **more: int) -> Variant:
    """blocks.cuh explains the macros that all kernels share."""
    macros = defines(
        T=c_type(traits.dtype), HEAD=traits.head, VALUE_HEAD=traits.value_head,
        ALIGNED=traits.aligned, NEIGHBORHOOD=traits.neighborhood, SCORED=traits.scored,
        PAGED=traits.paged, TENSOR_CORES=uses_tensor_cores(traits), WARPS=warps,
        WARP_ROWS=warp_rows, SHARED_BYTES=shared, **more,
    )  # fmt: skip
    return Variant(macros, warps * WARP, warps * warp_rows, shared)


def _tensor_core_tiles(head: int, value_head: int, length_class: int, tuned: bool) -> _Tiles:
    widest = max(head, value_head)
    if widest > 128:
        return _Tiles(1, 16, 16) if length_class == 0 else _Tiles(4, 16, 32)
    if not tuned:
        return (_Tiles(1, 16, 16), _Tiles(4, 16, 32), _Tiles(4, 16, 64))[length_class]
    if widest > 64:
        return (_Tiles(1, 16, 16, 12), _Tiles(2, 32, 32), _Tiles(4, 32, 32))[length_class]
    return (_Tiles(1, 16, 16, 20), _Tiles(4, 16, 64, 4), _Tiles(4, 32, 64))[length_class]


def _tensor_core_boxes(head: int, value_head: int, length_class: int, tuned: bool) -> _Tiles:
    """A warp takes the fewest rows that it can, since it computes all columns that any sees."""
    widest = max(head, value_head)
    if length_class == 0:
        return _Tiles(1, 16, 16)
    if widest > 64:
        return _Tiles(4, 16, 32)
    return _Tiles(4, 16, 64, (4 if widest <= 32 else 3) if tuned else 1)


def _tensor_core_shared(head: int, value_head: int, tiles: _Tiles) -> int:
    """The layout of mma.cuh."""
    key_row, value_row = (32 * ceil_div(size, 16) for size in (head, value_head))
    queries = tiles.warps * tiles.warp_queries
    return queries * max(key_row, value_row) + 2 * tiles.keys * (key_row + value_row)


def _exact_tiles(head: int, value_head: int, length_class: int, number_bytes: int) -> _Tiles:
    row_bytes = max(head, value_head) * number_bytes
    if row_bytes > 1024:
        return _Tiles(2, 4, 8)
    if row_bytes > 512 or length_class == 0:
        return _Tiles(2, 8, 16)
    return _Tiles(4, 16, 32) if row_bytes <= 256 else _Tiles(2, 16, 32)


def _exact_shared(head: int, value_head: int, tiles: _Tiles, number_bytes: int) -> int:
    """The layout of exact.cuh."""
    key_row = 16 * (ceil_div(head * number_bytes, 16) | 1)
    value_row = 128 * ceil_div(value_head * number_bytes, 128)
    weight_row = (tiles.keys + 8) * number_bytes
    queries = tiles.warps * tiles.warp_queries
    return queries * (key_row + weight_row) + tiles.keys * (key_row + value_row)


@functools.cache
def forward_variant(traits: Traits, length_class: int, split_kv: bool) -> Variant:
    head, value_head, tensor_cores = traits.head, traits.value_head, uses_tensor_cores(traits)
    if tensor_cores:
        choose = _tensor_core_boxes if traits.neighborhood else _tensor_core_tiles
        tiles = choose(head, value_head, length_class, is_tuned(traits) and not split_kv)
        shared = _tensor_core_shared(head, value_head, tiles)
    else:
        number_bytes = max(traits.dtype.itemsize, 4)
        tiles = _exact_tiles(head, value_head, length_class, number_bytes)
        shared = _exact_shared(head, value_head, tiles, number_bytes)
    if traits.neighborhood:
        shared += (2 if tensor_cores else 1) * tiles.keys * MASK_BYTES
    feature_blocks = ceil_div(head, 16) + ceil_div(value_head, 16)
    return variant_of(
        traits, tiles.warps, tiles.warp_queries, shared, TILE=tiles.keys, SPLIT_KV=split_kv,
        HOLD=tiles.warp_queries // 16 * feature_blocks <= _MOST_BLOCKS_TO_HOLD_QUERIES,
        LAZY_RESCALE=tiles.warps > 1 and not traits.scored, MIN_BLOCKS=tiles.min_blocks,
    )  # fmt: skip
