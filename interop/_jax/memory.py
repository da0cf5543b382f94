"""JAX arrays as NumPy or CuPy arrays, and back."""

import contextlib
import functools
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ragged import _primitives
from ragged._buffers import dlpack
from ragged._buffers.devices import device_guard, kernels_for
from ragged._buffers.dtypes import DType
from ragged._buffers.inputs import as_int64, extremes
from ragged._core.operands import cast
from ragged.interop._bridge.arguments import allow_copy
from ragged.kernels.interface import Array

_ALIGNMENT = 64
_OVERFLOW = "{{}} does not fit in {held}, and JAX has no {meant} unless jax_enable_x64 is set"

copied = jax.jit(jax.numpy.copy)
_returned: deque[Array] = deque()  # CuPy's arrays that XLA has let go of, but may still read.
_draining: dict[int, tuple[Any, Array]] = {}  # Each is free once its marker has been computed.


def held_as(dtype: DType) -> DType:
    """Without x64, JAX has no 64-bit dtypes."""
    held: DType = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
    return held


def _default_device() -> Any:
    default = jax.config.jax_default_device
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def _concrete(a: Any) -> Any:
    """The array that `a` stands for, as under `grad`; None under `jit` or `shard_map`."""
    if not isinstance(a, jax.core.Tracer):
        return a
    found = a.to_concrete_value()
    return found if isinstance(found, jax.Array) and len(found.devices()) == 1 else None


def device_of(a: Any) -> str:
    """A tracer with no values is taken to be on the default device."""
    devices = [_default_device()] if (a := _concrete(a)) is None else list(a.devices())
    if len(devices) != 1 or devices[0].platform not in ("cpu", "gpu"):
        raise ValueError(
            f"a JAX array must be on one CPU or CUDA GPU, not on {devices}; "
            "jax.shard_map gives each device its own part"
        )
    return "cpu" if devices[0].platform == "cpu" else f"cuda:{devices[0].local_hardware_id}"


def jax_device(device: str) -> Any:
    kind, _, number = device.partition(":")
    devices = jax.local_devices(backend=kind)
    return next(d for d in devices if not number or d.local_hardware_id == int(number))


def committed_device(arrays: Sequence[Any]) -> Any:
    """The device that any of these is committed to, or None. Their results belong there too."""
    known = (a for a in map(_concrete, arrays) if a is not None and a.committed)
    return next((device for a in known for device in a.devices()), None)


def view(a: Any) -> Array:
    """JAX's arrays must not change, so on the CPU this is read-only."""
    return np.asarray(a) if device_of(a) == "cpu" else dlpack.to_dense(a)


def require_fit(a: Array, held: DType) -> None:
    """Integers must fit in the dtype that JAX holds them in. A GPU checks that with no wait."""
    if held != a.dtype and held.kind in "iu":
        limits, message = np.iinfo(held), _OVERFLOW.format(held=held, meant=a.dtype)
        with device_guard(a):
            _primitives.in_range(
                as_int64(a.reshape(-1)), least=limits.min, stop=limits.max + 1, ignored=None,
                error=OverflowError, message=message,
            )  # fmt: skip


def narrowed(a: Array) -> Array:
    """`a` in the dtype that JAX holds it in."""
    require_fit(a, held := held_as(a.dtype))
    return cast(a, held)


def _reason_to_copy(a: Array) -> str | None:
    if held_as(a.dtype) != a.dtype:
        return f"JAX has no {a.dtype} unless jax_enable_x64 is set"
    if not a.flags.c_contiguous:
        return "JAX takes only contiguous memory"
    if (a.ctypes.data if isinstance(a, np.ndarray) else a.data.ptr) % _ALIGNMENT and a.size:
        return f"it does not start at a multiple of {_ALIGNMENT} bytes"
    return None if getattr(a.flags, "writeable", True) else "it is read-only"


def adopt(a: Array, copy: bool | None = None, home: Any = None) -> Any:
    """With no `home`, a host array stays uncommitted, and may join others on any device."""
    if cause := _reason_to_copy(a):
        allow_copy(copy, cause)
    with device_guard(a):
        if cause or copy:
            if held_as(a.dtype) != a.dtype and a.dtype.kind in "iu" and a.size:
                narrowed(np.array(extremes(a), a.dtype))  # Raise now: a hand-off may wait.
            source, a = a, kernels_for(a).empty(a.shape, held_as(a.dtype), a)
            a[...] = source
        if isinstance(a, np.ndarray):
            return _from_numpy(a, home)
        return copied(_lend(a)) if cause or copy else _lend(a)  # Only XLA's own can be donated.


def as_result(a: Array, arguments: Sequence[Any]) -> Any:
    """A new array as JAX would make it: on the arguments' device, and on a GPU in XLA's memory."""
    copy = None if isinstance(a, np.ndarray) else True
    return adopt(narrowed(a), copy, committed_device(arguments))


def _from_numpy(a: Array, home: Any) -> Any:
    if home is None or home.platform != "cpu":
        home = None if _default_device().platform == "cpu" else jax_device("cpu")
    return jax.device_put(a, home, may_alias=True)  # Unlike DLPack, this takes bfloat16.


def _lend(a: Array) -> Any:
    """XLA lets go of foreign memory when the Python array dies, whatever work it still has queued.

    CuPy's pool would hand the memory out at once, so it is held until that work is done.
    """
    release_finished()
    weakref.finalize(view := a.view(), _returned.append, a)
    return jax.dlpack.from_dlpack(view)


def release_finished() -> None:
    """Give CuPy back the memory that XLA has finished with. It does not wait."""
    with contextlib.suppress(IndexError):
        while True:
            a = _returned.popleft()
            marker = copied(_token(a.device.id))  # XLA has one compute stream for each device.
            _draining[id(marker)] = marker, a
    for key, (marker, _) in list(_draining.items()):
        if marker.is_ready():
            _draining.pop(key, None)


@functools.cache
def _token(gpu: int) -> Any:
    return jax.device_put(np.zeros(1, np.uint8), jax_device(f"cuda:{gpu}"))
