"""Spares NVRTC work that it has done before. The PTX stays the same."""

import atexit
import os
import shutil
import tempfile
from typing import Any

from . import machine_code

_TARGETS: tuple[machine_code.Target, ...] = (90, "90a")


def speed_up_nvrtc() -> None:
    from cupy.cuda import compiler

    compile_anew = compiler._NVRTCProgram.compile
    headers, owner = tempfile.mkdtemp(prefix="gpusim-headers-"), os.getpid()

    def compile_program(program: Any, options: tuple[str, ...], *rest: Any) -> Any:
        if program.src.startswith("#include <cupy/"):
            # Parsing these is half the cost of CuPy's own kernels. Its switch for precompiling
            # them would write to the working folder, and slow our kernels, which include none.
            options += ("--pch", f"--pch-dir={headers}")
        elif not program.name_expressions and (arch := _target_of_variant(program.src, options)):
            return machine_code.ptx(program.src, arch).encode(), None  # Cubins are made from it.
        return compile_anew(program, options, *rest)

    def remove_headers() -> None:
        if os.getpid() == owner:  # A forked child shares them.
            shutil.rmtree(headers, ignore_errors=True)

    compiler._NVRTCProgram.compile = compile_program
    atexit.register(remove_headers)


def _target_of_variant(source: str, options: tuple[str, ...]) -> machine_code.Target | None:
    """None unless this is one of the library's kernels, with the options of `machine_code`."""
    but_includes = {option for option in options if not option.startswith("-I")}
    for arch in _TARGETS if source.startswith("#define ") else ():
        if but_includes == {*machine_code.OPTIONS, f"-arch=compute_{arch}"}:
            return arch
    return None
