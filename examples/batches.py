"""Run a model over many batches, keeping every core busy."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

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
        with _blas().limit(limits=threads // workers), ThreadPoolExecutor(workers) as pool:
            yield from pool.map(model, batches)
    finally:
        ragged.set_num_threads(threads)


@functools.cache
def _blas() -> Any:
    """Finding the libraries takes milliseconds, which is too long for every training step."""
    return ThreadpoolController().select(user_api="blas")
