"""The rows of the CPU benchmark for recurrences, products and rolling means."""

from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row, ours
from benchmarks.harness import OURS, Entries, Race, Work, lognormal_lengths
from benchmarks.peers import numba_peers, polars_peers
from ragged import RaggedArray

_WINDOW = 10
# A title, the number of items, their mean length, and their features.
_SCALARS = ("100,000 series of mean 50", 100_000, 50, ())
_ROWS = ("1,024 items of mean 128 x 128", 1024, 128, (128,))
_CACHED_ROWS = ("32 items of mean 128 x 128", 32, 128, (128,))


def _random(items: int, mean: int, features: tuple[int, ...], *, seed: int = 0) -> RaggedArray:
    lengths = lognormal_lengths(items, mean)
    values = np.random.default_rng(seed).random((lengths.sum(), *features), np.float32)
    return ragged.from_lengths(values, lengths)


def _linear_scan(title: str, *sizes: Any) -> Race:
    b = _random(*sizes)
    a = b.with_values(_random(*sizes, seed=1).values)
    loop = numba_peers.linear_scan_of_scalars if b.ndim == 2 else numba_peers.linear_scan_of_rows
    entries = {OURS: ours(ragged.linear_scan, a, b), **numba_peers.entry(loop, a.values, b)}
    return Race(f"linear_scan, {title}", entries, work=Work(2 * b.nbytes, b.nbytes))


def _cummax(title: str, *sizes: Any) -> Race:
    x = _random(*sizes)
    loop = numba_peers.cummax_of_scalars if x.ndim == 2 else numba_peers.cummax_of_rows
    entries: Entries = {
        OURS: ours(ragged.cummax, x, axis=1),
        **polars_peers.entries(x, lambda c: c.cum_max()),
        **numba_peers.entry(loop, x),
    }
    return Race(f"cummax, {title}", entries, work=Work(x.nbytes, x.nbytes))


def _prod(title: str, *sizes: Any) -> Race:
    x = 0.99 + _random(*sizes) / 50
    entries = {OURS: ours(ragged.prod, x, axis=1), **numba_peers.entry(numba_peers.prod, x)}
    return Race(f"prod, {title}", entries, work=Work(x.nbytes))


def _rolling_mean(title: str, *sizes: Any) -> Race:
    def means(x: RaggedArray) -> Any:
        return np.convolve(x, np.full(_WINDOW, 1 / _WINDOW, x.dtype))[:, _WINDOW - 1 : 1 - _WINDOW]

    x = _random(*sizes)
    entries: Entries = {
        OURS: ours(means, x),
        **polars_peers.entries(x, lambda c: c.rolling_mean(_WINDOW)),
        **numba_peers.entry(numba_peers.rolling_mean, x, _WINDOW),
    }
    return Race(f"rolling mean of {_WINDOW}, {title}", entries, work=Work(x.nbytes, x.nbytes))


ROWS = {
    "linear-scan": Row(partial(_linear_scan, *_SCALARS), 1),
    "linear-scan-rows": Row(partial(_linear_scan, *_ROWS), 1),
    "linear-scan-cached": Row(partial(_linear_scan, *_CACHED_ROWS), 0.9),
    "prod": Row(partial(_prod, *_SCALARS), 0.9),
    "cummax": Row(partial(_cummax, *_SCALARS), 2),
    "cummax-rows": Row(partial(_cummax, *_ROWS), 2),
    "rolling-mean": Row(partial(_rolling_mean, *_SCALARS), 2),
}
