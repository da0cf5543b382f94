"""A search of a corpus beyond the workers' memory, and the time to open a mapped file."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ragged
from benchmarks.harness import duration, interleave, table_head, table_row, wall_time

_MEMORY_LIMIT, _SHARDS, _FEATURES, _MEAN_LENGTH = 2**29, 128, 128, 80
_CORPUS_BYTES = 4 * 2 * _MEMORY_LIMIT


def _write_corpus(folder: Path) -> None:
    rng, rows = np.random.default_rng(0), _CORPUS_BYTES // _SHARDS // (2 * _FEATURES)
    pool = rng.standard_normal((4 * rows, _FEATURES), np.float32).astype(np.float16)
    for shard in range(_SHARDS):
        lengths = rng.multinomial(rows, rng.dirichlet(np.full(rows // _MEAN_LENGTH, 2.0)))
        values = ragged.take(pool, rng.integers(len(pool), size=rows))
        ragged.save(folder / f"{shard}.safetensors", ragged.from_lengths(values, lengths))


def _peak_memory() -> int:
    """Not `getrusage`, whose figure a new process inherits from its parent."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def _search(folder: Path) -> Iterator[str]:
    from distributed import Client

    from ragged.interop.dask import from_shards

    _write_corpus(folder)
    queries = np.random.default_rng(1).standard_normal((4, 32, _FEATURES), np.float32)
    options: dict[str, Any] = {
        "threads_per_worker": 1, "memory_limit": _MEMORY_LIMIT, "set_as_default": False,
        "dashboard_address": "127.0.0.1:0", "env": {"RAGGED_NUM_THREADS": "1"},
    }  # fmt: skip
    with Client(n_workers=1, **options) as one, Client(n_workers=2, **options) as two:
        clients = {"1": one, "2": two}
        calls = {
            count: partial(from_shards(folder, client=client).search, queries, 10)
            for count, client in clients.items()
        }
        np.testing.assert_array_equal(calls["1"](), calls["2"]())
        times = interleave(dict(calls), wall_time, 3, 60)
        work = (
            f"top 10 of {_CORPUS_BYTES >> 30} GB for 4 queries: workers of {_MEMORY_LIMIT >> 20} MB"
        )
        yield "\n" + table_head([work, "time", "speed-up", "target", "a worker's peak"])
        for count, client in clients.items():
            peak = f"{max(client.run(_peak_memory).values()) >> 20} MB"
            gain = [f"{times['1'] / times[count]:.2f}x", "1.6x"] if count == "2" else ["", ""]
            yield table_row([count, duration(times[count]), *gain, peak])


def _opening(folder: Path) -> Iterator[str]:
    yield "\n" + table_head(["load(mmap=True): items", "MB of values", "time"])
    for items, features in ((10**5, 1), (10**5, 1000), (10**6, 1), (10**7, 1)):
        values = np.broadcast_to(np.float32(1), (2 * items, features))
        ragged.save(path := folder / "opened", ragged.from_lengths(values, np.full(items, 2)))
        seconds = interleave({"": partial(ragged.load, path, mmap=True)}, wall_time, 15, 2)[""]
        yield table_row([f"{items:,}", f"{values.nbytes / 1e6:.1f}", duration(seconds)])


def tables() -> Iterator[str]:
    """They need Linux, two cores, and 5 GB in the temporary folder."""
    for table in (_opening, _search):
        with tempfile.TemporaryDirectory() as folder:
            yield from table(Path(folder))
