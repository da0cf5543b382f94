"""The GPU benchmark's rows for reductions, padding, sorts, scans and bags."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import ragged
from benchmarks.gpu import array_peers, search_rows, select_rows
from benchmarks.gpu.goals import STREAMING
from benchmarks.gpu.rows import (
    Rows,
    Setup,
    lengths_of,
    ours,
    random_array,
    random_indices,
    random_values,
    size,
)
from benchmarks.harness import OURS, Contender, Entries, with_one_huge_item
from benchmarks.peers import torch_peers as peers
from ragged import RaggedArray


class _Batch(NamedTuple):
    title: str
    items: int
    mean: int
    features: tuple[int, ...] = ()
    dtype: Any = np.float32
    is_lopsided: bool = False

    def lopsided(self) -> "_Batch":
        return self._replace(title=f"{self.title}, half in one item", is_lopsided=True)

    def random(self) -> Any:
        lengths = lengths_of(self.items, self.mean)
        lengths = with_one_huge_item(lengths) if self.is_lopsided else lengths
        return random_array(lengths, self.features, self.dtype)


_SHORT = _Batch("1M items of mean 8", 10**6, 8)
_MANY = _Batch("8M items of mean 8", 2**23, 8)
_WIDE = _Batch("4,096 items of mean 128 x 128", 4096, 128, (128,))
_HALVES = _Batch("4,096 items of mean 128 x 512, bfloat16", 4096, 128, (512,), ml_dtypes.bfloat16)


def _stored(x: RaggedArray) -> int:
    return int(x.nbytes + 8 * len(x))


_REDUCERS: dict[str, dict[str, Callable[[RaggedArray], Contender]]] = {
    "sum": {
        "segment_reduce": peers.segment_reduce_sum,
        "index_add_": array_peers.index_add_sum,
        "scatter_reduce": array_peers.scatter_reduce_sum,
        "JAX": array_peers.jax_sum,
        "nested": peers.nested_sum,
    },
    "softmax": {
        "segment_reduce": peers.segment_reduce_softmax,
        "scatter_reduce": array_peers.scatter_reduce_softmax,
        "JAX": array_peers.jax_softmax,
        "nested": peers.nested_softmax,
    },
}


def _reduction(name: str, batch: _Batch) -> Setup:
    x = batch.random()
    written = len(x) * x.nbytes // len(x.values) if name == "sum" else x.nbytes
    entries: Entries = {OURS: ours(getattr(ragged, name), x, axis=1)}
    entries |= {peer: partial(prepare, x) for peer, prepare in _REDUCERS[name].items()}
    if len(x) * x.max_length >= 50 * len(x.values):  # Nested tensors pad in order to reduce.
        del entries["nested"]
    # Loose, since peers add up serially, and some in bfloat16.
    tolerance = 2e-3 if batch.dtype is np.float32 else 0.2
    return Setup(entries, tolerance, _stored(x) + written, goal=STREAMING)


def reductions() -> Rows:
    for batch in (_SHORT, _MANY, _MANY.lopsided(), _WIDE, _WIDE.lopsided(), _HALVES):
        for name in ("sum", "softmax"):
            yield f"{name}, {batch.title}", partial(_reduction, name, batch)


def _to_padded(batch: _Batch) -> Setup:
    x = batch.random()
    entries: Entries = {OURS: ours(x.to_padded), "nested": partial(peers.nested_to_padded, x)}
    if batch.features:  # A Python loop over a million items would take all the time there is.
        entries["pad_sequence"] = partial(peers.pad_sequence, x)
    return Setup(entries, 0, _stored(x) + x.to_padded().nbytes, goal=STREAMING)


def _from_padded(batch: _Batch) -> Setup:
    x = batch.random()
    padded = x.to_padded()
    entries: Entries = {
        OURS: ours(ragged.from_padded, padded, x.shape[1]),
        "nested": partial(peers.nested_from_padded, x, padded),
        "mask": partial(peers.mask_from_padded, x, padded),
    }
    return Setup(entries, 0, _stored(x) + x.nbytes, goal=STREAMING)


def padding() -> Rows:
    for batch in (_WIDE, _SHORT):
        yield f"to padded, {batch.title}", partial(_to_padded, batch)
        yield f"from padded, {batch.title}", partial(_from_padded, batch)


def _sort(batch: _Batch | None) -> Setup:
    x = batch.random() if batch else random_array(np.array([size(2**24, 50)]), (), np.float32)
    entries: Entries = {OURS: ours(ragged.sort, x), "two torch sorts": partial(peers.sort_twice, x)}
    return Setup(entries, 0, _stored(x) + x.nbytes)


def _cumsum(batch: _Batch) -> Setup:
    x = batch.random()
    return Setup({OURS: ours(x.cumsum, 1)}, 0, _stored(x) + x.nbytes)


def _centred(batch: _Batch) -> Setup:
    x = batch.random()
    means = x.mean(axis=1, keepdims=True)
    entries: Entries = {
        OURS: ours(ragged.subtract, x, means),
        "index_select": partial(peers.subtract_per_item, x, means),
    }
    return Setup(entries, 1e-4, _stored(x) + x.nbytes + means.nbytes)


def _bags() -> Setup:
    table = random_values((size(10**6, 9), 128), np.float32)
    index = random_indices(lengths_of(4096, 128), len(table))
    entries: Entries = {
        OURS: ours(ragged.embedding_bag, table, index, check=False),
        "torch": partial(peers.embedding_bag, table, index, "sum"),
    }
    return Setup(entries, 1e-4, index.size * (8 + table[0].nbytes) + len(index) * table[0].nbytes)


def idioms() -> Rows:
    for batch in (_MANY, _Batch("4,096 items of mean 2,048", 4096, 2048)):
        yield f"sort, {batch.title}", partial(_sort, batch)
    yield "sort, one item of 2**24", partial(_sort, None)
    yield from select_rows.selections()
    for batch in (_MANY, _WIDE):
        yield f"cumsum, {batch.title}", partial(_cumsum, batch)
        yield f"x - means, {batch.title}", partial(_centred, batch)
    yield from search_rows.searches()
    yield "embedding_bag, 4,096 bags of mean 128 from 1M x 128", _bags
