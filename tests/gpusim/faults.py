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
    # Unless it is 0, only so many blocks run at either end of a grid's x axis.
    end_blocks: int = 0


checks = Checks()


@contextlib.contextmanager
def allow_unwritten_reads() -> Iterator[None]:
    """Lets kernels and copies read memory that nothing has written, such as `cupy.empty`'s."""
    before, checks.unwritten_reads = checks.unwritten_reads, False
    try:
        yield
    finally:
        checks.unwritten_reads = before


@contextlib.contextmanager
def only_the_ends(blocks: int) -> Iterator[None]:
    """Runs only the first and last `blocks` of each grid, so that arrays may have any size.

    What the other blocks would have written reads as zeros.
    """
    before, checks.end_blocks = checks.end_blocks, blocks
    try:
        with allow_unwritten_reads():
            yield
    finally:
        checks.end_blocks = before
