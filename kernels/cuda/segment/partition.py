"""The launcher for `partition.cu`, which every operation on tiles starts with."""

from ragged.kernels.cuda.common import launch
from ragged.kernels.cuda.common.launch import BYTE, Defines, Kernel, ceil_div
from ragged.kernels.cuda.segment.tiling import (
    COORD_BYTES,
    FIXUP_THREADS,
    RADIX,
    SEARCH_THREADS,
    Tiling,
)
from ragged.kernels.interface import Array

_Grid = tuple[Defines, int, int]

_partition = Kernel("segment/partition.cu", "partition")


def partition(
    tiling: Tiling, shape: tuple[int, int], offsets: Array, slots: int = 2
) -> tuple[tuple[Array, int, int], _Grid, _Grid]:
    """Cut the batch into spans. Return the scratch arguments, the tiles' grid and the fix-up's.

    `shape` is that of all the items' rows. Each border between two spans gets `slots` rows of
    carry-outs: two in fixup.cuh, one in carries.cuh.
    """
    (rows, features), items = shape, offsets.size - 1
    spans = ceil_div(rows + items, tiling.span_length)
    vectors = features // tiling.vector
    states, counters = slots * (spans - 1) * features, (spans - 1) // RADIX * vectors
    size = (spans + 1) * COORD_BYTES + states * tiling.state_bytes + 4 * counters
    scratch = launch.empty((size,), BYTE, offsets)
    blocks = ceil_div((spans + 1) * SEARCH_THREADS, tiling.threads)
    _partition(tiling.partition_defines, blocks, tiling.threads, scratch, offsets, items, spans)
    fixup_blocks = ceil_div(max(spans - 1, 1) * vectors, FIXUP_THREADS)
    return (
        (scratch, features, spans),
        (tiling.defines, spans * tiling.slices, tiling.threads),
        (tiling.defines, fixup_blocks, FIXUP_THREADS),
    )
