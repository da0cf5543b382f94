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
    "ragged.attention(x, x, x)": 10,
}
_PROGRAM = """
import time
start = time.perf_counter()
import numpy as np, ragged
imported = time.perf_counter()
x = ragged.from_lengths(np.ones((7, 2, 16), np.float32), [3, 4])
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
            (_, cold), *later = (_times(call, cache) for _ in range(6))
        imports, warm = map(statistics.median, zip(*later, strict=True))
        yield table_row([f"`{call}`", *map(duration, (cold, goal, warm, _WARM_GOAL, imports))])
