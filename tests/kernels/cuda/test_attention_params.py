"""Python and CUDA lay out attention's struct alike."""

import ctypes

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda.attention.params import RECORD, Struct
from ragged.kernels.cuda.common import launch

pytestmark = pytest.mark.cuda


def fields_of(kind, path="params", offset=0):
    """The C expression, the type and the offset of every number and address in a struct."""
    if issubclass(kind, ctypes.Structure):
        for name, inner in kind._fields_:
            yield from fields_of(inner, f"{path}.{name}", offset + getattr(kind, name).offset)
    elif issubclass(kind, ctypes.Array):
        for i in range(kind._length_):
            yield from fields_of(
                kind._type_, f"{path}[{i}]", offset + i * ctypes.sizeof(kind._type_)
            )
    else:
        yield path, kind, offset


def test_a_kernel_reads_every_field_as_python_wrote_it():
    struct, lines, expected = Struct(), [], [ctypes.sizeof(Struct)]
    for number, (path, kind, offset) in enumerate(fields_of(Struct), 1):
        kind.from_buffer(struct, offset).value = number
        value = f"u64({path})" if kind is ctypes.c_void_p else path
        lines.append(f"*out++ = {value}, *out++ = sizeof({path});")
        expected += number, ctypes.sizeof(kind)
    code = launch.source("attention/params.cuh", launch.defines(T="float"))
    code += 'extern "C" __global__ void read(double *out, AttentionParams params) {'
    code += f"*out++ = sizeof(params); {' '.join(lines)} }}"
    out = cupy.zeros(len(expected))
    cupy.RawKernel(code, "read")((1,), (1,), (out, np.frombuffer(struct, RECORD)))
    assert out.get().tolist() == expected
