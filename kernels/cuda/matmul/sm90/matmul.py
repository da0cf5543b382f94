"""Which products `matmul.cu` takes, its tiles and its launcher."""

import functools
from typing import Any, NamedTuple

import cupy
import numpy as np

from ragged.kernels.cuda.common import hopper
from ragged.kernels.cuda.common.launch import Kernel, c_type, ceil_div, defines
from ragged.kernels.cuda.common.tensor_maps import PANEL, can_map, matrix_map, ragged_map
from ragged.kernels.cuda.matmul import split_k
from ragged.kernels.cuda.matmul.tiling import SHORTEST_SPLIT, Variant, access_of
from ragged.kernels.matrices import Lines, Product, split_bits

_HALF_BYTES = 2
_ROWS = 128  # Of a tile.
_INDEX_BITS = 30  # Sizes and the numbers of tasks have 32 bits in the kernel. This leaves room.
# Below any of these, launching or memory sets the time, and wgmma has little to gain.
_LEAST_MULTIPLY_ADDS, _LEAST_SIDE, _LEAST_MEAN = 2**31, 256, 64
_NARROW_TIME = 0.58  # Of a wide tile's. It has half the products, but two thirds of the loads.
_SPLITS_PER_BLOCK = 4

_grouped_gemm = Kernel("matmul/sm90/matmul.cu", "grouped_gemm_sm90", hopper=True)


class Tiles(NamedTuple):
    columns: int
    stages: int


WIDE, NARROW = Tiles(256, 4), Tiles(128, 6)


def supports(product: Product, groups: int) -> bool:
    """Whether the kernel can compute it: halves, a ragged m or k, and lines of whole chunks."""
    a, b, out, m, k, n = product
    if not (
        out.values.itemsize == _HALF_BYTES
        and m.is_ragged != k.is_ragged
        and not n.is_ragged
        and hopper.uses_hopper(out.values.data.device_id)
    ):
        return False
    accesses = {access_of(a, m, k), access_of(b, k, n), access_of(out, m, n)}
    most_tasks = (m.total // _ROWS + groups) * out.values.shape[1] * ceil_div(n.size, PANEL)
    return (
        accesses == {"CHUNKS"}
        and _can_map(a)
        and _can_map(b)
        and max(most_tasks, m.size, k.size, n.size) >> _INDEX_BITS == 0
    )


def _can_map(lines: Lines) -> bool:
    starts, heads = lines.values.shape[:2]
    line = _HALF_BYTES * lines.line_stride
    head = _HALF_BYTES * lines.head_stride if heads > 1 else line
    return (
        (lines.start_stride > 0 or (starts, lines.start_stride) == (1, 0))
        and lines.values.size > 0
        and starts >> _INDEX_BITS == 0
        and can_map(starts, line, head)
    )


def tiles_for(product: Product, groups: int) -> Tiles | None:
    """None leaves the product to the kernels on mma.sync."""
    _, _, out, m, k, n = product
    total, side = (k.total, m.size) if k.is_ragged else (m.total, k.size)
    heads = out.values.shape[1]
    if (
        total * side * n.size * heads < _LEAST_MULTIPLY_ADDS
        or min(side, n.size) < _LEAST_SIDE
        or total < _LEAST_MEAN * groups
    ):
        return None
    if k.is_ragged:
        down = heads * ceil_div(m.size, _ROWS) * max(groups, total // SHORTEST_SPLIT)
    else:  # An item's last tile is half full, on average.
        down = heads * (total // _ROWS + ceil_div(groups, 2))
    wide, narrow = down * ceil_div(n.size, WIDE.columns), down * ceil_div(n.size, NARROW.columns)
    blocks = hopper.multiprocessors(out.values.data.device_id)
    if 2 * narrow < blocks:  # Smaller tiles would keep more multiprocessors busy.
        return None
    return NARROW if _NARROW_TIME * ceil_div(narrow, blocks) < ceil_div(wide, blocks) else WIDE


@functools.cache
def _variant(dtype: np.dtype[Any], k_ragged: bool, b_rows: bool, tiles: Tiles) -> Variant:
    chosen = defines(
        T=c_type(dtype), K_RAGGED=k_ragged, B_ROWS=b_rows, TILE_M=_ROWS, TILE_N=tiles.columns,
        STAGES=tiles.stages,
    )  # fmt: skip
    threads = (1 + _ROWS // hopper.WARPGROUP_ROWS) * hopper.WARPGROUP
    lines = tiles.stages * (_ROWS + tiles.columns) + _ROWS  # The results pass through the last.
    return Variant(chosen, threads, _ROWS, tiles.columns, lines * PANEL * _HALF_BYTES)


def _map(lines: Lines, count: int, length: int, box_lines: int) -> Any:
    """Of matrices with `count` lines of that `length`. A count of 0 says that it is ragged."""
    memory, (starts, heads) = lines.values.data, lines.values.shape[:2]
    # An axis of size 1 may have a stride of 0, which a map may not.
    start, head, line = (_HALF_BYTES * (each or lines.line_stride) for each in lines.strides[:3])
    place = memory.device_id, memory.ptr
    if count:
        return matrix_map(*place, (starts, heads, count, length), (start, head, line), box_lines)
    return ragged_map(*place, (starts, heads, length), line, head, box_lines)


def multiply(product: Product, groups: int, tiles: Tiles) -> None:
    a, b, out, m, k, n = product
    heads, device = out.values.shape[1], out.values.data.device_id
    variant = _variant(out.values.dtype, k.is_ragged, b.are_rows, tiles)
    blocks = hopper.multiprocessors(device)
    with cupy.cuda.Device(device):
        claimed = cupy.zeros(1, np.uint32)
    a_map = _map(a, k.size, m.size, PANEL) if k.is_ragged else _map(a, m.size, k.size, _ROWS)
    b_map = _map(b, k.size, n.size, PANEL) if b.are_rows else _map(b, n.size, k.size, tiles.columns)

    # A long k is split only if one group's tiles would leave many multiprocessors idle.
    bits, partials = _INDEX_BITS, None
    count = heads * ceil_div(m.size, _ROWS) * ceil_div(n.size, tiles.columns)
    if may_split := k.is_ragged and 4 * count < 3 * blocks:
        bits = split_bits(k, count, shortest=SHORTEST_SPLIT, units=_SPLITS_PER_BLOCK * blocks)
        bits = min(bits, _INDEX_BITS)
        partials = split_k.partial_sums(product, bits)
    _grouped_gemm(
        variant.defines, blocks, variant.threads, out.values, partials, claimed, a_map, b_map,
        out.starts, a.starts, b.starts, k.offsets if k.is_ragged else m.offsets, *out.strides[:3],
        groups, heads, m.size, k.size, n.size, bits, shared=variant.shared,
    )  # fmt: skip
    if may_split:
        split_k.add_up(product, partials, groups, 4 * count, bits)
