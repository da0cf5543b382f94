"""Tensors as NumPy or CuPy arrays, and back."""

import contextlib
import functools
from typing import Any

import numpy as np
import torch

from ragged._devices import entered
from ragged._dtypes import DType, bfloat16, check_dtype
from ragged._memory import is_read_only
from ragged.interop._arguments import allow_copy
from ragged.interop._streams import as_guest
from ragged.kernels.interface import Array

_ON_THE_HOST = contextlib.nullcontext()


@functools.cache
def numpy_dtype(dtype: Any) -> DType:
    return check_dtype(dtype, "the dtype of a tensor")


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def running(device: Any) -> contextlib.AbstractContextManager[Any]:
    """On a GPU, work goes to torch's current stream, and torch's allocator owns all memory."""
    if device.type != "cuda":
        return _ON_THE_HOST

    def allocate(size: int) -> tuple[int, Any]:
        storage = torch.UntypedStorage(size, device=device)
        return storage.data_ptr(), storage

    return as_guest(device.index, torch.cuda.current_stream(device).cuda_stream, allocate)


def view(tensor: Any, *, is_brief: bool = False) -> Array:
    """On a GPU, CuPy's current stream is ordered after torch's.

    On the host the tensor can never be resized again, which FSDP needs, unless the view `is_brief`.
    """
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_cuda:
        import cupy

        with torch.cuda.device(tensor.device), cupy.cuda.Device(tensor.device.index):
            return cupy.from_dlpack(tensor)
    share = np.from_dlpack if is_brief else torch.Tensor.numpy
    if tensor.dtype == torch.bfloat16:
        return share(tensor.view(torch.int16)).view(bfloat16())
    return share(tensor)


def obstacle(a: Array) -> str | None:
    """Why torch cannot share the memory of `a`, if it cannot."""
    if any(step < 0 or step % a.itemsize for step in a.strides):
        return "torch takes no negative strides, nor any that split an element"
    if isinstance(a, np.ndarray) and not a.flags.aligned:
        return "its elements are not aligned"
    return "it is read-only, and torch has no such tensors" if is_read_only(a) else None


def adopt(a: Array, copy: bool | None = None) -> Any:
    if cause := obstacle(a):
        allow_copy(copy, cause)
    with entered(a):
        a = a.copy(order="C") if cause or copy else a
        if not isinstance(a, np.ndarray):
            return torch.from_dlpack(a)
    if a.dtype.kind == "V":
        return torch.from_numpy(a.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(a)
