"""The first step of every operation on tiles: its scratch memory, its cuts and its grids."""

from ragged.kernels.cuda.common import launch
from ragged.kernels.cuda.common.launch import BYTE, Defines, Kernel, ceil_div
from ragged.kernels.cuda.segment.tiling import CUT_BYTES, CUT_THREADS, JOIN_THREADS, RADIX, Tiling
from ragged.kernels.interface import Array

_Grid = tuple[Defines, int, int]

_find_cuts = Kernel("segment/cuts.cu", "find_cuts")


def cut_into_spans(
    tiling: Tiling, shape: tuple[int, int], offsets: Array, slots: int = 2
) -> tuple[tuple[Array, int, int], _Grid, _Grid]:
    """The SCRATCH arguments, and the grids for the tiles and for the items that they split.

    `shape` is that of all the items' rows. Each cut between two spans gets `slots` rows of states:
    two in chains.cuh, one in carries.cuh.
    """
    (rows, features), items = shape, offsets.size - 1
    spans = ceil_div(rows + items, tiling.span_length)
    vectors = features // tiling.vector
    states, counters = slots * (spans - 1) * features, (spans - 1) // RADIX * vectors
    size = (spans + 1) * CUT_BYTES + states * tiling.state_bytes + 4 * counters
    scratch = launch.empty((size,), BYTE, offsets)
    blocks = ceil_div((spans + 1) * CUT_THREADS, tiling.threads)
    _find_cuts(tiling.cut_defines, blocks, tiling.threads, scratch, offsets, items, spans)
    join_blocks = ceil_div(max(spans - 1, 1) * vectors, JOIN_THREADS)
    return (
        (scratch, features, spans),
        (tiling.defines, spans * tiling.slices, tiling.threads),
        (tiling.defines, join_blocks, JOIN_THREADS),
    )
