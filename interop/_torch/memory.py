"""Tensors as NumPy or CuPy arrays, and back."""

import contextlib
import ctypes
import functools
import sys
from typing import Any

import numpy as np
import torch

from ragged._buffers import dlpack
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import DType, bfloat16, check_dtype
from ragged._buffers.memory import is_read_only
from ragged.interop._bridge.arguments import allow_copy
from ragged.interop._bridge.streams import on_external_stream
from ragged.interop._torch import internals
from ragged.kernels.interface import Array

PLAIN_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})  # A subclass may have no memory.
HOST = torch.device("cpu")  # After `torch.set_default_tensor_type`, the default may be a GPU.
_ON_THE_HOST = contextlib.nullcontext()
bytes_from: Any = (ctypes.c_char * (sys.maxsize // 2)).from_address


@functools.cache
def numpy_dtype(dtype: Any) -> DType:
    return check_dtype(dtype, "the dtype of a tensor")


@functools.cache
def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def device_of(tensor: Any) -> str:
    return "cpu" if tensor.is_cpu else str(tensor.device)


@functools.cache
def torch_device(device: str) -> Any:
    return torch.device(device)


def torch_stream(device: str) -> contextlib.AbstractContextManager[Any]:
    """On a GPU, work goes to torch's current stream, and torch's allocator owns all memory."""
    if not device.startswith("cuda"):
        return _ON_THE_HOST
    index = int(device.removeprefix("cuda:"))
    stream = internals.current_stream_handle(index)
    return on_external_stream(index, stream, functools.partial(new_storage, device))


def new_storage(device: str, size: int) -> tuple[int, Any]:
    """The address of new memory from torch's allocator, and its owner."""
    storage = torch.UntypedStorage(size, device=torch_device(device))
    return address_of(storage), storage


def address_of(storage: Any) -> int:
    return storage.data_ptr()  # type: ignore[no-any-return]


def brief_view(tensor: Any) -> Array:
    """`view` for one step in `torch_stream`. As no stream needs ordering, a pointer will do."""
    is_plain = type(tensor) in PLAIN_TENSORS and internals.has_storage(tensor)
    if not is_plain or tensor.is_neg() or tensor.is_conj() or not (address := tensor.data_ptr()):
        return view(tensor, is_brief=True)
    dtype, strides = numpy_dtype(tensor.dtype), None
    if not tensor.is_contiguous():
        strides = tuple([step * dtype.itemsize for step in tensor.stride()])
    if (device := device_of(tensor)) == "cpu":
        buffer = bytes_from(address)
        buffer.owner = tensor
        return np.ndarray(tensor.shape, dtype, buffer, 0, strides)
    cupy, storage, index = sys.modules["cupy"], tensor.untyped_storage(), int(device[5:])
    whole = cupy.cuda.UnownedMemory(address_of(storage), storage.nbytes(), tensor, index)
    start = cupy.cuda.MemoryPointer(whole, tensor.storage_offset() * dtype.itemsize)
    return cupy.ndarray(tuple(tensor.shape), dtype, start, strides)


def view(tensor: Any, *, is_brief: bool = False) -> Array:
    """Its memory as a NumPy or CuPy array. CuPy's current stream is ordered after torch's.

    On the host, `Tensor.numpy` forbids resizing the storage ever after, and FSDP resizes it. So a
    view that `is_brief` goes through DLPack instead.
    """
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if is_brief and internals.is_zero_tensor(tensor):  # Nothing writes to a brief view.
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    elif internals.has_storage(tensor) and tensor.numel() and not tensor.data_ptr():
        # Given a null pointer, NumPy would make an array of unwritten memory.
        raise ValueError(
            f"this {type(tensor).__name__} has no memory of its own: its storage was freed, or it "
            "wraps other tensors. Pass a plain tensor, such as a DTensor's to_local()"
        )
    if (device := device_of(tensor)) != "cpu":
        with torch.cuda.device(int(device.removeprefix("cuda:"))):  # Or torch will not export it.
            return dlpack.to_dense(tensor)
    share = np.from_dlpack if is_brief else torch.Tensor.numpy
    if tensor.dtype == torch.bfloat16:
        return share(tensor.view(torch.int16)).view(bfloat16())
    return share(tensor)


def _reason_to_copy(a: Array) -> str | None:
    """Why torch cannot share the memory of `a`, if it cannot."""
    if any(step < 0 or step % a.itemsize for step in a.strides):
        return "torch takes no negative strides, nor any that split an element"
    if isinstance(a, np.ndarray) and not a.flags.aligned:
        return "its elements are not aligned"
    return "it is read-only, and torch has no such tensors" if is_read_only(a) else None


def adopt(a: Array, copy: bool | None = None) -> Any:
    if cause := _reason_to_copy(a):
        allow_copy(copy, cause)
    with device_guard(a):
        a = a.copy(order="C") if cause or copy else a
        if not isinstance(a, np.ndarray):
            return _from_cupy(a)
    return _from_bfloat16(a) if a.dtype.kind == "V" else torch.from_numpy(a)


def _from_bfloat16(a: Array) -> Any:
    return torch.from_numpy(a.view(np.int16)).view(torch.bfloat16)


def adopt_result(a: Array) -> Any:
    """`adopt` in `torch_stream`. Most results are new and packed, which spares them its checks."""
    if type(a) is np.ndarray:
        if a.flags.carray:
            try:
                return _from_bfloat16(a) if a.dtype.kind == "V" else torch.from_numpy(a)
            except ValueError:  # The flags ignore the stride of an axis of 1, and torch does not.
                return adopt(a)
    elif a.base is None and a.flags.c_contiguous:
        return _from_cupy(a)
    return adopt(a)


def _from_cupy(a: Array) -> Any:
    """Memory that torch allocated goes back to it as the original storage.

    Through DLPack it would count as foreign: `record_stream` would skip it in silence, and CUDA
    graph trees would refuse it.
    """
    memory, dtype = a.data.mem, torch_dtype(a.dtype)
    storage = getattr(memory, "_owner", None)
    with internals.no_functorch():
        if not a.size:
            return torch.empty(a.shape, dtype=dtype, device=torch_device(f"cuda:{a.device.id}"))
        if not isinstance(storage, torch.UntypedStorage):
            return torch.from_dlpack(a)
        start, *steps = [count // a.itemsize for count in (a.data.ptr - memory.ptr, *a.strides)]
        tensor = torch.empty(0, dtype=dtype, device=storage.device)
        return tensor.set_(storage, start, a.shape, steps)


def may_overlap(a: Any, b: Any) -> bool:
    """Whether two tensors may share memory, other than element for element."""
    is_plain = {type(a), type(b)} <= PLAIN_TENSORS
    if torch.compiler.is_compiling() or internals.in_functorch_transform() or not is_plain:
        return True  # They may have no addresses.
    if (a.data_ptr(), a.stride(), a.dtype) == (b.data_ptr(), b.stride(), b.dtype):
        return False
    return bool(a.data_ptr() < _end(b) and b.data_ptr() < _end(a))


def _end(tensor: Any) -> Any:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr() + (last + 1) * tensor.element_size()


def share_among_streams(offsets: Any, notes: dict[Any, Any]) -> None:
    """Make cached offsets safe on other streams. The user cannot, as they are hidden."""
    if (device := device_of(offsets)) != "cpu" and not torch.cuda.is_current_stream_capturing():
        stream = torch.cuda.current_stream(index := int(device.removeprefix("cuda:")))
        notes["written"] = index, stream.record_event(), {stream.cuda_stream}
        offsets.record_stream(torch.cuda.default_stream(index))  # It reads prefetched batches.


def await_written(notes: dict[Any, Any]) -> None:
    """Order the current stream, once, after the write that `share_among_streams` noted."""
    index, event, ordered = notes["written"]
    handle = internals.current_stream_handle(index)
    if handle not in ordered and not torch.cuda.is_current_stream_capturing():
        torch.cuda.current_stream(index).wait_event(event)
        ordered.add(handle)
