"""Two ways to time a call on a GPU: the device's work alone, and with the host's."""

import dataclasses
import time
from functools import partial
from typing import Any

import cupy
import numpy as np

from benchmarks.gpu.rows import size
from benchmarks.harness import OURS, Call, interleave

ROUNDS = size(11, 1)


@dataclasses.dataclass(frozen=True)
class JaxCall:
    """JAX runs on a stream of its own, which events on the default stream do not see."""

    call: Call
    next_to_nothing: Call
    """A jitted call on one number. What that takes is JAX's own delay, and not the device's."""

    def __call__(self) -> Any:
        return self.call()


class DeviceClock:
    """Times a call's work on the device, with a cold L2 cache.

    Reading a large buffer first empties the cache, and keeps the device busy while Python issues
    the call. CuPy and PyTorch both use the default stream.
    """

    def __init__(self, floats: int = 2**28) -> None:
        self._large = cupy.ones(size(floats, 4), np.float32)
        self._events = cupy.cuda.Event(), cupy.cuda.Event()

    def __call__(self, call: Call) -> float:
        if isinstance(call, JaxCall):
            return self._of_jax(call)
        start, end = self._events
        for _ in range(6):  # About 2 ms: a host that has just woken can take most of 1.
            self._large.max()
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3

    def _of_jax(self, call: JaxCall) -> float:
        self._large.max()
        delay = min(loop_clock(call.next_to_nothing, 1) for _ in range(3))
        return loop_clock(call, 1) - delay

    def copy_time(self, traffic: int) -> float:
        """The time of a device copy that reads and writes this many bytes in all."""
        source, target = (cupy.ones(traffic // 2, np.uint8) for _ in range(2))
        copy = partial(target.data.copy_from_device_async, source.data, source.nbytes)
        return interleave({OURS: copy}, self, ROUNDS)[OURS]


def loop_clock(call: Call, calls: int) -> float:
    """The wall time of one call in a loop, Python included."""
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    for _ in range(calls - 1):
        call()
    last = call()
    if isinstance(call, JaxCall):
        last.block_until_ready()
    cupy.cuda.runtime.deviceSynchronize()
    return (time.perf_counter() - start) / calls
