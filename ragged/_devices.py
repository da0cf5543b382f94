"""Where arrays live: device names, the default device, and the library behind each array."""

import contextlib
import functools
import importlib
import os
import re
import sys
from typing import Any, cast

import numpy as np

from ragged.kernels.interface import Array, Kernels

_default: str | None = None


def default_device() -> str:
    """The device that Python lists go to: `RAGGED_DEVICE`, else the GPU if CuPy finds one."""
    global _default
    if _default is None:
        named = os.environ.get("RAGGED_DEVICE")
        if named:
            _default = parse_device(named, "RAGGED_DEVICE")
        else:
            _default = "cpu" if _why_no_gpu() else parse_device("cuda")
    return _default


def set_default_device(device: str) -> None:
    """Send Python lists to `device` from now on: "cpu", "cuda" or, say, "cuda:1"."""
    global _default
    _default = parse_device(device)


def parse_device(device: object, name: str = "device") -> str:
    """The full name of a device that exists: "cpu" or "cuda:N"."""
    match = re.fullmatch(r"cpu|cuda(?::([0-9]+))?", str(device).strip().lower())
    if match is None:
        raise ValueError(f"{name} must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if match[0] == "cpu":
        return "cpu"
    if reason := _why_no_gpu():
        raise RuntimeError(f"{name} is {device!r}, but {reason}")
    runtime = sys.modules["cupy"].cuda.runtime
    index = runtime.getDevice() if match[1] is None else int(match[1])
    if index >= runtime.getDeviceCount():
        raise ValueError(f"{name} is {device!r}, but CuPy finds {runtime.getDeviceCount()} GPU(s)")
    return f"cuda:{index}"


def _why_no_gpu() -> str | None:
    try:
        import cupy

        return None if cupy.cuda.runtime.getDeviceCount() else "CuPy finds no GPU"
    except ImportError as error:
        return f"CuPy cannot be imported ({error}); install the cuda12 or cuda13 extra"
    except RuntimeError as error:
        return f"CuPy finds no GPU ({error})"


def is_cupy(a: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(a, cupy.ndarray)


def is_dense(a: object) -> bool:
    return isinstance(a, np.ndarray) or is_cupy(a)


def device_of(a: Array) -> str:
    return "cpu" if isinstance(a, (np.ndarray, np.generic)) else f"cuda:{a.device.id}"


def common_device(**arrays: Array | None) -> str:
    """The one device that all the named arrays are on."""
    devices = {name: device_of(a) for name, a in arrays.items() if a is not None}
    (first_name, first), *others = devices.items()
    for name, device in others:
        if device != first:
            raise ValueError(
                f"{first_name} is on {first} but {name} is on {device}; move one of them first"
            )
    return first


def entered(a: Array) -> contextlib.AbstractContextManager[object]:
    """Make the device of `a` current: CuPy allocates and launches there, wherever operands are."""
    if isinstance(a, np.ndarray):
        return contextlib.nullcontext()
    # A CuPy Device remembers what it replaced, so threads must not share one.
    return cast("contextlib.AbstractContextManager[object]", type(a.device)(a.device.id))


def move(a: Array, device: str) -> Array:
    """`a` on a device given by its full name; `a` itself if it is there already."""
    if device_of(a) == device:
        return a
    if device == "cpu":
        with entered(a):
            return a.get()
    import cupy

    with cupy.cuda.Device(int(device.removeprefix("cuda:"))):
        return cupy.asarray(a) if isinstance(a, np.ndarray) else a.copy()


_namespaces: dict[type, Any] = {}


def namespace(a: Array) -> Any:
    """The array library of `a`."""
    if type(a) not in _namespaces:
        import array_api_compat

        _namespaces[type(a)] = array_api_compat.array_namespace(a)
    return _namespaces[type(a)]


def kernels_for(a: Array) -> Kernels:
    return _kernels("cpu" if isinstance(a, np.ndarray) else "cuda")


@functools.cache
def _kernels(folder: str) -> Kernels:
    # Imported on first use, because Numba and CuPy are slow to load.
    return cast(Kernels, importlib.import_module(f"ragged.kernels.{folder}"))
