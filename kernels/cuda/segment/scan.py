"""The launcher for `scan.cu`."""

from typing import Literal

from ragged.kernels.cuda.common.launch import Kernel, alignment
from ragged.kernels.cuda.segment.spans import cut_into_spans
from ragged.kernels.cuda.segment.tiling import SCALED_PRODUCT, Reducer, choose_scan_tiling
from ragged.kernels.interface import Array

_REDUCERS = {"sum": "Sum", "prod": "WrappingProduct"}

_scan_last_pieces = Kernel("segment/scan.cu", "scan_last_pieces")
_scan_carries = Kernel("segment/scan.cu", "scan_carries")
_scan_tiles = Kernel("segment/scan.cu", "scan_tiles")


def segment_scan(values: Array, offsets: Array, out: Array, *, op: Literal["sum", "prod"]) -> None:
    if out.size == 0:
        return
    aligned = alignment(values.data.ptr), alignment(out.data.ptr)
    reducer = Reducer(_REDUCERS[op], max(out.itemsize, 4))
    if op == "prod" and out.dtype.kind not in "iu":
        reducer = SCALED_PRODUCT
    tiling = choose_scan_tiling(reducer, values.dtype, out.dtype, out.shape[1], *aligned)
    scratch, tiles, carries = cut_into_spans(tiling, out.shape, offsets, slots=1)
    _scan_last_pieces(*tiles, values, *scratch, shared=tiling.shared)
    _scan_carries(*carries, *scratch)
    _scan_tiles(*tiles, out, values, offsets, *scratch, shared=tiling.shared)
