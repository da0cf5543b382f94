"""How long a new process waits for its first result, with and without compiled kernels on disk."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.harness import duration, table_head, table_row

_WARM_GOAL = 1.5
# The call, and the goal for it when nothing is compiled yet. Both goals are in seconds.
_CALLS = {
    "x.sum(axis=1)": 3,
    "x.var(axis=1)": 3,
    "ragged.softmax(x, axis=1)": 5,
    "ragged.linear_scan(series, series)": 5,
    "series[series > 0]": 5,
    "ragged.sort(series, axis=1)": 5,
    "ragged.median(series, axis=1)": 5,
    "ragged.unique(series, axis=1)": 5,
    "np.tanh(series.astype(np.float16))": 5,
    "ragged.embedding_bag(x.values[:, 0], x.positions())": 5,
    "gradient(lambda x: x[:, :, 0].mT @ x[:, :, 1])": 5,
    "gradient(lambda x: ragged.maxsim(x[:, :, 0], x[:, :, 1]))": 5,
    "gradient(ragged.nn.layer_norm)": 5,
    "ragged.attention(x, x, x)": 10,
    "ragged.attention(x[:, -1:], x, x)": 10,
    "ragged.attention(x, x, x, mask=mask)": 10,
    "gradient(lambda x: ragged.attention(x, x, x))": 10,
    "gradient(lambda x: ragged.attention(x, x, x, mask=mask))": 10,
    "gradient(lambda x: ragged.neighborhood_attention(x, x, x, 3))": 10,
}
# Items of several sizes, since each may need a kernel of its own. Making them compiles nothing.
_PROGRAM = """
import time
start = time.perf_counter()
import numpy as np, ragged
imported = time.perf_counter()
x = ragged.from_lengths(np.ones((103, 2, 16), np.float32), [3, 100])
series = ragged.from_lengths(np.sin(np.arange(301_003, dtype=np.float32)), [3, 1000, 300_000])
mask = x.with_values(np.arange(103) % 3 > 0)[:, None, None]
gradient = lambda f: ragged.grad(lambda x: f(x).sum())(x)
{call}
print(imported - start, time.perf_counter() - start)
"""


def _times(call: str, cache: str) -> list[float]:
    """Until the import is done, and until the result is."""
    command = [sys.executable, "-c", _PROGRAM.format(call=call)]
    output = subprocess.check_output(command, env={**os.environ, "NUMBA_CACHE_DIR": cache})
    return list(map(float, output.split()))


def table() -> Iterator[str]:
    titles = ["first call, imports included", "cold", "goal", "warm", "goal", "imports alone"]
    yield "\n" + table_head(titles)
    for call, goal in _CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            (_, cold), *later = (_times(call, cache) for _ in range(4))
        imports, warm = map(statistics.median, zip(*later, strict=True))
        yield table_row([f"`{call}`", *map(duration, (cold, goal, warm, _WARM_GOAL, imports))])
