"""Small kernels for sm_90a, tensor maps for them, and the layouts of their operands."""

import ctypes
from ctypes import c_uint32, c_uint64, c_void_p
from pathlib import Path

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda.common.launch import _ArchitectureName

HERE = Path(__file__).parent
ON_HOPPER = [
    pytest.mark.cuda,
    pytest.mark.skipif(cupy.cuda.Device().compute_capability != "90", reason="needs sm_90a"),
]
PIPELINE = (HERE / "hopper_pipeline.cu").read_text()
_TYPES_BY_SIZE = {1: 0, 2: 1, 4: 2, 8: 4}  # The driver's numbers for unsigned integers.


def launch(source, *arguments, threads):
    """Runs one block of the kernel `probe`, which may use hopper_support.cuh."""
    module = cupy.cuda.compiler._compile_module_with_cache(
        (HERE / "hopper_support.cuh").read_text() + source,
        ("--std=c++17",),
        arch=_ArchitectureName("90a"),
    )
    module.get_function("probe")((1,), (threads,), arguments)
    cupy.cuda.Device().synchronize()  # The module must outlive its launch.


def run(body, *arguments, threads=128, parameters="int* data"):
    """In the body, `t` is the thread's index within its block."""
    head = f'extern "C" __global__ void probe({parameters})'
    launch(f"{head} {{ const int t = threadIdx.x; {body} }}", *arguments, threads=threads)


def encode(address, extents, strides, box, width=16, misalign=0):
    """The driver's status and its map. Axes are in NumPy's order, and `width` is the swizzle's."""
    encoder = ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled
    encoder.argtypes = [c_void_p, c_uint32, c_uint32, *[c_void_p] * 5, *[c_uint32] * 4]
    rank, room = len(extents), np.zeros(256, "u1")
    made = room[-room.ctypes.data % 64 + misalign :][:128]
    status = encoder(
        made.ctypes.data, _TYPES_BY_SIZE[strides[-1]], rank, address,
        (c_uint64 * rank)(*extents[::-1]), (c_uint64 * rank)(*strides[-2::-1]),
        (c_uint32 * rank)(*box[::-1]), (c_uint32 * rank)(*[1] * rank),
        0, (16, 32, 64, 128).index(width), 0, 0,
    )  # fmt: skip
    return status, made.view([("opaque", "u8", 16)])


def tensor_map(array, box, width=16):
    status, made = encode(array.data.ptr, array.shape, array.strides, box, width)
    assert status == 0
    return made


def small_integers(*shape, seed=0):
    """Their products are exact, in whatever order they are summed."""
    return np.random.default_rng(seed).integers(-8, 9, shape)


def as_tile(matrix):
    """Rows of 16, in the order that `descriptor` of hopper_support.cuh describes."""
    return matrix.reshape(-1, 8, 2, 8).swapaxes(1, 2).astype("f2").ravel()


def by_thread(matrix):
    """64 rows, as (thread, element) in the registers of a warpgroup."""
    return matrix.reshape(4, 2, 8, -1, 4, 2).transpose(0, 2, 4, 3, 1, 5).reshape(128, -1)


def run_pipeline(source=PIPELINE, steps=5):
    """What hopper_pipeline.cu gives, and what it should."""
    operands = small_integers(steps, 64 + 64 + 8, 16)
    out = cupy.empty((2 * steps, 128, 4), "f4")
    launch(source, cupy.asarray(as_tile(operands)), out, np.int32(steps), threads=384)
    products = (operands[:, :128] @ operands[:, 128:].swapaxes(1, 2)).reshape(-1, 64, 8)
    return out.get(), [by_thread(product) for product in products]
