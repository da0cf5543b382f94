"""The partitions of a corpus, and the tasks that compute them.

A partition is a source and the functions to apply to it. All of that runs as one task, so a worker
holds only the partitions that it is working on, and Dask can redo any that it loses.
"""

import itertools
import operator
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, final

import numpy as np

import ragged
from ragged._buffers.devices import device_of
from ragged._buffers.inputs import as_int
from ragged._buffers.memory import read_only
from ragged._core.operands import as_plain, on_device, rewrap, values_of
from ragged.interop._bridge.hand_off import to_numpy
from ragged.interop._dask import shards
from ragged.interop._dask.cluster import distributed
from ragged.interop._dask.reductions import Reductions


@final
class Collection(Reductions):
    """Partitions of one batch, in order. The `from_*` functions make one.

    A method that returns a Collection does not wait. The others run on the cluster, and wait.

    Examples
    --------
    >>> import ragged.interop.dask as rd
    >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
    >>> parts.map_partitions(ragged.cumsum, 1).max(1).compute()
    array([ 3, 12])
    """

    __module__ = "ragged.interop.dask"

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
        """Apply a function to each partition.

        Parameters
        ----------
        function
            It is called as `function(partition, *args, **options)`, and returns a ragged or a dense
            array. It may run more than once, so it gets a read-only view, or else a copy.
        *args, **options
            The same for every partition.

        Returns
        -------
        Collection
            Of the results. It is lazy.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.map_partitions(ragged.clip, 1, max=5).compute().tolist()
        [[1, 2], [1, 4, 5]]
        """
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        if any(isinstance(a, Collection | distributed.Future) for a in (*args, *options.values())):
            raise TypeError("each partition gets the same arguments, so pass their values")
        return self._then(partial(_apply, function, args, options))

    def to_device(self, device: str) -> "Collection":
        """Move each partition to a device of its worker.

        Parameters
        ----------
        device
            "cpu", "cuda" or, say, "cuda:1".

        Returns
        -------
        Collection
            Of the same items. It is lazy.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.to_device("cpu").sum().item()
        15
        """
        return self._then(partial(_to_device, device=device))

    def persist(self) -> "Collection":
        """Start computing the partitions, and keep them on the workers.

        Returns
        -------
        Collection
            Of the same items, which later calls need not compute again.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> squares = parts.map_partitions(ragged.square).persist()
        >>> squares.min().item(), squares.max().item()
        (0, 64)
        """
        return Collection(self._client, self._submit([same] * self.npartitions))

    def compute(self) -> Any:
        """Bring all items into this process.

        Returns
        -------
        RaggedArray or numpy.ndarray
            The partitions, joined along the batch axis, on the CPU.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.compute().tolist()
        [[1, 2], [0, 4, 8]]
        """
        parts = self._gather(to_numpy)
        return ragged.concatenate([part for part in parts if len(part)] or parts[:1])

    def save(self, folder: Any) -> list[str]:
        """Write each partition to a file with `ragged.save`. If one fails, all are removed.

        Parameters
        ----------
        folder
            It is made if it is missing, and must hold no `.safetensors` file yet.

        Returns
        -------
        list of str
            The files' absolute paths, in order.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> paths = parts.save("corpus")
        >>> len(paths), rd.from_shards("corpus").compute().tolist()
        (2, [[1, 2], [0, 4, 8]])
        """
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

    def search(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The best items by MaxSim: `topk(maxsim(queries, documents), k)` over all partitions.

        Parameters
        ----------
        queries : (Lq, D) or (Q, Lq*, D)
            One query, or a batch. The partitions are the documents, (B, L*, D).
        k
            How many to find. There are fewer if there are fewer documents.

        Returns
        -------
        scores, items : (k,) or (Q, k)
            The best scores, highest first, and their items' indices in the whole collection.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> documents = ragged.from_lengths(np.array([[1.0, 0], [0, 2], [3, 0]]), [2, 1])
        >>> rd.from_array(documents, 2).search(np.array([[1.0, 0]]), k=1)
        (array([3.]), array([1]))
        """
        k, queries = as_int(k, "k", 0), to_numpy(queries)
        found = self._gather(partial(_best_in_partition, queries, k))
        scores, places, counts = zip(*found, strict=True)
        firsts = itertools.accumulate(counts, initial=0)
        items = np.concatenate([a + first for a, first in zip(places, firsts, strict=False)], -1)
        best, chosen = ragged.topk(np.concatenate(scores, -1), k)
        return best, np.take_along_axis(items, chosen, -1)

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


def same(x: Any) -> Any:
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


def _best_in_partition(queries: Any, k: int, documents: Any) -> tuple[Any, Any, int]:
    documents = as_plain(documents)
    queries = on_device(queries, device_of(values_of(documents)))
    scores, places = ragged.topk(ragged.maxsim(queries, documents), k)
    return to_numpy(scores), to_numpy(places), len(documents)
