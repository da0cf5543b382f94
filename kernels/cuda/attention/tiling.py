"""The tiles of `forward.cu`, and the macros that all of attention's kernels share."""

import functools
from typing import NamedTuple

from ragged.kernels.cuda.attention.params import WIDEST_SLICE, Problem, Traits
from ragged.kernels.cuda.common.launch import WARP, Defines, c_type, ceil_div, defines

# Bytes of shared memory for each column of a tile, in the `Mask` of neighborhood/boxes.cuh.
MASK_BYTES = 8
# A warp keeps its queries in registers if they and its outputs are so few blocks of 16 x 16.
_MOST_BLOCKS_TO_HOLD_QUERIES = 16
LONG = 128  # A launch that takes no shorter item has the largest tiles.
# The shared memory that one block may have, and what of it the forward kernels declare statically.
_SHARED_KIB, _SHARED_KIB_ELSEWHERE = {75: 64, 80: 163, 90: 227, 100: 227}, 99
STATIC_SHARED = 1792


class Tiles(NamedTuple):
    warps: int
    warp_queries: int
    keys: int
    min_blocks: int = 1
    stages: int = 2  # On tensor cores.


class Variant(NamedTuple):
    defines: Defines
    threads: int
    block_rows: int
    tile: int
    shared: int


def length_class_of(rows: int, problem: Problem) -> int:
    """0, 1 or 2 for short, middling or long items: large tiles pay only where items fill them.

    A launch of the long items alone has class 2. Any other goes by the mean of the whole batch.
    """
    if problem.struct.least_length >= LONG:
        return 2
    items: int = problem.sequences
    return (rows >= 40 * items) + (rows >= 384 * items)


def uses_tensor_cores(traits: Traits) -> bool:
    return traits.dtype.itemsize == 2 and traits.arch >= 80


def is_tuned(traits: Traits) -> bool:
    """Tuned tiles use every register there is, and would spill in any other variant."""
    is_plain = traits.aligned and not (traits.scored or traits.paged)
    return is_plain and traits.arch in (80, 90) and traits.head % 16 == traits.value_head % 16 == 0


def most_shared(traits: Traits) -> int:
    return 1024 * _SHARED_KIB.get(traits.arch, _SHARED_KIB_ELSEWHERE)


def variant_of(
    traits: Traits, warps: int, warp_rows: int, shared: int, *, decode: int = False,
    value_slices: int = 1, **more: int,
) -> Variant:  # fmt: skip
    """blocks.cuh explains the macros that all kernels share."""
    macros = defines(
        T=c_type(traits.dtype), HEAD=traits.head, VALUE_HEAD=traits.value_head,
        ALIGNED=traits.aligned, NEIGHBORHOOD=traits.neighborhood, SCORED=traits.scored,
        PAGED=traits.paged, DECODE=decode, TENSOR_CORES=uses_tensor_cores(traits), WARPS=warps,
        WARP_ROWS=warp_rows, VALUE_SLICES=value_slices, SHARED_BYTES=shared, **more,
    )  # fmt: skip
    return Variant(macros, value_slices * warps * WARP, warps * warp_rows, more["TILE"], shared)


def _tensor_core_tiles(head: int, value_head: int, length_class: int, tuned: bool) -> Tiles:
    widest = max(head, value_head)
    if widest > 256:
        return Tiles(1 if length_class == 0 else 4, 16, 16)
    if widest > 128:
        return Tiles(1, 16, 16) if length_class == 0 else Tiles(4, 16, 32)
    if not tuned:
        return (Tiles(1, 16, 16), Tiles(4, 16, 32), Tiles(4, 16, 64))[length_class]
    if widest > 64:
        return (Tiles(1, 16, 16, 12), Tiles(2, 32, 32), Tiles(4, 32, 32))[length_class]
    return (Tiles(1, 16, 16, 20), Tiles(4, 16, 64, 4), Tiles(4, 32, 64))[length_class]


def _tensor_core_boxes(head: int, value_head: int, length_class: int, tuned: bool) -> Tiles:
    """A warp takes the fewest rows that it can, since it computes all columns that any sees."""
    widest = max(head, value_head)
    if length_class == 0:
        return Tiles(1, 16, 16)
    if widest > 64:
        return Tiles(4, 16, 32)
    return Tiles(4, 16, 64, (4 if widest <= 32 else 3) if tuned else 1)


def _tensor_core_shared(traits: Traits, tiles: Tiles) -> int:
    """The layout of mma.cuh."""
    key_row, value_row = (32 * ceil_div(size, 16) for size in (traits.head, traits.value_head))
    row = key_row + (0 if traits.values_in_keys else value_row) + MASK_BYTES * traits.neighborhood
    queries = tiles.warps * tiles.warp_queries
    return queries * max(key_row, value_row) + tiles.stages * tiles.keys * row


def exact_tiles(traits: Traits, length_class: int) -> Tiles:
    row_bytes = max(traits.head, traits.value_head) * max(traits.dtype.itemsize, 4)
    if row_bytes > 1024:
        return Tiles(2, 4, 8)
    if row_bytes > 512 or length_class == 0:
        return Tiles(2, 8, 16)
    return Tiles(4, 16, 32) if row_bytes <= 256 else Tiles(2, 16, 32)


def _exact_shared(traits: Traits, tiles: Tiles) -> int:
    """The layout of exact.cuh."""
    head, value_head, number_bytes = traits.head, traits.value_head, max(traits.dtype.itemsize, 4)
    key_row = 16 * (ceil_div(head * number_bytes, 16) | 1)
    value_row = 128 * ceil_div(value_head * number_bytes, 128)
    weight_row = (tiles.keys + 8) * number_bytes
    queries = tiles.warps * tiles.warp_queries
    row = key_row + value_row + MASK_BYTES * traits.neighborhood
    return queries * (key_row + weight_row) + tiles.keys * row


def _smaller(tiles: Tiles) -> Tiles:
    """Only the exact tiles of the widest heads come as far as the last step."""
    if tiles.stages > 2:
        return tiles._replace(stages=tiles.stages - 1)
    if tiles.warps > 1:
        return tiles._replace(warps=tiles.warps // 2)
    return tiles._replace(keys=tiles.keys // 2)


def fitted_variant(traits: Traits, tiles: Tiles, decode: bool = False) -> Variant:
    """With the largest tiles up to `tiles` that fit in shared memory."""
    tensor_cores = uses_tensor_cores(traits)
    layout = _tensor_core_shared if tensor_cores else _exact_shared
    while (shared := layout(traits, tiles)) > most_shared(traits) - STATIC_SHARED:
        tiles = _smaller(tiles)
    slices = ceil_div(traits.value_head, WIDEST_SLICE) if tensor_cores else 1
    feature_blocks = ceil_div(traits.head, 16) + ceil_div(traits.value_head, 16)
    return variant_of(
        traits, tiles.warps, tiles.warp_queries, shared, decode=decode, value_slices=slices,
        TILE=tiles.keys, STAGES=tiles.stages, VALUES_IN_KEYS=traits.values_in_keys,
        HOLD=tiles.warp_queries // 16 * feature_blocks <= _MOST_BLOCKS_TO_HOLD_QUERIES,
        LAZY_RESCALE=tiles.warps > 1 and not (traits.scored or decode), MIN_BLOCKS=tiles.min_blocks,
        D_K=False, D_V=False,
    )  # fmt: skip


@functools.cache
def forward_variant(traits: Traits, length_class: int) -> Variant:
    if not uses_tensor_cores(traits):
        return fitted_variant(traits, exact_tiles(traits, length_class))
    choose = _tensor_core_boxes if traits.neighborhood else _tensor_core_tiles
    tiles = choose(traits.head, traits.value_head, length_class, is_tuned(traits))
    return fitted_variant(traits, tiles)
