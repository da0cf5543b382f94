"""The thread count, and the pool that CPU kernels run on.

The workers are plain Python threads, and kernels release the GIL. Unlike OpenMP's or TBB's, such a
pool can be dropped in a forked child and started again on demand.
"""

import operator
import os
import queue
import threading
from collections.abc import Callable

from .cgroups import cpu_quotas

_requested: int | None = None


def set_num_threads(n: int) -> None:
    """Set how many threads one operation on the CPU may use, the calling thread included.

    The setting holds for the whole process and never changes a result, only its speed. A product
    with a shared matrix runs in NumPy's BLAS, and may use as many threads as that is set to.

    Parameters
    ----------
    n : int
        The number of threads, which is at least 1.

    Examples
    --------
    >>> before = ragged.get_num_threads()
    >>> ragged.set_num_threads(1)
    >>> ragged.get_num_threads()
    1
    >>> ragged.set_num_threads(before)
    """
    global _requested
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {n!r}")
    count = operator.index(n)
    if count < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    _requested = count


def get_num_threads() -> int:
    """Return how many threads one operation on the CPU may use.

    Until `set_num_threads` is called this is the environment variable `RAGGED_NUM_THREADS`, or
    else the number of CPUs that this process may run on, within its container's quota.

    Returns
    -------
    int
        The number of threads, the calling thread included.

    Examples
    --------
    >>> ragged.get_num_threads() >= 1
    True
    """
    global _requested
    if _requested is None:
        _requested = _default_count()
    return _requested


def _default_count() -> int:
    text = os.environ.get("RAGGED_NUM_THREADS", "").strip()
    if text:
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"RAGGED_NUM_THREADS must be an integer of at least 1, not {text!r}")
        return int(text)
    if hasattr(os, "sched_getaffinity"):
        return min([len(os.sched_getaffinity(0)), *cpu_quotas()])
    return os.cpu_count() or 1


class _Job:
    """The parts of one call. Any thread may claim the next one, so none waits for a busy pool."""

    def __init__(self, run_part: Callable[[int], int], parts: int, threads: int) -> None:
        self.run_part: Callable[[int], int] | None = run_part
        # Parts that run at once should lie far apart, as neighbours write to the same cache lines.
        gap = -(-parts // threads)
        self.unclaimed = [part for first in range(gap) for part in range(first, parts, gap)][::-1]
        self.outcomes: queue.SimpleQueue[int | Exception] = queue.SimpleQueue()

    def work(self) -> None:
        while True:
            try:
                part = self.unclaimed.pop()
            except IndexError:
                return
            self.outcomes.put(self._attempt(part))

    def _attempt(self, part: int) -> int | Exception:
        run_part = self.run_part
        try:
            return 0 if run_part is None else run_part(part)
        except Exception as error:
            return error

    def close(self) -> None:
        """Drop what is left after an interrupt, and let go of the caller's arrays."""
        self.unclaimed.clear()
        self.run_part = None


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.workers = 0
        self.hiring = threading.Lock()

    def invite(self, job: _Job, helpers: int) -> None:
        with self.hiring:
            while self.workers < helpers:
                try:
                    threading.Thread(target=self._serve, name="ragged", daemon=True).start()
                except RuntimeError:  # At the system's thread limit, or the interpreter's exit.
                    break
                self.workers += 1
        for _ in range(min(helpers, self.workers)):
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self.jobs.get().work()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def run_parts(run_part: Callable[[int], int], parts: int) -> list[int]:
    """Call `run_part` with each of `range(parts)`, on this thread and the pool's.

    Returns the results, in no particular order, once every part has finished.
    """
    threads = get_num_threads()
    job = _Job(run_part, parts, threads)
    try:
        _pool.invite(job, min(threads, parts) - 1)
        job.work()
        outcomes = [job.outcomes.get() for _ in range(parts)]
    finally:
        job.close()
    results = []
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
        results.append(outcome)
    return results
