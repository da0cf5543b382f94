"""Compiles the simulator's C++ once per checkout, compiler and processor."""

import fcntl
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NATIVE = Path(__file__).parent / "native"

FLAGS = (
    "-std=c++20",
    "-O2",
    "-ftree-vectorize",
    "-fPIC",
    "-fvisibility=hidden",
    "-fwrapv",
    "-fno-strict-aliasing",
    # Arithmetic must be exactly what the PTX says, in whatever rounding mode is set.
    "-ffp-contract=off",
    "-frounding-math",
    "-fno-trapping-math",
    "-fno-math-errno",
)


def cache_directory() -> Path:
    default = Path(__file__).resolve().parents[2] / ".cache" / "gpusim"
    directory = Path(os.environ.get("GPUSIM_CACHE") or default).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@functools.cache
def _compiler() -> tuple[list[str], str]:
    """The command, and its predefined macros, which tell its version and the processor."""
    compiler = shlex.split(os.environ.get("CXX", "g++"))
    for tuning in (["-march=native"], []):
        command = [*compiler, *FLAGS, *tuning]
        try:
            probe = subprocess.run(
                [*command, "-dM", "-E", "-xc++", os.devnull], capture_output=True, text=True
            )
        except FileNotFoundError:
            raise RuntimeError(f"the simulated GPU needs {compiler[0]}; install it") from None
        if probe.returncode == 0:
            return command, "".join(sorted(probe.stdout.splitlines()))
    raise RuntimeError(f"the simulated GPU needs a C++20 compiler:\n{probe.stderr}")


def _run(command: list[str], directory: str) -> None:
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"building the simulated GPU failed:\n{result.stderr}")


def shared_library(name: str, sources: Mapping[str, str], header: str | None = None) -> Path:
    """Builds the sources, given by file name, unless this or another process already has.

    `header` is precompiled, and included ahead of each.
    """
    command, macros = _compiler()
    key = hashlib.sha256(repr((command, macros, sorted(sources.items()))).encode()).hexdigest()
    cache = cache_directory()
    library = cache / f"{name}-{key[:16]}.so"
    if library.exists():
        return library
    with open(cache / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if library.exists():
            return library
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            for filename, text in sources.items():
                Path(scratch, filename).write_text(text)
            units = [filename for filename in sources if filename.endswith(".cpp")]
            if header:
                _run([*command, "-xc++-header", header, "-o", f"{header}.gch"], scratch)
            start = [*command, *(["-include", header] if header else []), "-c"]
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(lambda unit: _run([*start, unit], scratch), units))
            objects = [unit.removesuffix(".cpp") + ".o" for unit in units]
            _run([*command, "-shared", *objects, "-o", "built.so"], scratch)
            Path(scratch, "built.so").replace(library)
    return library


@functools.cache
def interpreter_library() -> Path:
    files = [*NATIVE.glob("*.cpp"), *NATIVE.glob("*.h")]
    sources = {path.name: path.read_text() for path in files}
    return shared_library("interpreter", sources, header="decoder.h")
