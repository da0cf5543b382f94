"""Ways to count what a CUDA operation costs with no GPU. The tests use them too."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple
from unittest import mock

import numpy as np

import ragged
from ragged.kernels import cuda
from ragged.kernels.cuda import api  # noqa: F401  Loads every launcher, for `as_architecture`.
from ragged.kernels.cuda.common import hopper, launch, tensor_maps
from tests import gpusim
from tests.gpusim import machine_code, sass

# The products of a tile, each over `HEAD` or `VALUE_HEAD` features.
_PRODUCTS = {
    "attention": ("HEAD", "VALUE_HEAD"),
    "attention_d_queries": ("HEAD", "VALUE_HEAD", "HEAD"),
    "attention_d_keys": ("HEAD", "VALUE_HEAD", "HEAD", "VALUE_HEAD"),
}


class Launch(NamedTuple):
    kernel: launch.Kernel
    defines: launch.Defines
    threads: int
    shared: int
    arch: int
    struct_bytes: tuple[int, ...]  # Of each struct among the arguments.

    @property
    def source(self) -> str:
        return launch.source(self.kernel.file, self.defines)

    @property
    def target(self) -> machine_code.Target:
        return "90a" if self.kernel.hopper else self.arch

    def define(self, name: str) -> int:
        """0 if the variant has none of that name."""
        found = re.search(rf"^#define {name} (\d+)$", self.defines, re.M)
        return int(found[1]) if found else 0

    def resources(self) -> machine_code.Resources:
        return machine_code.resources(self.source, self.kernel.name, self.target)

    def resident_warps(self) -> int:
        return machine_code.resident_warps(self.resources(), self.threads, self.shared, self.arch)

    def code(self) -> list[sass.Instruction]:
        return sass.parse(machine_code.disassembly(self.source, self.kernel.name, self.target))

    def inner_loop(self) -> list[sass.Instruction]:
        """What a warp of attention on tensor cores issues for one tile that needs no mask."""
        columns = self.define("TILE")
        features = sum(map(self.define, _PRODUCTS[self.kernel.name]))
        mma = self.define("WARP_ROWS") * columns * features // (16 * 8 * 16)
        copies = columns * (self.define("HEAD") + self.define("VALUE_HEAD")) // (8 * self.threads)
        return sass.shortest_lap(self.code(), mma, copies)

    def others_per_mma(self) -> float:
        opcodes = [instruction.opcode for instruction in self.inner_loop()]
        return len(opcodes) / opcodes.count("HMMA") - 1


@contextlib.contextmanager
def as_architecture(arch: int | Literal["90a"]) -> Iterator[int]:
    """The launchers choose as on that GPU. Only "90a" has the kernels for Hopper switched on."""
    number = 90 if arch == "90a" else arch
    with contextlib.ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            is_launcher = name.startswith(cuda.__name__) and module is not launch
            if is_launcher and hasattr(module, "architecture"):
                patches.enter_context(mock.patch.object(module, "architecture", lambda _: number))
        patches.enter_context(mock.patch.object(hopper, "is_switched_on", lambda: arch == "90a"))
        yield number


@contextlib.contextmanager
def _blank_tensor_maps() -> Iterator[None]:
    """The driver of an older GPU may refuse to make real ones."""
    try:
        with mock.patch.object(
            tensor_maps, "tensor_map", return_value=np.zeros(1, tensor_maps.TENSOR_MAP)
        ):
            yield
    finally:
        tensor_maps.ragged_map.cache_clear()
        tensor_maps.matrix_map.cache_clear()


def launches_of(work: Callable[[], Any], arch: int | Literal["90a"]) -> list[Launch]:
    """What `work` would launch on `arch`. None of the library's kernels runs."""
    found = []

    def note(
        kernel: launch.Kernel, defines: str, _: int, threads: int, *arguments: Any, shared: int = 0
    ) -> None:
        structs = tuple(a.nbytes for a in arguments if isinstance(a, np.ndarray))
        found.append(Launch(kernel, defines, threads, shared, number, structs))

    with (
        as_architecture(arch) as number,
        _blank_tensor_maps(),
        mock.patch.object(launch.Kernel, "__call__", note),
        mock.patch.object(launch.Kernel, "load"),
    ):
        work()
    return found


def simulated(work: Callable[[], Any]) -> gpusim.Counts:
    with gpusim.measure() as counts:
        work()
    return counts


def share_of_wide_accesses(counts: gpusim.Counts) -> float:
    """Of the bytes that lanes ask of global memory, those in accesses of 16."""
    asked = sum(size * number for size, number in counts.global_accesses.items())
    return 16 * counts.global_accesses[16] / asked


def imbalance(counts: gpusim.Counts) -> float:
    """The busiest block over the mean block of the main kernel. Others only join results."""
    blocks = [kernel.block_instructions for kernel in counts.kernels]
    return float(max(map(np.max, blocks)) / max(blocks, key=np.sum).mean())


def python_calls(work: Callable[[], Any]) -> tuple[int, int]:
    """The calls of Python functions in a repeat of `work`: in the launchers, and above them."""
    work()
    package, calls = str(Path(ragged.__file__).parent), [0, 0]
    kernels = str(Path(launch.__file__).parents[2])

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and (file := frame.f_code.co_filename).startswith((package, kernels)):
            calls[not file.startswith(kernels)] += 1

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(before)
    return calls[0], calls[1]
