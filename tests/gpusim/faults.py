"""What the simulator raises, and the switches on its checks."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass


class DeviceFault(RuntimeError):
    """Code did something that a real device would refuse, or answer with undefined results."""


@dataclass
class Checks:
    unwritten_reads: bool = True
    # Warp instructions per block before a kernel is taken to be in an endless loop.
    instruction_limit: int = 1 << 29


checks = Checks()


@contextlib.contextmanager
def allow_unwritten_reads() -> Iterator[None]:
    """Lets kernels and copies read memory that nothing has written, such as `cupy.empty`'s."""
    before, checks.unwritten_reads = checks.unwritten_reads, False
    try:
        yield
    finally:
        checks.unwritten_reads = before
