"""The rows of the CPU benchmark whose items are unusually thin, or few and long."""

from functools import partial

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row, ours
from benchmarks.harness import OURS, Contender, Entries, Race, Work
from benchmarks.peers import torch_peers

_ROWS_PER_EXPERT = 8
_ITEMS, _LENGTH = 4, 10**6


def _experts(experts: int, side: int, by_columns: bool) -> Race:
    """A mixture of experts at decoding. `nn.Linear` stores its matrix by columns."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((experts * _ROWS_PER_EXPERT, side), np.float32)
    x = ragged.from_lengths(values, [_ROWS_PER_EXPERT] * experts)
    # A copy by the library is aligned to 64 bytes, as the peer's own copies are.
    w = ragged.take(rng.standard_normal((experts, side, side), np.float32), np.arange(experts))
    w = w.mT if by_columns else w
    entries: Entries = {
        OURS: ours(ragged.matmul, x, w),
        "torch loop": partial(torch_peers.loop_matmul, x, w),
    }
    title = f"x @ w{'.mT' * by_columns}, {experts} items of 8 rows, each by {side:,} x {side:,}"
    return Race(title, entries, work=Work(x.nbytes + w.nbytes, x.nbytes, 2 * x.size * side))


def _long_sort(has_two_values: bool) -> Race:
    keys = np.random.default_rng(0).standard_normal((_ITEMS, _LENGTH), np.float32)
    keys = (keys > 0).astype(np.int32) if has_two_values else keys
    entries: Entries = {
        OURS: ours(ragged.sort, ragged.from_dense(keys), axis=1),
        "np.sort": lambda: Contender(lambda: [np.sort(item) for item in keys], np.concatenate),
    }
    title = f"sort, {_ITEMS} items of 1M{' zeros and ones' * has_two_values}"
    return Race(title, entries, 0, Work(keys.nbytes, keys.nbytes))


ROWS = {
    **{
        f"experts-{side}{'-mT' * by_columns}": Row(partial(_experts, count, side, by_columns), 1.2)
        for count, side in [(256, 64), (128, 256), (16, 1024)]
        for by_columns in (False, True)
    },
    "sort-long": Row(partial(_long_sort, False), 1),
    "sort-two-values": Row(partial(_long_sort, True), 0.9),
}
