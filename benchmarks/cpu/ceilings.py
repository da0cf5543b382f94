"""What this machine can do at best: read memory, copy it, and multiply-add in registers."""

from functools import partial
from typing import NamedTuple

import numpy as np

import ragged
from benchmarks.harness import Call, Work, wall_time
from ragged.kernels.cpu.common.codegen import Memory, Operand, Pointer, Variable, repeat
from ragged.kernels.cpu.common.compiler import Kernel
from ragged.kernels.cpu.common.staging import staged
from ragged.kernels.cpu.common.target import LANES
from ragged.kernels.cpu.common.vectors import CACHE_LINE, fma, load, prefetch_soon, splat, store
from ragged.kernels.host_memory import allocate
from ragged.kernels.threads import run_parts

_FLOATS = Memory("float32", "float32")
_BYTES = 1 << 29  # Far more than a cache holds.
_CHAINS = 12  # Independent sums: they hide the latency, and fit in any target's registers.
_STEPS = 1 << 22
_STREAMS = (1, 2, 4, 8)  # Places read at once. Which is quickest depends on the prefetchers.
_LINE = CACHE_LINE // 4
_AHEAD = 64 * _LINE  # Of the first stream.
_TRIES = 7


class Ceilings(NamedTuple):
    read: float
    """Bytes a second."""
    copy: float
    """Bytes a second, each of them both read and written."""
    flops: float

    def share(self, work: Work | None, seconds: float) -> str:
        """The least time that the tightest ceiling allows, over the time taken."""
        if work is None:
            return ""
        memory = work.written / self.copy + max(work.read - work.written, 0) / self.read
        if (arithmetic := work.flops / self.flops) > memory:
            return f"{arithmetic / seconds:.0%} of FMA"
        return f"{memory / seconds:.0%} of {'copy' if 2 * work.written > work.read else 'read'}"

    def __str__(self) -> str:
        return (
            f"read {self.read / 1e9:.1f} GB/s, copy {self.copy / 1e9:.1f} GB/s, "
            f"FMA {self.flops / 1e9:.0f} GFLOP/s"
        )


def measure() -> Ceilings:
    """On all of ragged's threads. Each is the best of several tries, and of several ways."""
    threads = ragged.get_num_threads()
    source, target = (allocate((threads, _BYTES // 4 // threads), np.dtype("f4")) for _ in range(2))
    source[...] = target[...] = 1
    size = source.shape[1] // (max(_STREAMS) * _LINE) * max(_STREAMS) * _LINE

    def rate(kernel: Kernel, streams: int) -> float:
        run = kernel.variant(_FLOATS, _FLOATS)
        stride = size // streams - _LINE  # Streams a power of two apart would share cache sets.
        call = partial(run_parts, lambda n: run(source[n], target[n], streams, stride), threads)
        return int(4 * threads * streams * stride) / _least_time(call)

    def copy_by_numpy(part: int) -> int:
        np.copyto(target[part], source[part])
        return 0

    copies = [rate(_copy, streams) for streams in _STREAMS]
    copies.append(source.nbytes / _least_time(partial(run_parts, copy_by_numpy, threads)))
    flops = threads * 2 * LANES * _CHAINS * _STEPS / _least_time(multiply_adds(threads))
    return Ceilings(max(rate(_read, streams) for streams in _STREAMS), max(copies), flops)


def multiply_adds(parts: int) -> Call:
    """Equal parts of work that touches no memory."""
    run = _multiply_add.variant(_FLOATS)
    numbers = np.ones((parts, (_CHAINS + 1) * LANES), np.float32)
    return partial(run_parts, lambda part: run(numbers[part], _STEPS), parts)


def _least_time(call: Call) -> float:
    return min(wall_time(call) for _ in range(_TRIES))


@Kernel
def _read(source: Pointer, out: Pointer, streams: int, stride: int) -> int:
    total = splat(0, source, _LINE)
    for place in range(0, stride, _LINE):
        line = load(source + place, _LINE)
        for stream in range(1, streams):
            line += load(source + (stream * stride + place), _LINE)
        prefetch_soon(source + (place + _AHEAD), 1)
        total += line
    store(out, total)
    return 0


@Kernel
def _copy(source: Pointer, target: Pointer, streams: int, stride: int) -> int:
    for place in range(0, stride, _LINE):
        for stream in range(streams):
            at = stream * stride + place
            store(target + at, load(source + at, _LINE))
    return 0


@staged
def _run_chains(numbers: Pointer, steps: Operand) -> None:
    """Everything comes from memory, so that the compiler can fold none of it."""
    factor = load(numbers + _CHAINS * LANES)
    chains = [Variable(load(numbers + chain * LANES)) for chain in range(_CHAINS)]
    with repeat(steps):
        for chain in chains:
            chain.set(fma(chain.get(), factor, factor))
    for place, chain in enumerate(chains):
        store(numbers + place * LANES, chain.get())


@Kernel
def _multiply_add(numbers: Pointer, steps: int) -> int:
    _run_chains(numbers, steps)
    return 0
