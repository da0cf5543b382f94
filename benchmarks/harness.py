"""What the CPU and GPU benchmarks share: inputs, checked contenders, and interleaved timing."""

import dataclasses
import statistics
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Call: TypeAlias = Callable[[], Any]
OURS = "ragged"


def lognormal_lengths(items: int, mean: float, seed: int = 0) -> Any:
    sigma = 0.8
    drawn = np.random.default_rng(seed).lognormal(np.log(mean) - sigma**2 / 2, sigma, items)
    return np.maximum(drawn.round(), 1).astype(np.int64)


def with_one_huge_item(lengths: Any) -> Any:
    """Half of the items, and one that holds as many rows as they do."""
    half = lengths[: len(lengths) // 2]
    return np.insert(half, len(half) // 2, half.sum())


def _unchanged(result: Any) -> Any:
    return result


@dataclasses.dataclass
class Contender:
    """`call` is timed. `comparable` is not: it brings the result into the layout of ours."""

    call: Call
    comparable: Callable[[Any], Any] = _unchanged


Entries: TypeAlias = dict[str, Callable[[], Contender]]


class Work(NamedTuple):
    """What any way of doing a job must do: bytes of its inputs and results, and operations."""

    read: float
    written: float = 0
    flops: float = 0


@dataclasses.dataclass
class Race:
    """One row of a table. Each entry prepares a contender, outside the timed region."""

    title: str
    entries: Entries
    tolerance: float = 1e-4
    work: Work | None = None
    """None where the interpreter is the limit, and not the hardware."""
    rounds: int | None = None
    """Given where a turn takes minutes, and so varies little."""

    def prepare(self, distance: Callable[[Any, Any], float]) -> tuple[dict[str, Call], list[str]]:
        """The warmed-up calls that agree with ours, and a note on each peer that is left out."""
        calls, errors = checked_calls(self.entries, distance, self.tolerance)
        notes = []
        for name, error in errors.items():
            if not isinstance(error, ImportError | RuntimeError | MemoryError):
                error.add_note(f"In the row: {self.title}")
                raise error
            cause = str(error).partition("\n")[0][:120]
            notes.append(f"{self.title}: skipped {name} ({type(error).__name__}: {cause})")
        return calls, notes


def checked_calls(
    entries: Entries, distance: Callable[[Any, Any], float], tolerance: float
) -> tuple[dict[str, Call], dict[str, Exception]]:
    """The warmed-up calls that agree with ours, and what went wrong with each other peer."""
    ours = entries[OURS]()
    expected = ours.comparable(ours.call())

    def checked(name: str) -> Call:
        peer = entries[name]()
        if not (size := distance(peer.comparable(peer.call()), expected)) <= tolerance:
            raise AssertionError(f"{name} differs from ours by {size:.2g}")
        return peer.call

    calls, errors = {OURS: ours.call}, {}
    for name in (name for name in entries if name != OURS):
        try:
            calls[name] = checked(name)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They may hold gigabytes.
            errors[name] = error
    return calls, errors


def wall_time(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def settled_time(call: Call) -> float:
    """The wall time, once the previous contender's idle threads have stopped spinning."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.015)
        if time.process_time() - used < 0.002:
            break
    return wall_time(call)


def interleave(
    calls: dict[str, Call],
    clock: Callable[[Call], float],
    rounds: int,
    seconds: float = np.inf,
    drops_slow_peers: bool = True,
) -> dict[str, float]:
    """Each call's median time. All take turns, so that drift in the machine touches them alike.

    After the third round, no other starts once `seconds` have passed.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    deadline = time.monotonic() + seconds
    for turn in range(rounds):
        if turn >= 3 and time.monotonic() > deadline:
            break
        for name, call in calls.items():
            may_drop = drops_slow_peers and name != OURS
            if not (may_drop and _far_behind(times[name], _fastest_peer_so_far(times))):
                times[name].append(clock(call))
    return {name: statistics.median(taken) for name, taken in times.items()}


def _far_behind(taken: list[float], fastest: float) -> bool:
    """Three turns are enough to show it, or a single one that takes over a second."""
    best = min(taken, default=0.0)
    return best > 3 * fastest and (len(taken) >= 3 or best > 1)


def _fastest_peer_so_far(times: dict[str, list[float]]) -> float:
    return min((t for name, taken in times.items() if name != OURS for t in taken), default=np.inf)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def table_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def table_head(titles: Sequence[str]) -> str:
    return table_row(titles) + "\n" + "|---" * len(titles) + "|"


def peers_by_speed(times: dict[str, float]) -> list[str]:
    return sorted((name for name in times if name != OURS), key=times.__getitem__)


def listing(times: dict[str, float], names: Iterable[str]) -> str:
    return ", ".join(f"{name} {duration(times[name])}" for name in names)
