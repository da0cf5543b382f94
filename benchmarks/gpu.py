"""The CUDA kernels beside PyTorch and a device copy: `python -m benchmarks.gpu`."""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np

from benchmarks import gpu_races
from benchmarks.gpu_goals import COPY
from benchmarks.harness import (
    OURS,
    Call,
    duration,
    interleave,
    listing,
    peers_by_speed,
    table_head,
    table_row,
)

_ROUNDS = 15


class DeviceClock:
    """Times a call's work on the device, with a cold L2 cache.

    Reading a large buffer first empties the cache, and keeps the device busy while Python issues
    the call. CuPy and PyTorch both use the default stream.
    """

    def __init__(self) -> None:
        self._large = cupy.ones(2**28, np.float32)
        self._events = cupy.cuda.Event(), cupy.cuda.Event()

    def __call__(self, call: Call) -> float:
        start, end = self._events
        for _ in range(8):  # About 2 ms: a host that has just woken can take most of 1.
            self._large.max()
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3

    def copy_time(self, traffic: int) -> float:
        """The time of a device copy that reads and writes this many bytes in all."""
        source, target = (cupy.ones(traffic // 2, np.uint8) for _ in range(2))
        copy = partial(target.data.copy_from_device_async, source.data, source.nbytes)
        return interleave({OURS: copy}, self, _ROUNDS)[OURS]


def loop_clock(call: Call) -> float:
    """The wall time of one call in a loop, Python included."""
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    for _ in range(10):
        call()
    cupy.cuda.runtime.deviceSynchronize()
    return (time.perf_counter() - start) / 10


def _distance(result: Any, expected: Any) -> float:
    result, expected = (cupy.from_dlpack(a).astype(np.float32).ravel() for a in (result, expected))
    return math.sqrt(((result - expected) ** 2).sum() / (expected**2).sum())


def report() -> Iterator[str]:
    """The lines of the Markdown tables, as they are measured."""
    clock, notes = DeviceClock(), []

    def run(row: gpu_races.Row, against_copy: bool) -> str:
        calls, skipped = row.race.prepare(_distance)
        notes.extend(skipped)
        times = interleave(calls, clock, _ROUNDS)
        if against_copy:
            rivals = {**times, COPY: clock.copy_time(row.work)}
            rate = f"{rivals[COPY] / times[OURS]:.0%}"
        else:
            rivals, rate = times, f"{row.work / times[OURS] / 1e12:.0f}"
        verdict = row.goal.verdict(rivals) if row.goal else ""
        cells = [row.race.title, duration(times[OURS]), rate, verdict]
        if not (order := peers_by_speed(times)):
            return table_row([*cells, "", "", "no peer"])
        slowest_worth_a_loop = 10 * max(times[order[0]], 1e-4)
        near = {name: call for name, call in calls.items() if times[name] < slowest_worth_a_loop}
        if times[order[0]] > 0.02:  # Python plays no part at this size.
            in_loop = times
        else:
            in_loop = interleave({OURS: calls[OURS], **near}, loop_clock, 5)
        ratios = [f"{t[peers_by_speed(t)[0]] / t[OURS]:.2f}x" for t in (times, in_loop)]
        return table_row([*cells, *ratios, listing(times, order)])

    columns = ["the goal on an H100", "fastest peer / ours", "the same with Python", "peers"]
    yield f"A device copy moves {2**31 / clock.copy_time(2**31) / 1e12:.2f} TB/s.\n"
    yield table_head(["work", "ours", "of copy speed", *columns])
    for races in (
        gpu_races.segment_races,
        gpu_races.padding_races,
        gpu_races.layer_races,
        gpu_races.idiom_races,
        gpu_races.maxsim_races,
    ):
        for row in races():
            yield run(row, against_copy=True)
    for title, races in (
        ("attention", gpu_races.attention_races),
        ("attention, forward and backward", gpu_races.attention_backward_races),
        ("matmul", gpu_races.product_races),
        ("attention within a window", gpu_races.window_races),
    ):
        yield "\n" + table_head([title, "ours", "TFLOP/s", *columns])
        for row in races():
            yield run(row, against_copy=False)
    yield ""
    yield from (f"- {note}" for note in notes)


if __name__ == "__main__":
    for line in report():
        print(line, flush=True)
