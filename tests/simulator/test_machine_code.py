"""What is read from cubins and SASS, against known answers."""

import ctypes
import itertools

import pytest

from tests.gpusim import build, machine_code, sass
from tests.gpusim.architectures import ARCHITECTURES

pytestmark = pytest.mark.simulator

TWO_KERNELS = """
extern "C" __global__ void tiled(float *data) {
  __shared__ float tile[100];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[99 - threadIdx.x];
}
// 2,048 resident threads have 32 registers each.
extern "C" __global__ void __launch_bounds__(1024, 2) crowded(volatile float *data) {
  float held[64];
  _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = data[i];
  _Pragma("unroll") for (int i = 0; i < 64; i++) data[i] = held[63 - i];
}
"""


@pytest.mark.parametrize("arch", [80, 90])
def test_each_kernel_has_its_own_resources_and_code(arch):
    tiled, crowded = (machine_code.resources(TWO_KERNELS, k, arch) for k in ("tiled", "crowded"))
    assert (tiled.local_bytes, tiled.static_shared) == (0, 400)
    assert (crowded.registers, crowded.static_shared) == (32, 0)
    assert crowded.local_bytes >= 4 * 32
    for kernel, present, absent in [("tiled", "BAR", "STL"), ("crowded", "STL", "BAR")]:
        code = sass.parse(machine_code.disassembly(TWO_KERNELS, kernel, arch))
        assert {present, absent} & {each.opcode for each in code} == {present}


def test_a_source_that_does_not_compile_gives_the_log():
    with pytest.raises(RuntimeError, match="undeclared"):
        machine_code.resources("__global__ void probe() { undeclared(); }", "probe", 90)


OCCUPANCY = """
#include "cuda_occupancy.h"
extern "C" __attribute__((visibility("default")))
int blocks(int arch, int most_threads, int most_shared, int threads, int registers, int shared) {
  cudaOccDeviceProp device;
  device.computeMajor = arch / 10, device.computeMinor = arch % 10;
  device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = most_threads;
  device.regsPerBlock = device.regsPerMultiprocessor = 65536;
  device.warpSize = 32, device.numSms = 1;
  device.sharedMemPerBlock = 48 * 1024, device.sharedMemPerMultiprocessor = most_shared;
  device.sharedMemPerBlockOptin = most_shared - 1024, device.reservedSharedMemPerBlock = 1024;
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers, kernel.sharedSizeBytes = 200;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = shared;
  cudaOccDeviceState state;
  cudaOccResult result;
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, shared)) {
    return -1;
  }
  return result.activeBlocksPerMultiprocessor;
}
"""


@pytest.mark.parametrize("arch", [80, 86, 90])
def test_occupancy_is_that_of_nvidias_calculator(arch):
    header = machine_code.wheel_file("nvidia-cuda-runtime", "cuda_occupancy.h")
    sources = {header.name: header.read_text(), "blocks.cpp": OCCUPANCY}
    blocks = ctypes.CDLL(str(build.shared_library("occupancy", sources))).blocks
    limits = ARCHITECTURES[str(arch)]
    device = arch, limits.threads_per_multiprocessor, limits.shared_per_multiprocessor
    for threads, registers, shared in itertools.product(
        (32, 96, 128, 256), range(16, 256, 3), range(0, 98_000, 1_999)
    ):
        found = machine_code.resident_warps(
            machine_code.Resources(registers, 0, 200), threads, shared, arch
        )
        assert found == threads // 32 * blocks(*device, threads, registers, shared)


# A lap may skip the copy, the product or the mask.
LOOP = """
        /*0000*/                   MOV R1, c[0x0][0x28] ;
.L_x_0:
        /*0010*/                   BAR.SYNC.DEFER_BLOCKING 0x0 ;
        /*0020*/               @P0 BRA `(.L_x_1) ;
        /*0030*/                   LDGSTS.E.BYPASS.128 [R3], [R4.64] ;
.L_x_1:
        /*0040*/                   BRA !P3, `(.L_x_3) ;
        /*0050*/                   HMMA.16816.F32 R8, R12, R16, R8 ;
        /*0060*/              @!P1 BRA `(.L_x_3) ;
        /*0070*/                   FSEL R8, R8, -INF, P2 ;
.L_x_3:
        /*0080*/               @P4 EXIT ;
        /*0090*/                   BRA `(.L_x_0) ;
        /*00a0*/                   NOP;
"""


def test_branches_and_exits_give_the_successors():
    successors = [each.successors for each in sass.parse(LOOP)]
    assert successors == [(1,), (2,), (4, 3), (4,), (8, 5), (6,), (8, 7), (8,), (9,), (1,), ()]


def test_the_shortest_lap_does_all_of_a_tiles_work_and_no_more():
    code = sass.parse(LOOP)
    lap = [each.opcode for each in sass.shortest_lap(code, mma=1, copies=1)]
    assert lap == ["BAR", "BRA", "LDGSTS", "BRA", "HMMA", "BRA", "EXIT", "BRA"]
    assert len(sass.shortest_lap(code, mma=1, copies=0)) == 7
    with pytest.raises(ValueError, match="no loop has 1 HMMA and 1 LDGSTS"):
        sass.shortest_lap(sass.parse(LOOP.replace("HMMA", "FFMA")), mma=1, copies=1)
