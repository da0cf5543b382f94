"""Every test that takes `device` runs on "cpu" and on "cuda": a real GPU, or else the simulator."""

import ctypes
import gc
import os
import runpy

import pytest

import ragged
from tests import gpusim
from tests.kernels.cpu.child import STARTUP

runpy.run_path(str(STARTUP / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(STARTUP)]))

SIMULATED = os.environ.get("GPUSIM") == "1" or not gpusim.real_gpu_present()
if SIMULATED:
    gpusim.install()
    # The frameworks' graphs are tiny and run once, so their code need not be fast. These leave the
    # passes over a graph as they are, and spare most of the time that making machine code takes.
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    )
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
    os.environ.setdefault("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
# Else the first worker that uses JAX takes 75% of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# What --quick leaves out, by mark and by name: tests that use a GPU, start processes, load
# frameworks, or compile kernel variants by the dozen.
NOT_QUICK = {"cuda", "simulator", "not_quick"}
LEFT_OUT_WHEN_QUICK = (
    "kernels", "interop", "simulator", "test_against_torch.py", "test_*benchmarks.py",
    "test_gpu_check*.py", "demo", "test_*example*.py", "test_manual.py",
    "test_packaging.py", "test_adding_an_operation.py", "test_named_files.py", "test_typing.py",
)  # fmt: skip


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the public API, on the CPU")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("quick") and any(map(collection_path.match, LEFT_OUT_WHEN_QUICK)):
        return True
    return None


def is_quick(item):
    return NOT_QUICK.isdisjoint(mark.name for mark in item.iter_markers())


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def pytest_collection_finish():
    """Or the collector keeps walking the frameworks' modules."""
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _freeze_what_survives():
    """Or it keeps walking all that Numba, torch and JAX have compiled for earlier files."""
    yield
    gc.collect()
    gc.freeze()


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs CUDA kernels, on a real or a simulated GPU")
    config.addinivalue_line("markers", "simulator: needs the simulator's counts or checks")
    config.addinivalue_line("markers", "not_quick: starts a process, loads a framework or is large")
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
    # Once NVRTC 12 is loaded, compiling leaves the thread in the C locale, and torch then reads its
    # own templates as ASCII. -1 is LC_GLOBAL_LOCALE.
    ctypes.CDLL(None).uselocale(ctypes.c_void_p(-1))
    if item.get_closest_marker("simulator") and not SIMULATED:
        pytest.skip("needs the simulator; set GPUSIM=1")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    """The full name of a device, which is also the default one during the test."""
    monkeypatch.setattr(ragged._buffers.devices, "_default", None)
    ragged.set_default_device(request.param)
    return ragged.default_device()


@pytest.fixture
def restore_thread_count(monkeypatch):
    monkeypatch.setattr(ragged.kernels.threads, "_requested", None)


@pytest.fixture
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(ragged._buffers.devices, "_default", "cpu")


@pytest.fixture
def few_multiprocessors(monkeypatch):
    """Devices report 3, so that each block of a persistent kernel takes several tasks."""
    import cupy

    from ragged.kernels.cuda.common.hopper import multiprocessors

    runtime, ask = cupy.cuda.runtime, cupy.cuda.runtime.deviceGetAttribute

    def answer(attribute, device):
        return 3 if attribute == runtime.cudaDevAttrMultiProcessorCount else ask(attribute, device)

    monkeypatch.setattr(runtime, "deviceGetAttribute", answer)
    multiprocessors.cache_clear()
    yield 3
    multiprocessors.cache_clear()


@pytest.fixture
def on_hopper(monkeypatch, few_multiprocessors):
    """Switches on the kernels for sm_90a, whatever RAGGED_HOPPER says."""
    from ragged.kernels.cuda.common import hopper, launch

    if launch.architecture(0) != 90:
        pytest.skip("needs an sm_90 GPU")
    monkeypatch.setattr(hopper, "is_switched_on", lambda: True)
