"""Launchers for `norm.cu` and `norm_backward.cu`."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.column_sums import join_columns
from ragged.kernels.cuda.common.launch import (
    WIDEST_ACCESS,
    Kernel,
    alignment,
    ceil_div,
    defines,
    empty,
)
from ragged.kernels.cuda.layers.rowwise import LARGEST_TEAM, Teams, plan_teams
from ragged.kernels.interface import Array, Norm

_MOMENTS = 6
# About as many as a large GPU has. Each runs LARGEST_TEAM threads of the backward kernel at once.
_MULTIPROCESSORS = 128
# The rows that one thread sums. More would lose accuracy, and fewer leave more partial sums.
_LONGEST_SUM = 64

_norm_rows = Kernel("layers/norm.cu", "norm_rows")
_measure_rows = Kernel("layers/norm_backward.cu", "measure_rows")
_norm_backward = Kernel("layers/norm_backward.cu", "norm_backward")


def _vector(x: Array, *others: Array | None) -> int:
    """The elements in the widest access that suits every row of these."""
    addresses = [a.data.ptr for a in others if a is not None]
    return int(alignment(x.shape[1] * x.itemsize, x.data.ptr, *addresses) // x.itemsize)


@functools.lru_cache(maxsize=1024)
def _forward_teams(dtype: np.dtype[Any], features: int, vector: int, kind: Norm) -> Teams:
    held = 4 if vector * dtype.itemsize == WIDEST_ACCESS else 8
    teams = plan_teams(dtype, features, vector, held=held, most_held=8, threads=128)
    return teams._replace(variant=teams.variant + defines(NORM=kind.upper()))


def norm(
    x: Array, weight: Array | None, bias: Array | None, out: Array, *, kind: Norm, eps: float
) -> None:
    if out.size == 0:
        return
    rows, features = x.shape
    teams = _forward_teams(x.dtype, features, _vector(x, weight, bias, out), kind)
    blocks = ceil_div(rows, teams.per_block)
    _norm_rows(teams.variant, blocks, teams.threads, out, x, weight, bias, rows, features, eps)


@functools.lru_cache(maxsize=1024)
def _backward_teams(dtype: np.dtype[Any], features: int, vector: int, kind: Norm) -> Teams:
    # 64 bytes once widened: a thread also has as much of the gradient and of two sums.
    held = min(64 // (vector * max(dtype.itemsize, 4)), 8)
    teams = plan_teams(dtype, features, vector, held=held, most_held=held, threads=256)
    return teams._replace(variant=teams.variant + defines(NORM=kind.upper(), MOMENTS=_MOMENTS))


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
    teams = _backward_teams(x.dtype, features, _vector(x, weight, grad, d_x), kind)
    measured = None
    if teams.slices > 1:
        measured = empty((rows, _MOMENTS), real, x)
        _measure_rows(teams.variant, rows, teams.threads, measured, x, weight, grad, features, eps)

    run_rows = _run_rows(rows, teams)
    runs = ceil_div(rows, run_rows)
    totals = [a for a in (d_weight, d_bias) if a is not None]
    partials = empty((len(totals), runs, features), real, x)
    _norm_backward(
        teams.variant, runs * teams.slices, teams.threads,
        d_x, None if d_weight is None else partials[0], None if d_bias is None else partials[-1],
        x, weight, grad, measured, rows, features, run_rows, teams.slices, eps,
    )  # fmt: skip
    if totals:
        join_columns(totals, partials, runs)
