"""Allocations, launch limits, the two devices, and the architectures."""

import cupy
import numpy as np
import pytest

from tests import gpusim
from tests.gpusim import DeviceFault, faults

from .support import integers, kernel, python, run

pytestmark = pytest.mark.simulator


def test_use_after_free_faults():
    data = integers(32)
    address = np.uint64(data.data.ptr)
    run("data[t] = 1;", address)
    del data
    with pytest.raises(DeviceFault, match="use after free"):
        run("data[t] = 1;", address)


def test_unwritten_bytes_survive_a_copy_and_fault_when_fetched():
    data = cupy.empty(8, "int32")
    data[:4] = 3
    copy = cupy.zeros(8, "int32")
    copy.data.copy_from_device(data.data, data.nbytes)
    assert copy[:4].tolist() == [3, 3, 3, 3]
    with pytest.raises(DeviceFault, match="uninitialised global read of byte 16"):
        copy.get()
    with gpusim.allow_unwritten_reads():
        assert (copy + 1).tolist()[:4] == [4, 4, 4, 4]
    with pytest.raises(DeviceFault, match="uninitialised"):
        copy + 1


def test_copies_are_bounds_checked():
    data = integers(8)
    with pytest.raises(DeviceFault, match="out-of-bounds"):
        data.data.memset(0, data.nbytes + 1)


@pytest.mark.parametrize("make", [cupy.empty, cupy.zeros])
def test_huge_arrays_cost_only_what_is_touched(make):
    data = make(2**34, "uint8")
    run("data[(1ll << 33) + t] = t;", data, parameters="unsigned char* data")
    assert data[2**33 : 2**33 + 32].tolist() == list(range(32))


def test_memory_runs_out():
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="cudaErrorMemoryAllocation"):
        cupy.empty(2**40, "uint8")


@pytest.mark.parametrize(
    ("grid", "block", "shared"),
    [
        ((1, 65536), (1,), 0),
        ((2**31,), (1,), 0),
        ((1,), (1025,), 0),
        ((1,), (64, 32), 0),
        ((1,), (1, 1, 65), 0),
        ((1,), (1,), 48 * 1024 + 1),
    ],
)
def test_launch_limits(grid, block, shared):
    probe = kernel("data[0] = 1;")
    with pytest.raises(DeviceFault, match="launch limit"):
        probe(grid, block, (integers(1),), shared_mem=shared)
    probe((1, 2), (16, 1, 64), (integers(1),), shared_mem=48 * 1024)


def test_launch_bounds_limit_the_block():
    probe = cupy.RawKernel('extern "C" __global__ void __launch_bounds__(64) probe() {}', "probe")
    probe((1,), (64,), ())
    with pytest.raises(DeviceFault, match="over 64 threads"):
        probe((1,), (65,), ())


def test_opting_into_shared_memory_counts_the_static_part_and_holds_for_one_device():
    probe = kernel("__shared__ int s[256]; s[t] = t; __syncwarp(); data[t] = s[t ^ 1];")
    room = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"] - 1024
    with pytest.raises(DeviceFault, match="launch limit"):
        probe.max_dynamic_shared_size_bytes = room + 1
    probe.max_dynamic_shared_size_bytes = room
    probe((1,), (32,), (integers(32),), shared_mem=room)
    with cupy.cuda.Device(1), pytest.raises(DeviceFault, match="launch limit"):
        probe((1,), (32,), (integers(32),), shared_mem=room)


def test_memory_belongs_to_its_device():
    data = integers(32)
    data.device.synchronize()
    with cupy.cuda.Device(1):
        with pytest.raises(DeviceFault, match="memory of device 0 touched by a kernel on device 1"):
            run("data[t] = 0;", np.uint64(data.data.ptr))
        moved = data.copy()
        assert moved.device.id == 1
        assert (moved + 1).tolist() == list(range(1, 33))


def test_an_endless_loop_faults(monkeypatch):
    monkeypatch.setattr(faults.checks, "instruction_limit", 100_000)
    with pytest.raises(DeviceFault, match="endless loop"):
        run("while (((volatile int*)data)[0] == 0) {}", integers(1))


@pytest.mark.parametrize(
    "call",
    [
        lambda: cupy.sort(integers(9)),
        lambda: integers(9).argsort(),
        lambda: cupy.unique(integers(9)),
        lambda: cupy.random.default_rng(0),
        lambda: cupy.random.rand(3),
        lambda: cupy.linalg.inv(cupy.eye(3)),
        lambda: cupy.cuda.malloc_managed(8),
    ],
)
def test_what_cannot_run_raises(call):
    with pytest.raises(NotImplementedError, match="simulated GPU"):
        call()


def test_products_check_their_operands():
    written = cupy.ones((4, 4), "float32")
    with pytest.raises(DeviceFault, match=r"cublas_gemm.*uninitialised"):
        written @ cupy.empty((4, 4), "float32")
    too_long = cupy.lib.stride_tricks.as_strided(written, (4, 5), (20, 4))
    with pytest.raises(DeviceFault, match=r"cublas_gemm.*out-of-bounds"):
        written @ too_long


ARCHITECTURE_PROBE = """
import cupy
from tests.gpusim import DeviceFault
from tests.simulator.support import integers, run

device = cupy.cuda.Device()
print(device.compute_capability, device.attributes["MaxSharedMemoryPerBlockOptin"] // 1024)
for instruction in ("max.NaN.f32 %0, %0, %0;", "{.reg .b16 h; cvt.rn.bf16.s32 h, %0;}"):
    try:
        run(f'asm("{instruction}" : "+r"(data[t]));', integers(32))
        print("ran")
    except DeviceFault as fault:
        print(str(fault).split("needs ")[1][:5])
"""


@pytest.mark.parametrize(
    "expected",
    [
        "75 64 sm_80 sm_90",
        "80 163 ran sm_90",
        "86 99 ran sm_90",
        "90 227 ran ran",
        "100 227 ran ran",
        "120 99 ran ran",
    ],
)
def test_each_architecture_has_its_own_limits_and_instructions(expected, tmp_path):
    script = tmp_path / "probe.py"
    script.write_text(ARCHITECTURE_PROBE)
    result = python("-m", "tests.gpusim", script, GPUSIM_ARCH=expected.split()[0])
    assert result.stdout.split() == expected.split(), result.stderr
