"""The limits of each device that the simulator can stand in for."""

import os
from dataclasses import dataclass

KB = 1024

DEVICE_COUNT = 2
DEVICE_MEMORY = 80 << 30
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_PARAMETER_BYTES = 32764
DEFAULT_SHARED = 48 * KB


@dataclass(frozen=True)
class Architecture:
    number: int
    multiprocessors: int
    shared_per_multiprocessor: int
    opt_in_shared: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int


# The multiprocessor counts are those of a T4, A100, RTX 3090, L4, H100, B200 and RTX 5090.
ARCHITECTURES = {
    "75": Architecture(75, 40, 64 * KB, 64 * KB, 1024, 16),
    "80": Architecture(80, 108, 164 * KB, 163 * KB, 2048, 32),
    "86": Architecture(86, 82, 100 * KB, 99 * KB, 1536, 16),
    "89": Architecture(89, 58, 100 * KB, 99 * KB, 1536, 24),
    "90": Architecture(90, 132, 228 * KB, 227 * KB, 2048, 32),
    "100": Architecture(100, 148, 228 * KB, 227 * KB, 2048, 32),
    "120": Architecture(120, 170, 100 * KB, 99 * KB, 1536, 24),
}


def chosen_architecture() -> Architecture:
    name = os.environ.get("GPUSIM_ARCH") or "90"
    if name not in ARCHITECTURES:
        raise ValueError(f"GPUSIM_ARCH is {name!r}; choose from {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[name]
