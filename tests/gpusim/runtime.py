"""Stands in for CuPy's wrapper of the CUDA runtime. Public names and arguments are CuPy's.

All work is done by the time a call returns, but `streams.py` holds it to CUDA's rules of order.
"""

import ctypes
import itertools
import mmap
import threading
import time
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from . import architectures, counts
from .engine import Engine
from .faults import DeviceFault
from .streams import READ, WRITE, Clock, Graph, Stream

_INVALID_VALUE = 1
_OUT_OF_MEMORY = 2
_INVALID_DEVICE = 101
_NO_DEVICE = -2
_LEGACY_STREAM = 1

# Whether the source and the target of each cudaMemcpyKind are on a device. The fifth kind infers.
_COPY_KINDS = {0: (False, False), 1: (False, True), 2: (True, False), 3: (True, True)}


class _Selection(threading.local):
    device = 0
    just_staged = False  # The last copy came from pinned memory, and no event has followed it.


@dataclass
class _Event:
    device: int
    clock: Clock = field(default_factory=dict)
    time: float | None = None
    # CuPy polls the event that follows each of its uploads, only to reuse the pinned buffer.
    # On a device that would often find it unfinished, so it must not hide a race.
    polling_orders: bool = True


class Runtime:
    def __init__(self, engine: Engine, module: ModuleType) -> None:
        self._engine = engine
        self._module = module
        self._selection = _Selection()
        self._streams = engine.streams
        self._handles = itertools.count(1)
        self._events: dict[int, _Event] = {}
        self._graphs: dict[int, Graph] = {}
        self._pinned: dict[int, mmap.mmap] = {}
        self._sizes: list[dict[int, int]] = [{} for _ in range(architectures.DEVICE_COUNT)]
        self._used = [0] * architectures.DEVICE_COUNT

    # Devices

    def _ensure_context(self) -> None:
        """Every device always has one."""

    def driverGetVersion(self) -> int:
        return int(self._module.runtimeGetVersion())

    def getDeviceCount(self) -> int:
        return architectures.DEVICE_COUNT

    def getDevice(self) -> int:
        return self._selection.device

    def setDevice(self, device: int) -> None:
        self._require_device(device)
        self._selection.device = device

    def _require_device(self, device: int) -> None:
        if not 0 <= device < architectures.DEVICE_COUNT:
            self._module.check_status(_INVALID_DEVICE)

    def deviceCanAccessPeer(self, device: int, peer: int) -> int:
        return 0

    def _attributes(self) -> dict[str, int]:
        chosen = self._engine.architecture
        return {
            "MaxThreadsPerBlock": architectures.MAX_THREADS,
            **{f"MaxBlockDim{a}": n for a, n in zip("XYZ", architectures.MAX_BLOCK, strict=True)},
            **{f"MaxGridDim{a}": n for a, n in zip("XYZ", architectures.MAX_GRID, strict=True)},
            "MaxSharedMemoryPerBlock": architectures.DEFAULT_SHARED,
            "MaxSharedMemoryPerBlockOptin": chosen.opt_in_shared,
            "MaxSharedMemoryPerMultiprocessor": chosen.shared_per_multiprocessor,
            "MaxThreadsPerMultiProcessor": chosen.threads_per_multiprocessor,
            "MaxBlocksPerMultiprocessor": chosen.blocks_per_multiprocessor,
            "MaxRegistersPerBlock": 65536,
            "MaxRegistersPerMultiprocessor": 65536,
            "MultiProcessorCount": chosen.multiprocessors,
            "WarpSize": 32,
            "CooperativeLaunch": 0,
            "ManagedMemory": 0,
            "MemoryPoolsSupported": 0,
        }

    def deviceGetAttribute(self, attribute: int, device: int) -> int:
        self._require_device(device)
        module = self._module
        values = {getattr(module, f"cudaDevAttr{k}"): v for k, v in self._attributes().items()}
        # cudaDevAttrComputeCapabilityMajor and Minor, which CuPy does not export.
        values[75], values[76] = divmod(self._engine.architecture.number, 10)
        if attribute not in values:
            module.check_status(_INVALID_VALUE)
        return values[attribute]

    def getDeviceProperties(self, device: int) -> dict[str, Any]:
        self._require_device(device)
        chosen = self._engine.architecture
        return {
            "name": f"simulated sm_{chosen.number}".encode(),
            "major": chosen.number // 10,
            "minor": chosen.number % 10,
            "totalGlobalMem": architectures.DEVICE_MEMORY,
            "multiProcessorCount": chosen.multiprocessors,
            "warpSize": 32,
            "maxThreadsPerBlock": architectures.MAX_THREADS,
            "maxThreadsPerMultiProcessor": chosen.threads_per_multiprocessor,
            "maxThreadsDim": architectures.MAX_BLOCK,
            "maxGridSize": architectures.MAX_GRID,
            "sharedMemPerBlock": architectures.DEFAULT_SHARED,
            "sharedMemPerBlockOptin": chosen.opt_in_shared,
            "sharedMemPerMultiprocessor": chosen.shared_per_multiprocessor,
        }

    # Memory

    def memGetInfo(self) -> tuple[int, int]:
        total = architectures.DEVICE_MEMORY
        return total - self._used[self.getDevice()], total

    def malloc(self, size: int) -> int:
        device = self.getDevice()
        address = self._engine.allocate(size, device) if size <= self.memGetInfo()[0] else 0
        if not address:
            self._module.check_status(_OUT_OF_MEMORY)
        self._sizes[device][address] = size
        self._used[device] += size
        return address

    def free(self, address: int) -> None:
        if not address:
            return
        device = self._engine.device_of(address)
        if device is None or address not in self._sizes[device]:
            raise DeviceFault(f"free of {address:#x}, where no live allocation starts")
        self._engine.release(address)
        self._used[device] -= self._sizes[device].pop(address)

    def hostAlloc(self, size: int, flags: int) -> int:
        pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        self._pinned[address] = pages
        return address

    def freeHost(self, address: int) -> None:
        del self._pinned[address]

    def _is_pinned(self, address: int) -> bool:
        return address in self._pinned or any(
            start <= address < start + len(pages) for start, pages in list(self._pinned.items())
        )

    def pointerGetAttributes(self, address: int) -> Any:
        module = self._module
        device = self._engine.device_of(address)
        if device is not None:
            return module.PointerAttributes(device, address, 0, module.memoryTypeDevice)
        if self._is_pinned(address):
            return module.PointerAttributes(0, address, address, module.memoryTypeHost)
        return module.PointerAttributes(_NO_DEVICE, 0, address, module.memoryTypeUnregistered)

    def pointerGetMemoryType(self, address: int) -> int:
        return int(self.pointerGetAttributes(address).type)

    def _copy(self, target: int, source: int, size: int, kind: int, stream: Stream) -> None:
        sides = tuple(self._engine.device_of(address) is not None for address in (source, target))
        if _COPY_KINDS.get(kind, sides) != sides:
            self._module.check_status(_INVALID_VALUE)
        read, written = (source, source + size, READ), (target, target + size, WRITE)
        self._selection.just_staged = False

        def on_the_device(stream: Stream) -> None:
            self._engine.copy(target, source, size)
            counts.record(global_bytes=2 * size)
            self._streams.run("a copy on the device", stream, (read, written))

        if not all(sides):
            stream.refuse_in_capture("a copy to or from the host")
        match sides:
            case (True, True):
                stream.issue(on_the_device)
            case (True, False):
                self._engine.download(target, source, size)
                counts.record_download()
                self._streams.run("a copy to the host", stream, (read,))
                if not self._is_pinned(target):
                    self._streams.synchronise_stream(stream)
            case (False, True):
                self._engine.upload(target, source, size)
                counts.record(uploads=1)
                self._streams.run("a copy from the host", stream, (written,))
                self._selection.just_staged = self._is_pinned(source)
            case _:
                ctypes.memmove(target, source, size)

    def memcpy(self, target: int, source: int, size: int, kind: int) -> None:
        """The host waits for less than the name suggests: for nothing within a device, and from
        pageable memory only for the work before the copy."""
        if size == 0:
            return
        stream = self._stream(_LEGACY_STREAM)
        from_host, to_host = (self._engine.device_of(at) is None for at in (source, target))
        if from_host:
            self._streams.synchronise_stream(stream)
        self._copy(target, source, size, kind, stream)
        if to_host or (from_host and self._is_pinned(source)):
            self._streams.synchronise_stream(stream)

    def memcpyAsync(self, target: int, source: int, size: int, kind: int, stream: int) -> None:
        if size:
            self._copy(target, source, size, kind, self._stream(stream))

    def memcpyPeer(self, target: int, to_device: int, source: int, device: int, size: int) -> None:
        """It follows all earlier work on the devices, and precedes all later work."""
        for involved in (to_device, device, self.getDevice()):
            self._streams.synchronise_device(involved)
        self.memcpyPeerAsync(target, to_device, source, device, size, _LEGACY_STREAM)
        self._streams.synchronise_device(self.getDevice())

    def memcpyPeerAsync(
        self, target: int, to_device: int, source: int, device: int, size: int, stream: int
    ) -> None:
        self.memcpyAsync(target, source, size, self._module.memcpyDeviceToDevice, stream)

    def memset(self, target: int, value: int, size: int) -> None:
        self.memsetAsync(target, value, size, _LEGACY_STREAM)

    def memsetAsync(self, target: int, value: int, size: int, stream: int) -> None:
        def fill(stream: Stream) -> None:
            self._engine.fill(target, value, size)
            counts.record(global_bytes=size)
            self._streams.run("a memset", stream, ((target, target + size, WRITE),))

        if size:
            self._stream(stream).issue(fill)

    # Streams and events

    def _stream(self, handle: int) -> Stream:
        return self._streams.find(handle, self.getDevice())

    def deviceSynchronize(self) -> None:
        self._streams.synchronise_device(self.getDevice())
        counts.record(waits=1)

    def streamSynchronize(self, stream: int) -> None:
        self._streams.synchronise_stream(self._stream(stream))
        counts.record_stream_wait()

    def eventSynchronize(self, event: int) -> None:
        self._streams.synchronise(self._events[event].clock)
        counts.record(waits=1)

    def streamCreate(self) -> int:
        return self.streamCreateWithPriority(0, 0)

    def streamCreateWithFlags(self, flags: int) -> int:
        return self.streamCreateWithPriority(flags, 0)

    def streamCreateWithPriority(self, flags: int, priority: int) -> int:
        return self._streams.create(self.getDevice(), flags, priority)

    def streamDestroy(self, stream: int) -> None:
        self._streams.destroy(stream)

    def streamGetFlags(self, stream: int) -> int:
        return self._stream(stream).flags

    def streamGetPriority(self, stream: int) -> int:
        return self._stream(stream).priority

    def streamQuery(self, stream: int) -> int:
        self._streams.synchronise_stream(self._stream(stream))
        return 0

    def streamWaitEvent(self, stream: int, event: int, flags: int = 0) -> None:
        self._streams.wait(self._stream(stream), self._events[event].clock)

    def eventCreate(self) -> int:
        handle = next(self._handles)
        self._events[handle] = _Event(self.getDevice())
        return handle

    def eventCreateWithFlags(self, flags: int) -> int:
        return self.eventCreate()

    def eventDestroy(self, event: int) -> None:
        del self._events[event]

    def eventRecord(self, event: int, stream: int) -> None:
        recorded, place = self._events[event], self._stream(stream)
        if recorded.device != place.device:
            raise DeviceFault(f"an event of device {recorded.device} is recorded in {place}")
        recorded.clock, recorded.time = self._streams.record(place), time.perf_counter()
        recorded.polling_orders = not self._selection.just_staged
        self._selection.just_staged = False

    def eventQuery(self, event: int) -> int:
        if self._events[event].polling_orders:
            self._streams.synchronise(self._events[event].clock)
        return 0

    def eventElapsedTime(self, start: int, end: int) -> float:
        first, last = self._events[start].time, self._events[end].time
        if first is None or last is None:
            raise DeviceFault("the time between two events is asked before both are recorded")
        return 1000 * (last - first)

    # Graphs

    def streamIsCapturing(self, stream: int) -> int:
        return self._stream(stream).captured is not None

    def streamBeginCapture(self, stream: int) -> None:
        self._streams.begin_capture(self._stream(stream))

    def streamEndCapture(self, stream: int) -> int:
        return self._keep(self._streams.end_capture(self._stream(stream)))

    def _keep(self, graph: Graph) -> int:
        handle = next(self._handles)
        self._graphs[handle] = graph
        return handle

    def graphInstantiate(self, graph: int) -> int:
        return self._keep(self._graphs[graph])

    def graphLaunch(self, graph: int, stream: int) -> None:
        for work in self._graphs[graph]:
            self._stream(stream).issue(work)

    def graphDestroy(self, graph: int) -> None:
        del self._graphs[graph]

    graphExecDestroy = graphDestroy
