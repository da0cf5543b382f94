"""Stands in for CuPy's wrapper of the CUDA runtime. Public names and arguments are CuPy's.

All work is done by the time a call returns, so streams and events are mere handles.
"""

import ctypes
import itertools
import mmap
import threading
import time
from types import ModuleType
from typing import Any

from . import architectures, counts
from .engine import Engine
from .faults import DeviceFault

_INVALID_VALUE = 1
_OUT_OF_MEMORY = 2
_INVALID_DEVICE = 101
_NO_DEVICE = -2

# Whether the source and the target of each cudaMemcpyKind are on a device. The fifth kind infers.
_COPY_KINDS = {0: (False, False), 1: (False, True), 2: (True, False), 3: (True, True)}


class _Selection(threading.local):
    device = 0


class Runtime:
    def __init__(self, engine: Engine, module: ModuleType) -> None:
        self._engine = engine
        self._module = module
        self._selection = _Selection()
        # 0, 1 and 2 name the default streams.
        self._handles = itertools.count(16)
        self._stream_settings: dict[int, tuple[int, int]] = {}
        self._event_times: dict[int, float] = {}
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

    def pointerGetAttributes(self, address: int) -> Any:
        module = self._module
        device = self._engine.device_of(address)
        if device is not None:
            return module.PointerAttributes(device, address, 0, module.memoryTypeDevice)
        for start, pages in list(self._pinned.items()):
            if start <= address < start + len(pages):
                return module.PointerAttributes(0, address, address, module.memoryTypeHost)
        return module.PointerAttributes(_NO_DEVICE, 0, address, module.memoryTypeUnregistered)

    def pointerGetMemoryType(self, address: int) -> int:
        return int(self.pointerGetAttributes(address).type)

    def memcpy(self, target: int, source: int, size: int, kind: int) -> None:
        if size == 0:
            return
        sides = tuple(self._engine.device_of(address) is not None for address in (source, target))
        if _COPY_KINDS.get(kind, sides) != sides:
            self._module.check_status(_INVALID_VALUE)
        match sides:
            case (True, True):
                self._engine.copy(target, source, size)
                counts.record(global_bytes=2 * size)
            case (True, False):
                self._engine.download(target, source, size)
                counts.record_download()
            case (False, True):
                self._engine.upload(target, source, size)
                counts.record(uploads=1)
            case _:
                ctypes.memmove(target, source, size)

    def memcpyAsync(self, target: int, source: int, size: int, kind: int, stream: int) -> None:
        self.memcpy(target, source, size, kind)

    def memcpyPeer(self, target: int, to_device: int, source: int, device: int, size: int) -> None:
        self.memcpy(target, source, size, self._module.memcpyDeviceToDevice)

    def memcpyPeerAsync(
        self, target: int, to_device: int, source: int, device: int, size: int, stream: int
    ) -> None:
        self.memcpyPeer(target, to_device, source, device, size)

    def memset(self, target: int, value: int, size: int) -> None:
        if size:
            self._engine.fill(target, value, size)
            counts.record(global_bytes=size)

    def memsetAsync(self, target: int, value: int, size: int, stream: int) -> None:
        self.memset(target, value, size)

    # Streams and events

    def deviceSynchronize(self) -> None:
        counts.record(waits=1)

    def streamSynchronize(self, stream: int) -> None:
        counts.record_stream_wait()

    def eventSynchronize(self, event: int) -> None:
        counts.record(waits=1)

    def streamCreate(self) -> int:
        return self.streamCreateWithPriority(0, 0)

    def streamCreateWithFlags(self, flags: int) -> int:
        return self.streamCreateWithPriority(flags, 0)

    def streamCreateWithPriority(self, flags: int, priority: int) -> int:
        stream = next(self._handles)
        self._stream_settings[stream] = (flags, priority)
        return stream

    def streamDestroy(self, stream: int) -> None:
        del self._stream_settings[stream]

    def streamGetFlags(self, stream: int) -> int:
        return self._stream_settings.get(stream, (0, 0))[0]

    def streamGetPriority(self, stream: int) -> int:
        return self._stream_settings.get(stream, (0, 0))[1]

    def streamIsCapturing(self, stream: int) -> int:
        return 0

    def streamQuery(self, stream: int) -> int:
        return 0

    def streamWaitEvent(self, stream: int, event: int, flags: int = 0) -> None:
        """The event has already happened."""

    def eventCreate(self) -> int:
        return next(self._handles)

    def eventCreateWithFlags(self, flags: int) -> int:
        return self.eventCreate()

    def eventDestroy(self, event: int) -> None:
        self._event_times.pop(event, None)

    def eventRecord(self, event: int, stream: int) -> None:
        self._event_times[event] = time.perf_counter()

    def eventQuery(self, event: int) -> int:
        return 0

    def eventElapsedTime(self, start: int, end: int) -> float:
        return 1000 * (self._event_times[end] - self._event_times[start])
