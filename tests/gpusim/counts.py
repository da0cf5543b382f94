"""What the device was asked to do while `measure` was active."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields

import numpy as np
from numpy.typing import NDArray


@dataclass(kw_only=True)
class Work:
    instructions: int = 0
    mma: int = 0
    wgmma: int = 0
    global_bytes: int = 0
    bulk_bytes: int = 0
    global_accesses: Counter[int] = field(default_factory=Counter)
    shared_wavefronts: int = 0
    ideal_wavefronts: int = 0


@dataclass(kw_only=True)
class KernelCounts(Work):
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    # One entry per block, x varying fastest.
    block_instructions: NDArray[np.int64] = field(repr=False)


@dataclass(kw_only=True)
class Counts(Work):
    waits: int = 0
    uploads: int = 0
    kernels: list[KernelCounts] = field(default_factory=list)
    # The device and the handle of each stream that was given work. The legacy stream's is 0.
    streams: set[tuple[int, int]] = field(default_factory=set)
    _just_downloaded: bool = field(default=False, repr=False, compare=False)

    @property
    def launches(self) -> int:
        return len(self.kernels)


_active: dict[int, Counts] = {}


@contextlib.contextmanager
def measure() -> Iterator[Counts]:
    """Counts the device work done inside the block. Blocks may nest."""
    counts = Counts()
    _active[id(counts)] = counts
    try:
        yield counts
    finally:
        del _active[id(counts)]


def measuring() -> bool:
    return bool(_active)


def record(**amounts: object) -> None:
    for counts in _active.values():
        counts._just_downloaded = False
        for name, amount in amounts.items():
            setattr(counts, name, getattr(counts, name) + amount)


def record_stream(device: int, handle: int) -> None:
    for counts in _active.values():
        counts.streams.add((device, handle))


def record_download() -> None:
    record(waits=1)
    for counts in _active.values():
        counts._just_downloaded = True


def record_stream_wait() -> None:
    """The synchronisation that completes a copy to the host is part of that copy's wait."""
    for counts in _active.values():
        counts.waits += not counts._just_downloaded
        counts._just_downloaded = False


def record_launch(kernel: KernelCounts) -> None:
    record(kernels=[kernel], **{part.name: getattr(kernel, part.name) for part in fields(Work)})
