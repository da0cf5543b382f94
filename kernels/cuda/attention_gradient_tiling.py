"""The tiles of the kernels built on `attention_sweep.cuh`, from what each has to keep."""

import functools
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ragged.kernels.cuda.launch import Defines, c_type, ceil_div, defines

Result: TypeAlias = Literal["d_q", "d_k", "d_v", "d_k and d_v", "tangent"]

_WARP = 32
# What a block may take of shared memory: on sm_80 and sm_90, so much that two still fit.
_SHARED_KIB = {75: 63, 80: 80, 90: 112}
_SHARED_KIB_ELSEWHERE = 98
# Registers for sums, pairs and held rows. The rest of a thread's 255 go to addresses and operands.
_REGISTERS, _REGISTERS_IF_UNTUNED = 192, 160
_MOST_SUM_REGISTERS = 128


class Variant(NamedTuple):
    defines: Defines
    threads: int
    block_rows: int
    shared: int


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
    walks_terms: bool


def _widths(result: Result, head: int, value_head: int) -> _Widths:
    both = (head, value_head)
    if result == "tangent":
        return _Widths((head, max(both)), both * 2, (value_head,), False)
    summed = {"d_v": (value_head,), "d_k and d_v": both}.get(result, (head,))
    return _Widths(both, both, summed, result != "d_q")


def _blocks(sizes: tuple[int, ...]) -> int:
    return sum(ceil_div(size, 16) for size in sizes)


def _tensor_core_tiles(widths: _Widths, length_class: int, tuned: bool) -> _Tiles:
    """Reading shared memory bounds the speed. A warp of 32 rows halves the reads of the walked
    rows, and its own are read once if held in registers, or else once for each step."""
    registers = _REGISTERS if tuned else _REGISTERS_IF_UNTUNED
    sums, held = 8 * _blocks(widths.summed), 4 * _blocks(widths.held)
    if length_class == 0:
        return _Tiles(1, 16, 16, 16, 2)
    row_blocks = 2 if length_class == 2 and 2 * (sums + 32) <= registers else 1
    spare = registers // row_blocks - sums
    hold = held + 32 <= spare
    step = 64 if not hold and spare >= 64 else 32
    return _Tiles(4, 16 * row_blocks, 64, step, 2, hold)


def _exact_tiles(widths: _Widths, length_class: int, number_bytes: int) -> _Tiles:
    sums_for_4_rows = 4 * sum(ceil_div(size * number_bytes, 128) for size in widths.summed)
    most_rows = 4 * _MOST_SUM_REGISTERS // sums_for_4_rows
    warps, rows, tile = (2, 8, 16) if length_class == 0 else (4, 16, 32)
    while rows > most_rows:
        rows //= 2
    return _Tiles(warps, rows, tile, tile, 1)


def _shared(widths: _Widths, tiles: _Tiles, tensor_cores: bool, number_bytes: int) -> int:
    """The layout of `Walker`."""
    if tensor_cores:
        held, walked = 32 * _blocks(widths.held), 32 * _blocks(widths.walked)
    else:
        held = sum(16 * (ceil_div(size * number_bytes, 16) | 1) for size in widths.held)
        held += (tiles.step + 8) * number_bytes
        walked = sum(128 * ceil_div(size * number_bytes, 128) + 16 for size in widths.walked)
    walked += 2 * number_bytes * widths.walks_terms
    return tiles.warps * tiles.warp_rows * held + tiles.stages * tiles.tile * walked


def _smaller(tiles: _Tiles, tensor_cores: bool) -> _Tiles:
    """Halves the rows or the columns of a block, so that the rows stay one to four times more."""
    least_rows, least_tile = (16, 16) if tensor_cores else (4, 4)
    rows = tiles.warps * tiles.warp_rows
    if tiles.tile > least_tile and 2 * tiles.tile >= rows:
        return tiles._replace(tile=tiles.tile // 2, step=min(tiles.step, tiles.tile // 2))
    if tiles.warps > 2 or tiles.warp_rows == least_rows:
        return tiles._replace(warps=tiles.warps // 2)
    return tiles._replace(warp_rows=tiles.warp_rows // 2)


def _uses_tensor_cores(dtype: np.dtype[Any], arch: int) -> bool:
    return dtype.itemsize == 2 and arch >= 80


def key_passes(dtype: np.dtype[Any], head: int, value_head: int, arch: int) -> tuple[Result, ...]:
    """A warp on tensor cores has at least 16 rows, whose two sums may not fit in its registers."""
    if _uses_tensor_cores(dtype, arch) and 8 * _blocks((head, value_head)) > _MOST_SUM_REGISTERS:
        return ("d_k", "d_v")
    return ("d_k and d_v",)


@functools.cache
def variant(
    result: Result, dtype: np.dtype[Any], head: int, value_head: int, aligned: bool,
    length_class: int, arch: int,
) -> Variant:  # fmt: skip
    widths = _widths(result, head, value_head)
    tensor_cores, number_bytes = _uses_tensor_cores(dtype, arch), max(dtype.itemsize, 4)
    if tensor_cores:
        tuned = arch in (80, 90) and aligned and head % 16 == value_head % 16 == 0
        tiles = _tensor_core_tiles(widths, length_class, tuned)
    else:
        tiles = _exact_tiles(widths, length_class, number_bytes)
    room = 1024 * _SHARED_KIB.get(arch, _SHARED_KIB_ELSEWHERE)
    while (shared := _shared(widths, tiles, tensor_cores, number_bytes)) > room:
        tiles = _smaller(tiles, tensor_cores)
    chosen = defines(
        T=c_type(dtype),
        HEAD=head,
        VALUE_HEAD=value_head,
        ALIGNED=aligned,
        TENSOR_CORES=tensor_cores,
        WARPS=tiles.warps,
        WARP_ROWS=tiles.warp_rows,
        TILE=tiles.tile,
        STEP=tiles.step,
        STAGES=tiles.stages,
        HOLD=tiles.hold,
        D_K="d_k" in result,
        D_V="d_v" in result,
        SHARED_BYTES=shared,
        MIN_BLOCKS=tiles.min_blocks,
    )
    return Variant(chosen, tiles.warps * _WARP, tiles.warps * tiles.warp_rows, shared)
