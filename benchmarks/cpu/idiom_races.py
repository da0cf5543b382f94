"""The CPU benchmark's rows for sorting, selecting, grouped products, bags and building."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import SHORT, Batch, Row, ours, stored
from benchmarks.harness import OURS, Call, Contender, Entries, Race, Work
from benchmarks.peers import numba_peers, numpy_peers, polars_peers, torch_peers
from ragged import RaggedArray

_MATRICES = Batch("64 items of mean 128 x 64", 64, 128, (64,))
_BAGS = Batch("4,096 bags of mean 128 from 100,000 x 128", 4096, 128, ())


def _of_lists(title: str, x: RaggedArray, make: Callable[[Any, Any], Call], peers: Entries) -> Race:
    """`make` takes ragged or Awkward and an array of it, and gives the call to time."""

    def in_awkward() -> Contender:
        import awkward

        call = make(awkward, numpy_peers.as_awkward(x))
        return Contender(call, lambda result: awkward.to_numpy(awkward.flatten(result)))

    call = make(ragged, x)
    entries = {OURS: ours(call), "Awkward": in_awkward, **peers}
    return Race(f"{title}, {SHORT.title}", entries, 0, Work(stored(x), call().nbytes))


def _sort() -> Race:
    x = SHORT.random()
    peers = numba_peers.entry(numba_peers.sort, x)
    peers["Polars"] = partial(polars_peers.of_lists, x, "sort")
    return _of_lists("sort", x, lambda library, a: partial(library.sort, a, 1), peers)


def _mask() -> Race:
    """Polars takes no mask of lists, so its time includes the comparison."""
    x = SHORT.random()
    peers = numba_peers.entry(numba_peers.masked, x, x.values > 0)
    peers["Polars"] = partial(polars_peers.by_element, x, lambda c: c.filter(c > 0))
    return _of_lists("x[mask]", x, lambda _, a: partial(a.__getitem__, a > 0), peers)


def _slice(stop: int | None) -> Race:
    x = SHORT.random()
    peers = numba_peers.entry(numba_peers.sliced, x, 1, stop or x.max_length)
    peers["Polars"] = partial(polars_peers.of_lists, x, "slice", 1, stop and stop - 1)
    return _of_lists(f"x[:, 1:{stop or ''}]", x, lambda _, a: lambda: a[:, 1:stop], peers)


def _product(form: str) -> Race:
    x, y = _MATRICES.random(0), _MATRICES.random(1)
    each = np.random.default_rng(2).standard_normal((len(x), 64, 64), np.float32)
    forms: dict[str, Callable[[], tuple[Any, Any]]] = {
        "x @ w": lambda: (x, each),
        "x.mT @ y": lambda: (x.mT, y),
        "x @ y.mT": lambda: (x, y.mT),
        "scores @ y": lambda: (x @ x.mT, y),
    }
    a, b = forms[form]()
    entries: Entries = {
        OURS: ours(ragged.matmul, a, b),
        "torch loop": partial(torch_peers.loop_matmul, a, b),
    }
    flops = sum(2 * left.size * right.shape[1] for left, right in zip(a, b, strict=True))
    work = Work(a.nbytes + b.nbytes, (a @ b).nbytes, flops)
    return Race(f"grouped {form}, {_MATRICES.title}", entries, work=work)


def _bags(mode: str) -> Race:
    rng, lengths = np.random.default_rng(0), _BAGS.random()
    table = ragged.take(rng.standard_normal((10**5, 128), np.float32), np.arange(10**5))
    index = lengths.with_values(rng.integers(len(table), size=lengths.size))
    entries: Entries = {
        OURS: ours(ragged.embedding_bag, table, index, mode),
        "torch": partial(torch_peers.embedding_bag, table, index, mode),
    }
    work = Work(stored(index) + index.size * table[0].nbytes, len(index) * table[0].nbytes)
    return Race(f"embedding_bag {mode}, {_BAGS.title}", entries, work=work)


def _from_lists(kind: type) -> Race:
    x: RaggedArray = SHORT.random() * 1000
    lists = x.astype(kind).tolist()

    def peer() -> Contender:
        import pyarrow

        return Contender(partial(pyarrow.array, lists), lambda result: result.flatten().to_numpy())

    entries: Entries = {OURS: ours(ragged.array, lists), "pyarrow.array": peer}
    return Race(f"from lists of {kind.__name__}s, {SHORT.title}", entries, 0)


ROWS = {
    "sort": Row(_sort, 2),
    "mask": Row(_mask, 2),
    "slice": Row(partial(_slice, 5), 2),
    "slice-tail": Row(partial(_slice, None), 2),
    "matmul": Row(partial(_product, "x @ w"), 1.5),
    "matmul-gram": Row(partial(_product, "x.mT @ y"), 1.5),
    "matmul-scores": Row(partial(_product, "x @ y.mT"), 1.5),
    "matmul-values": Row(partial(_product, "scores @ y"), 1.5),
    "bag-sum": Row(partial(_bags, "sum"), 1),
    "bag-mean": Row(partial(_bags, "mean"), 1),
    "bag-max": Row(partial(_bags, "max"), 1),
    "lists-float": Row(partial(_from_lists, float), 1),
    "lists-int": Row(partial(_from_lists, int), 1),
}
