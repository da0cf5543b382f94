"""The launcher for `scan.cu`."""

from typing import Literal

from ragged.kernels.cuda.common.launch import Kernel, alignment
from ragged.kernels.cuda.segment.partition import partition
from ragged.kernels.cuda.segment.tiling import choose_scan_tiling
from ragged.kernels.interface import Array

_scan_last_pieces = Kernel("segment/scan.cu", "scan_last_pieces")
_scan_carries = Kernel("segment/scan.cu", "scan_carries")
_scan_tiles = Kernel("segment/scan.cu", "scan_tiles")


def segment_scan(values: Array, offsets: Array, out: Array, *, op: Literal["sum", "prod"]) -> None:
    if out.size == 0:
        return
    aligned = alignment(values.data.ptr), alignment(out.data.ptr)
    tiling = choose_scan_tiling(op, values.dtype, out.dtype, out.shape[1], *aligned)
    scratch, tiles, carries = partition(tiling, out.shape, offsets, slots=1)
    _scan_last_pieces(*tiles, values, *scratch, shared=tiling.shared)
    _scan_carries(*carries, *scratch)
    _scan_tiles(*tiles, out, values, offsets, *scratch, shared=tiling.shared)
