"""The launcher for `sort.cu`."""

import functools
from typing import NamedTuple

from ragged.kernels.cuda.common import launch
from ragged.kernels.cuda.common.launch import BYTE, CACHE_LINE, Defines, Kernel, ceil_div, defines
from ragged.kernels.cuda.segment.tiling import COORD_BYTES, SEARCH_THREADS
from ragged.kernels.interface import Array
from ragged.kernels.ordering import ordering_of

THREADS, GRAIN = 256, 11
TILE = THREADS * GRAIN
OVERHANG = 512
SPAN = TILE - OVERHANG
SHORT_ROWS = 64
# About as many as a large device holds at once. Each goes on until no merge is left.
MERGE_BLOCKS = 1024
# Up to this many rows, places wait between passes in 32 bits.
NARROW_PLACE_ROWS = 2**32

_QUEUE_BYTES, _TASK_BYTES = 256, 36

_sort_partition = Kernel("sort/sort.cu", "sort_partition")
_sort_tiles = Kernel("sort/sort.cu", "sort_tiles")
_sort_merges = Kernel("sort/sort.cu", "sort_merges")


class _Variant(NamedTuple):
    defines: Defines
    tile_shared: int
    merge_shared: int
    spare_row_bytes: int


@functools.cache
def _variant(key_bytes: int, indices: bool, place_bytes: int) -> _Variant:
    chosen = defines(
        KEY=f"u{8 * key_bytes}",
        INDICES=indices,
        Place=f"u{8 * place_bytes}",
        THREADS=THREADS,
        MIN_BLOCKS=4,
        GRAIN=GRAIN,
        SPAN=SPAN,
        OVERHANG=OVERHANG,
        SHORT_ROWS=SHORT_ROWS,
        QUEUE_BYTES=_QUEUE_BYTES,
        TASK_BYTES=_TASK_BYTES,
    )
    return _Variant(
        defines=chosen,
        tile_shared=TILE * (2 + key_bytes * (1 if indices else 2)) + CACHE_LINE,
        merge_shared=TILE * (2 + key_bytes + (place_bytes if indices else key_bytes)),
        spare_row_bytes=2 * (key_bytes + place_bytes) if indices else key_bytes,
    )


def segment_sort(
    keys: Array, offsets: Array, out: Array, *, indices: bool, descending: bool
) -> None:
    rows, items = keys.size, offsets.size - 1
    if rows == 0:
        return
    variant = _variant(keys.itemsize, indices, 8 if indices and rows > NARROW_PLACE_ROWS else 4)
    spans = ceil_div(rows + items, SPAN)
    tasks = 2 * spans * (spans - 1).bit_length()
    size = _QUEUE_BYTES + (spans + 1) * COORD_BYTES + tasks * _TASK_BYTES
    scratch = launch.empty((size,), BYTE, out)
    spare = launch.empty((rows * variant.spare_row_bytes,), BYTE, out)
    common = (out, spare, rows, scratch, spans, *ordering_of(keys.dtype, descending))

    search_blocks = ceil_div((spans + 1) * SEARCH_THREADS, THREADS)
    _sort_partition(variant.defines, search_blocks, THREADS, scratch, spans, offsets, items)
    _sort_tiles(variant.defines, spans, THREADS, *common, keys, offsets, shared=variant.tile_shared)
    merge_blocks = min(2 * spans, MERGE_BLOCKS)
    _sort_merges(variant.defines, merge_blocks, THREADS, *common, shared=variant.merge_shared)
