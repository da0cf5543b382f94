"""The choice of tiles for `matmul.cu`, from the mean sizes of a batch."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ragged.kernels.cuda.common.launch import (
    WARP,
    WIDEST_ACCESS,
    Defines,
    c_type,
    ceil_div,
    defines,
    next_power_of_two,
)
from ragged.kernels.matrices import Lines, Product, Side

SHORTEST_SPLIT = 512
_USUAL_TILE, _LARGE_TILE = 64, 128
_ENOUGH_TILES = 256  # About two for each multiprocessor of a large device.
_REGISTERS = 65536  # Of a multiprocessor.
_SHARED_KIB = {80: 164, 90: 228}  # Likewise, where registers have been budgeted.
_MOST_HELD = 32  # Registers of a thread for elements on their way to shared memory.


class Variant(NamedTuple):
    defines: Defines
    threads: int
    rows: int
    columns: int
    shared: int


class _Tiles(NamedTuple):
    rows: int
    columns: int
    warps: int
    depth: int


def choose(product: Product, groups: int, arch: int) -> Variant:
    a, b, out, m, k, n = product
    rows, columns = _tile(m, groups), _tile(n, groups)
    if _LARGE_TILE in (rows, columns):
        splits = max(groups, k.total // SHORTEST_SPLIT) if product.is_dense else groups
        tiles = ceil_div(m.total, groups * rows) * ceil_div(n.total, groups * columns)
        if tiles * splits * out.values.shape[1] < _ENOUGH_TILES:
            rows, columns = min(rows, _USUAL_TILE), min(columns, _USUAL_TILE)
    # A short dense k needs few stages. A ragged one may be long in any group.
    depth = min(_tile(k, groups), _USUAL_TILE) if k.is_ragged else next_power_of_two(k.size)
    return _variant(
        out.values.dtype, arch, (m.is_ragged, k.is_ragged, n.is_ragged),
        (a.are_rows, b.are_rows), (access_of(a, m, k), access_of(b, k, n), access_of(out, m, n)),
        rows, min(depth, 2 * _LARGE_TILE), columns,
    )  # fmt: skip


def _tile(side: Side, groups: int) -> int:
    """A ragged side has few sizes to choose from, so that batches seldom need a new variant."""
    if side.is_ragged:
        mean = side.total // groups
        return 16 if mean < 24 else _USUAL_TILE if mean < 192 else _LARGE_TILE
    if side.size <= _USUAL_TILE:
        return 4 if side.size <= 4 else max(next_power_of_two(side.size), 16)
    wastes_half_a_tile = -side.size % _LARGE_TILE >= _USUAL_TILE
    return _USUAL_TILE if wastes_half_a_tile and side.size < 512 else _LARGE_TILE


def access_of(lines: Lines, rows: Side, columns: Side) -> str:
    values, _, are_rows, start_stride, head_stride, line_stride, step = lines
    along = columns if are_rows else rows
    if step != 1:
        return "STRIDED"
    counts = start_stride | head_stride | line_stride | along.size
    misaligned = (values.data.ptr | counts * values.itemsize) % WIDEST_ACCESS
    return "CONTIGUOUS" if misaligned or along.is_ragged else "CHUNKS"


def _divide(rows: int, columns: int, parts: int) -> tuple[int, int]:
    """How many of `parts` to lay down and across a tile, so that each is about square."""
    down = across = 1
    while down * across < parts:
        if rows // down > columns // across:
            down *= 2
        else:
            across *= 2
    return down, across


def _panel_bytes(width: int, depth: int, along_k: bool, itemsize: int) -> int:
    """The layout of panel.cuh."""
    lines, length = (width, depth) if along_k else (depth, width)
    return lines * max(length * itemsize, 32)


def _tensor_core_tiles(rows: int, columns: int, may_be_largest: bool) -> _Tiles:
    rows, columns = max(rows, 16), max(columns, 16)
    if rows == columns == _LARGE_TILE and not may_be_largest:
        rows = _USUAL_TILE
    return _Tiles(rows, columns, min(ceil_div(rows * columns, 512), 4), 64)


def _exact_tiles(rows: int, columns: int, itemsize: int) -> _Tiles:
    """A thread has at least one sum, and at most 64 registers of them."""
    sum_bytes = max(itemsize, 4)
    if sum_bytes == 8:
        rows, columns = min(rows, _USUAL_TILE), min(columns, _USUAL_TILE)
    elif rows == columns == _LARGE_TILE:
        rows = _USUAL_TILE
    columns = max(columns, WARP // rows)
    warps = max(rows * columns * sum_bytes // (256 * WARP), max(rows, columns) // WARP, 1)
    # A thin tile has little to compute, so it asks for whole cache lines.
    return _Tiles(rows, columns, warps, (128 if min(rows, columns) <= 16 else 64) // itemsize)


def _registers(sums: int, held: int, tensor_cores: bool) -> int:
    """What a thread needs, by trial. Unchecked, the compiler takes more, and fewer blocks fit."""
    if not tensor_cores:
        return 168
    return max(sums + held + (64 if sums > 32 else 32 if held else 40), 72)


@functools.cache
def _variant(
    dtype: np.dtype[Any], arch: int, ragged: tuple[bool, bool, bool], are_rows: tuple[bool, bool],
    access: tuple[str, str, str], rows: int, usual_depth: int, columns: int,
) -> Variant:  # fmt: skip
    size = dtype.itemsize
    tensor_cores = size == 2 and arch >= 80
    holds_a, holds_b = (x != "CHUNKS" and (size == 2 or arch < 80) for x in access[:2])
    if tensor_cores:
        # The largest tile has no registers for held elements, and too few of its blocks fit on a
        # multiprocessor to hide the start and end of a short k.
        is_deep = usual_depth >= _USUAL_TILE if ragged[1] else usual_depth > _LARGE_TILE
        may_be_largest = is_deep and not (holds_a or holds_b)
        rows, columns, warps, depth = _tensor_core_tiles(rows, columns, may_be_largest)
    else:
        rows, columns, warps, depth = _exact_tiles(rows, columns, size)
    threads, shallowest = warps * WARP, 32 // size
    depth = max(min(depth, usual_depth), shallowest)
    held = (holds_a * rows + holds_b * columns) * max(size // 4, 1)
    while depth > shallowest and held * depth > _MOST_HELD * threads:
        depth //= 2

    stage = _panel_bytes(rows, depth, are_rows[0], size)
    stage += _panel_bytes(columns, depth, not are_rows[1], size)
    ahead = 1 if held or arch < 80 else 3 if stage <= 8192 and not tensor_cores else 2
    stages = ahead + 1 if ragged[1] else min(ahead + 1, ceil_div(usual_depth, depth))
    # This puts the rows of results that a warp writes at once in different banks.
    pitch = columns + (32 if size == 2 and not tensor_cores and all(are_rows) else 8)
    shared = max(stages * stage, rows * pitch * size)

    blocks = 1
    accesses = set(access[:2])
    is_usual = "STRIDED" not in accesses if tensor_cores else size == 4 and accesses == {"CHUNKS"}
    if is_usual and arch in _SHARED_KIB:  # Any other variant might spill under a limit.
        registers = _registers(rows * columns // threads, held * depth // threads, tensor_cores)
        blocks = min(_REGISTERS // (registers * threads), _SHARED_KIB[arch] * 1024 // shared, 16)
    # Warps lie down the rows first: those past the last row of a ragged tile have nothing to do.
    warps_n, warps_m = _divide(columns, rows, warps)
    chosen = defines(
        T=c_type(dtype), TENSOR_CORES=tensor_cores,
        M_RAGGED=ragged[0], K_RAGGED=ragged[1], N_RAGGED=ragged[2],
        A_ROWS=are_rows[0], B_ROWS=are_rows[1],
        A_ACCESS=access[0], B_ACCESS=access[1], OUT_ACCESS=access[2],
        TILE_M=rows, TILE_K=depth, TILE_N=columns, WARPS_M=warps_m, WARPS_N=warps_n,
        LANES_M=_divide(rows // warps_m, columns // warps_n, WARP)[0],
        AHEAD=ahead, STAGES=stages, RESULT_PITCH=pitch, SHARED_BYTES=shared, MIN_BLOCKS=blocks,
    )  # fmt: skip
    return Variant(chosen, threads, rows, columns, shared)
