"""The launcher for `softmax.cu`."""

from ragged.kernels.cuda.common.launch import Kernel, alignment, ceil_div
from ragged.kernels.cuda.segment.partition import partition
from ragged.kernels.cuda.segment.tiling import SOFTMAX_GROUP, choose_tiling, classify
from ragged.kernels.interface import Array

_softmax_tiles = Kernel("segment/softmax.cu", "softmax_tiles")
_softmax_split_items = Kernel("segment/softmax.cu", "softmax_split_items")


def segment_softmax(values: Array, offsets: Array, out: Array, *, log: bool) -> None:
    if out.size == 0:
        return
    items, dtype, aligned = offsets.size - 1, out.dtype, alignment(values.data.ptr, out.data.ptr)
    tiling = choose_tiling(
        "logsumexp", dtype, dtype, out.shape[1], aligned, *classify(values, items), log
    )
    (scratch, features, spans), tiles = partition(tiling, values.shape, offsets)
    _softmax_tiles(
        tiling.defines, 2 * tiles if tiling.one_launch else tiles, tiling.threads,
        out, values, offsets, scratch, features, spans, items, shared=tiling.shared,
    )  # fmt: skip
    if not tiling.one_launch:
        _softmax_split_items(
            tiling.defines, ceil_div(spans, SOFTMAX_GROUP) * tiling.slices, tiling.threads,
            out, values, scratch, features, spans, shared=tiling.shared,
        )  # fmt: skip
