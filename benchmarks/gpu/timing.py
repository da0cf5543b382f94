"""The GPU check's worker for benchmarks: it measures whichever row the check names next."""

import contextlib
import gc
import itertools
import math
import sys
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cupy

from benchmarks.gpu import (
    array_rows,
    attention_rows,
    bridge_rows,
    decoding_rows,
    hopper_rows,
    layer_rows,
    matmul_rows,
    option_rows,
    protocol,
    scan_rows,
    steps,
    training_rows,
)
from benchmarks.gpu.clocks import ROUNDS, DeviceClock, loop_clock
from benchmarks.gpu.goals import COPY
from benchmarks.gpu.protocol import Job, Order, Outcome, Ready
from benchmarks.gpu.rows import Setup, size
from benchmarks.harness import (
    OURS,
    Call,
    checked_calls,
    duration,
    interleave,
    listing,
    peers_by_speed,
    table_head,
    table_row,
)
from tests import gpusim

_ROWS_OF_STEPS = {
    steps.HOPPER_RACES: hopper_rows.races,
    steps.BRIDGES: bridge_rows.bridges,
    steps.DECODING: decoding_rows.decoding,
    steps.BACKWARD: attention_rows.backward,
    steps.OPTIONS: option_rows.options,
    steps.LAYERS: layer_rows.layers,
    steps.NEIGHBORHOODS: option_rows.neighborhoods,
    steps.MAXSIM: layer_rows.maxsim,
    steps.ATTENTION: attention_rows.forward,
    steps.REDUCTIONS: array_rows.reductions,
    steps.PADDING: array_rows.padding,
    steps.IDIOMS: lambda: itertools.chain(array_rows.idioms(), scan_rows.scans()),
    steps.MATMUL: matmul_rows.matmul,
    steps.TRAINING: training_rows.training,
}
ROWS: dict[Job, Callable[[], Setup]] = {
    Job(step.title, title): setup
    for step in steps.STEPS
    if step.kind == "timings"
    for title, setup in _ROWS_OF_STEPS[step]()
}
# After the third round of a row's contenders, no other starts once this time has passed.
_SECONDS_ON_THE_DEVICE, _SECONDS_WITH_PYTHON = 0.3, 0.1
_ELEMENTS_AT_ONCE = 2**25
_NOISE = 1.02  # A choice must beat ours by more than this.


def _distance(result: Any, expected: Any) -> float:
    """In parts, since all workers share the GPU's memory."""
    result, expected = (cupy.from_dlpack(a).ravel() for a in (result, expected))
    if result.size != expected.size:
        return math.inf
    error = norm = 0.0
    for at in range(0, result.size, _ELEMENTS_AT_ONCE):
        found, wanted = (a[at : at + _ELEMENTS_AT_ONCE].astype("f") for a in (result, expected))
        error += float(((found - wanted) ** 2).sum())
        norm += float((wanted**2).sum())
    return math.sqrt(error / norm)


def _peers(times: dict[str, float]) -> list[str]:
    """The fastest first. Neither a copy nor another call of ours is a peer."""
    return [n for n in peers_by_speed(times) if n != COPY and not n.startswith("ours ")]


def kernel_cells(setup: Setup, times: dict[str, float], looped: dict[str, float]) -> dict[str, str]:
    """`times` are the device's, with a COPY of the traffic if any. `looped` count Python too."""
    if setup.traffic:
        rate = f"{times[COPY] / times[OURS]:.0%} of a copy at "
        rate += f"{setup.traffic / times[COPY] / 1e12:.2f} TB/s"
    else:
        rate = f"{setup.flops / times[OURS] / 1e12:.0f} TFLOP/s"

    def ratio(among: dict[str, float]) -> str:
        peers = _peers(among)
        return f"{among[peers[0]] / among[OURS]:.2f}x" if peers else ""

    return {
        "ours": duration(times[OURS]),
        "rate": rate,
        "the goal on an H100": setup.goal.verdict(times) if setup.goal else "",
        "fastest peer / ours": ratio(times),
        "the same with Python": ratio(looped),
        "peers": listing(times, (name for name in peers_by_speed(times) if name != COPY)),
    }


def _time_kernels(setup: Setup, calls: dict[str, Call]) -> dict[str, str]:
    clock = DeviceClock()
    times = interleave(calls, clock, ROUNDS, _SECONDS_ON_THE_DEVICE)
    # Python adds well under 0.5 ms to the fastest peer, so a slower one cannot overtake it.
    limit = min((times[name] for name in _peers(times)), default=0) + 5e-4
    near = {
        name: calls[name] for name in (OURS, *_peers(times)) if name == OURS or times[name] < limit
    }
    repeats = {calls[name]: size(10 if times[name] < 1e-3 else 2, 1) for name in near}
    looped = interleave(
        near, lambda call: loop_clock(call, repeats[call]), size(5, 1), _SECONDS_WITH_PYTHON
    )
    copy = {COPY: clock.copy_time(setup.traffic)} if setup.traffic else {}
    return kernel_cells(setup, times | copy, looped)


def _time_bridge(setup: Setup, calls: dict[str, Call]) -> dict[str, str]:
    totals = interleave(calls, partial(loop_clock, calls=1), size(7, 1), _SECONDS_WITH_PYTHON)
    bridged, plain = (
        totals.get(n, math.nan) / bridge_rows.CALLS for n in (OURS, bridge_rows.ON_CUPY)
    )
    return {
        "one call": duration(bridged),
        f"on {bridge_rows.ON_CUPY}": duration(plain),
        "the bridge adds": f"{(bridged - plain) * 1e6:+.0f} µs",
    }


def race_cells(setup: Setup, times: dict[str, float]) -> dict[str, str]:
    fastest = min(times, key=times.__getitem__)
    speeds = (f"{name} {times[OURS] / times[name]:.2f}x" for name in peers_by_speed(times))
    return {
        "ours": duration(times[OURS]),
        "rate": f"{setup.flops / times[OURS] / 1e12:.0f} TFLOP/s",
        "to choose": f"**{fastest}**" if times[OURS] > _NOISE * times[fastest] else "ours",
        "speeds, as multiples of ours": ", ".join(speeds),
    }


def _time_race(setup: Setup, calls: dict[str, Call]) -> dict[str, str]:
    return race_cells(setup, interleave(calls, DeviceClock(), ROUNDS, _SECONDS_ON_THE_DEVICE))


_TIMERS = {steps.BRIDGES.title: _time_bridge, steps.HOPPER_RACES.title: _time_race}


def _is_a_skip(error: Exception) -> bool:
    return isinstance(error, protocol.Unavailable) or protocol.is_missing_package(error)


def _measure(job: Job) -> Outcome:
    setup = ROWS[job]()
    calls, errors = checked_calls(setup.entries, _distance, setup.tolerance)
    skipped = {name: e for name, e in errors.items() if _is_a_skip(e)}
    failed = {name: error for name, error in errors.items() if name not in skipped}
    try:
        cells = _TIMERS.get(job.step, _time_kernels)(setup, calls)
    except Exception as error:  # A peer that failed may be the cause, so both are told.
        cells, failed["the timing"] = {}, error
    if gpusim.installed():
        cells = {"SIMULATED, not timed: the peers that agree": ", ".join([*calls][1:])}
    title = job.name + "".join(f" (**{name} FAILED**)" for name in failed)
    row = table_head(["work", *cells]), table_row([title, *cells.values()])
    if failed:
        tracebacks = (f"{n}:\n{''.join(traceback.format_exception(e))}" for n, e in failed.items())
        return Outcome(job, "failed", "\n".join(tracebacks), row)
    return Outcome(job, "passed", "; ".join(f"{n}: {e}" for n, e in skipped.items()), row)


def _compile(job: Job) -> Outcome:
    """Makes every call once. Some of what that compiles, such as cuDNN's plans, stays only in this
    process. Padded products compile nothing, and take gigabytes."""
    entries = {name: each for name, each in ROWS[job]().entries.items() if name != "padded"}
    checked_calls(entries, _distance, math.inf)
    DeviceClock(2**20)(lambda: None)
    return Outcome(job, "passed")


def _release() -> None:
    """Neither CuPy's pool nor torch's can use what the other keeps."""
    with contextlib.suppress(RuntimeError):  # `protocol.serve` tells of a GPU that is unusable.
        gc.collect()
        gc.freeze()  # Or each row would walk the frameworks' modules again.
        cupy.get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()


def _run(order: Order) -> Outcome:
    try:
        outcome = (_compile if order.only_compiles else _measure)(order.job)
    except Exception as error:
        if _is_a_skip(error):
            outcome = Outcome(order.job, "skipped", str(error))
        else:
            outcome = Outcome(order.job, "failed", traceback.format_exc())
    _release()
    return outcome


def serve(connection: Connection) -> None:
    protocol.serve(connection, Ready(list(ROWS), []), _run)


if __name__ == "__main__":
    serve(protocol.connect())
