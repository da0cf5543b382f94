"""The rows of the CPU benchmark that search and count within many short series."""

from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row
from benchmarks.harness import OURS, Contender, Entries, Race, Work, lognormal_lengths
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


def _polars_as_of(times: RaggedArray, asked: RaggedArray) -> Contender:
    import polars as pl

    def frame(x: RaggedArray) -> Any:
        columns = {"series": x.segment_ids().values, "time": x.values}
        return pl.DataFrame(columns).set_sorted("series")

    known = frame(times).with_columns(place=times.positions().values)
    join = partial(frame(asked).join_asof, known, on="time", by="series", check_sortedness=False)
    return Contender(join, lambda joined: joined["place"].fill_null(-1).to_numpy())


def _as_of() -> Race:
    times, asked = (ragged.sort(_integers(10**9, seed)) for seed in range(2))
    entries: Entries = {
        OURS: lambda: Contender(partial(_latest, times, asked)),
        "Polars": partial(_polars_as_of, times, asked),
    }
    work = Work(times.nbytes + asked.nbytes, asked.nbytes)
    return Race(f"as-of searchsorted, {_BATCH}", entries, 0, work)


def _polars_unique(x: RaggedArray) -> Contender:
    """Polars is left to give the values in any order, which is its quickest."""
    import polars as pl

    rows = pl.DataFrame({"series": x.segment_ids().values, "value": x.values})
    lists = rows.group_by("series", maintain_order=True).agg("value")["value"].rechunk()
    return Contender(lists.list.unique, lambda found: found.list.sort().explode().to_numpy())


def _unique() -> Race:
    x = _integers(_MEAN, 0)
    entries: Entries = {
        OURS: lambda: Contender(partial(ragged.unique, x, axis=1), lambda found: found.values),
        "Polars": partial(_polars_unique, x),
    }
    return Race(f"unique, {_BATCH}", entries, 0, Work(x.nbytes, ragged.unique(x, axis=1).nbytes))


ROWS = {"as-of": Row(_as_of, 2), "unique": Row(_unique, 2)}
