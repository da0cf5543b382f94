"""The launcher for `recurrence.cu`."""

import numpy as np

from ragged.kernels.cuda.common import launch
from ragged.kernels.cuda.common.launch import (
    BYTE,
    WARP,
    Kernel,
    c_type,
    ceil_div,
    defines,
    next_power_of_two,
)
from ragged.kernels.interface import Array, Recurrence

_THREADS, _STATE_BYTES = 256, 24
_STEPS: dict[Recurrence, str] = {
    "affine": "Affine<T>",
    "maximum": "Running<Extreme<true>>",
    "minimum": "Running<Extreme<false>>",
    "bitwise_and": "Running<And>",
    "bitwise_or": "Running<Or>",
    "bitwise_xor": "Running<Xor>",
}
_MATRIX = np.dtype([("data", "u8"), ("row_stride", "i8"), ("column_stride", "i8")])
_PARAMS = np.dtype(
    [(name, _MATRIX) for name in ("a", "b", "initial")]
    + [(name, "u8") for name in ("offsets", "head_flags", "suspects")]
    + [(name, "i8") for name in ("rows", "features", "items", "reverse")]
)

_heads = Kernel("scan/recurrence.cu", "recurrence_heads")
_totals = Kernel("scan/recurrence.cu", "recurrence_totals")
_carries = Kernel("scan/recurrence.cu", "recurrence_carries")
_tiles = Kernel("scan/recurrence.cu", "recurrence_tiles")
_in_order = Kernel("scan/recurrence.cu", "recurrence_in_order")


def segment_recurrence(
    b: Array, a: Array | None, initial: Array | None, offsets: Array, out: Array, *,
    op: Recurrence, reverse: bool,
) -> None:  # fmt: skip
    if out.size == 0:
        return
    (rows, features), items = out.shape, offsets.size - 1
    factor = b.dtype if a is None else a.dtype
    across = min(next_power_of_two(features), WARP)
    stretch = 16 if a is None and b.itemsize < 8 else 8
    variant = defines(
        T=c_type(b.dtype), Factor=c_type(factor), Step=_STEPS[op], STATE_BYTES=_STATE_BYTES,
        THREADS=_THREADS, MIN_BLOCKS=2, ACROSS=across, STRETCH=stretch,
    )  # fmt: skip
    down = _THREADS // across
    tiles, slices = ceil_div(rows, down * stretch), ceil_div(features, across)

    flag_bytes = 4 * ceil_div(tiles * down * stretch, 32)
    flags = launch.empty((flag_bytes + 4 * ceil_div(items, 32),), BYTE, out)
    with out.device:
        flags.fill(0)
    totals = launch.empty((tiles * features * _STATE_BYTES,), BYTE, out)
    addresses = offsets.data.ptr, flags.data.ptr, flags.data.ptr + flag_bytes
    fields = (*map(_matrix, (a, b, initial)), *addresses, rows, features, items, reverse)
    params = np.array([fields], _PARAMS)

    _heads(variant, ceil_div(items, _THREADS), _THREADS, flags, params)
    _totals(variant, max((tiles - 1) * slices, 1), _THREADS, totals, params)
    _carries(variant, features if tiles > 2 else 1, _THREADS, totals, tiles - 1, features)
    _tiles(variant, tiles * slices, _THREADS, out, totals, params)
    if op == "affine":
        _in_order(variant, ceil_div(items, down), _THREADS, out, params)


def _matrix(a: Array | None) -> tuple[int, int, int]:
    if a is None:
        return 0, 0, 0
    rows, columns = a.shape
    return a.data.ptr, columns if rows > 1 else 0, int(columns > 1)
