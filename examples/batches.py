"""Run a model over many batches, keeping every core busy."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

import ragged
from ragged import RaggedArray

Result = TypeVar("Result")


def split(items: RaggedArray, batch_size: int) -> list[RaggedArray]:
    return [items[start : start + batch_size] for start in range(0, len(items), batch_size)]


def map_batches(
    model: Callable[[RaggedArray], Result], batches: Sequence[RaggedArray]
) -> Iterator[Result]:
    """`map(model, batches)`, where on the CPU each thread takes whole batches.

    Splitting each operation instead would leave NumPy's additions on one core.
    """
    threads = ragged.get_num_threads()
    workers = min(threads, len(batches))
    if workers < 2 or batches[0].device != "cpu":
        yield from map(model, batches)
        return
    ragged.set_num_threads(1)
    try:
        with threadpool_limits(threads // workers, "blas"), ThreadPoolExecutor(workers) as pool:
            yield from pool.map(model, batches)
    finally:
        ragged.set_num_threads(threads)
