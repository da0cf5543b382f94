"""`embedding_bag` and its sparse gradient under torch, for a few rows of a large table."""

from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row
from benchmarks.harness import OURS, Contender, Race, lognormal_lengths

_ROWS, _FEATURES, _MEAN = 524_288, 128, 32


def _step(bags: int, is_ours: bool) -> Contender:
    import torch
    from torch.nn import functional

    generator = torch.Generator().manual_seed(0)
    table = torch.rand(_ROWS, _FEATURES, generator=generator).requires_grad_()
    lengths = lognormal_lengths(bags, _MEAN)
    ids = torch.randint(_ROWS, (int(lengths.sum()),), generator=generator)
    starts = torch.from_numpy(np.cumsum(lengths) - lengths)
    grad = torch.randn(bags, _FEATURES, generator=generator)
    batch = ragged.from_lengths(ids, lengths)

    def call() -> Any:
        table.grad = None
        if is_ours:
            out = ragged.embedding_bag(table, batch, "sum", sparse=True)
        else:
            out = functional.embedding_bag(ids, table, starts, mode="sum", sparse=True)
        out.backward(grad)
        return table.grad

    return Contender(call, lambda found: found.coalesce().values().numpy())


def _race(bags: int) -> Race:
    return Race(
        f"`embedding_bag` and its sparse gradient, {bags:,} bags of mean {_MEAN} from 256 MB",
        {OURS: partial(_step, bags, True), "torch": partial(_step, bags, False)},
    )


ROWS = {
    "sparse-bags-few": Row(partial(_race, 64), 1),
    "sparse-bags": Row(partial(_race, 1024), 1),
}
