"""Stands in for CuPy's wrapper of the CUDA driver. Public names and arguments are CuPy's."""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from . import architectures, ptx
from .assembler import Assembler, Program
from .engine import Engine
from .faults import DeviceFault
from .streams import Stream

_NOT_FOUND = 500
_MAX_THREADS_ATTRIBUTE = 0
_STATIC_SHARED_ATTRIBUTE = 1
_MAX_DYNAMIC_SHARED_ATTRIBUTE = 8
_CARVEOUT_ATTRIBUTE = 9

# CuPy's own kernels rely on warps running in step, and its scatters let any writer win.
_CUPY_PREFIX = "cupy_"


class LoadedModule:
    """A module on one device. Its variables are allocated when they are first named."""

    def __init__(self, engine: Engine, image: bytes, device: int) -> None:
        if image.startswith(b"\x7fELF"):
            raise DeviceFault("the simulated GPU runs PTX, not cubins")
        self.engine = engine
        self.device = device
        self.ptx = ptx.parse_module(image.rstrip(b"\0").decode())
        self.addresses: dict[str, int] = {}
        self.function_handles: dict[str, int] = {}

    def address_of(self, name: str) -> int:
        if name not in self.addresses:
            data = self.ptx.variables[name].initial_bytes()
            buffer = ctypes.create_string_buffer(data, len(data))
            self.addresses[name] = self.engine.allocate(len(data), self.device)
            self.engine.upload(self.addresses[name], ctypes.addressof(buffer), len(data))
        return self.addresses[name]


class Kernel:
    def __init__(self, module: LoadedModule, entry: ptx.Function) -> None:
        self.module = module
        self.entry = entry
        self.required_block = entry.thread_directive("reqntid")
        bound = self.required_block or entry.thread_directive("maxntid")
        self.max_threads = math.prod(bound) if bound else architectures.MAX_THREADS
        self.opted_shared: int | None = None

    @functools.cached_property
    def program(self) -> Program:
        module = self.module
        try:
            assembler = Assembler(module.ptx, module.engine.decode, module.address_of)
            return assembler.assemble(self.entry)
        except DeviceFault as fault:
            raise DeviceFault(f"{self.entry.name}: {fault}") from None

    @property
    def max_dynamic_shared(self) -> int:
        if self.opted_shared is not None:
            return self.opted_shared
        return architectures.DEFAULT_SHARED - self.program.static_shared_bytes

    def broken_limit(self, grid: tuple[int, ...], block: tuple[int, ...], shared: int) -> str:
        """The first limit that such a launch would break, or an empty string."""
        for name, extents, limits in (
            ("grid", grid, architectures.MAX_GRID),
            ("block", block, architectures.MAX_BLOCK),
        ):
            if not all(1 <= n <= most for n, most in zip(extents, limits, strict=True)):
                return f"the {name} {extents} is not within {limits}"
        if math.prod(block) > self.max_threads:
            return f"the block {block} has over {self.max_threads} threads"
        if self.required_block not in (None, block):
            return f"the block {block} is not the required {self.required_block}"
        if self.program.static_shared_bytes > architectures.DEFAULT_SHARED:
            return f"{self.program.static_shared_bytes} bytes of static shared memory, over 48 KB"
        if shared > self.max_dynamic_shared:
            return (
                f"{shared} bytes of dynamic shared memory, but max_dynamic_shared_size_bytes "
                f"is {self.max_dynamic_shared} on device {self.module.device}"
            )
        if any(sum(place) > architectures.MAX_PARAMETER_BYTES for place in self.program.parameters):
            return f"over {architectures.MAX_PARAMETER_BYTES} bytes of parameters"
        return ""

    def pack_parameters(self, pointers: int) -> bytes:
        """Like the driver, reads as many bytes as each parameter has, whatever was passed."""
        places = self.program.parameters
        sources = (ctypes.c_void_p * len(places)).from_address(pointers) if places else ()
        packed = b""
        for (offset, size), source in zip(places, sources, strict=True):
            packed = packed.ljust(offset, b"\0") + ctypes.string_at(source, size)
        return packed


class Driver:
    def __init__(self, engine: Engine, module: ModuleType, device: Callable[[], int]) -> None:
        self._engine = engine
        self._module = module
        self._current_device = device
        self._handles = itertools.count(1)
        self._modules: dict[int, LoadedModule] = {}
        self._kernels: dict[int, Kernel] = {}

    def ctxGetCurrent(self) -> int:
        return 1 + self._current_device()

    def ctxGetDevice(self) -> int:
        return self._current_device()

    def moduleLoad(self, path: str) -> int:
        return self.moduleLoadData(Path(path).read_bytes())

    def moduleLoadData(self, image: bytes) -> int:
        handle = next(self._handles)
        self._modules[handle] = LoadedModule(self._engine, image, self._current_device())
        return handle

    def moduleUnload(self, handle: int) -> None:
        module = self._modules.pop(handle)
        for function in module.function_handles.values():
            del self._kernels[function]
        for address in module.addresses.values():
            self._engine.release(address)

    def moduleGetGlobal(self, handle: int, name: str) -> int:
        if name not in self._modules[handle].ptx.variables:
            raise self._module.CUDADriverError(_NOT_FOUND)
        return self._modules[handle].address_of(name)

    def moduleGetFunction(self, handle: int, name: str) -> int:
        module = self._modules[handle]
        if name not in module.function_handles:
            entry = module.ptx.functions.get(name)
            if entry is None or not entry.is_entry:
                raise self._module.CUDADriverError(_NOT_FOUND)
            module.function_handles[name] = next(self._handles)
            self._kernels[module.function_handles[name]] = Kernel(module, entry)
        return module.function_handles[name]

    def funcGetAttribute(self, attribute: int, function: int) -> int:
        kernel = self._kernels[function]
        if attribute == _MAX_THREADS_ATTRIBUTE:
            return kernel.max_threads
        if attribute == _STATIC_SHARED_ATTRIBUTE:
            return kernel.program.static_shared_bytes
        if attribute == _MAX_DYNAMIC_SHARED_ATTRIBUTE:
            return kernel.max_dynamic_shared
        raise NotImplementedError(f"the simulated GPU has no function attribute {attribute}")

    def funcSetAttribute(self, function: int, attribute: int, value: int) -> None:
        kernel = self._kernels[function]
        if attribute == _MAX_DYNAMIC_SHARED_ATTRIBUTE:
            chosen = self._engine.architecture
            room = chosen.opt_in_shared - kernel.program.static_shared_bytes
            if not 0 <= value <= room:
                raise DeviceFault(
                    f"{kernel.entry.name}: launch limit: {value} bytes of dynamic shared memory, "
                    f"but sm_{chosen.number} has room for {room}"
                )
            kernel.opted_shared = value
        elif attribute != _CARVEOUT_ATTRIBUTE:
            raise NotImplementedError(f"the simulated GPU has no function attribute {attribute}")

    def launchKernel(self, function: int, *configuration: int) -> None:
        grid, block = configuration[:3], configuration[3:6]
        shared, handle, parameters, _extra = configuration[6:]
        kernel = self._kernels[function]
        name, device = kernel.entry.name, self._current_device()
        if kernel.module.device != device:
            raise DeviceFault(
                f"{name}: loaded on device {kernel.module.device} but launched on device {device}"
            )
        if limit := kernel.broken_limit(grid, block, shared):
            raise DeviceFault(f"{name}: launch limit: {limit}")
        packed = kernel.pack_parameters(parameters)

        def run(stream: Stream) -> None:
            accesses = self._engine.launch(
                name,
                kernel.program,
                grid,
                block,
                packed,
                dynamic_shared=shared,
                device=device,
                check_synchronisation=not name.startswith(_CUPY_PREFIX),
            )
            self._engine.streams.run(name, stream, accesses)

        self._engine.streams.find_for_launch(name, handle, device).issue(run)
