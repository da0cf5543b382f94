"""The launcher for `norm.cu`."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.launch import WIDEST_ACCESS, Kernel, alignment, ceil_div
from ragged.kernels.cuda.layers.rowwise import Teams, plan_teams
from ragged.kernels.interface import Array, Norm

_norm_rows = Kernel("layers/norm.cu", "norm_rows")


def vector_width(x: Array, *others: Array | None) -> int:
    """The elements in the widest access that suits every row of these."""
    aligned = alignment(x.shape[1] * x.itemsize, x.data.ptr)
    for a in others:
        aligned = aligned if a is None else alignment(aligned, a.data.ptr)
    return int(aligned // x.itemsize)


@functools.lru_cache(maxsize=1024)
def _teams(dtype: np.dtype[Any], features: int, vector: int, kind: Norm) -> Teams:
    held = 4 if vector * dtype.itemsize == WIDEST_ACCESS else 8
    return plan_teams(
        dtype, features, vector, held=held, most_held=8, threads=128, NORM=kind.upper()
    )


def norm(
    x: Array, weight: Array | None, bias: Array | None, out: Array, *, kind: Norm, eps: float
) -> None:
    if out.size == 0:
        return
    rows, features = x.shape
    teams = _teams(x.dtype, features, vector_width(x, weight, bias, out), kind)
    blocks = ceil_div(rows, teams.per_block)
    _norm_rows(teams.variant, blocks, teams.threads, out, x, weight, bias, rows, features, eps)
