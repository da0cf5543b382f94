"""Every test that takes `device` runs on "cpu" and on "cuda": a real GPU, or else the simulator."""

import os

import pytest

import ragged
from tests import gpusim

SIMULATED = os.environ.get("GPUSIM") == "1" or not gpusim.real_gpu_present()
if SIMULATED:
    gpusim.install()


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs CUDA kernels, on a real or a simulated GPU")
    config.addinivalue_line("markers", "simulator: needs the simulator's counts or checks")
    if not SIMULATED:
        poison_gpu_allocations()


def poison_gpu_allocations():
    """Fill fresh memory with NaN, so that an unwritten result shows. The simulator faults on it."""
    import cupy

    pool = cupy.get_default_memory_pool()

    def allocate(size):
        memory = pool.malloc(size)
        if size:
            memory.memset_async(0xFF, size)
        return memory

    cupy.cuda.set_allocator(allocate)


def pytest_report_header():
    if SIMULATED:
        return f"cuda: SIMULATED sm_{os.environ.get('GPUSIM_ARCH', 90)}, on the host"
    import cupy

    return f"cuda: real GPU, {cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("simulator") and not SIMULATED:
        pytest.skip("needs the simulator; set GPUSIM=1")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    """The full name of a device, which is also the default one during the test."""
    monkeypatch.setattr(ragged._devices, "_default", None)
    ragged.set_default_device(request.param)
    return ragged.default_device()


@pytest.fixture
def restore_thread_count(monkeypatch):
    monkeypatch.setattr(ragged.kernels.threads, "_requested", None)


@pytest.fixture
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(ragged._devices, "_default", "cpu")
