"""Run Python in another process. The target, the cache folder and forks all need one."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

CHECKOUT = Path(__file__).parents[3]
STARTUP = CHECKOUT / "tests" / "startup"
# Variables that leave out `STARTUP`, so that the child frees all that it holds when it exits.
PLAIN = {"PYTHONPATH": CHECKOUT}


def start(*arguments, cwd=CHECKOUT, **variables):
    """A variable that is None is unset. `cwd` decides which copy of the package is imported."""
    merged = {**os.environ, "PYTHONPATH": f"{cwd}{os.pathsep}{STARTUP}", **variables}
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", *arguments],
        cwd=cwd,
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def at_width(shape):
    """The variables with which a child's kernels have that vector shape.

    LLVM emulates another processor's shape, in machine code that no user runs. So it is spared
    optimising that, which takes two thirds of a compilation. Every load then stays, even one whose
    value is not used, and must miss the guard pages.
    """
    from ragged.kernels.cpu.common.target import SHAPE_NAME

    return {"_RAGGED_CPU_SHAPE": shape} | ({} if shape == SHAPE_NAME else {"NUMBA_OPT": 0})


def finish(process):
    """Return what the process printed, after checking that it succeeded."""
    try:
        printed, errors = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == 0, printed + errors
    return printed.strip()


def run(code, **options):
    return finish(start("-c", textwrap.dedent(code), **options))
