"""The `Limits` of band.cuh: attention's band, and its scoring if it has one."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.launch import seed_arguments
from ragged.kernels.interface import Array, PerPair, Scoring

_SIDES = [("left", "i4"), ("right", "i4"), ("top_left", "i4")]
_PER_PAIR = [
    ("values", "u8"), ("starts", "u8"), ("row_stride", "i8"), ("head_stride", "i8"),
    ("by_query", "i4"), ("by_key", "i4"),
]  # fmt: skip
_SCORING = [
    ("mask", _PER_PAIR), ("bias", _PER_PAIR), ("extra", _PER_PAIR), ("slopes", "u8"),
    ("held_seed", "u8"), ("seed", "u8"), ("threshold", "u8"), ("softcap", "f8"),
    ("kept_scale", "f8"), ("heads", "i8"),
]  # fmt: skip
BAND = np.dtype(_SIDES)
SCORED_BAND = np.dtype([*_SIDES, ("scoring", _SCORING)], align=True)


def _address(a: Array | None) -> int:
    return 0 if a is None else int(a.data.ptr)


def _per_pair(table: PerPair | None) -> tuple[int, ...]:
    if table is None:
        return (0,) * len(_PER_PAIR)
    values, starts, by_query, by_key = table
    return _address(values), _address(starts), *values.strides, by_query, by_key


@functools.lru_cache(maxsize=64)
def _band(left: int, right: int, top_left: bool) -> Any:
    return np.array([(left, right, top_left)], BAND)


def limits_of(
    left: int, right: int, top_left: bool, scoring: Scoring | None, heads: int,
    extra: PerPair | None = None,
) -> Any:  # fmt: skip
    """It holds bare addresses, so the caller keeps the arrays until it has launched."""
    if scoring is None:
        return _band(left, right, top_left)
    seed, held_seed = seed_arguments(scoring.seed)
    fields = (
        *map(_per_pair, (scoring.mask, scoring.bias, extra)), _address(scoring.slopes),
        _address(held_seed), seed, scoring.threshold, scoring.softcap, scoring.kept_scale, heads,
    )  # fmt: skip
    return np.array([(left, right, top_left, fields)], SCORED_BAND)
