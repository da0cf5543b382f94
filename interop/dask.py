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
from ragged._numpy.math.reducing import Axes, ddof_of
from ragged.interop._bridge.hand_off import to_numpy
from ragged.interop._dask import partial_reductions, shards
from ragged.interop._dask.cluster import connect, distributed
from ragged.interop._lists import parquet

__all__ = ["Collection", "from_array", "from_parquet", "from_shards"]


def from_array(x: Any, partitions: int | None = None, *, client: Any = None) -> "Collection":
    """Split an array into partitions of consecutive items, with about as many rows each.

    Parameters
    ----------
    x
        A ragged or dense array, or a column. It is copied to the workers.
    partitions
        How many; by default one for each of the cluster's threads. At most one for each item.
    client
        A `distributed.Client`. By default the current one, or else that of a new LocalCluster.

    Returns
    -------
    Collection
        Of the items of `x`, kept on the workers.

    Examples
    --------
    >>> import ragged.interop.dask as rd
    >>> rd.from_array(ragged.arange([4, 1, 3]), 2)
    <ragged Collection of 2 partitions>
    """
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
    """A partition for each file that `ragged.save` wrote.

    Workers map the files, so all must see them at the same paths.

    Parameters
    ----------
    source
        A folder of `.safetensors` files, a glob pattern, or a list of paths.
    key
        The name of the array, if the files hold dicts.
    client
        A `distributed.Client`. By default the current one, or else that of a new LocalCluster.

    Returns
    -------
    Collection
        Of the items of all the files, in order. It is lazy.

    Examples
    --------
    >>> import ragged.interop.dask as rd
    >>> ragged.save("a.safetensors", ragged.array([[1, 2], [3]]))
    >>> ragged.save("b.safetensors", ragged.array([[4]]))
    >>> rd.from_shards("*.safetensors").compute().tolist()
    [[1, 2], [3], [4]]
    """
    paths = shards.find_files(source, ".safetensors")
    _load(paths[0], key)
    return Collection(connect(client), [partial(_load, path, key) for path in paths])


def from_parquet(
    source: Any, column: str, *, fill: Any = None, ragged_axes: Any = None, client: Any = None
) -> "Collection":
    """A partition for each row group of a list column in Parquet files.

    Parameters
    ----------
    source
        A folder of `.parquet` files, a glob pattern, or a list of paths.
    column
        Its name. "s.v" names the field `v` of the struct `s`.
    fill, ragged_axes
        As in `from_arrow`.
    client
        A `distributed.Client`. By default the current one, or else that of a new LocalCluster.

    Returns
    -------
    Collection
        With an item for each row. It is lazy.

    Examples
    --------
    >>> import ragged.interop.dask as rd
    >>> import pyarrow as pa, pyarrow.parquet as pq
    >>> pq.write_table(pa.table({"ids": [[1, 2], [3]]}), "corpus.parquet")
    >>> rd.from_parquet("corpus.parquet", "ids").compute().tolist()
    [[1, 2], [3]]
    """
    paths = shards.find_files(source, ".parquet")
    chosen = parquet.Column(column, fill, as_axes(ragged_axes))
    places = [(path, groups) for path in paths for groups in parquet.row_groups(path, chosen)]
    chosen = parquet.with_features(paths, chosen)
    return Collection(connect(client), [partial(parquet.read, *at, chosen) for at in places])


class Collection:
    """Partitions of one batch, in order. This module's functions make one.

    A method that returns a Collection does not wait. The others run on the cluster, and wait.

    Examples
    --------
    >>> import ragged.interop.dask as rd
    >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
    >>> parts.map_partitions(ragged.cumsum, 1).max(1).compute()
    array([ 3, 12])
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
        return Collection(self._client, self._submit([_same] * self.npartitions))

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

    def sum(
        self, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False,
        empty: Any = None, out: Any = None, initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The sum along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        dtype, keepdims, empty, out, initial, where
            As in `ragged.sum`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.sum(1).compute(), parts.sum().item()
        (array([ 3, 12]), 15)
        """
        return self._reduce(
            "sum", axis, keepdims, empty, out, dtype=dtype, initial=initial, where=where
        )

    def prod(
        self, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False,
        empty: Any = None, out: Any = None, initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The product along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        dtype, keepdims, empty, out, initial, where
            As in `ragged.prod`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.prod(1).compute(), parts.prod().item()
        (array([2, 0]), 0)
        """
        return self._reduce(
            "prod", axis, keepdims, empty, out, dtype=dtype, initial=initial, where=where
        )

    def mean(
        self, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False,
        empty: Any = None, out: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The mean along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        dtype, keepdims, empty, out, where
            As in `ragged.mean`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.mean(1).compute(), parts.mean().item()
        (array([1.5, 4. ]), 3.0)
        """
        return self._reduce("mean", axis, keepdims, empty, out, dtype=dtype, where=where)

    def var(
        self, axis: Axes = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
        empty: Any = None, out: Any = None, where: Any = True, mean: Any = None,
        correction: float | None = None,
    ) -> Any:  # fmt: skip
        """The variance along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        ddof, correction
            The divisor is the count less this.
        dtype, keepdims, empty, out, where, mean
            As in `ragged.var`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.var(1).compute().round(2), parts.var().round(2).item()
        (array([ 0.25, 10.67]), 8.0)
        """
        return self._reduce(
            "var",
            axis,
            keepdims,
            empty,
            out,
            dtype=dtype,
            ddof=ddof_of(ddof, correction),
            where=where,
            mean=mean,
        )

    def std(
        self, axis: Axes = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
        empty: Any = None, out: Any = None, where: Any = True, mean: Any = None,
        correction: float | None = None,
    ) -> Any:  # fmt: skip
        """The standard deviation along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        ddof, correction
            The divisor is the count less this.
        dtype, keepdims, empty, out, where, mean
            As in `ragged.std`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.std(1).compute().round(2), parts.std().round(2).item()
        (array([0.5 , 3.27]), 2.83)
        """
        return self._reduce(
            "std",
            axis,
            keepdims,
            empty,
            out,
            dtype=dtype,
            ddof=ddof_of(ddof, correction),
            where=where,
            mean=mean,
        )

    def min(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
        initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The least element along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out, initial, where
            As in `ragged.min`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.min(1).compute(), parts.min().item()
        (array([1, 0]), 0)
        """
        return self._reduce("min", axis, keepdims, empty, out, initial=initial, where=where)

    def max(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
        initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The greatest element along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out, initial, where
            As in `ragged.max`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.max(1).compute(), parts.max().item()
        (array([2, 8]), 8)
        """
        return self._reduce("max", axis, keepdims, empty, out, initial=initial, where=where)

    def argmin(
        self, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
    ) -> "Collection":
        """Where the first least element lies within each item.

        Parameters
        ----------
        axis
            One axis within the items, so neither None nor 0.
        keepdims, empty, out
            As in `ragged.argmin`, for each partition.

        Returns
        -------
        Collection
            Of each item's positions. It is lazy.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.argmin(1).compute()
        array([0, 0])
        """
        return self._reduce("argmin", axis, keepdims, empty, out)  # type: ignore[no-any-return]

    def argmax(
        self, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
    ) -> "Collection":
        """Where the first greatest element lies within each item.

        Parameters
        ----------
        axis
            One axis within the items, so neither None nor 0.
        keepdims, empty, out
            As in `ragged.argmax`, for each partition.

        Returns
        -------
        Collection
            Of each item's positions. It is lazy.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.argmax(1).compute()
        array([1, 2])
        """
        return self._reduce("argmax", axis, keepdims, empty, out)  # type: ignore[no-any-return]

    def any(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
        where: Any = True,
    ) -> Any:  # fmt: skip
        """Whether any element along `axis` is nonzero.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out, where
            As in `ragged.any`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.any(1).compute(), parts.any().item()
        (array([ True,  True]), True)
        """
        return self._reduce("any", axis, keepdims, empty, out, where=where)

    def all(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
        where: Any = True,
    ) -> Any:  # fmt: skip
        """Whether every element along `axis` is nonzero.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out, where
            As in `ragged.all`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.all(1).compute(), parts.all().item()
        (array([ True, False]), False)
        """
        return self._reduce("all", axis, keepdims, empty, out, where=where)

    def count_nonzero(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
    ) -> Any:
        """How many elements along `axis` are nonzero.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out
            As in `ragged.count_nonzero`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.count_nonzero(1).compute(), parts.count_nonzero().item()
        (array([2, 2]), 4)
        """
        return self._reduce("count_nonzero", axis, keepdims, empty, out)

    def logsumexp(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
    ) -> Any:
        """`log(sum(exp(x)))` along `axis`, without overflow.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out
            As in `ragged.logsumexp`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.logsumexp(1).compute().round(2), parts.logsumexp().round(2).item()
        (array([2.31, 8.02]), 8.02)
        """
        return self._reduce("logsumexp", axis, keepdims, empty, out)

    def _reduce(self, op: str, axis: Any, keepdims: bool, empty: Any, out: Any, **more: Any) -> Any:
        if any(getattr(more.get(name), "ndim", 0) for name in ("where", "mean")):
            raise TypeError(
                f"an array for {op}'s where or mean would not fit each partition; make it in "
                f"map_partitions, as in lambda x: x.{op}(1, where=x > 0)"
            )
        if axis is not None and 0 not in np.atleast_1d(axis):
            options = {"keepdims": keepdims, "empty": empty, "out": out, **more}
            return self._then(partial(_reduce_items, op, axis=axis, **options))
        if op in ("argmin", "argmax"):
            raise ValueError(f"{op} works within items, so it needs an axis other than 0")
        if keepdims or any(a is not None for a in (more.get("dtype"), empty, out)):
            raise TypeError(f"{op} over all partitions takes no dtype, keepdims, empty or out")
        if more.get("where", True) is not True or more.get("mean", more.get("initial")) is not None:
            raise TypeError(f"{op} over all partitions takes no where, initial or mean")
        summaries = self._gather(partial(partial_reductions.summarize, op, axis))
        return partial_reductions.combine(op, [*itertools.chain(*summaries)], more.get("ddof", 0))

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
