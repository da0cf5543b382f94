"""The simulator's short cuts give the PTX that plain NVRTC makes with CuPy's options."""

import uuid
from unittest import mock

import cupy
import pytest
from cupy.cuda import compiler, nvrtc

from tests.gpusim import machine_code

pytestmark = pytest.mark.simulator

# The name keeps every cache from answering.
SOURCE = '{}\nextern "C" __global__ void probe_{}(float *x) {{ x[threadIdx.x] *= x[0]; }}'


@pytest.mark.parametrize("first_line", ["#include <cupy/carray.cuh>", "#define UNUSED 1"])
def test_the_ptx_is_unchanged(first_line, monkeypatch):
    source, made = SOURCE.format(first_line, uuid.uuid4().hex), {}
    quickly = compiler._NVRTCProgram.compile

    def note(program, options, *rest):
        made[program.src] = options, (result := quickly(program, options, *rest))[0]
        return result

    monkeypatch.setattr(compiler._NVRTCProgram, "compile", note)
    cupy.RawModule(code=source).compile()
    options, found = made[source]
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    nvrtc.compileProgram(program, options)
    assert found == nvrtc.getPTX(program)
    nvrtc.destroyProgram(program)
    if first_line.startswith("#define") and "-arch=compute_90" in options:
        with mock.patch.object(machine_code, "_nvrtc", side_effect=AssertionError("again")):
            assert machine_code.ptx(source).encode() == found
