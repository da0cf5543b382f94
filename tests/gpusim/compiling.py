"""Makes CuPy's own kernels compile in half the time, to the same PTX."""

import atexit
import os
import shutil
import tempfile
from typing import Any


def precompile_cupys_headers() -> None:
    """CuPy's switch for this would also write headers to the working folder, and slow our kernels,
    which include none."""
    from cupy.cuda import compiler

    compile_program = compiler._NVRTCProgram.compile
    folder, owner = tempfile.mkdtemp(prefix="gpusim-headers-"), os.getpid()

    def compile_with_headers(program: Any, options: tuple[str, ...], *rest: Any) -> Any:
        if program.src.startswith("#include <cupy/"):
            options += ("--pch", f"--pch-dir={folder}")
        return compile_program(program, options, *rest)

    def remove_headers() -> None:
        if os.getpid() == owner:  # A forked child shares them.
            shutil.rmtree(folder, ignore_errors=True)

    compiler._NVRTCProgram.compile = compile_with_headers
    atexit.register(remove_headers)
