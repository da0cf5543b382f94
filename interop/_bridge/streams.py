"""Run CuPy's work as part of another library's: on its device and stream, with its memory."""

from collections.abc import Callable
from typing import Any

from ragged._buffers.devices import load_cupy


class _Stream:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


class on_external_stream:
    """A context. `allocate(size)` gives the address of new memory, and an object that holds it.

    It is no generator, and nor are its parts, since every eager call on a GPU enters it.
    """

    def __init__(
        self, device: int, stream: int, allocate: Callable[[int], Any] | None = None
    ) -> None:
        self._cuda = cuda = load_cupy().cuda
        self._index, self._allocate = device, allocate
        self._device = cuda.Device(device)  # A stream's handle does not say which it is on.
        self._handle = stream

    def __enter__(self) -> None:
        cuda, handle = self._cuda, self._handle
        self._device.__enter__()
        try:
            self._stream = (
                cuda.Stream.from_external(_Stream(handle)) if handle else cuda.Stream.null
            )
            self._stream.__enter__()
        except BaseException:
            self._device.__exit__(None, None, None)
            raise
        self._allocator_before = cuda.memory._get_thread_local_allocator()
        if self._allocate is not None:
            cuda.memory._set_thread_local_allocator(self._allocator)

    def __exit__(self, *error: Any) -> None:
        self._cuda.memory._set_thread_local_allocator(self._allocator_before)
        self._stream.__exit__(*error)
        self._device.__exit__(*error)

    def _allocator(self, size: int) -> Any:
        assert self._allocate is not None
        (address, owner), cuda = self._allocate(size), self._cuda
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, self._index), 0)
