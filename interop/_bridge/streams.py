"""Run CuPy's work as part of another library's: on its device and stream, with its memory."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ragged._buffers.devices import load_cupy


class _Stream:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@contextlib.contextmanager
def on_external_stream(
    device: int, stream: int, allocate: Callable[[int], Any] | None = None
) -> Iterator[None]:
    """`allocate(size)` gives the address of new memory, and an object that keeps it alive."""
    cupy = load_cupy()

    def allocator(size: int) -> Any:
        assert allocate is not None
        address, owner = allocate(size)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, device), 0)

    with (
        cupy.cuda.Device(device),  # A stream's handle does not say which device it is on.
        cupy.cuda.Stream.from_external(_Stream(stream)) if stream else cupy.cuda.Stream.null,
        contextlib.nullcontext() if allocate is None else cupy.cuda.using_allocator(allocator),
    ):
        yield
