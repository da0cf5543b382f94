"""JAX arrays as NumPy or CuPy arrays, and back."""

from typing import Any

import jax
import numpy as np

from ragged import _dlpack
from ragged._devices import entered, kernels_for
from ragged._dtypes import DType
from ragged._inputs import extremes
from ragged.interop._arguments import allow_copy
from ragged.kernels.interface import Array

_ALIGNMENT = 64


def held_as(dtype: DType) -> DType:
    """Without x64, JAX has no 64-bit dtypes."""
    held: DType = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
    return held


def _default_device() -> Any:
    default = jax.config.jax_default_device
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def device_of(a: Any) -> str:
    """Values to come are taken to be on the default device."""
    devices = [_default_device()] if isinstance(a, jax.core.Tracer) else list(a.devices())
    if len(devices) != 1 or devices[0].platform not in ("cpu", "gpu"):
        raise ValueError(f"a JAX array must be on one CPU or CUDA GPU, not on {devices}")
    return "cpu" if devices[0].platform == "cpu" else f"cuda:{devices[0].local_hardware_id}"


def view(a: Any) -> Array:
    """JAX's arrays must not change, so on the CPU this is read-only."""
    return np.asarray(a) if device_of(a) == "cpu" else _dlpack.to_dense(a)


def check_fits(a: Array) -> None:
    held = held_as(a.dtype)
    if held != a.dtype and held.kind in "iu" and a.size:
        least, most = extremes(a)
        if least < np.iinfo(held).min or most > np.iinfo(held).max:
            raise OverflowError(
                f"{most if most > np.iinfo(held).max else least} does not fit in {held}, and JAX "
                f"has no {a.dtype} unless jax_enable_x64 is set"
            )


def _obstacle(a: Array) -> str | None:
    if held_as(a.dtype) != a.dtype:
        return f"JAX has no {a.dtype} unless jax_enable_x64 is set"
    if not a.flags.c_contiguous:
        return "JAX takes only contiguous memory"
    if (a.ctypes.data if isinstance(a, np.ndarray) else a.data.ptr) % _ALIGNMENT and a.size:
        return f"it does not start at a multiple of {_ALIGNMENT} bytes"
    return None if getattr(a.flags, "writeable", True) else "it is read-only"


def _host() -> Any:
    """None leaves an array uncommitted, so that it may join others on any of JAX's CPU devices."""
    return None if _default_device().platform == "cpu" else jax.local_devices(backend="cpu")[0]


def adopt(a: Array, copy: bool | None = None) -> Any:
    if cause := _obstacle(a):
        allow_copy(copy, cause)
    with entered(a):
        if cause or copy:
            check_fits(a)
            source, a = a, kernels_for(a).empty(a.shape, held_as(a.dtype), a)
            a[...] = source
        if isinstance(a, np.ndarray):  # Unlike DLPack, this takes bfloat16.
            return jax.device_put(a, _host(), may_alias=True)
        return jax.dlpack.from_dlpack(a)
