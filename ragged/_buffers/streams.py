"""Keeps the library's own GPU memory right on any stream, without making the host wait.

CuPy's pool hands a freed block straight back to the stream that allocated it, whoever else still
reads it. So what is cached is cached for each stream apart, and is read only there. A stream that
is no longer current is never touched, because its owner may have destroyed it.
"""

import contextlib
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from ragged.kernels.interface import Array

T = TypeVar("T")

_LEGACY_HANDLES = (0, 1)
PER_THREAD_HANDLE = 2


def _cuda() -> Any:
    return sys.modules["cupy"].cuda


def _device_guard(device: int) -> Any:
    cuda = _cuda()
    return contextlib.nullcontext() if cuda.runtime.getDevice() == device else cuda.Device(device)


def stream_key(device: int) -> int:
    """Tells a device's current stream from its other live ones."""
    handle: int = _cuda().get_current_stream(device).ptr
    return -threading.get_ident() if handle == PER_THREAD_HANDLE else handle


def is_capturing(device: int) -> bool:
    """Whether a device's current stream is recording a CUDA graph."""
    stream = _cuda().get_current_stream(device)
    if stream.ptr in _LEGACY_HANDLES:
        return False
    with _device_guard(device):
        return bool(stream.is_capturing())


def event_now(device: int) -> Any:
    """An event that follows the work so far in a device's current stream."""
    cuda = _cuda()
    with _device_guard(device):
        return cuda.get_current_stream().record(cuda.Event(disable_timing=True))


@contextlib.contextmanager
def lasting_memory() -> Iterator[None]:
    """Lifts `using_allocator`, whose memory may be lent for one call or for one CUDA graph."""
    memory = _cuda().memory
    lent = memory._get_thread_local_allocator()
    memory._set_thread_local_allocator(None)
    try:
        yield
    finally:
        memory._set_thread_local_allocator(lent)


def copy_to_gpu(a: Array, device: int) -> Array:
    """A copy from another GPU, in order with the current streams of both. CuPy orders neither."""
    cuda, source = _cuda(), a.data.device_id
    with cuda.Device(source):
        packed = a.astype(a.dtype, order="C", copy=False)
    ready = event_now(source)
    with cuda.Device(device):
        cuda.get_current_stream().wait_event(ready)
        copy = packed.copy()
    done = event_now(device)
    with cuda.Device(source):  # Which may free or overwrite the original next.
        cuda.get_current_stream().wait_event(done)
    return copy


class PerStream(Generic[T]):
    """Arrays on one GPU, kept apart for each stream. No stream is kept alive."""

    __slots__ = ("_current_stream", "_device", "_entries")

    def __init__(self, device: int) -> None:
        self._device, self._current_stream = device, _cuda().get_current_stream
        # By stream key: the arrays, the object that stood for the stream, and their last write.
        self._entries: dict[int, tuple[T, weakref.ref[Any], Any]] = {}

    def find(self) -> T | None:
        """The current stream's arrays, ready for its next work."""
        stream = self._current_stream(self._device)
        key, owner = stream.ptr, stream
        if key == PER_THREAD_HANDLE:
            key, owner = stream_key(self._device), threading.current_thread()
        entry = self._entries.get(key)
        if entry is None:
            return None
        arrays, known, written = entry
        # Another wrapper of the same stream, or a new stream with the handle of a destroyed one.
        if written is not None and known() is not owner and not self.capturing():
            with _device_guard(self._device):
                stream.wait_event(written)
            self._entries[key] = arrays, weakref.ref(owner), written
        return arrays

    def keep(self, arrays: T) -> T:
        """For the current stream, which has just been given the work that writes them."""
        stream = self._current_stream(self._device)
        owner = threading.current_thread() if stream.ptr == PER_THREAD_HANDLE else stream
        written = None if stream.ptr in _LEGACY_HANDLES else event_now(self._device)
        self._entries[stream_key(self._device)] = arrays, weakref.ref(owner), written
        return arrays

    def oldest(self) -> T | None:
        """The arrays of whichever stream came first, with no order implied."""
        return next((entry[0] for entry in list(self._entries.values())), None)

    def capturing(self) -> bool:
        return is_capturing(self._device)
