"""The launcher for `correlate.cu`."""

from ragged.kernels.cuda.common.launch import WARP, Kernel, c_type, ceil_div, defines
from ragged.kernels.interface import Array

_THREADS = 256
_correlate = Kernel("scan/correlate.cu", "correlate")


def segment_correlate(
    x: Array, taps: Array, x_offsets: Array, tap_offsets: Array | None, offsets: Array,
    lags: Array, out: Array, *, step: int,
) -> None:  # fmt: skip
    # Few results from many values, as in the gradient by the taps, would leave most threads idle.
    values_each = x.size // max(out.size, 1)
    team = 1 if values_each < WARP else WARP if values_each < 16 * _THREADS else _THREADS
    _correlate(
        defines(T=c_type(x.dtype), THREADS=_THREADS, TEAM=team),
        ceil_div(out.size * team, _THREADS), _THREADS,
        out, x, taps, x_offsets, tap_offsets, offsets, lags, lags.size, out.size, taps.size, step,
    )  # fmt: skip
