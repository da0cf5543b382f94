"""The GPU benchmark's rows for the general scan."""

from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.gpu.rows import Rows, Setup, lengths_of, ours, random_array
from benchmarks.harness import OURS, with_one_huge_item

# The number of items, their mean length, their features, and whether one holds half the rows.
_BATCHES = {
    "1M items of mean 50": (10**6, 50, (), False),
    "1M items of mean 50, half in one item": (10**6, 50, (), True),
    "4,096 items of mean 128 x 128": (4096, 128, (128,), False),
}


def _random(items: int, mean: int, features: tuple[int, ...], is_lopsided: bool) -> Any:
    lengths = lengths_of(items, mean)
    return random_array(
        with_one_huge_item(lengths) if is_lopsided else lengths, features, np.float32
    )


def _linear_scan(*batch: Any) -> Setup:
    b = _random(*batch)
    return Setup({OURS: ours(ragged.linear_scan, ragged.tanh(b), b)}, 0, 3 * b.nbytes + 8 * len(b))


def _cummax(*batch: Any) -> Setup:
    x = _random(*batch)
    return Setup({OURS: ours(ragged.cummax, x, axis=1)}, 0, 2 * x.nbytes + 8 * len(x))


def scans() -> Rows:
    for title, batch in _BATCHES.items():
        yield f"linear_scan, {title}", partial(_linear_scan, *batch)
        yield f"cummax, {title}", partial(_cummax, *batch)
