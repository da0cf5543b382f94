"""What attention's derivatives know of each query: its lse, the lse's remainder, and its delta.

A *remainder* is what the rounding of a large lse has lost. Weights are recomputed as
`exp((score - lse) - remainder)`. Without the remainder, eight scores of -1e9 would each weigh 1,
since -1e9 + log(8) rounds to -1e9.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...interface import Array
from ..common.codegen import Operand, Pointer
from ..common.compiler import helper

COARSE = 256  # Up to this size, the rounding of a float32 lse moves a weight by under 8e-6.


def remainders_of(lse: Array, attend: Callable[..., None], params: Any) -> Array:
    """0 wherever the lse is fine as it is, so that no query changes the bits of another.

    If some lse is coarse, the forward kernel `attend` runs again on `params`. Its `out` is not
    needed, so one feature of the keys stands in for the values.
    """
    sizes = np.abs(lse)
    is_coarse = (sizes > COARSE) & (sizes < np.inf)
    if not is_coarse.any():
        return np.zeros(lse.shape, lse.dtype)
    out, remainders = np.empty_like(params.q[..., :1], order="C"), lse.copy()
    attend(params._replace(v=params.k[..., :1]), out, remainders, refine=True)
    return np.where(is_coarse, remainders, 0)


class RowStats(NamedTuple):
    """A delta is flash-attention's `sum(d_out * out)`."""

    lse: Pointer
    remainders: Pointer
    deltas: Pointer


@helper
def stats_at(buffer: Pointer, queries: int) -> RowStats:
    """In a buffer of three numbers for each of so many queries."""
    return RowStats(buffer, buffer + queries, buffer + 2 * queries)


@helper
def stats_from(stats: RowStats, query: int) -> RowStats:
    return RowStats(stats.lse + query, stats.remainders + query, stats.deltas + query)


@helper
def set_stats(
    stats: RowStats, query: int, lse: Operand, remainder: Operand, delta: Operand
) -> None:
    stats.lse[query], stats.remainders[query], stats.deltas[query] = lse, remainder, delta
