"""The launcher for `norm_backward.cu`."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.column_sums import column_sums
from ragged.kernels.cuda.common.launch import Kernel, ceil_div, empty
from ragged.kernels.cuda.layers.norm import vector_width
from ragged.kernels.cuda.layers.rowwise import LARGEST_TEAM, Teams, plan_teams
from ragged.kernels.interface import Array, Norm

_MOMENTS = 6  # The numbers in a Moments of norm_moments.cuh.
# About as many as a large GPU has. Each runs LARGEST_TEAM threads of the backward kernel at once.
_MULTIPROCESSORS = 128
# The rows that one thread sums. More would lose accuracy, and fewer leave more partial sums.
_LONGEST_SUM = 64

_wide_moments = Kernel("layers/norm_backward.cu", "wide_moments")
_norm_backward = Kernel("layers/norm_backward.cu", "norm_backward")


@functools.lru_cache(maxsize=1024)
def _teams(dtype: np.dtype[Any], features: int, vector: int, kind: Norm) -> Teams:
    # 64 bytes once widened: a thread also has as much of the gradient and of two sums.
    held = min(64 // (vector * max(dtype.itemsize, 4)), 8)
    return plan_teams(
        dtype, features, vector, held=held, most_held=held, threads=256,
        NORM=kind.upper(), MOMENTS=_MOMENTS,
    )  # fmt: skip


def _run_rows(rows: int, teams: Teams) -> int:
    """The rows that a block takes: as many as leave whole waves of blocks to fill a GPU."""
    wave = max(_MULTIPROCESSORS * (LARGEST_TEAM // teams.threads) // teams.slices, 1)
    rounds = max(ceil_div(rows, wave * teams.per_block), 1)
    return ceil_div(rounds, ceil_div(rounds, _LONGEST_SUM)) * teams.per_block


def norm_backward(
    x: Array, weight: Array | None, grad: Array, d_x: Array, d_weight: Array | None,
    d_bias: Array | None, *, kind: Norm, eps: float,
) -> None:  # fmt: skip
    rows, features = x.shape
    if features == 0:
        return
    real = x.dtype if x.itemsize == 8 else np.dtype(np.float32)
    teams = _teams(x.dtype, features, vector_width(x, weight, grad, d_x), kind)
    moments = None
    if teams.slices > 1:
        moments = empty((rows, _MOMENTS), real, x)
        _wide_moments(teams.variant, rows, teams.threads, moments, x, weight, grad, features, eps)

    run_rows = _run_rows(rows, teams)
    runs = ceil_div(rows, run_rows)
    totals = [a for a in (d_weight, d_bias) if a is not None]
    partials = empty((len(totals), runs, features), real, x)
    _norm_backward(
        teams.variant, runs * teams.slices, teams.threads,
        d_x, None if d_weight is None else partials[0], None if d_bias is None else partials[-1],
        x, weight, grad, moments, rows, features, run_rows, teams.slices, eps,
    )  # fmt: skip
    if totals:
        column_sums(totals, partials, runs)
