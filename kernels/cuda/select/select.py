"""The launchers for `select.cu`."""

import numpy as np

from ragged.kernels.cuda.common import launch
from ragged.kernels.cuda.common.launch import BYTE, WARP, Kernel, ceil_div, defines
from ragged.kernels.cuda.segment.reduce import segment_reduce
from ragged.kernels.interface import Array
from ragged.kernels.ordering import ordering_of

THREADS, CHUNK = 128, 2048
_STATE_BYTES = 8 * (256 + 7)

_select_items = Kernel("select/select.cu", "select_items")
_select_pieces = Kernel("select/select.cu", "select_pieces")


def segment_select(
    keys: Array, offsets: Array, ranks: Array, out: Array, *, nan_wins: bool
) -> None:
    nans = None
    if nan_wins and keys.dtype.kind not in "biu":
        nans, zero = launch.empty((offsets.size - 1, 1), out.dtype, out), np.zeros((), out.dtype)
        segment_reduce(keys[:, None], offsets, nans, op="count_nan", empty=zero, ddof=0.0)
    _search(out, keys, offsets, ranks, nans, len(ranks), None, False)


def segment_partition(
    keys: Array, offsets: Array, out_offsets: Array, out: Array, *, rank: int, descending: bool
) -> None:
    _search(out, keys, offsets, out_offsets, None, 1, rank, descending)


def _search(
    out: Array, keys: Array, offsets: Array, table: Array, nans: Array | None, columns: int,
    rank: int | None, descending: bool,
) -> None:  # fmt: skip
    if out.size == 0:
        return
    variant = defines(
        KEY=f"u{8 * keys.itemsize}",
        PARTITION=rank is not None,
        THREADS=THREADS,
        MIN_BLOCKS=6,
        CHUNK=CHUNK,
        STATE_BYTES=_STATE_BYTES,
    )
    rows, items = keys.size, offsets.size - 1
    searches = ceil_div(rows, CHUNK) * columns if rows > CHUNK else 0
    states = launch.empty((searches * _STATE_BYTES,), BYTE, out)
    ordering = ordering_of(keys.dtype, descending)
    common = (out, keys, offsets, items, table, nans, columns, rank or 0, *ordering, states)
    _select_items(variant, ceil_div(items * columns * WARP, THREADS), THREADS, *common)
    for step in range(keys.itemsize + 2 if searches else 0):
        _select_pieces(variant, ceil_div(searches * WARP, THREADS), THREADS, *common, rows, step)
