"""How the kernels of `rowwise.cuh` share rows among teams of threads."""

from typing import Any, NamedTuple

import numpy as np

from ragged.kernels.cuda.common.launch import (
    WARP,
    Defines,
    c_type,
    ceil_div,
    defines,
    next_power_of_two,
)

# With so many threads on a multiprocessor, each may have 128 registers.
LARGEST_TEAM = 512


class Teams(NamedTuple):
    variant: Defines
    threads: int
    per_block: int
    slices: int  # In a row.


def plan_teams(
    dtype: np.dtype[Any], columns: int, vector: int, *, held: int, most_held: int, threads: int,
    **macros: int | str,
) -> Teams:  # fmt: skip
    """Give each thread about `held` vectors, and each block about `threads` threads.

    The largest team takes up to `most_held` vectors each before a row is cut into slices.
    """
    vectors = ceil_div(columns, vector)
    needed = ceil_div(vectors, held)
    if needed <= WARP:
        # Never fewer than a sector's worth of neighbouring threads.
        team = max(next_power_of_two(needed), min(next_power_of_two(vectors), 8))
    else:
        team = min(ceil_div(needed, WARP) * WARP, LARGEST_TEAM)
    wide = vectors > team * most_held
    if not wide:
        held = ceil_div(vectors, team)
    per_block, slices = max(threads // team, 1), ceil_div(vectors, team * held)
    variant = defines(
        T=c_type(dtype), THREADS=per_block * team, TEAM=team, VECTOR=vector, HELD=held, WIDE=wide
    )
    return Teams(variant + defines(**macros), per_block * team, per_block, slices)
