"""Spares NVRTC work that it has done before. The PTX stays the same."""

import atexit
import os
import shutil
import tempfile
from typing import Any

from . import machine_code

_AS_FOR_CUBINS = {*machine_code.OPTIONS, "-arch=compute_90"}


def speed_up_nvrtc() -> None:
    from cupy.cuda import compiler

    compile_anew = compiler._NVRTCProgram.compile
    headers, owner = tempfile.mkdtemp(prefix="gpusim-headers-"), os.getpid()

    def compile_program(program: Any, options: tuple[str, ...], *rest: Any) -> Any:
        if program.src.startswith("#include <cupy/"):
            # Parsing these is half the cost of CuPy's own kernels. Its switch for precompiling
            # them would write to the working folder, and slow our kernels, which include none.
            options += ("--pch", f"--pch-dir={headers}")
        elif not program.name_expressions and _is_our_variant(program.src, options):
            return machine_code.ptx(program.src).encode(), None  # Cubins are made from it too.
        elif "-arch=sm_90a" in options and program.src:
            return machine_code.ptx(program.src, "90a").encode(), None
        return compile_anew(program, options, *rest)

    def remove_headers() -> None:
        if os.getpid() == owner:  # A forked child shares them.
            shutil.rmtree(headers, ignore_errors=True)

    compiler._NVRTCProgram.compile = compile_program
    atexit.register(remove_headers)


def _is_our_variant(source: str, options: tuple[str, ...]) -> bool:
    but_includes = {option for option in options if not option.startswith("-I")}
    return source.startswith("#define ") and but_includes == _AS_FOR_CUBINS
