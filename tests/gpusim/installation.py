"""Puts the simulator under CuPy."""

import ctypes
import importlib
import os
import sys
from ctypes import CDLL
from types import ModuleType
from typing import Any

from . import build
from .architectures import chosen_architecture
from .compiling import speed_up_nvrtc
from .driver import Driver
from .engine import Engine
from .redirect import redirect, refusal
from .runtime import Runtime

_DRIVER = "libcuda.so.1"
_LIBRARIES = "cupy_backends.cuda.libs"

# CuPy's precompiled device code. Without a driver it would fail silently and write nothing.
_PRECOMPILED_FUNCTIONS = {
    "cupy.cuda.thrust": ("sort", "argsort", "lexsort"),
    "cupy.cuda.cub": (
        "device_reduce",
        "device_segmented_reduce",
        "device_scan",
        "device_histogram",
    ),
    "cupy.random._generator_api": ("Generator",),
    "cupy.random": ("Generator", "XORWOW", "MRG32k3a", "Philox4x3210", "default_rng"),
}
_PRECOMPILED_LIBRARIES = ("curand", "cusolver", "cusparse", "cusparselt", "cutensor", "nccl")

_engine: Engine | None = None


class _AbsentLibrary(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return refusal(f"{self.__name__}.{name}")


class _LibraryOrSimulator(CDLL):
    """Opens the interpreter in place of the driver, for the calls that CuPy does not wrap."""

    def __init__(self, name: Any, *args: Any, **kwargs: Any) -> None:
        path = str(build.interpreter_library()) if name == _DRIVER else name
        super().__init__(path, *args, **kwargs)


def real_gpu_present() -> bool:
    """Whether the CUDA driver finds a device. Creates no context and does not import CuPy."""
    try:
        driver = CDLL(_DRIVER)
    except OSError:
        return False
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0


def installed() -> bool:
    return _engine is not None


def borrow(address: int, size: int, owner: object, device: int = 0) -> Any:
    """A CuPy pointer to the host's own bytes, which lets a CPU library play one on the GPU.

    It keeps `owner` alive.
    """
    assert _engine is not None
    engine, cuda = _engine, sys.modules["cupy"].cuda

    class Borrowed(cuda.UnownedMemory):  # type: ignore[misc, name-defined]
        def __del__(self) -> None:
            engine.release(self.ptr)

    start = engine.allocate(size, device, address if size else None)
    return cuda.MemoryPointer(Borrowed(start, size, owner, device), 0)


def _replace_library(module: ModuleType) -> None:
    sys.modules[module.__name__] = module
    setattr(importlib.import_module(_LIBRARIES), module.__name__.rpartition(".")[2], module)


def install() -> None:
    """Makes CuPy run on the simulator for the rest of the process. Call before importing CuPy."""
    global _engine
    if installed():
        return
    if "cupy" in sys.modules:
        raise RuntimeError("tests.gpusim.install() must be called before cupy is imported")
    # Imported late because it needs ml_dtypes, which reading PTX and probing for a GPU do not.
    from .cublas import Cublas

    engine = Engine(chosen_architecture())
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    os.environ["CUPY_CACHE_DIR"] = str(build.cache_directory() / "ptx")
    os.environ["CUPY_ACCELERATORS"] = ""

    # Each module is redirected before any that copies its function pointers is imported.
    runtime_module = importlib.import_module("cupy_backends.cuda.api.runtime")
    runtime = Runtime(engine, runtime_module)
    redirect(runtime_module, runtime, {"check_status", "runtimeGetVersion", "_getCUDAMajorVersion"})
    driver_module = importlib.import_module("cupy_backends.cuda.api.driver")
    redirect(driver_module, Driver(engine, driver_module, runtime.getDevice), {"get_build_version"})
    _replace_library(Cublas(f"{_LIBRARIES}.cublas", engine, runtime.getDevice))
    for library in _PRECOMPILED_LIBRARIES:
        _replace_library(_AbsentLibrary(f"{_LIBRARIES}.{library}"))

    cupy = importlib.import_module("cupy")
    # Without the pool every array has exact bounds, starts unwritten and is really freed.
    cupy.cuda.set_allocator(None)
    speed_up_nvrtc()
    ctypes.CDLL = _LibraryOrSimulator  # type: ignore[misc]
    for module, names in _PRECOMPILED_FUNCTIONS.items():
        for name in names:
            setattr(sys.modules[module], name, refusal(f"{module}.{name}"))
    _engine = engine
