"""The launcher for `reduce.cu`."""

from ragged.kernels.cuda.common.launch import Kernel, alignment
from ragged.kernels.cuda.segment.partition import partition
from ragged.kernels.cuda.segment.tiling import choose_tiling
from ragged.kernels.interface import Array, Reduction

_reduce_tiles = Kernel("segment/reduce.cu", "reduce_tiles")
_reduce_fixup = Kernel("segment/reduce.cu", "reduce_fixup")


def segment_reduce(
    values: Array, offsets: Array, out: Array, *, op: Reduction, empty: Array, ddof: float
) -> None:
    if out.size == 0:
        return
    aligned = alignment(values.data.ptr)
    tiling = choose_tiling(op, values.dtype, out.dtype, out.shape[1], aligned)
    scratch, tiles, fixup = partition(tiling, values.shape, offsets)
    empty_bits = int.from_bytes(empty.tobytes(), "little")
    _reduce_tiles(*tiles, out, values, offsets, *scratch, empty_bits, ddof, shared=tiling.shared)
    _reduce_fixup(*fixup, out, *scratch, ddof)
