"""The one way in which kernels are compiled and launched.

CuPy checks neither the number nor the types of a kernel's arguments, launches an empty grid as one
block, and uses whichever device is current. `Kernel` closes each of those gaps.
"""

import functools
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import cupy
import numpy as np

from ragged.kernels.interface import Array

Defines: TypeAlias = tuple[tuple[str, int | str], ...]

WIDEST_ACCESS = 16
_MAX_BLOCKS = 2**31 - 1
# Past 48 KiB of shared memory, its static part included, a kernel must opt in.
_SHARED_WITHOUT_OPT_IN = 24 * 1024
_C_TYPES = {
    "bool": "bool", "float16": "f16", "bfloat16": "bf16", "float32": "float", "float64": "double",
    "int8": "i8", "int16": "i16", "int32": "int", "int64": "i64",
    "uint8": "u8", "uint16": "u16", "uint32": "u32", "uint64": "u64",
}  # fmt: skip


def pointer(a: Array | None) -> Array | None:
    """The parameter type of an address. CuPy would pass a small NumPy array by value."""
    if a is not None and type(a) is not cupy.ndarray and not isinstance(a, cupy.ndarray):
        raise TypeError(f"a kernel's pointer must be a CuPy array or None, not {type(a).__name__}")
    return a


def record(value: Any) -> Any:
    """The parameter type of a struct: a NumPy array of one record, which CuPy passes by value."""
    if type(value) is not np.ndarray or value.size != 1 or value.dtype.names is None:
        raise TypeError("a kernel's struct must be a NumPy array of one record")
    return value


def _scalar(dtype: Callable[[Any], Any], native: type | None = None) -> Callable[[Any], Any]:
    """`native` is a Python type that CuPy passes with the same bits, and in less time."""

    def convert(value: Any) -> Any:
        # A CuPy scalar would make the host wait. NumPy refuses a Python int that overflows.
        if not isinstance(value, (int, float)):
            kind = type(value).__name__
            raise TypeError(f"a kernel's scalar must be a Python number, not {kind}")
        return value if type(value) is native and abs(value) < 2**63 else dtype(value)

    return convert


i32, u64 = _scalar(np.int32), _scalar(np.uint64)
i64, f64 = _scalar(np.int64, int), _scalar(np.float64, float)


class Kernel:
    """An `extern "C"` function in a `.cu` file of this folder, with its parameters' types."""

    def __init__(self, file: str, name: str, /, **parameters: Callable[[Any], Any]) -> None:
        self.file = file
        self.name = name
        self.parameters = parameters
        self._types = tuple(parameters.values())
        self._loaded: dict[tuple[Defines, int], Any] = {}

    def __call__(
        self, defines: Defines, blocks: int, threads: int, *arguments: Any, shared: int = 0
    ) -> None:
        """Launch on the device of the first argument, in that device's current stream."""
        if len(arguments) != len(self._types):
            raise TypeError(f"{self.name} takes {len(self._types)} arguments, not {len(arguments)}")
        typed = tuple(map(operator.call, self._types, arguments))
        if blocks == 0:
            return
        if blocks > _MAX_BLOCKS:
            raise ValueError(f"the input is too large: {self.name} would need {blocks} blocks")
        device = arguments[0].data.device_id
        if device != cupy.cuda.runtime.getDevice():
            with cupy.cuda.Device(device):
                return self(defines, blocks, threads, *arguments, shared=shared)
        function = self._loaded.get((defines, device))
        if function is None:
            function = _module(self.file, defines).get_function(self.name)
            if shared > _SHARED_WITHOUT_OPT_IN:  # Such sizes follow from the defines alone.
                function.max_dynamic_shared_size_bytes = shared
            self._loaded[defines, device] = function
        function((blocks,), (threads,), typed, shared_mem=shared)


@functools.cache
def _module(file: str, defines: Defines) -> Any:
    return cupy.RawModule(code=source(file, defines))


def source(file: str, defines: Defines) -> str:
    """A file with its headers pasted in, since CuPy's disk cache does not look inside includes.

    A header is pasted where it is first named, even inside an `#if` that turns out false.
    """
    seen: set[str] = set()

    def paste(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = Path(__file__).with_name(name).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: paste(match[1]), text, flags=re.M)

    return "".join(f"#define {name} {value}\n" for name, value in defines) + paste(file)


def defines(**values: int | str) -> Defines:
    return tuple((name, int(v) if isinstance(v, bool) else v) for name, v in values.items())


def seed_arguments(seed: int | Array) -> tuple[int, Array | None]:
    """A kernel takes its seed by value, or from the pointer after that if it is not null."""
    return (seed, None) if isinstance(seed, int) else (0, seed)


def c_type(dtype: np.dtype[Any]) -> str:
    return _C_TYPES[dtype.name]


def alignment(*bytes_or_addresses: int) -> int:
    """The widest access, in bytes, that divides all of these."""
    bits = WIDEST_ACCESS
    for number in bytes_or_addresses:
        bits |= number
    return bits & -bits


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


@functools.cache
def architecture(device: int) -> int:
    """The compute capability as one number, such as 90."""
    return int(cupy.cuda.Device(device).compute_capability)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], like: Array) -> Array:
    device = like.data.device_id
    if device == cupy.cuda.runtime.getDevice():
        return cupy.ndarray(shape, dtype)
    with cupy.cuda.Device(device):
        return cupy.ndarray(shape, dtype)
