"""The one way in which kernels are compiled and launched.

CuPy checks neither the number nor the types of a kernel's arguments, launches an empty grid as one
block, and uses whichever device is current. `Kernel` closes each of those gaps.
"""

import functools
import itertools
import logging
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import cupy
import numpy as np
from cupy.cuda import compiler, driver
from cupy.cuda.runtime import getDevice

from ragged.kernels.interface import Array

Defines: TypeAlias = str  # Lines of `#define`. A string is hashed only once.
_Casts: TypeAlias = list[tuple[int, Callable[[Any], Any]]]

WARP, WIDEST_ACCESS, SECTOR, CACHE_LINE = 32, 16, 32, 128
BYTE = np.dtype(np.uint8)
OLDEST_ARCHITECTURE = 75
_MAX_BLOCKS = 2**31 - 1
# Past 48 KiB of shared memory, its static part included, a kernel must opt in.
_SHARED_WITHOUT_OPT_IN = 24 * 1024
_C_TYPES = {
    "bool": "bool", "float16": "f16", "bfloat16": "bf16", "float32": "float", "float64": "double",
    "int8": "i8", "int16": "i16", "int32": "int", "int64": "i64",
    "uint8": "u8", "uint16": "u16", "uint32": "u32", "uint64": "u64",
}  # fmt: skip


class Parameter(NamedTuple):
    """A C type. Of the types that it `accepts`, CuPy `passes` some rightly; the rest are `cast`."""

    description: str
    accepts: tuple[type, ...]
    passes: tuple[type, ...]
    cast: Callable[[Any], Any] = lambda value: value


def _one_record(value: Any) -> Any:
    if value.size != 1 or value.dtype.names is None:
        raise TypeError(f"a kernel's struct must be {record.description}")
    return value


# CuPy would pass a small NumPy array by value, and a CuPy scalar as its address.
_ADDRESSES = (cupy.ndarray, type(None))
pointer = Parameter("a CuPy array or None", _ADDRESSES, _ADDRESSES)
record = Parameter("a NumPy array of one record", (np.ndarray,), (), _one_record)
i32 = Parameter("a Python int", (int,), (), np.int32)
u64 = Parameter("a Python int", (int,), (), np.uint64)
i64 = Parameter("a Python int", (int,), (int,), np.int64)
f64 = Parameter("a Python number", (int, float), (float,), float)
_SCALARS = {"int": i32, "u64": u64, "i64": i64, "double": f64}


class Kernel:
    """An `extern "C"` function in a `.cu` file, whose name starts a line there.

    With `hopper` it is compiled for sm_90a, which has wgmma and runs only on sm_90.
    """

    def __init__(self, file: str, name: str, *, hopper: bool = False) -> None:
        self.file = file
        self.name = name
        self.hopper = hopper
        self._are_i64: list[bool] = []
        self._casts: dict[tuple[type, ...], _Casts] = {}
        self.loaded: dict[tuple[Defines, int], Any] = {}

    @functools.cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Read from the function's signature. What is no pointer or known scalar is a struct."""
        (signature,) = re.findall(rf"^{self.name}\(([^)]*)\)", source(self.file, ""), re.M)
        parameters = {}
        for declaration in signature.split(","):
            *_, kind, name = re.findall(r"\w+", declaration)
            parameters[name] = pointer if "*" in declaration else _SCALARS.get(kind, record)
        return parameters

    def __call__(
        self, defines: Defines, blocks: int, threads: int, *arguments: Any, shared: int = 0
    ) -> None:
        """Launch on the device of the first argument, in that device's current stream."""
        # Types are checked once for each combination, so that no argument costs a Python call.
        casts = self._casts.get(types := tuple(map(type, arguments)))
        typed = list(arguments)
        for place, cast in self._check(types) if casts is None else casts:
            typed[place] = cast(typed[place])
        # CuPy would let it wrap.
        if max(itertools.compress(typed, self._are_i64), default=0) >= 2**63:
            raise OverflowError(f"an argument of {self.name} does not fit in 64 bits")
        if blocks == 0:
            return
        if blocks > _MAX_BLOCKS:
            raise ValueError(f"the input is too large: {self.name} would need {blocks} blocks")
        device = arguments[0].data.device_id
        if device != getDevice():
            with cupy.cuda.Device(device):
                return self(defines, blocks, threads, *arguments, shared=shared)
        function = self.loaded.get((defines, device)) or self.load(defines, device, shared)
        function((blocks,), (threads,), typed, shared)

    def _check(self, types: tuple[type, ...]) -> _Casts:
        if len(types) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, not {len(types)}")
        casts = []
        for place, (name, parameter) in enumerate(self.parameters.items()):
            if not issubclass(kind := types[place], parameter.accepts):
                raise TypeError(
                    f"{name} of {self.name} must be {parameter.description}, not {kind.__name__}"
                )
            if kind not in parameter.passes:
                casts.append((place, parameter.cast))
        self._are_i64 = [parameter is i64 for parameter in self.parameters.values()]
        self._casts[types] = casts
        return casts

    def load(self, defines: Defines, device: int, shared: int) -> Any:
        """Compiles a variant for `device`, which must be current. A launch does so if need be."""
        architecture(device)  # Refuses an old GPU, on which only some kernels would fail.
        if self.hopper:
            function = _hopper_module(self.file, defines).get_function(self.name)
        else:
            raw = _raw_kernel(self.file, defines, self.name)
            raw.compile(log_stream=_CompileLog(self.file))
            function = raw.kernel
        if shared > _SHARED_WITHOUT_OPT_IN:  # Such sizes follow from the defines alone.
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(function.ptr, limit, shared)
        self.loaded[defines, device] = function  # That of this device.
        return function


class _CompileLog(NamedTuple):
    """CuPy writes to it when NVRTC has run, and not when it finds the result on disk.

    Equal ones let the kernels of a file share a module.
    """

    file: str

    def write(self, warnings: str) -> None:
        logging.getLogger("ragged").info("Compiled the CUDA kernels of %s", self.file)


@functools.cache
def _raw_kernel(file: str, defines: Defines, name: str) -> Any:
    return cupy.RawKernel(source(file, defines), name)


class _ArchitectureName(str):
    """CuPy writes it after `sm_`, but also compares it with others as a number."""

    def __int__(self) -> int:
        return int(self.removesuffix("a"))


def _hopper_module(file: str, defines: Defines) -> Any:
    """Compiled for sm_90a, through CuPy's disk cache, and loaded on the current device.

    `RawModule` always adds an `-arch` of its own, and NVRTC 12 refuses a second one.
    """
    return compiler._compile_module_with_cache(
        source(file, defines),
        ("--std=c++17",),
        arch=_ArchitectureName("90a"),
        log_stream=_CompileLog(file),
    )


def source(file: str, defines: Defines) -> str:
    return defines + _with_headers(file)


@functools.cache
def _with_headers(file: str) -> str:
    """A file with its headers pasted in, since CuPy's disk cache does not look inside includes.

    Paths start at `kernels/cuda`. A header is pasted where it is first named, even inside an
    `#if` that turns out false.
    """
    seen: set[str] = set()

    def paste(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (Path(__file__).parents[1] / name).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: paste(match[1]), text, flags=re.M)

    return paste(file)


@functools.lru_cache(maxsize=1024)
def defines(**values: int | str) -> Defines:
    """The macros of one variant. Each source file lists those that it uses, after `// Macros:`.

    Three mean the same everywhere: `T` is the element type, `THREADS` the size of a block, and
    `MIN_BLOCKS` how many blocks must fit on a multiprocessor, which caps their registers. Any other
    is explained at the top of the file that it shapes.
    """
    return "".join(
        f"#define {k} {v if isinstance(v, str) else int(v)}\n" for k, v in values.items()
    )


def seed_arguments(seed: int | Array) -> tuple[int, Array | None]:
    """A kernel takes its seed by value, or from the pointer after that if it is not null."""
    return (seed, None) if isinstance(seed, int) else (0, seed)


@functools.cache
def c_type(dtype: np.dtype[Any]) -> str:
    return _C_TYPES[dtype.name]


alignment = functools.partial(math.gcd, WIDEST_ACCESS)
"""The widest access, in bytes, that divides all of some sizes and addresses."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


@functools.cache
def architecture(device: int) -> int:
    """The compute capability as one number, such as 90. Raises if the kernels need a later one."""
    found = int(cupy.cuda.Device(device).compute_capability)
    if found < OLDEST_ARCHITECTURE:
        raise RuntimeError(
            f"cuda:{device} is an sm_{found} GPU, but ragged needs sm_{OLDEST_ARCHITECTURE} "
            "(Turing) or later; use a newer GPU, or the CPU with to_device('cpu') or "
            "RAGGED_DEVICE=cpu"
        )
    return found


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], like: Array) -> Array:
    device = like.data.device_id
    if device == getDevice():
        return cupy.ndarray(shape, dtype)
    with cupy.cuda.Device(device):
        return cupy.ndarray(shape, dtype)
