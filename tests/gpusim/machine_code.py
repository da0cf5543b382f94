"""What the simulator cannot tell, read from a kernel's cubin. Nothing here needs a GPU."""

import functools
import hashlib
import importlib.metadata
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from . import nvrtc12
from .architectures import ARCHITECTURES
from .build import cache_directory

# Those that CuPy gives.
OPTIONS = ("--std=c++17", "-ftz=true", "--device-as-default-execution-space")
# The first needs NVRTC 12.4, and leaves out textures and the runtime API, which no kernel uses. The
# second reports on registers.
_SAME_CODE = ("--minimal", "--ptxas-options=-v")

Target: TypeAlias = int | Literal["90a", "90a by NVRTC 12"]
# NVRTC spends two thirds of its time making PTX, and makes the same for some architectures.
# test_shared_ptx.py checks that. For sm_86 it makes other PTX of some kernels.
PTX_FROM: dict[Target, Target] = {80: 90, 90: 90, "90a": "90a", 100: 120, 120: 120}


class Resources(NamedTuple):
    registers: int
    local_bytes: int  # Of the stack frame and of spills.
    static_shared: int


@functools.cache
def wheel_file(package: str, name: str) -> Path | None:
    """A file from one of NVIDIA's wheels, if that is installed."""
    try:
        files = importlib.metadata.files(package) or []
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()) for file in files if file.name == name), None)


@functools.cache
def _ptxas() -> Path | None:
    """Only the release that NVRTC holds makes the same cubins."""
    from cupy_backends.cuda.libs import nvrtc

    path = wheel_file("nvidia-cuda-nvcc", "ptxas")
    release = "{}.{}.".format(*nvrtc.getVersion())
    return (
        path
        if path and importlib.metadata.version("nvidia-cuda-nvcc").startswith(release)
        else None
    )


def _cached(make: Callable[[], bytes], *key: object) -> bytes:
    """On disk, so that processes share it."""
    from cupy_backends.cuda.libs import nvrtc

    name = hashlib.sha256(repr((nvrtc.getVersion(), OPTIONS, key)).encode()).hexdigest()[:32]
    path = cache_directory() / "machine-code" / name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{threading.get_native_id()}")
        partial.write_bytes(make())
        partial.replace(path)
    return path.read_bytes()


def _nvrtc(source: str, target: str, extra: tuple[str, ...] = _SAME_CODE) -> bytes:
    """PTX for a virtual architecture. For a real one, the log, a zero byte and the cubin."""
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, (*OPTIONS, *extra, f"-arch={target}"))
        if target.startswith("compute"):
            return bytes(nvrtc.getPTX(program))
        # CuPy drops a cubin's last byte, which is zero.
        log = nvrtc.getProgramLog(program).replace("\0", "")
        return b"%s\0%s\0" % (log.encode(), nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError:
        raise RuntimeError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def ptx(source: str, arch: Target = 90) -> str:
    target = f"compute_{arch}"
    return _cached(lambda: _nvrtc(source, target), source, target).decode()


def users_ptx(source: str, arch: Target) -> str:
    """With CuPy's options and no others."""
    target = f"compute_{arch}"
    return _cached(lambda: _nvrtc(source, target, ()), source, target, "plain").decode()


def borrowed_ptx(source: str, arch: Target) -> str:
    like = PTX_FROM[arch]
    return ptx(source, like).replace(f".target sm_{like}", f".target sm_{arch}")


def _assemble(source: str, arch: Target) -> bytes:
    if arch not in PTX_FROM or (ptxas := _ptxas()) is None:
        return _nvrtc(source, f"sm_{arch}")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "k.ptx").write_text(borrowed_ptx(source, arch))
        command = [str(ptxas), "-v", f"-arch=sm_{arch}", "k.ptx", "-o", "k.cubin"]
        done = subprocess.run(command, cwd=scratch, capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())
        return b"%s\0%s" % (done.stderr, Path(scratch, "k.cubin").read_bytes())


def _log_and_cubin(source: str, arch: Target) -> list[bytes]:
    if arch == "90a by NVRTC 12":
        options = (*OPTIONS, "--ptxas-options=-v", "-arch=sm_90a")
        key = source, arch, nvrtc12.wheel().version
        return _cached(lambda: nvrtc12.compile_cubin(source, options), *key).split(b"\0", 1)
    return _cached(lambda: _assemble(source, arch), source, arch).split(b"\0", 1)


def resources(source: str, kernel: str, arch: Target) -> Resources:
    log = _log_and_cubin(source, arch)[0].decode()
    report = log.split(f"Function properties for {kernel}\n")[1].partition("Compil")[0]
    stack, stores, loads = map(int, re.findall(r"(\d+) bytes (?:stack frame|spill)", report))
    (registers,) = map(int, re.findall(r"Used (\d+) registers", report))
    static = sum(map(int, re.findall(r"(\d+) bytes smem", report)))
    return Resources(registers, stack + stores + loads, static)


def notes(source: str, kernel: str, arch: Target) -> list[str]:
    """Where ptxas gave up on wgmma or `setmaxnreg` as written. It says so only in `info` lines."""
    log = _log_and_cubin(source, arch)[0].decode()
    others = set(re.findall(r"entry function ('\w+')", log)) - {f"'{kernel}'"}
    found = re.findall(r"\(C75\d\d\).*", log)
    return [note for note in found if not any(name in note for name in others)]


def resident_warps(used: Resources, threads: int, dynamic_shared: int, arch: int) -> int:
    """How many a multiprocessor holds, from sm_80 on, by the rules of `cuda_occupancy.h`."""
    limits, warps = ARCHITECTURES[str(arch)], -(-threads // 32)
    # A warp's registers come in 256s from one of four files, and a block reserves 1 KiB.
    by_registers = 4 * (16384 // (-(-used.registers // 8) * 256)) // warps
    shared = -(-(used.static_shared + dynamic_shared + 1024) // 128) * 128
    by_shared = limits.shared_per_multiprocessor // shared
    by_threads = limits.threads_per_multiprocessor // 32 // warps
    return warps * min(by_registers, by_shared, by_threads, limits.blocks_per_multiprocessor)


def cubin(source: str, arch: Target) -> bytes:
    return _log_and_cubin(source, arch)[1]


def nvdisasm(image: bytes, *options: str) -> str:
    if (program := wheel_file("nvidia-cuda-nvdisasm", "nvdisasm")) is None:
        raise RuntimeError("reading SASS needs nvidia-cuda-nvdisasm; install it")

    def disassemble() -> bytes:
        with tempfile.NamedTemporaryFile() as file:
            file.write(image)
            file.flush()
            command = [str(program), *options, file.name]
            return subprocess.run(command, capture_output=True, check=True).stdout

    release = importlib.metadata.version("nvidia-cuda-nvdisasm")
    return _cached(disassemble, image, options, release).decode()


def disassembly(source: str, kernel: str, arch: Target, *options: str) -> str:
    """The kernel's SASS. `options` are those of nvdisasm."""
    listing = nvdisasm(cubin(source, arch), "-c", *options)
    return listing.split(f"\n.text.{kernel}:")[1].partition("\n//-----")[0]
