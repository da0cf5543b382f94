"""A corpus as ragged partitions on a Dask cluster. docs/guide/scaling-out.md is the guide.

A partition is a source and the functions to apply to it. All of that runs as one task, so a worker
holds only the partitions that it is working on, and Dask can redo any that it loses.
"""

import itertools
import operator
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ragged
from ragged._buffers.devices import device_of
from ragged._buffers.inputs import as_int, read_column
from ragged._buffers.memory import read_only
from ragged._core.array import RaggedArray
from ragged._core.operands import as_plain, on_device, rewrap, unwrap, values_of
from ragged._core.shape import normalize_axes
from ragged._numpy.creation.from_items import as_axes
from ragged._numpy.manipulation.balancing import rows_of
from ragged.interop._bridge.hand_off import to_numpy
from ragged.interop._dask import partial_reductions, shards
from ragged.interop._dask.cluster import connect, distributed
from ragged.interop._lists import parquet

__all__ = ["Collection", "from_array", "from_parquet", "from_shards"]


def from_array(x: Any, partitions: int | None = None, *, client: Any = None) -> "Collection":
    """Runs of the items of `x` with about as many rows each; by default one for each thread."""
    x = read_column(x, "x")
    if isinstance(x, np.ndarray) and x.dtype == object:
        x = ragged.array(x, device="cpu")
    x = unwrap(as_plain(x), "x", None if hasattr(x, "shape") else "cpu")[0]
    count = None if partitions is None else as_int(partitions, "partitions", 1)
    ends = rows_of(x).cumsum() if isinstance(x, RaggedArray) else range(1, len(x) + 1)
    offsets = np.append(0, ends)
    client = connect(client)
    count = min(count or max(sum(client.nthreads().values()), 1), max(len(x), 1))
    middles, cuts = (offsets[:-1] + offsets[1:]) / 2, [0]
    for part in range(1, count):  # Cut at the nearest end of an item, leaving no part empty.
        nearest = int(middles.searchsorted(offsets[-1] / count * part))
        cuts.append(min(max(nearest, cuts[-1] + 1), len(x) - count + part))
    spans = itertools.pairwise([*cuts, len(x)])
    sources = [partial(_same, x[start:stop].copy()) for start, stop in spans]
    return Collection(client, sources).persist()


def from_shards(source: Any, *, key: str | None = None, client: Any = None) -> "Collection":
    """A partition for each file of `ragged.save`: in a folder, matching a pattern, or in a list.

    `key` names the array, if the files hold dicts. Workers map them, so all must see these paths.
    """
    paths = shards.find_files(source, ".safetensors")
    _load(paths[0], key)
    return Collection(connect(client), [partial(_load, path, key) for path in paths])


def from_parquet(
    source: Any, column: str, *, fill: Any = None, ragged_axes: Any = None, client: Any = None
) -> "Collection":
    """A partition for each row group of a list column, or of a struct's field, as in "s.v".

    `fill` and `ragged_axes` are as in `from_arrow`.
    """
    paths = shards.find_files(source, ".parquet")
    chosen = parquet.Column(column, fill, as_axes(ragged_axes))
    places = [(path, groups) for path in paths for groups in parquet.row_groups(path, chosen)]
    chosen = parquet.with_features(paths, chosen)
    return Collection(connect(client), [partial(parquet.read, *at, chosen) for at in places])


def _reduction(op: str) -> Callable[..., Any]:
    def method(self: "Collection", axis: Any = None, **options: Any) -> Any:
        if axis is not None and 0 not in np.atleast_1d(axis):
            return self._then(partial(_reduce_items, op, axis=axis, **options))
        if op in ("argmin", "argmax"):
            raise ValueError(f"{op} works within items, so it needs an axis other than 0")
        if unknown := options.keys() - ({"ddof"} if op in ("var", "std") else set()):
            raise TypeError(f"{op} over all partitions takes no {min(unknown)}")
        summaries = self._gather(partial(partial_reductions.summarize, op, axis))
        return partial_reductions.combine(op, [*itertools.chain(*summaries)], **options)

    method.__name__, method.__qualname__ = op, f"Collection.{op}"
    method.__doc__ = f"`ragged.{op}`: a Collection, or NumPy's result if the batch is reduced too."
    return method


class Collection:
    """Partitions of one batch, in order. This module's functions make one.

    A method that returns a Collection is lazy. The others run on the cluster, and wait.
    """

    def __init__(self, _client: Any, _sources: Sequence[Any], _steps: tuple[Any, ...] = ()) -> None:
        self._client, self._sources, self._steps = _client, _sources, _steps

    @property
    def client(self) -> Any:
        """The `distributed.Client` that runs the work."""
        return self._client

    @property
    def npartitions(self) -> int:
        """The number of partitions."""
        return len(self._sources)

    def map_partitions(
        self, function: Callable[..., Any], /, *args: Any, **options: Any
    ) -> "Collection":
        """`function(partition, *args, **options)`, which gives a ragged or a dense array.

        It may run more than once, so it gets a read-only view, or else a copy, of the partition.
        """
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        if any(isinstance(a, Collection | distributed.Future) for a in (*args, *options.values())):
            raise TypeError("each partition gets the same arguments, so pass their values")
        return self._then(partial(_apply, function, args, options))

    def to_device(self, device: str) -> "Collection":
        """Each partition on a device of its worker, such as "cuda"."""
        return self._then(partial(_to_device, device=device))

    def persist(self) -> "Collection":
        """Start computing the partitions, and keep them on the workers."""
        return Collection(self._client, self._submit([_same] * self.npartitions))

    def compute(self) -> Any:
        """All items as one array, in this process and on the CPU."""
        parts = self._gather(to_numpy)
        return ragged.concatenate([part for part in parts if len(part)] or parts[:1])

    def save(self, folder: Any) -> list[str]:
        """Write each partition with `ragged.save`, to a folder with no shards. Gives the paths."""
        paths = shards.new_shards(folder, self.npartitions)
        futures = self._submit([partial(ragged.save, path) for path in paths])
        with self._client.as_current():
            distributed.wait(futures)  # So that none is still writing if another has failed.
        try:
            self._client.gather(futures)
        except Exception:
            for path in paths:
                Path(path).unlink(missing_ok=True)
            raise
        return paths

    def search(self, queries: Any, k: int) -> tuple[Any, Any]:
        """`topk(maxsim(queries, documents), k)` over all partitions: scores and items' indices."""
        k, queries = as_int(k, "k", 0), to_numpy(queries)
        found = self._gather(partial(_best_in_partition, queries, k))
        scores, places, counts = zip(*found, strict=True)
        firsts = itertools.accumulate(counts, initial=0)
        items = np.concatenate([a + first for a, first in zip(places, firsts, strict=False)], -1)
        best, chosen = ragged.topk(np.concatenate(scores, -1), k)
        return best, np.take_along_axis(items, chosen, -1)

    sum, prod, mean, var, std = map(_reduction, ["sum", "prod", "mean", "var", "std"])
    min, max, argmin, argmax = map(_reduction, ["min", "max", "argmin", "argmax"])
    any, all, count_nonzero, logsumexp = map(
        _reduction, ["any", "all", "count_nonzero", "logsumexp"]
    )

    def _then(self, step: Callable[[Any], Any]) -> "Collection":
        return Collection(self._client, self._sources, (*self._steps, step))

    def _submit(self, endings: Sequence[Callable[[Any], Any]]) -> list[Any]:
        """A future of each partition, after a last step of its own."""
        run, tasks = uuid.uuid4().hex, []
        for source, ending in zip(self._sources, endings, strict=True):
            is_held = isinstance(source, distributed.Future)
            steps = (*self._steps, ending) if is_held else (operator.call, *self._steps, ending)
            tasks.append(partial(_run, steps))  # Dask would search a bare tuple for its own keys.
        keys = [("ragged-" + run, number) for number in range(self.npartitions)]
        return list(self._client.map(operator.call, tasks, self._sources, key=keys, pure=False))

    def _gather(self, ending: Callable[[Any], Any]) -> list[Any]:
        return list(self._client.gather(self._submit([ending] * self.npartitions)))

    def __repr__(self) -> str:
        return f"<ragged Collection of {self.npartitions} partitions>"


def _run(steps: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _same(x: Any) -> Any:
    return x


def _apply(function: Callable[..., Any], args: Any, options: Any, x: Any) -> Any:
    result = function(_protected(x), *args, **options)
    if not getattr(result, "ndim", 0):
        raise TypeError(f"a partition must be an array with a batch axis, not {result!r:.80}")
    return result


def _protected(x: Any) -> Any:
    """A write must not reach a partition that a worker keeps. Only NumPy can forbid one."""
    if isinstance(values := values_of(x), np.ndarray):
        return rewrap(x, read_only(values.view()))
    return x.clone() if hasattr(x, "clone") else x.copy()


def _to_device(x: Any, device: str) -> Any:
    return on_device(as_plain(x), device)


def _reduce_items(op: str, x: Any, axis: Any, **options: Any) -> Any:
    if 0 in normalize_axes(axis, x.ndim):
        raise ValueError(f"axis {axis} is the batch; write it as 0")
    return getattr(ragged, op)(x, axis, **options)


def _best_in_partition(queries: Any, k: int, documents: Any) -> tuple[Any, Any, int]:
    documents = as_plain(documents)
    queries = on_device(queries, device_of(values_of(documents)))
    scores, places = ragged.topk(ragged.maxsim(queries, documents), k)
    return to_numpy(scores), to_numpy(places), len(documents)


def _load(path: str, key: str | None) -> Any:
    found = ragged.load(path, mmap=True)
    if not isinstance(found, dict):
        if key is not None:
            raise KeyError(f"{path} holds one array, and no {key!r}")
        return found
    if key not in found:
        raise KeyError(f"{path} holds {list(found)}; key= must name one of them, not {key!r}")
    return found[key]
