"""The launcher for `embedding_bag.cu`."""

from typing import Literal

from ragged.kernels.cuda.common.launch import Kernel, alignment
from ragged.kernels.cuda.segment.partition import partition
from ragged.kernels.cuda.segment.tiling import choose_bag_tiling
from ragged.kernels.interface import Array

_bag_tiles = Kernel("segment/embedding_bag.cu", "bag_tiles")
_bag_fixup = Kernel("segment/embedding_bag.cu", "reduce_fixup")


def embedding_bag(
    table: Array, index: Array, weights: Array | None, offsets: Array, out: Array, *,
    mode: Literal["sum", "mean", "max"],
) -> None:  # fmt: skip
    if out.size == 0:
        return
    table_rows, features = table.shape
    aligned = alignment(table.data.ptr, out.data.ptr)
    tiling = choose_bag_tiling(
        mode, table.dtype, features, aligned, index.dtype, weights is not None
    )
    scratch, tiles, fixup = partition(tiling, (index.size, features), offsets)
    _bag_tiles(*tiles, out, table, index, weights, offsets, *scratch, table_rows)
    _bag_fixup(*fixup, out, *scratch, 0.0)
