"""The launcher for `reduce.cu`."""

from ragged.kernels.cuda.common.launch import Kernel, alignment
from ragged.kernels.cuda.segment.partition import fixup_grid, partition
from ragged.kernels.cuda.segment.tiling import choose_tiling, classify
from ragged.kernels.interface import Array, Reduction

_reduce_tiles = Kernel("segment/reduce.cu", "reduce_tiles")
_reduce_fixup = Kernel("segment/reduce.cu", "reduce_fixup")


def segment_reduce(
    values: Array, offsets: Array, out: Array, *, op: Reduction, empty: Array, ddof: float
) -> None:
    if out.size == 0:
        return
    (items, features), aligned = out.shape, alignment(values.data.ptr)
    tiling = choose_tiling(op, values.dtype, out.dtype, features, aligned, *classify(values, items))
    if tiling.one_launch and len(values) + items <= tiling.span_length:
        scratch, tiles = (None, features, 1), tiling.slices  # One span splits no item.
    else:
        scratch, tiles = partition(tiling, values.shape, offsets)
    empty_bits = int.from_bytes(empty.tobytes(), "little")
    _reduce_tiles(
        tiling.defines, tiles, tiling.threads,
        out, values, offsets, *scratch, items, empty_bits, ddof, shared=tiling.shared,
    )  # fmt: skip
    if not tiling.one_launch:
        _reduce_fixup(*fixup_grid(tiling, tiles), out, *scratch, ddof)
