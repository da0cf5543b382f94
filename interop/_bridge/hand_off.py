"""The same array around another library's view of its buffer."""

import functools
import importlib
from typing import Any

import numpy as np

from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import device_guard, device_of, is_cupy, move, parse_device
from ragged._buffers.tracer import refuse_leaving
from ragged._core.array import RaggedArray
from ragged._core.operands import as_plain, is_array, is_traced, unwrap, values_of
from ragged.interop._bridge.arguments import allow_copy, as_copy_choice, optional_library
from ragged.interop._bridge.crossing import wrap_like
from ragged.kernels.interface import Array


def to_numpy(x: Any, *, copy: bool | None = None) -> Any:
    """`x`, ragged or dense and of any library, with NumPy values. No gradient follows it.

    By default memory is shared where it can be. `copy=False` raises where it cannot, and
    `copy=True` never shares.
    """
    return _to_plain(x, as_copy_choice(copy), on_gpu=False)


def to_cupy(x: Any, *, copy: bool | None = None) -> Any:
    """`to_numpy` for CuPy. Values on the host are copied to the current GPU."""
    return _to_plain(x, as_copy_choice(copy), on_gpu=True)


def to_torch(x: Any, *, copy: bool | None = None) -> Any:
    """`to_numpy` for torch, on the same device. Torch's own values keep their gradients."""
    return _to_framework(x, as_copy_choice(copy), "torch")


def to_jax(x: Any, *, copy: bool | None = None) -> Any:
    """`to_numpy` for JAX, on the same device. Do not write to memory that JAX shares."""
    return _to_framework(x, as_copy_choice(copy), "jax")


def plain_values(x: Any) -> Array:
    if is_traced(x):
        refuse_leaving()
    return unwrap(as_plain(x), "x", None if is_array(x) or bridge_of(x) else "cpu")[1]


def _like(x: Any, values: Any) -> Any:
    return x.with_values(values) if isinstance(x, RaggedArray) else values


def _to_plain(x: Any, copy: bool | None, on_gpu: bool) -> Any:
    values = plain_values(plain := as_plain(x))
    if is_cupy(values) != on_gpu:
        allow_copy(copy, f"they are on {device_of(values)}")
        values = move(values, parse_device("cuda" if on_gpu else "cpu"))
    elif copy:
        with device_guard(values):
            values = values.copy()
    elif plain is not x and isinstance(plain, RaggedArray):
        return plain
    return _like(x, values)


@functools.cache
def _bridge_named(name: str) -> Any:
    optional_library(name, name)
    return importlib.import_module(f"ragged.interop._{name}.bridge").BRIDGE


def _to_framework(x: Any, copy: bool | None, name: str) -> Any:
    bridge = _bridge_named(name)
    if bridge.owns(values := values_of(x)):
        return _like(x, bridge.operand(bridge.traced(values).copy())) if copy else x
    if not isinstance(x := as_plain(x), RaggedArray):
        return bridge.adopt(plain_values(x), copy)
    bridge.mark_rows_dynamic(adopted := bridge.adopt(plain_values(x), copy))
    return wrap_like(bridge, x, adopted)


def cu_seqlens(x: RaggedArray) -> tuple[Any, int]:
    """The int32 offsets and the greatest length, as flash-attention and `varlen_attn` take them.

    The offsets are of the library and the device of `x`. Nothing waits for that device.
    """
    if not isinstance(x, RaggedArray) or sum(not isinstance(size, int) for size in x.shape) != 1:
        raise ValueError(f"cu_seqlens needs an array with one ragged axis, not shape {np.shape(x)}")
    if (rows := x.values.shape[0]) >= 2**31:
        raise OverflowError(f"the offsets of {rows} rows do not fit in int32")
    offsets = x.offsets
    if (bridge := bridge_of(offsets)) is None:
        with device_guard(offsets):
            return offsets.astype(np.int32), x.max_length
    return bridge.operand(bridge.traced(offsets).astype(np.int32)), x.max_length
