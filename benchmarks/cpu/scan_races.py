"""The rows of the CPU benchmark for recurrences and rolling means."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row, ours
from benchmarks.harness import OURS, Contender, Entries, Race, Work, lognormal_lengths
from ragged import RaggedArray

_WINDOW = 10
# A title, the number of items, their mean length, and their features.
_SCALARS = ("100,000 series of mean 50", 100_000, 50, ())
_ROWS = ("1,024 items of mean 128 x 128", 1024, 128, (128,))


def _random(items: int, mean: int, features: tuple[int, ...], *, seed: int = 0) -> RaggedArray:
    lengths = lognormal_lengths(items, mean)
    values = np.random.default_rng(seed).random((lengths.sum(), *features), np.float32)
    return ragged.from_lengths(values, lengths)


def _loop_of_scalars(a: Any, b: Any, offsets: Any) -> Any:
    out = np.empty_like(b)
    for item in range(len(offsets) - 1):
        h = np.float32(0)
        for t in range(offsets[item], offsets[item + 1]):
            out[t] = h = a[t] * h + b[t]
    return out


def _loop_of_rows(a: Any, b: Any, offsets: Any) -> Any:
    out, h = np.empty_like(b), np.empty(b.shape[1], b.dtype)
    for item in range(len(offsets) - 1):
        h[:] = 0
        for t in range(offsets[item], offsets[item + 1]):
            for feature in range(len(h)):
                out[t, feature] = h[feature] = a[t, feature] * h[feature] + b[t, feature]
    return out


def _linear_scan(title: str, *sizes: Any) -> Race:
    b = _random(*sizes)
    a = b.with_values(_random(*sizes, seed=1).values)
    loop = numba.njit(_loop_of_scalars if b.ndim == 2 else _loop_of_rows)
    entries: Entries = {
        OURS: ours(ragged.linear_scan, a, b),
        "a Numba loop": lambda: Contender(partial(loop, a.values, b.values, b.offsets)),
    }
    return Race(f"linear_scan, {title}", entries, work=Work(2 * b.nbytes, b.nbytes))


def _polars(x: RaggedArray, expression: Callable[[Any], Any], as_lists: bool) -> Contender:
    """A column for each feature: of lists, or of numbers beside a sorted column of items."""
    import polars

    names = [f"x{i}" for i in range(x.values[0].size)]
    frame = polars.DataFrame(x.values.reshape(-1, len(names)), names, orient="row")
    frame = frame.with_columns(item=x.segment_ids().values).set_sorted("item")
    query = expression(polars.col(names)).over("item")
    if as_lists:
        frame = frame.group_by("item", maintain_order=True).agg(names).rechunk()
        query = polars.col(names).list.eval(expression(polars.element()))

    def comparable(result: Any) -> Any:
        return (result.explode(names) if as_lists else result).drop_nulls().to_numpy()

    return Contender(partial(frame.select, query), comparable)


def _against_polars(title: str, x: RaggedArray, function: Any, expression: Any) -> Race:
    entries: Entries = {
        OURS: ours(function, x),
        "Polars' over": partial(_polars, x, expression, False),
        "Polars' list.eval": partial(_polars, x, expression, True),
    }
    return Race(title, entries, work=Work(x.nbytes, x.nbytes))


def _cummax(title: str, *sizes: Any) -> Race:
    running = partial(ragged.cummax, axis=1)
    return _against_polars(f"cummax, {title}", _random(*sizes), running, lambda c: c.cum_max())


def _rolling_mean(title: str, *sizes: Any) -> Race:
    def means(x: RaggedArray) -> Any:
        return np.convolve(x, np.full(_WINDOW, 1 / _WINDOW, x.dtype))[:, _WINDOW - 1 : 1 - _WINDOW]

    title = f"rolling mean of {_WINDOW}, {title}"
    return _against_polars(title, _random(*sizes), means, lambda c: c.rolling_mean(_WINDOW))


ROWS = {
    "linear-scan": Row(partial(_linear_scan, *_SCALARS), 1),
    "linear-scan-rows": Row(partial(_linear_scan, *_ROWS), 1),
    "cummax": Row(partial(_cummax, *_SCALARS), 2),
    "cummax-rows": Row(partial(_cummax, *_ROWS), 2),
    "rolling-mean": Row(partial(_rolling_mean, *_SCALARS), 2),
}
