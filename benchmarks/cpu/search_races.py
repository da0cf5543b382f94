"""The rows of the CPU benchmark that search and count within many short series."""

from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row
from benchmarks.harness import OURS, Contender, Entries, Race, Work, lognormal_lengths
from benchmarks.peers import numba_peers, polars_peers
from ragged import RaggedArray

_SERIES, _MEAN = 100_000, 50
_BATCH = f"{_SERIES:,} series of mean {_MEAN}"


def _integers(stop: int, seed: int) -> RaggedArray:
    lengths = lognormal_lengths(_SERIES, _MEAN, seed)
    values = np.random.default_rng(seed).integers(stop, size=int(lengths.sum()))
    return ragged.from_lengths(values, lengths)


def _latest(times: RaggedArray, asked: RaggedArray) -> Any:
    """For each time that is asked for, the last place that is not later, or -1."""
    return (ragged.searchsorted(times, asked, "right") - 1).values


def _as_of() -> Race:
    times, asked = (ragged.sort(_integers(10**9, seed)) for seed in range(2))
    entries: Entries = {
        OURS: lambda: Contender(partial(_latest, times, asked)),
        "Polars": partial(polars_peers.as_of, times, asked),
        **numba_peers.entry(numba_peers.as_of, times, asked),
    }
    work = Work(times.nbytes + asked.nbytes, asked.nbytes)
    return Race(f"as-of searchsorted, {_BATCH}", entries, 0, work)


def _unique() -> Race:
    x = _integers(_MEAN, 0)
    entries: Entries = {
        OURS: lambda: Contender(partial(ragged.unique, x, axis=1), lambda found: found.values),
        "Polars": partial(polars_peers.unique, x),
        **numba_peers.entry(numba_peers.unique, x),
    }
    return Race(f"unique, {_BATCH}", entries, 0, Work(x.nbytes, ragged.unique(x, axis=1).nbytes))


ROWS = {"as-of": Row(_as_of, 2), "unique": Row(_unique, 2)}
