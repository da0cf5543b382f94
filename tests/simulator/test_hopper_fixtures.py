"""Products that Triton and CuTe compiled for sm_90a, against NumPy, on a real Hopper too.

Both pick layouts and descriptors by themselves, so they share no assumption with the simulator.
"""

import json

import cupy
import numpy as np
import pytest
from ml_dtypes import bfloat16

from .hopper_support import HERE, ON_HOPPER, small_integers, tensor_map

pytestmark = ON_HOPPER

FIXTURES = HERE / "hopper_fixtures"


@pytest.mark.parametrize("name", ["no_swizzle", "swizzle_32", "swizzle_64", "swizzle_128"])
def test_products_compiled_by_cute_are_exact(name):
    a, b = small_integers(2, 64, 64)
    out = cupy.empty((64, 64), "f4")
    module = cupy.RawModule(path=str(FIXTURES / "cute_layouts.ptx"))
    module.get_function(name)((1,), (128,), (cupy.asarray(a, "f2"), cupy.asarray(b, "f2"), out))
    np.testing.assert_array_equal(out.get(), a @ b.T)


def as_descriptor(array, box, width):
    """Triton passes the shape and the strides beside the map."""
    return [tensor_map(array, box, width), *map(np.int32, array.shape), array.shape[1], 1]


@pytest.mark.parametrize(
    ("name", "instructions"),
    [
        ("mn_major", ["cp.async.bulk.tensor", "mbarrier.inval"]),
        ("registers", ["cp.async.cg", "fence.proxy.async"]),
        ("specialised", ["setmaxnreg", "barrier.sync", "mbarrier.arrive.shared"]),
    ],
    ids=["mn_major", "registers", "specialised"],
)
def test_products_compiled_by_triton_are_exact(name, instructions):
    path = FIXTURES / f"triton_{name}.ptx"
    ptx = path.read_text()
    assert all(instruction in ptx for instruction in ["wgmma.mma_async", *instructions])
    about = json.loads(ptx.splitlines()[1].removeprefix("//"))
    short = 8 * about["TMA"]  # Bulk copies meet the end of every axis within a box.
    rows, columns, depth = 64 - short, about["N"] - short, 7 * about["K"] - short
    a, b = small_integers(rows, depth), small_integers(columns, depth, seed=1)
    dtype = {"fp16": np.float16, "bf16": bfloat16}[about["dtype"]]
    stored = (a.T, b.T) if about["MN_MAJOR"] else (a, b)
    out = cupy.empty((rows, columns), "f4")
    arguments = arrays = [*(cupy.asarray(x.astype(dtype, order="C")) for x in stored), out]
    if about["TMA"]:
        pairs = zip(arrays, about["maps"], strict=True)
        arguments = [part for array, plan in pairs for part in as_descriptor(array, *plan)]
    module = cupy.RawModule(path=str(path))
    kernel = module.get_function("matmul")
    kernel.max_dynamic_shared_size_bytes = about["shared"]
    unused_scratch = (np.uint64(0), np.uint64(0))
    arguments = (*arguments, np.int32(depth), *unused_scratch)
    kernel((1,), (32 * about["warps"],), arguments, shared_mem=about["shared"])
    np.testing.assert_array_equal(out.get(), (-a if about["NEGATE"] else a) @ b.T)
