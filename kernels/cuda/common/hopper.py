"""Whether a device runs the kernels for sm_90a, which use wgmma and bulk tensor copies."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterable

import cupy

from ragged.kernels.cuda.common.launch import Defines, Kernel, architecture

WARPGROUP, WARPGROUP_ROWS = 128, 64
SHARED_BYTES = 227 * 1024  # The most that one block may have.
_ON_BY_DEFAULT = "0"


@functools.cache
def is_switched_on() -> bool:
    text = os.environ.get("RAGGED_HOPPER", "").strip() or _ON_BY_DEFAULT
    if text not in ("0", "1"):
        raise ValueError(f"RAGGED_HOPPER must be 0 or 1, not {text!r}")
    return text == "1"


def uses_hopper(device: int) -> bool:
    return architecture(device) == 90 and is_switched_on()


@functools.cache
def multiprocessors(device: int) -> int:
    """A persistent kernel has one block on each."""
    runtime = cupy.cuda.runtime
    return int(runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, device))


def load_together(device: int, variants: Iterable[tuple[Kernel, Defines, int]]) -> None:
    """Compiles those that are new, each in a thread. The last number is their shared memory.

    A backward pass on Hopper has up to six kernels, and NVRTC takes a second or two for each.
    """

    def load(kernel: Kernel, defines: Defines, shared: int) -> None:
        with contextlib.suppress(Exception):  # Its launch tries again, and raises in the caller.
            cupy.cuda.runtime.setDevice(device)
            kernel.load(defines, device, shared)

    new = [each for each in variants if (each[1], device) not in each[0].loaded]
    threads = [threading.Thread(target=load, args=each) for each in new]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
