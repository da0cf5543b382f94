"""Small kernels for the simulator's tests, written as the body of one function."""

import os
import subprocess
import sys
from pathlib import Path

import cupy
import pytest

ROOT = Path(__file__).resolve().parents[2]


def kernel(body, parameters="int* data", preamble=""):
    """In the body, `t` is the thread's index within its block."""
    source = f"""
        {preamble}
        __device__ unsigned shared_address(const void* p) {{ return __cvta_generic_to_shared(p); }}
        extern "C" __global__ void probe({parameters}) {{
            const int t = threadIdx.x;
            {body}
        }}"""
    return cupy.RawKernel(source, "probe")


def run(body, *arguments, threads=32, blocks=1, shared=0, **declarations):
    kernel(body, **declarations)((blocks,), (threads,), arguments, shared_mem=shared)


def integers(count):
    return cupy.arange(count, dtype="int32")


def needs_architecture(least):
    present = int(cupy.cuda.Device().compute_capability)
    return pytest.mark.skipif(present < least, reason=f"needs sm_{least}")


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
