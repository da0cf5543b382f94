"""How time grows with ten times the items. Peak memory is a count, so the tests check that."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import SHORT
from benchmarks.harness import OURS, Call, duration, interleave, table_head, table_row, wall_time
from ragged import RaggedArray

_LIMIT = 12


def _append_each(x: RaggedArray) -> Call:
    items = x.unbind()

    def call() -> None:
        builder = ragged.Builder()
        for item in items:
            builder.append(item)

    return call


def _group(x: RaggedArray) -> Call:
    ids = np.random.default_rng(0).permutation(x.segment_ids().values)
    return partial(ragged.from_segment_ids, x.values, ids)


def _bags(x: RaggedArray) -> Call:
    return partial(ragged.embedding_bag, np.ones((10**4, 8), np.float32), x.positions())


# The smaller number of items, and what prepares the call.
_WORK: dict[str, tuple[int, Callable[[RaggedArray], Call]]] = {
    "sort": (10**6, lambda x: partial(ragged.sort, x)),
    "searchsorted": (10**6, lambda x: partial(ragged.searchsorted, ragged.sort(x), x)),
    "unique": (10**6, lambda x: partial(ragged.unique, x, axis=1)),
    "cumsum": (10**6, lambda x: partial(x.cumsum, 1)),
    "x[mask]": (10**6, lambda x: partial(x.__getitem__, x > 0)),
    "x[:, 1:5]": (10**6, lambda x: lambda: x[:, 1:5]),
    "concatenate along axis 1": (10**6, lambda x: partial(ragged.concatenate, [x, x], 1)),
    "x.mT @ x": (10**6, lambda x: partial(ragged.matmul, x[:, None], x[..., None])),
    "embedding_bag": (10**6, _bags),
    "from_segment_ids": (10**6, _group),
    "from lists": (10**5, lambda x: partial(ragged.array, x.tolist())),
    "Builder.append": (10**4, _append_each),
}


def table() -> Iterator[str]:
    titles = [
        "work on items of mean 8",
        "items",
        "time",
        "with ten times as many",
        "ratio",
        "limit",
    ]
    yield "\n" + table_head(titles)
    for name, (items, prepare) in _WORK.items():
        times = []
        for count in (items, 10 * items):
            call = prepare(SHORT._replace(items=count).random())
            call()
            times.append(interleave({OURS: call}, wall_time, 9, 2)[OURS])
        ratio = f"{times[1] / times[0]:.1f}x"
        yield table_row([name, f"{items:,}", *map(duration, times), ratio, f"{_LIMIT}x"])
