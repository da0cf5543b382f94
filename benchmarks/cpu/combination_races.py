"""The CPU benchmark's rows for all pairs and triples of the particles in each event."""

from functools import partial

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row, stored
from benchmarks.harness import OURS, Contender, Entries, Race, Work
from benchmarks.peers import numba_peers, numpy_peers


def _combinations(name: str, n: int) -> Race:
    rng = np.random.default_rng(0)
    lengths = rng.poisson(4, 10**6)
    x = ragged.from_lengths(rng.standard_normal(lengths.sum(), np.float32), lengths)
    call = partial(ragged.combinations, x, n)

    def peer() -> Contender:
        import awkward

        events = numpy_peers.as_awkward(x)
        return Contender(
            lambda: awkward.to_packed(awkward.combinations(events, n)),  # Alone it only indexes.
            lambda result: np.stack([awkward.flatten(a).to_numpy() for a in awkward.unzip(result)]),
        )

    entries: Entries = {
        OURS: lambda: Contender(call, lambda members: np.stack([a.values for a in members])),
        "Awkward": peer,
        **numba_peers.entry(numba_peers.combinations, x, n),
    }
    work = Work(stored(x), sum(a.nbytes for a in call()))
    return Race(f"{name}, 1M events of mean 4 scalars", entries, 0, work)


ROWS = {
    "pairs": Row(partial(_combinations, "pairs", 2), 1.5),
    "triples": Row(partial(_combinations, "triples", 3), 1.5),
}
