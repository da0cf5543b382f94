"""Every vector width gives right answers inside its buffers, and compiles for its processor."""

import platform

import pytest

from ragged.kernels.cpu.common import target
from tests.kernels.cpu import child

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86-64")

# Each width meets every kernel. To keep the compiling short, the dtypes take turns.
SWEEPS = {
    "avx512": "copies:int16 softmax:float32 streamed_softmax:float32 attention:float32"
    " attention:float64 exact_reductions:float32 float_reductions:int32"
    " attention_derivatives:float32 neighborhood:float32 maxsim:float32 decoding:float32",
    "avx2": "copies:complex128 softmax:float64 streamed_softmax:float64 attention:float32"
    " exact_reductions:uint8 float_reductions:float32 half_conversions:bfloat16"
    " attention_derivatives:float32 neighborhood:float32 scoring:float32",
    "neon": "copies:uint8 softmax:bfloat16 streamed_softmax:bfloat16 attention:float32"
    " exact_reductions:int64 float_reductions:float64 half_conversions:float16"
    " attention_derivatives:float32 neighborhood:float16 scoring:float32 maxsim:float16"
    " decoding:float64",
}
ROW_SWEEPS = {
    "avx512": "runs:uint8 compress:int16 compress:float64 arithmetic:float64 scans:float32"
    " bags:float32 recurrences:float32 correlations:float32 selection:float64 shift:int16"
    " products:float32",
    "avx2": "runs:float32 compress:uint8 compress:float32 arithmetic:float32 scans:float64"
    " scans:bool search:float32 bags:bfloat16 shift:uint8 places:int16 tails:float32",
    "neon": "runs:int64 compress:int16 arithmetic:float16 scans:bfloat16 scans:int8 bags:float64"
    " correlations:float64",
    "baseline": "runs:int16 compress:complex128 arithmetic:bfloat16 scans:uint64 bags:float16"
    " selection:float32",
}
LAYER_SWEEPS = {
    "avx512": "activations:float64 norms:float32 rotary:float32 dropout:float16 losses:float64",
    "avx2": "activations:float32 norms:float64 rotary:float64 dropout:float32 losses:float32",
    "neon": "activations:bfloat16 norms:float16 rotary:float16 dropout:float64 losses:bfloat16",
}


def sweep(checks, **variables):
    process = child.start("-m", "tests.kernels.cpu.sweep", *checks.split(), **variables)
    assert child.finish(process).splitlines() == [f"passed {check}" for check in checks.split()]


@pytest.mark.parametrize("shape", target.SHAPES)
def test_each_vector_width_matches_the_reference_between_guard_pages(shape):
    checks = (table.get(shape, "") for table in (SWEEPS, ROW_SWEEPS, LAYER_SWEEPS))
    sweep(" ".join(checks), **child.at_width(shape))


def test_a_processor_without_fused_multiply_add_or_half_conversions():
    checks = "half_conversions:float16 attention:float16 scans:float16 bags:float16"
    checks += " activations:float32 activations:float64 rotary:float16"
    sweep(checks, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


@on_x86
@pytest.mark.parametrize(
    ("cpu", "features", "expected"),
    [
        ("skylake-avx512", "", ("avx512", True, True)),
        ("skylake-avx512", "-avx512f", ("avx2", True, True)),
        ("x86-64", "+avx512f", ("avx512", True, True)),
        ("haswell", "", ("avx2", True, True)),
        ("sandybridge", "", ("avx2", False, False)),
        ("x86-64", "", ("baseline", False, False)),
    ],
)
def test_the_shape_follows_the_processor_and_its_features(cpu, features, expected):
    assert target.detect("x86_64-unknown-linux-gnu", cpu, features) == expected


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin23.0.0"])
def test_arm_gets_the_neon_shape(triple):
    assert target.detect(triple, "generic", "").shape == "neon"


@on_x86
def test_numbas_own_override_chooses_the_shape():
    code = "from ragged.kernels.cpu.common import target; print(target.SHAPE_NAME)"
    variables = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "", "_RAGGED_CPU_SHAPE": None}
    assert child.run(code, **variables) == "baseline"


def test_the_kernels_compile_to_neon_and_need_no_runtime_library():
    arguments = ("-m", "tests.kernels.cpu.cross_compile", "aarch64-unknown-linux-gnu", "generic")
    assembly = child.finish(child.start(*arguments, **child.at_width("neon")))
    instructions = [line.split() for line in assembly.splitlines() if line.strip()]
    called = {words[1] for words in instructions if words[0] == "bl"}
    assert "memcpy" in called
    assert called <= {"memcpy", "memset"}
    vector_work = {words[0] for words in instructions if ".4s" in "".join(words)}
    assert {"fmla", "fcvtl", "fcvtn"} <= vector_work
