"""Stands in for another GPU library, with its own stream, on either side of DLPack."""

import functools

import cupy
from cupy.cuda import Device, Stream

from tests import gpusim

LEGACY, PER_THREAD, UNORDERED = 1, 2, -1


@functools.cache
def _spin():
    source = """extern "C" __global__ void spin() {
        for (long long start = clock64(); clock64() - start < 20000000;) {} }"""
    return cupy.RawKernel(source, "spin")


def delay():
    """Holds the current stream up, so that on a real GPU a missing order gives wrong values.

    The simulator needs no delay to find one.
    """
    if not gpusim.installed():
        _spin()((1,), (1,), ())


def late(a):
    """A CuPy copy of `a` that holds zeros until the current stream has been held up."""
    source = cupy.asarray(a)
    memory = cupy.zeros_like(source)
    cupy.cuda.get_current_stream().synchronize()
    delay()
    memory[...] = source
    return memory


class Handle:
    """A bare stream handle, in the form that `Stream.from_external` takes."""

    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle


class Producer:
    """Owns a copy of `a` that its stream has yet to write, and exports it by torch's rules.

    `asked` lists the streams that consumers named. With `orders=False` it ignores them.
    """

    def __init__(self, a, *, device=0, stream=None, orders=True):
        self.device, self.orders, self.asked = device, orders, []
        with Device(device):
            self.stream = stream or Stream(non_blocking=True)
            with self.stream:
                self.memory = late(a)

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def __dlpack__(self, *, stream=UNORDERED, **options):
        self.asked.append(stream)
        if Device().id != self.device:
            raise BufferError("the array is not on the current device")
        if stream in (0, PER_THREAD):
            raise BufferError(f"stream {stream} is not supported")
        if self.orders and stream != UNORDERED:
            waiting = LEGACY if stream is None else stream
            written = self.stream.record()
            cupy.cuda.runtime.streamWaitEvent(waiting, written.ptr)
        return self.memory.__dlpack__(stream=UNORDERED, **options)


class Consumer:
    """Imports an array for its own stream. With `orders=False` it does not name that stream."""

    def __init__(self, *, device=0, stream=None, orders=True):
        self.device, self.orders = device, orders
        with Device(device):
            self.stream = stream or Stream(non_blocking=True)

    def take(self, exporter):
        assert exporter.__dlpack_device__() == (2, self.device)
        with Device(self.device):
            named = self.stream.ptr or LEGACY
            return cupy.from_dlpack(exporter.__dlpack__(stream=named if self.orders else UNORDERED))

    def read(self, exporter):
        """The contents on the host, as its stream finds them."""
        view = self.take(exporter)
        with Device(self.device), self.stream:
            return view.copy().get()
