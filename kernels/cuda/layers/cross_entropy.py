"""Launchers for `cross_entropy.cu`."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.launch import WIDEST_ACCESS, Kernel, alignment, ceil_div
from ragged.kernels.cuda.layers.rowwise import Teams, plan_teams
from ragged.kernels.interface import Array

# In a row of fewer bytes, unaligned edges would cost more than wide accesses save.
_WORTH_EDGES = 256

_cross_entropy = Kernel("layers/cross_entropy.cu", "cross_entropy")
_cross_entropy_backward = Kernel("layers/cross_entropy.cu", "cross_entropy_backward")


@functools.lru_cache(maxsize=1024)
def _teams(dtype: np.dtype[Any], classes: int, access: int, edges: bool) -> Teams:
    held = 4 if access == WIDEST_ACCESS else 8
    vector = access // dtype.itemsize
    return plan_teams(dtype, classes, vector, held=held, most_held=held, threads=128, EDGES=edges)


def _plan(logits: Array, apart: int) -> Teams:
    """`apart` is the distance in bytes to an array that is walked in step with `logits`."""
    classes = logits.shape[1]
    row_bytes = classes * logits.itemsize
    whole = alignment(apart, row_bytes, logits.data.ptr)
    access = alignment(apart) if row_bytes >= _WORTH_EDGES else whole
    return _teams(logits.dtype, classes, access, access > whole)


def cross_entropy(
    logits: Array, targets: Array, loss: Array, moments: Array, *, ignore_index: int
) -> None:
    rows, classes = logits.shape
    teams = _plan(logits, 0)
    _cross_entropy(
        teams.variant, ceil_div(rows, teams.per_block), teams.threads,
        loss, moments, logits, targets, rows, classes, ignore_index,
    )  # fmt: skip


def cross_entropy_backward(
    logits: Array, targets: Array, moments: Array, grad: Array, out: Array, *, ignore_index: int
) -> None:
    rows, classes = logits.shape
    teams = _plan(logits, out.data.ptr - logits.data.ptr)
    _cross_entropy_backward(
        teams.variant, ceil_div(rows, teams.per_block) * teams.slices, teams.threads,
        out, logits, targets, moments, grad, rows, classes, teams.slices, ignore_index,
    )  # fmt: skip
