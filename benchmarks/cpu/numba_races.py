"""The CPU benchmark's rows for a Numba loop over items, beside the same loop over offsets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row
from benchmarks.harness import OURS, Contender, Race, lognormal_lengths

_ROWS = 3_000_000


def _by_index(x: Any, out: Any) -> Any:
    for i in range(len(x)):
        item, total = x[i], 0.0
        for j in range(len(item)):
            total += item[j]
        out[i] = total
    return out


def _by_iteration(x: Any, out: Any) -> Any:
    for i, item in enumerate(x):
        total = 0.0
        for j in range(len(item)):
            total += item[j]
        out[i] = total
    return out


def _by_offsets(values: Any, offsets: Any, out: Any) -> Any:
    for i in range(len(offsets) - 1):
        total = 0.0
        for row in range(offsets[i], offsets[i + 1]):
            total += values[row]
        out[i] = total
    return out


def _by_slices(values: Any, offsets: Any, out: Any) -> Any:
    for i in range(len(offsets) - 1):
        item, total = values[offsets[i] : offsets[i + 1]], 0.0
        for j in range(len(item)):
            total += item[j]
        out[i] = total
    return out


def _race(loop: Callable[..., Any], how: str, mean: int, is_even: bool) -> Race:
    items = _ROWS // mean
    lengths = np.full(items, mean) if is_even else lognormal_lengths(items, mean)
    x = ragged.from_lengths(np.random.default_rng(0).random(lengths.sum(), np.float32), lengths)

    def contender(function: Callable[..., Any], *arrays: Any) -> Contender:
        return Contender(partial(numba.njit(function), *arrays, np.empty(items, np.float32)))

    entries = {
        OURS: partial(contender, loop, x),
        "Numba over offsets": partial(contender, _by_offsets, x.values, x.offsets),
        "Numba over slices": partial(contender, _by_slices, x.values, x.offsets),
    }
    size = f"{items:,} items of {'' if is_even else 'about '}{mean}"
    return Race(f"a sum of each item in njit, by {how}, {size}", dict(entries))


# With even lengths no branch is mispredicted, so the cost of making each view shows in full.
ROWS = {
    "njit-index": Row(partial(_race, _by_index, "x[i]", 3, True), 0.9),
    "njit-iterate": Row(partial(_race, _by_iteration, "iteration", 3, True), 0.9),
    "njit-long": Row(partial(_race, _by_iteration, "iteration", 100, False), 0.9),
}
