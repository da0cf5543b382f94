"""The tiles of the kernels built on `sweep.cuh`, from what each has to keep."""

import functools
from typing import Literal, NamedTuple, TypeAlias

from ragged.kernels.cuda.attention import tiling
from ragged.kernels.cuda.attention.params import Traits
from ragged.kernels.cuda.common.launch import ceil_div, next_power_of_two

Result: TypeAlias = Literal["d_q", "d_k", "d_v", "d_k and d_v", "tangent", "weights"]

# The shared memory of a block, on sm_80 and sm_90 such that two fit on a multiprocessor.
_SHARED_KIB = {75: 64, 80: 81, 90: 113}
_SHARED_KIB_ELSEWHERE = 99
_STATIC_SHARED, _STATIC_SHARED_WITH_SCORING, _STATIC_SHARED_WITH_BOXES = 256, 512, 1024
_MOST_SUM_REGISTERS = 128


class _Tiles(NamedTuple):
    warps: int
    warp_rows: int
    tile: int
    step: int
    stages: int
    hold: bool = False
    min_blocks: int = 1


class _Widths(NamedTuple):
    """The features of the arrays that a kernel holds, walks and sums."""

    held: tuple[int, ...]
    walked: tuple[int, ...]
    summed: tuple[int, ...]
    terms: int  # The numbers that come with each walked row.


def _widths(result: Result, head: int, value_head: int, scored: bool) -> _Widths:
    both = (head, value_head)
    if result == "weights":
        return _Widths((head,), (head,), (), 0)
    if result == "tangent":
        return _Widths((head, max(both)), both * 2, (value_head,), 0)
    summed = {"d_v": (value_head,), "d_k and d_v": both}.get(result, (head,))
    return _Widths(both, both, summed, 0 if result == "d_q" else 4 if scored else 2)


def _blocks(sizes: tuple[int, ...]) -> int:
    return sum(ceil_div(size, 16) for size in sizes)


def _tensor_core_tiles(widths: _Widths, length_class: int, tuned: bool) -> _Tiles:
    """Reads of shared memory bound the speed, so these tiles make few of them.

    A warp of 32 rows halves the reads of the walked rows. Its own rows are read once if they are
    held in registers, and otherwise once for each step. `registers` is the budget for output tiles,
    score tiles and held rows. The rest of a thread's registers go to addresses and operands.
    """
    if length_class == 0:
        return _Tiles(1, 16, 16, 16, stages=2 if _blocks(widths.walked) <= 16 else 1)
    if not tuned:
        registers, min_blocks = 144, 1
    elif max(widths.held) > 64:
        registers, min_blocks = 176, 1
    else:  # Middling items have few tiles each, so more blocks must hide their waits.
        registers, min_blocks = (96, 3) if length_class == 1 else (192, 1)
    sums, held = 8 * _blocks(widths.summed), 4 * _blocks(widths.held)
    row_blocks = 2 if length_class == 2 and 2 * (sums + 32) <= registers else 1
    spare = registers // row_blocks - sums
    hold = held + 32 <= spare
    step = 32 if hold else min(spare // 16 * 16, 64)
    return _Tiles(4, 16 * row_blocks, 64 // step * step, step, 2, hold, min_blocks)


def _tensor_core_short_steps(widths: _Widths, length_class: int, tuned: bool) -> _Tiles:
    """16 columns: nearly every step in a box is masked, and scoring takes registers per pair."""
    if length_class == 0:
        return _tensor_core_tiles(widths, length_class, tuned)
    hold = 8 * _blocks(widths.summed) + 4 * _blocks(widths.held) <= _MOST_SUM_REGISTERS
    return _Tiles(4, 16, 64, 16, 2, hold, 3 if tuned and max(widths.held) <= 64 else 1)


def _exact_tiles(widths: _Widths, length_class: int, number_bytes: int) -> _Tiles:
    sums_for_4_rows = 4 * sum(ceil_div(size * number_bytes, 128) for size in widths.summed)
    most_rows = 4 * _MOST_SUM_REGISTERS // max(sums_for_4_rows, 1)
    warps, rows, tile = (2, 8, 16) if length_class == 0 else (4, 16, 32)
    while rows > most_rows:
        rows //= 2
    return _Tiles(warps, rows, tile, tile, 1)


def _shared(
    widths: _Widths, tiles: _Tiles, tensor_cores: bool, number_bytes: int, neighborhood: bool
) -> int:
    """The layout of `Walker`."""
    if tensor_cores:
        held, walked = 32 * _blocks(widths.held), 32 * _blocks(widths.walked)
    else:
        held = sum(16 * (ceil_div(size * number_bytes, 16) | 1) for size in widths.held)
        held += (tiles.step + 8) * number_bytes
        walked = sum(128 * ceil_div(size * number_bytes, 128) + 16 for size in widths.walked)
    walked += number_bytes * widths.terms + tiling.MASK_BYTES * neighborhood
    return tiles.warps * tiles.warp_rows * held + tiles.stages * tiles.tile * walked


def _smaller(tiles: _Tiles, tensor_cores: bool) -> _Tiles:
    """Halves the columns of a block, or its rows once they are over twice as many. The second stage
    goes last."""
    least_rows, least_tile = (16, 16) if tensor_cores else (4, 4)
    rows = tiles.warps * tiles.warp_rows
    if tiles.tile > least_tile and 2 * tiles.tile >= rows:
        tile = next_power_of_two(tiles.tile) // 2
        return tiles._replace(tile=tile, step=min(tiles.step, tile))
    if rows == least_rows:
        return tiles._replace(stages=1)
    if tiles.warps > 2 or tiles.warp_rows == least_rows:
        return tiles._replace(warps=tiles.warps // 2)
    return tiles._replace(warp_rows=tiles.warp_rows // 2)


def key_passes(traits: Traits) -> tuple[Result, ...]:
    """A warp on tensor cores has at least 16 rows, whose two sums may not fit in its registers."""
    registers = 8 * _blocks((traits.head, traits.value_head))
    if tiling.uses_tensor_cores(traits) and registers > _MOST_SUM_REGISTERS:
        return ("d_k", "d_v")
    return ("d_k and d_v",)


@functools.cache
def sweep_variant(result: Result, traits: Traits, length_class: int) -> tiling.Variant:
    neighborhood, scored = traits.neighborhood, traits.scored
    widths = _widths(result, traits.head, traits.value_head, scored)
    tensor_cores, number_bytes = tiling.uses_tensor_cores(traits), max(traits.dtype.itemsize, 4)
    if tensor_cores:
        choose = _tensor_core_short_steps if neighborhood or scored else _tensor_core_tiles
        tiles = choose(widths, length_class, tiling.is_tuned(traits) and result != "tangent")
    else:
        tiles = _exact_tiles(widths, length_class, number_bytes)
        if scored:
            tiles = tiles._replace(step=16)
    room = 1024 * _SHARED_KIB.get(traits.arch, _SHARED_KIB_ELSEWHERE)
    static = _STATIC_SHARED_WITH_SCORING if scored else _STATIC_SHARED
    room -= _STATIC_SHARED_WITH_BOXES if neighborhood else static
    while (shared := _shared(widths, tiles, tensor_cores, number_bytes, neighborhood)) > room:
        tiles = _smaller(tiles, tensor_cores)
    return tiling.variant_of(
        traits, tiles.warps, tiles.warp_rows, shared, TILE=tiles.tile, STEP=tiles.step,
        STAGES=tiles.stages, HOLD=tiles.hold, D_K="d_k" in result, D_V="d_v" in result,
        MIN_BLOCKS=tiles.min_blocks,
    )  # fmt: skip
