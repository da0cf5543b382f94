"""The rows of the CPU benchmark that select by rank, or skip NaN."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row
from benchmarks.harness import OURS, Contender, Entries, Race, Work, lognormal_lengths
from benchmarks.peers import numba_peers, polars_peers

_SERIES, _MEAN = 100_000, 50
_ITEMS, _LENGTH, _KEPT = 64, 50_000, 50


def _torch_topk(scores: Any) -> Contender:
    import torch

    return Contender(partial(torch.topk, torch.from_numpy(scores), _KEPT), lambda top: top.values)


def _argpartition(scores: Any) -> Contender:
    """It is spared putting what it keeps in order."""

    def kept(places: Any) -> Any:
        return np.sort(np.take_along_axis(scores, places[:, -_KEPT:], 1))[:, ::-1]

    return Contender(partial(np.argpartition, scores, -_KEPT), kept)


def _topk() -> Race:
    scores = np.random.default_rng(0).standard_normal((_ITEMS, _LENGTH), np.float32)
    x = ragged.from_dense(scores)
    entries: Entries = {
        OURS: lambda: Contender(partial(ragged.topk, x, _KEPT), lambda top: top[0].values),
        "torch.topk": partial(_torch_topk, scores),
        "np.argpartition": partial(_argpartition, scores),
    }
    title = f"top {_KEPT} of {_ITEMS} items of {_LENGTH:,}"
    return Race(title, entries, 0, Work(x.nbytes, 12 * _ITEMS * _KEPT))


def _of_series(function: Callable[..., Any], method: str, gaps: float) -> Race:
    rng, lengths = np.random.default_rng(0), lognormal_lengths(_SERIES, _MEAN)
    x = ragged.from_lengths(rng.standard_normal(lengths.sum()), lengths)
    x.values[(rng.random(x.size) < gaps) & (x.positions().values > 0)] = np.nan
    entries: Entries = {
        OURS: lambda: Contender(partial(function, x, 1)),
        "Polars": partial(polars_peers.of_lists, x, method),
        **numba_peers.entry(getattr(numba_peers, function.__name__), x),
    }
    title = f"{function.__name__}, {_SERIES:,} series of mean {_MEAN}"
    return Race(title, entries, 1e-12, Work(x.nbytes, 8 * _SERIES))


ROWS = {
    "topk": Row(_topk, 1.5),
    "median": Row(partial(_of_series, ragged.median, "median", 0), 2),
    "nanmean": Row(partial(_of_series, ragged.nanmean, "mean", 0.1), 2),
}
