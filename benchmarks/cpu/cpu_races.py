"""The rows of the CPU benchmark: each one's input, peers and target."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import ragged
from benchmarks.harness import (
    OURS,
    Contender,
    Entries,
    Race,
    Work,
    lognormal_lengths,
    with_one_huge_item,
)
from benchmarks.peers import jax_peers, numba_peers, numpy_peers, polars_peers, torch_peers
from ragged import RaggedArray


class Batch(NamedTuple):
    title: str
    items: int
    mean: int
    features: tuple[int, ...]
    is_lopsided: bool = False

    def lopsided(self) -> "Batch":
        return self._replace(title=f"{self.title}, half of them joined", is_lopsided=True)

    def random(self, seed: int = 0) -> RaggedArray:
        lengths = lognormal_lengths(self.items, self.mean)
        if self.is_lopsided:
            lengths = with_one_huge_item(lengths)
        shape = (int(lengths.sum()), *self.features)
        values = np.random.default_rng(seed).standard_normal(shape, np.float32)
        # A copy by the library is aligned to 64 bytes, as torch's and JAX's own arrays are.
        return ragged.from_lengths(ragged.take(values, np.arange(len(values))), lengths)


SHORT = Batch("1M items of mean 8 scalars", 10**6, 8, ())
_WIDE = Batch("4,096 items of mean 128 x 128", 4096, 128, (128,))
SENTENCES = Batch("64 items of mean 128, 8 heads of 64", 64, 128, (8, 64))
PHRASES = Batch("2,048 items of mean 16, 8 heads of 64", 2048, 16, (8, 64))
PASSAGES = Batch("5,000 documents of mean 80", 5000, 80, (128,))


def ours(function: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Contender]:
    call = partial(function, *arguments, **options)
    return lambda: Contender(call, lambda result: getattr(result, "values", result))


def stored(x: RaggedArray) -> int:
    """The bytes of its values and offsets."""
    return int(x.nbytes + x.offsets.nbytes)


def attention_work(q: RaggedArray, causal: bool, backward: bool = False) -> Work:
    """Two products for each query and key that it sees, and five more for the gradients."""
    lengths = q.lengths.astype(np.float64)
    pairs = float((lengths * (lengths + 1) / 2 if causal else lengths**2).sum())
    read, written, products = (8, 4, 7) if backward else (3, 1, 2)
    return Work(read * q.nbytes, written * q.nbytes, 2 * products * pairs * q.values[0].size)


def _sum(batch: Batch) -> Race:
    x = batch.random()
    entries: Entries = {
        OURS: ours(x.sum, axis=1),
        "JAX": partial(jax_peers.segment_sum, x),
        "Awkward": partial(numpy_peers.awkward_sum, x),
        "segment_reduce": partial(torch_peers.segment_reduce_sum, x),
        "reduceat": partial(numpy_peers.reduceat_sum, x),
    }
    if batch.features:
        entries["embedding_bag"] = partial(torch_peers.embedding_bag_sum, x)
        entries["torch loop"] = partial(torch_peers.loop_sum, x)
        entries |= numba_peers.entry(numba_peers.sum_of_rows, x)
    else:
        entries["Polars"] = partial(polars_peers.of_lists, x, "sum")
        entries |= numba_peers.entry(numba_peers.sum_of_scalars, x)
    return Race(f"sum, {batch.title}", entries, work=Work(stored(x), len(x) * x.values[0].nbytes))


def _softmax(batch: Batch) -> Race:
    x = batch.random()
    entries: Entries = {
        OURS: ours(ragged.softmax, x, axis=1),
        "JAX": partial(jax_peers.segment_softmax, x),
        "Awkward": partial(numpy_peers.awkward_softmax, x),
        "segment_reduce": partial(torch_peers.segment_reduce_softmax, x),
        "reduceat": partial(numpy_peers.reduceat_softmax, x),
    }
    if batch.features:
        entries["torch loop"] = partial(torch_peers.loop_softmax, x)
        entries |= numba_peers.entry(numba_peers.softmax_of_rows, x)
    else:
        entries |= polars_peers.entries(x, lambda c: (e := (c - c.max()).exp()) / e.sum())
        entries |= numba_peers.entry(numba_peers.softmax_of_scalars, x)
    return Race(f"softmax, {batch.title}", entries, work=Work(stored(x), x.nbytes))


def _to_padded(batch: Batch) -> Race:
    x = batch.random()
    entries: Entries = {
        OURS: ours(x.to_padded),
        "NumPy loop": partial(numpy_peers.loop_to_padded, x),
        "pad_sequence": partial(torch_peers.pad_sequence, x),
        "nested": partial(torch_peers.nested_to_padded, x),
    }
    # No ceiling applies: most of the result is zeros, which the system writes.
    return Race(f"to padded, {batch.title}", entries, 0)


def _from_padded(batch: Batch) -> Race:
    x = batch.random()
    padded = x.to_padded()
    entries: Entries = {
        OURS: ours(ragged.from_padded, padded, x.shape[1]),
        "NumPy loop": partial(numpy_peers.loop_from_padded, x, padded),
        "nested": partial(torch_peers.nested_from_padded, x, padded),
        "torch mask": partial(torch_peers.mask_from_padded, x, padded),
    }
    return Race(f"from padded, {batch.title}", entries, 0, Work(stored(x), x.nbytes))


def _attention(batch: Batch, causal: bool) -> Race:
    q, k, v = map(batch.random, range(3))
    entries: Entries = {
        OURS: ours(ragged.attention, q, k, v, causal=causal),
        "SDPA per item": partial(torch_peers.sdpa_loop, q, k, v, causal),
        "SDPA per length": partial(torch_peers.sdpa_by_length, q, k, v, causal),
        "padded SDPA": partial(torch_peers.sdpa_padded, q, k, v, causal),
        "NumPy loop": partial(numpy_peers.loop_attention, q, k, v, causal),
    }
    title = f"{'causal ' * causal}attention, {batch.title}"
    return Race(title, entries, work=attention_work(q, causal))


def _maxsim(batch: Batch) -> Race:
    documents = batch.random()
    query = np.random.default_rng(1).standard_normal((32, *batch.features), np.float32)
    entries: Entries = {
        OURS: ours(ragged.maxsim, query, documents),
        "reduceat of rows": partial(numpy_peers.reduceat_maxsim, query, documents, True),
        "reduceat of columns": partial(numpy_peers.reduceat_maxsim, query, documents, False),
        "JAX": partial(jax_peers.maxsim, query, documents),
        "maxsim-cpu": partial(numpy_peers.maxsim_cpu, query, documents),
    }
    work = Work(stored(documents), flops=2 * len(query) * documents.size)
    return Race(f"MaxSim, 32 x 128 against {batch.title}", entries, work=work)


class Row(NamedTuple):
    race: Callable[[], Race]
    target: float
    """The least that the fastest peer's time over ours should be, on one AVX-512 core."""


ROWS = {
    "sum-short": Row(partial(_sum, SHORT), 4.5),
    "softmax-short": Row(partial(_softmax, SHORT), 5),
    "sum-wide": Row(partial(_sum, _WIDE), 1.05),
    "softmax-wide": Row(partial(_softmax, _WIDE), 3),
    "to-padded": Row(partial(_to_padded, _WIDE), 1),
    "from-padded": Row(partial(_from_padded, _WIDE), 1),
    "attention": Row(partial(_attention, SENTENCES, causal=False), 2),
    "attention-causal": Row(partial(_attention, SENTENCES, causal=True), 3.2),
    "attention-short": Row(partial(_attention, PHRASES, causal=False), 4),
    "maxsim": Row(partial(_maxsim, PASSAGES), 3.8),
}
