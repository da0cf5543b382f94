"""NVRTC 12, loaded beside the release that CuPy uses. Drivers before 580 need it."""

import ctypes
import functools
import importlib.metadata
from collections.abc import Sequence
from pathlib import Path


def wheel() -> importlib.metadata.Distribution:
    return importlib.metadata.distribution("nvidia-cuda-nvrtc-cu12")


@functools.cache
def _library() -> ctypes.CDLL:
    folder = Path(str(wheel().locate_file("nvidia/cuda_nvrtc/lib")))
    # NVRTC opens this by its bare name, which finds it only if it is loaded already.
    (builtins,) = folder.glob("libnvrtc-builtins.so.12.*")
    ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def _output(program: ctypes.c_void_p, name: str) -> bytes:
    size = ctypes.c_size_t()
    _library()[f"nvrtcGet{name}Size"](program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _library()[f"nvrtcGet{name}"](program, buffer)
    return buffer.raw


def compile_cubin(source: str, options: Sequence[str]) -> bytes:
    """The log, a zero byte and the cubin."""
    nvrtc, program = _library(), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        failed = nvrtc.nvrtcCompileProgram(program, len(words), words)
        log = _output(program, "ProgramLog").replace(b"\0", b"")
        if failed:
            raise RuntimeError(log.decode())
        return b"%s\0%s" % (log, _output(program, "CUBIN"))
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
