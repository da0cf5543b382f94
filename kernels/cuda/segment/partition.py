"""What every operation on tiles starts with: its scratch memory, and `partition.cu`."""

from ragged.kernels.cuda.common import launch
from ragged.kernels.cuda.common.launch import BYTE, WARP, Defines, Kernel, ceil_div
from ragged.kernels.cuda.segment.tiling import COORD_BYTES, FIXUP_THREADS, SEARCH_THREADS, Tiling
from ragged.kernels.interface import Array

_partition = Kernel("segment/partition.cu", "partition")


def partition(
    tiling: Tiling, shape: tuple[int, int], offsets: Array
) -> tuple[tuple[Array, int, int], int]:
    """Cut the batch into spans, unless the tiles find their own, and clear the fix-up's counters.

    `shape` is that of all the rows. Returns the kernels' arguments `scratch, features, spans`, and
    the number of tiles.
    """
    (rows, features), items = shape, offsets.size - 1
    spans = -(-(rows + items) // tiling.span_length)
    coord_bytes, counter_bytes = (spans + 1) * COORD_BYTES, (spans - 1) * tiling.counter_bytes
    scratch = launch.empty((coord_bytes + (spans - 1) * tiling.border_bytes,), BYTE, offsets)
    if not tiling.one_launch:
        blocks = ceil_div((spans + 1) * SEARCH_THREADS, tiling.threads)
        _partition(
            tiling.partition_defines, blocks, tiling.threads,
            scratch, offsets, items, spans, counter_bytes,
        )  # fmt: skip
    elif counter_bytes:
        with scratch.device:
            (scratch.data + coord_bytes).memset_async(0, counter_bytes)
    return (scratch, features, spans), spans * tiling.slices


def fixup_grid(tiling: Tiling, tiles: int) -> tuple[Defines, int, int]:
    """That of `reduce_fixup`."""
    return tiling.defines, ceil_div(tiles * WARP, FIXUP_THREADS), FIXUP_THREADS
