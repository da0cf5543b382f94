"""Run Python in another process. The target, the cache folder and forks all need one."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

CHECKOUT = Path(__file__).parents[3]


def start(*arguments, cwd=CHECKOUT, **variables):
    """A variable that is None is unset. `cwd` decides which copy of the package is imported."""
    merged = {**os.environ, "PYTHONPATH": cwd, **variables}
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", *arguments],
        cwd=cwd,
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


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
