"""Launchers for `bounds.cu`."""

import json

from ragged.kernels.cuda.common.launch import Kernel, c_type, ceil_div, defines
from ragged.kernels.interface import Array

_THREADS = 128

_check_range = Kernel("checks/bounds.cu", "check_range")
_check_offsets = Kernel("checks/bounds.cu", "check_offsets")


def check_range(
    numbers: Array, out: Array, *, least: int, stop: int, ignored: int | None,
    error: type[Exception], message: str,
) -> None:  # fmt: skip
    # The message is compiled in, so it holds no number.
    literal = json.dumps(message.format("...", "..."))
    variant = defines(T=c_type(out.dtype), THREADS=_THREADS, MESSAGE=literal)
    if ignored is None:  # Pass a number that is in range anyway, if there is one.
        ignored = least if least < stop else -(2**63)
    blocks = ceil_div(out.size, _THREADS)
    _check_range(variant, blocks, _THREADS, out, numbers, out.size, least, stop, ignored)


def check_offsets(
    offsets: Array, twin: Array | None, out: Array, *, rows: int, longest: int
) -> None:
    variant = defines(T="i64", THREADS=_THREADS, MESSAGE='""')
    blocks = ceil_div(out.size, _THREADS)
    _check_offsets(variant, blocks, _THREADS, out, offsets, twin, out.size - 1, rows, longest)
