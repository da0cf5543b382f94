"""The launcher for `softmax.cu`."""

from ragged.kernels.cuda.common.launch import Kernel, alignment
from ragged.kernels.cuda.segment.partition import partition
from ragged.kernels.cuda.segment.tiling import choose_tiling
from ragged.kernels.interface import Array

_softmax_split_pieces = Kernel("segment/softmax.cu", "softmax_split_pieces")
_softmax_fixup = Kernel("segment/softmax.cu", "softmax_fixup")
_softmax_tiles = Kernel("segment/softmax.cu", "softmax_tiles")


def segment_softmax(values: Array, offsets: Array, out: Array, *, log: bool) -> None:
    if out.size == 0:
        return
    aligned = alignment(values.data.ptr, out.data.ptr)
    tiling = choose_tiling("logsumexp", out.dtype, out.dtype, out.shape[1], aligned, log)
    scratch, tiles, fixup = partition(tiling, values.shape, offsets)
    _softmax_split_pieces(*tiles, values, *scratch, shared=tiling.shared)
    _softmax_fixup(*fixup, *scratch)
    _softmax_tiles(*tiles, out, values, offsets, *scratch, shared=tiling.shared)
