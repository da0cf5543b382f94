"""Refuse a result that cannot fit, before anything is allocated or filled."""

import functools
import math
import os
import sys
from collections.abc import Sequence

from ragged._dtypes import DType


def require_room(what: str, sizes: Sequence[int], dtype: DType, device: str) -> None:
    needed = math.prod(sizes) * dtype.itemsize
    if needed > 2**30 and needed > (total := _capacity(device)):
        raise MemoryError(
            f"{what} of shape {tuple(sizes)} cannot fit in memory: it takes "
            f"{needed / 2**30:,.1f} GiB, and {device} has {total / 2**30:,.1f}"
        )


@functools.cache
def _capacity(device: str) -> int:
    if device != "cpu":
        return int(sys.modules["cupy"].cuda.Device(int(device.removeprefix("cuda:"))).mem_info[1])
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return sys.maxsize  # The allocation will fail by itself.
