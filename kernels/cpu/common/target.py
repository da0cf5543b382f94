"""The vector width and microkernel shapes for the processor that Numba compiles for."""

import os
from typing import NamedTuple

from llvmlite import binding

from .numba_hooks import compiler_lock, target_machine


class Shape(NamedTuple):
    lanes: int
    """How many float32 values fill a register."""
    tile_rows: tuple[int, ...]
    """The height of a matrix-product tile that is one, two, ... registers wide."""


# A tile's sums, one row of its right operand and one broadcast value must all fit in registers:
# AVX-512 and NEON have 32, AVX2 and SSE have 16.
SHAPES = {
    "avx512": Shape(16, (8, 8, 8, 6)),
    "avx2": Shape(8, (8, 6)),
    "neon": Shape(4, (8, 8, 6, 4)),
    "baseline": Shape(4, (8, 4)),
}


class Abilities(NamedTuple):
    shape: str
    converts_float16: bool
    fuses_multiply_add: bool


_PROBE = """
declare <16 x float> @llvm.fmuladd.v16f32(<16 x float>, <16 x float>, <16 x float>)
define <16 x float> @probe(<16 x i16> %bits, <16 x float> %other) {
  %halves = bitcast <16 x i16> %bits to <16 x half>
  %floats = fpext <16 x half> %halves to <16 x float>
  %sum = call <16 x float> @llvm.fmuladd.v16f32(
    <16 x float> %floats, <16 x float> %other, <16 x float> %other)
  ret <16 x float> %sum
}
"""


def detect(triple: str, cpu: str, features: str) -> Abilities:
    """A processor's name implies features that no list shows, so on x86 read what LLVM emits."""
    if triple.startswith(("aarch64", "arm64")):
        return Abilities("neon", True, True)
    if not triple.startswith("x86_64"):
        return Abilities("baseline", False, False)
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=1)
    assembly = machine.emit_assembly(binding.parse_assembly(_PROBE))
    shape = "avx512" if "zmm" in assembly else "avx2" if "ymm" in assembly else "baseline"
    return Abilities(shape, "vcvtph2ps" in assembly, "vfmadd" in assembly)


with compiler_lock:
    MACHINE: tuple[str, str, str] = target_machine()
    _detected, CONVERTS_FLOAT16, FUSES_MULTIPLY_ADD = detect(*MACHINE)

# Tests override the shape: LLVM splits or widens generic vectors to fit any processor.
SHAPE_NAME = os.environ.get("_RAGGED_CPU_SHAPE") or _detected
if SHAPE_NAME not in SHAPES:
    raise ValueError(f"_RAGGED_CPU_SHAPE must be one of {', '.join(SHAPES)}, not {SHAPE_NAME!r}")

# Vectors have LANES lanes whatever their element, so one of 64-bit elements takes two registers.
LANES, TILE_ROWS = SHAPES[SHAPE_NAME]
