"""Where arrays live: device names, the default device, and the library behind each array."""

import contextlib
import functools
import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ragged._buffers.streams import copy_to_gpu
from ragged._buffers.tracer import Tracer, untraced
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array, HostKernels, Kernels

_default: str | None = None  # A plain "cuda" follows CuPy's current device.
_ALREADY_CURRENT = contextlib.nullcontext()


def default_device() -> str:
    """The device that Python lists go to.

    It is the one given to `set_default_device`, else the one that `RAGGED_DEVICE` names, else the
    GPU if there is a usable one.

    Returns
    -------
    str
        "cpu" or "cuda:N".

    Examples
    --------
    >>> ragged.default_device()
    'cpu'
    """
    global _default
    if _default is None:
        named = os.environ.get("RAGGED_DEVICE") or ("cuda" if _has_usable_gpu() else "cpu")
        _default = _existing_device(named, "RAGGED_DEVICE")
    return _in_full(_default)


def set_default_device(device: Any) -> None:
    """Choose the device that Python lists go to. Arrays stay where they are.

    Parameters
    ----------
    device : "cpu", "cuda" or "cuda:N"
        A plain "cuda" is CuPy's current device at the time of each use.

    Examples
    --------
    >>> ragged.set_default_device("cpu")
    >>> ragged.array([[1, 2], [3]]).device
    'cpu'
    """
    global _default
    _default = _existing_device(device, "device")


def parse_device(device: object) -> str:
    """The full name of a device that exists: "cpu" or "cuda:N"."""
    return _in_full(_existing_device(device, "device"))


def _in_full(device: str) -> str:
    return f"cuda:{sys.modules['cupy'].cuda.runtime.getDevice()}" if device == "cuda" else device


def _existing_device(device: Any, name: str) -> str:
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(device, cupy.cuda.Device):
        device = f"cuda:{device.id}"
    match = re.fullmatch(r"cpu|cuda(?::([0-9]+))?", str(device).strip().lower())
    if match is None:
        raise ValueError(f"{name} must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if match[0] != "cpu" and (reason := _why_no_gpu()):
        raise RuntimeError(f"{name} is {device!r}, but {reason}")
    if match[1] is None:
        return match[0]
    count = sys.modules["cupy"].cuda.runtime.getDeviceCount()
    if int(match[1]) >= count:
        raise ValueError(f"{name} is {device!r}, but CuPy finds {count} GPU(s)")
    return f"cuda:{int(match[1])}"


def _why_no_gpu() -> str | None:
    try:
        import cupy

        return None if cupy.cuda.runtime.getDeviceCount() else "CuPy finds no GPU"
    except ImportError as error:
        return f"CuPy cannot be imported ({error}); install the cuda12 or cuda13 extra"
    except RuntimeError as error:
        return f"CuPy finds no GPU ({error})"


def gpu_count() -> int:
    return 0 if _why_no_gpu() else int(sys.modules["cupy"].cuda.runtime.getDeviceCount())


def _has_usable_gpu() -> bool:
    try:
        _check_architecture(load_cupy().cuda.runtime.getDevice())
    except RuntimeError:
        return False
    return not _why_no_gpu()


@functools.cache
def _check_architecture(index: int) -> None:
    """At a GPU's first upload, since on an old one CuPy's own kernels may fail before ours."""
    importlib.import_module("ragged.kernels.cuda.common.launch").architecture(index)


def load_cupy() -> Any:
    """For the first array on a GPU, which may be a framework's in a process without CuPy."""
    if sys.modules.get("cupy") is None and (reason := _why_no_gpu()):
        raise RuntimeError(f"an array is on a GPU, but {reason}")
    return sys.modules["cupy"]


def is_cupy(a: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(a._value if type(a) is Tracer else a, cupy.ndarray)


def is_dense(a: object) -> bool:
    return isinstance(a, (np.ndarray, Tracer)) or is_cupy(a)


def device_of(a: Array) -> str:
    if type(a) is Tracer:
        a = a._value
    return "cpu" if isinstance(a, np.ndarray) else f"cuda:{a.data.device_id}"


def require_same_device(a: Array, a_name: str, b: Array, b_name: str) -> None:
    if device_of(a) != device_of(b):
        raise ValueError(
            f"{a_name} is on {device_of(a)} but {b_name} is on {device_of(b)}; "
            "move one of them first"
        )


def require_host_or_same_device(a: Array, a_name: str, index: Array, name: str) -> None:
    """Indices and masks may be on the host, wherever `a` is, but not on another device."""
    if is_cupy(index):
        require_same_device(a, a_name, index, name)


def device_guard(a: Array) -> contextlib.AbstractContextManager[object]:
    """Make the device of `a` current: CuPy allocates and launches there, wherever operands are."""
    if type(a) is Tracer:
        a = a._value
    if isinstance(a, (np.ndarray, np.generic)):  # A reduction may leave a scalar.
        return _ALREADY_CURRENT
    cuda = sys.modules["cupy"].cuda
    if a.data.device_id == cuda.runtime.getDevice():
        return _ALREADY_CURRENT
    # A CuPy Device remembers what it replaced, so threads must not share one.
    device: contextlib.AbstractContextManager[object] = cuda.Device(a.data.device_id)
    return device


def move(a: Array, device: str, non_blocking: bool = False) -> Array:
    """`a` on a device given by its full name; `a` itself if it is there already."""
    if device_of(a) == device:
        return a
    if type(a) is Tracer:
        return a._move(device, non_blocking)
    if device == "cpu":
        with device_guard(a):
            return a.get(out=allocate(a.shape, a.dtype))
    cupy, index = load_cupy(), int(device.removeprefix("cuda:"))
    _check_architecture(index)
    with cupy.cuda.Device(index):
        if not isinstance(a, np.ndarray):
            return copy_to_gpu(a, index)
        # A CUDA graph cannot hold an upload, not even of nothing.
        return cupy.asarray(a) if a.size else cupy.empty(a.shape, a.dtype)


_namespaces: dict[type, Any] = {}


def namespace(a: Array) -> Any:
    """The array library of `a`. For arrays that may be traced, use `_primitives/dense.py`."""
    a = untraced(a)
    if type(a) not in _namespaces:
        import array_api_compat

        _namespaces[type(a)] = array_api_compat.array_namespace(a)
    return _namespaces[type(a)]


def kernels_for(a: Array) -> Kernels:
    return kernels_for_type(type(a))


@functools.cache
def host_kernels() -> HostKernels:
    return cast(HostKernels, kernels_for_type(np.ndarray))


def _load_kernels(kind: type) -> Kernels:
    folder = "cpu" if issubclass(kind, np.ndarray) else "cuda"
    # Imported on first use, because Numba and CuPy are slow to load.
    return cast(Kernels, importlib.import_module(f"ragged.kernels.{folder}.api"))


kernels_for_type: Callable[[type], Kernels] = functools.cache(_load_kernels)
