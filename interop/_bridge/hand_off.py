"""The same array around another library's view of its buffer."""

import functools
import importlib
from typing import Any, TypeVar

import numpy as np

from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import device_guard, device_of, is_cupy, move, parse_device
from ragged._buffers.tracer import refuse_leaving
from ragged._core.array import RaggedArray
from ragged._core.operands import as_plain, is_array, is_traced, unwrap, values_of
from ragged.interop._bridge.arguments import allow_copy, as_copy_choice, optional_library
from ragged.interop._bridge.crossing import wrap_like
from ragged.kernels.interface import Array

RaggedOrDense = TypeVar("RaggedOrDense", Any, RaggedArray)  # A dense array changes its type.


def to_numpy(x: RaggedOrDense, *, copy: bool | None = None) -> RaggedOrDense:
    """The same array with NumPy values. No gradient follows it.

    Parameters
    ----------
    x
        A ragged or dense array of any library.
    copy : True, False or None
        None shares memory where it can. False raises where it cannot, and True never shares.

    Returns
    -------
    RaggedArray or numpy.ndarray
        Of the shape of `x`, and ragged if `x` is.

    Examples
    --------
    >>> import torch
    >>> x = ragged.from_lengths(torch.arange(3), [2, 1])
    >>> ragged.interop.to_numpy(x).values
    array([0, 1, 2])
    """
    return _to_plain(x, as_copy_choice(copy), on_gpu=False)


def to_cupy(x: RaggedOrDense, *, copy: bool | None = None) -> RaggedOrDense:
    """The same array with CuPy values. No gradient follows it.

    Values on the host are copied to the current GPU.

    Parameters
    ----------
    x
        A ragged or dense array of any library.
    copy : True, False or None
        None shares memory where it can. False raises where it cannot, and True never shares.

    Returns
    -------
    RaggedArray or cupy.ndarray
        Of the shape of `x`, and ragged if `x` is.

    Examples
    --------
    >>> ragged.interop.to_cupy(ragged.array([[1, 2], [3]])).device
    'cuda:0'
    """
    return _to_plain(x, as_copy_choice(copy), on_gpu=True)


def to_torch(x: RaggedOrDense, *, copy: bool | None = None) -> RaggedOrDense:
    """The same array with torch values, on the same device.

    Values that are torch's already keep their gradients.

    Parameters
    ----------
    x
        A ragged or dense array of any library.
    copy : True, False or None
        None shares memory where it can. False raises where it cannot, and True never shares.

    Returns
    -------
    RaggedArray or torch.Tensor
        Of the shape of `x`, and ragged if `x` is.

    Examples
    --------
    >>> x = ragged.interop.to_torch(ragged.array([[1, 2], [3]]))
    >>> x.values, x.offsets
    (tensor([1, 2, 3]), tensor([0, 2, 3]))
    """
    return _to_framework(x, as_copy_choice(copy), "torch")


def to_jax(x: RaggedOrDense, *, copy: bool | None = None) -> RaggedOrDense:
    """The same array with JAX values, on the same device.

    Do not write to memory that JAX shares. Without `jax_enable_x64`, 64-bit values are copied into
    32 bits, and an integer that does not fit raises.

    Parameters
    ----------
    x
        A ragged or dense array of any library.
    copy : True, False or None
        None shares memory where it can. False raises where it cannot, and True never shares.

    Returns
    -------
    RaggedArray or jax.Array
        Of the shape of `x`, and ragged if `x` is.

    Examples
    --------
    >>> x = ragged.interop.to_jax(ragged.array([[1, 2], [3]], np.float32))
    >>> x.values
    Array([1., 2., 3.], dtype=float32)
    """
    return _to_framework(x, as_copy_choice(copy), "jax")


def plain_values(x: Any) -> Array:
    if is_traced(x):
        refuse_leaving()
    return unwrap(as_plain(x), "x", None if is_array(x) or bridge_of(x) else "cpu")[1]


def _like(x: RaggedOrDense, values: Any) -> RaggedOrDense:
    return x.with_values(values) if isinstance(x, RaggedArray) else values


def _to_plain(x: RaggedOrDense, copy: bool | None, on_gpu: bool) -> RaggedOrDense:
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


def _to_framework(x: RaggedOrDense, copy: bool | None, name: str) -> RaggedOrDense:
    bridge = _bridge_named(name)
    if bridge.owns(values := values_of(x)):
        return _like(x, bridge.operand(bridge.traced(values).copy())) if copy else x
    adopted = bridge.adopt(plain_values(plain := as_plain(x)), copy)
    if isinstance(x, RaggedArray):
        bridge.mark_rows_dynamic(adopted)
        return wrap_like(bridge, plain, adopted)
    return adopted


def cu_seqlens(x: RaggedArray) -> tuple[Any, int]:
    """The offsets and the greatest length, as flash-attention and `varlen_attn` take them.

    Nothing waits for the device.

    Parameters
    ----------
    x : (B, L*, ...)
        An array with one ragged axis.

    Returns
    -------
    cu_seqlens : (B + 1,)
        The offsets as int32, in the library and on the device of `x`.
    max_seqlen : int
        The length of the longest item.

    Examples
    --------
    >>> ragged.interop.cu_seqlens(ragged.array([[1, 2, 3], [4]]))
    (array([0, 3, 4], dtype=int32), 3)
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
