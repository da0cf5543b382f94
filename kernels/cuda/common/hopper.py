"""Whether a device runs the kernels for sm_90a, which use wgmma and bulk tensor copies."""

import functools
import os

import cupy

from ragged.kernels.cuda.common.launch import architecture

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
