"""A corpus as ragged partitions on a Dask cluster. docs/guide/scaling-out.md is the guide."""

import itertools
from functools import partial
from typing import Any

import numpy as np

import ragged
from ragged._buffers.inputs import as_int, read_column
from ragged._core.array import RaggedArray
from ragged._core.operands import as_plain, unwrap
from ragged._numpy.creation.from_items import as_axes
from ragged._numpy.manipulation.balancing import rows_of
from ragged.interop._dask import shards
from ragged.interop._dask.cluster import connect
from ragged.interop._dask.collection import Collection, same
from ragged.interop._lists import parquet

__all__ = ["Collection", "from_array", "from_parquet", "from_shards"]


def from_array(x: Any, partitions: int | None = None, *, client: Any = None) -> Collection:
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
    sources = [partial(same, x[start:stop].copy()) for start, stop in spans]
    return Collection(client, sources).persist()


def from_shards(source: Any, *, key: str | None = None, client: Any = None) -> Collection:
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
) -> Collection:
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


def _load(path: str, key: str | None) -> Any:
    found = ragged.load(path, mmap=True)
    if not isinstance(found, dict):
        if key is not None:
            raise KeyError(f"{path} holds one array, and no {key!r}")
        return found
    if key not in found:
        raise KeyError(f"{path} holds {list(found)}; key= must name one of them, not {key!r}")
    return found[key]
