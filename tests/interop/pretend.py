"""Lets the CPU builds of torch and JAX play their GPU builds, on the simulator.

Every array of the framework is said to be on "cuda:0", and the simulator borrows its bytes. Only
the device's name, streams and pointers are faked: the bridges, CuPy and the kernels are real.
"""

import contextlib
import types
import weakref
from unittest import mock

import cupy
import numpy as np

from ragged._buffers import dlpack
from tests import gpusim
from tests.gpusim import counts

GPU = "cuda:0"
CUDA = (2, 0)


def _unseen_download(a):
    """A stand-in's own copy, which a real framework would not make."""
    with mock.patch.dict(counts._active, clear=True):
        return a.get()


class Stream:
    """One of CuPy's, under torch's names. A test may put another in its place."""

    def __init__(self, inner):
        self.inner = inner

    ptr = cuda_stream = property(lambda self: self.inner.ptr)

    def record_event(self):
        return self.inner.record()

    def wait_event(self, event):
        self.inner.wait_event(event)


def torch_on_a_gpu(monkeypatch):
    """Returns the `Stream` that torch says is current."""
    import torch

    from ragged.interop._torch import internals, memory

    stream, new_storage = Stream(cupy.cuda.Stream()), memory.new_storage

    def pointer(storage):
        if not hasattr(storage, "on_the_gpu"):
            storage.on_the_gpu = gpusim.borrow(storage.data_ptr(), storage.nbytes(), None)
        return storage.on_the_gpu

    def allocate(device, size):
        address, storage = new_storage(device, size)
        return address, storage.fill_(0xFF)

    def export(tensor, **options):
        storage, size = tensor.untyped_storage(), tensor.element_size()
        borrowed = cupy.cuda.UnownedMemory(pointer(storage).ptr, storage.nbytes(), tensor, 0)
        start = cupy.cuda.MemoryPointer(borrowed, tensor.storage_offset() * size)
        dtype, strides = memory.numpy_dtype(tensor.dtype), np.multiply(tensor.stride(), size)
        a = cupy.ndarray(tuple(tensor.shape), dtype, start, tuple(strides.tolist()))
        return a.__dlpack__(**options)

    def foreign(a):
        tensor = memory.adopt(_unseen_download(a))
        tensor.untyped_storage().is_foreign = True
        return tensor

    monkeypatch.setattr(memory, "device_of", lambda tensor: GPU)
    monkeypatch.setattr(memory, "torch_device", lambda device: torch.device("cpu"))
    monkeypatch.setattr(memory, "new_storage", allocate)
    monkeypatch.setattr(memory, "address_of", lambda storage: pointer(storage).ptr)
    monkeypatch.setattr(internals, "current_stream_handle", lambda index: stream.ptr)
    monkeypatch.setattr(torch.Tensor, "__dlpack__", export)
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda tensor: CUDA)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    monkeypatch.setattr(torch, "from_dlpack", foreign)
    cuda = types.SimpleNamespace(
        current_stream=lambda index: stream,
        default_stream=lambda index: None,
        is_current_stream_capturing=lambda: False,
        device=lambda index: contextlib.nullcontext(),
    )
    monkeypatch.setattr(memory, "torch", _With(torch, cuda=cuda))
    return stream


class _With:
    """An object with some attributes replaced."""

    def __init__(self, original, **replaced):
        vars(self).update(replaced, _original=original)

    def __getattr__(self, name):
        return getattr(self._original, name)


def _on_the_gpu(a):
    """A CuPy array over the bytes of a contiguous NumPy one."""
    return cupy.ndarray(a.shape, a.dtype, gpusim.borrow(a.ctypes.data, a.nbytes, a))


def jax_on_a_gpu(monkeypatch):
    """Returns XLA's stream. Call `jax.clear_caches` before and after: graphs hold callbacks."""
    import jax

    from ragged.interop._jax import memory, primitive

    stream, buffer_callback = cupy.cuda.Stream(), primitive.buffer_callback

    def callback_on_a_gpu(callback, results):
        def call(_, results, *buffers):
            for a in results:
                a.__array__().reshape(-1).view(np.uint8).fill(0xFF)
            context = types.SimpleNamespace(stream=stream.ptr)
            callback(context, list(map(_Buffer, results)), *map(_Buffer, buffers))

        return buffer_callback(call, results)

    def foreign(a):
        adopted = jax.numpy.array(_unseen_download(a))
        weakref.finalize(adopted, lambda _: None, a)  # XLA holds `a` just so long.
        return adopted

    monkeypatch.setattr(memory, "device_of", lambda a: GPU)
    monkeypatch.setattr(memory, "jax_device", lambda device: jax.devices("cpu")[0])
    to_dense = lambda a: _on_the_gpu(np.asarray(a))  # noqa: E731
    monkeypatch.setattr(memory, "dlpack", _With(dlpack, to_dense=to_dense))
    monkeypatch.setattr(jax.dlpack, "from_dlpack", foreign)
    monkeypatch.setattr(primitive, "buffer_callback", callback_on_a_gpu)
    return stream


class _Buffer:
    """Like those of a callback, it orders no stream."""

    def __init__(self, buffer):
        self._a = _on_the_gpu(buffer.__array__())

    def __dlpack_device__(self):
        return CUDA

    def __dlpack__(self, stream=None, **options):
        return self._a.__dlpack__(stream=-1, **options)
