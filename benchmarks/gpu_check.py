"""Run the CUDA tests and the GPU benchmarks on a real GPU, and write one report.

It needs no install and no network: run `python -m benchmarks.gpu_check` in a checkout.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

_ROOT = Path(__file__).resolve().parent.parent
_NEEDED = ("numpy", "ml_dtypes", "array_api_compat", "numba", "threadpoolctl", "cupy", "pytest")
# Under eight minutes in all. The benchmarks get whatever the tests leave.
_TEST_SECONDS, _ALL_SECONDS = 300, 460


def _describe_machine() -> str:
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        sys.exit(f"gpu-check needs these packages, which are missing: {', '.join(missing)}")
    import cupy

    try:
        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except RuntimeError as error:
        sys.exit(f"gpu-check needs a GPU, and CuPy finds none: {error}")
    versions = [f"CuPy {cupy.__version__}", "NVRTC {}.{}".format(*cupy.cuda.nvrtc.getVersion())]
    for package in ("torch", "numpy"):
        if importlib.util.find_spec(package):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    return f"{name}; {', '.join(versions)}"


def _run(arguments: Sequence[str], seconds: int) -> tuple[bool, str]:
    """Whether a Python command succeeded in time, and what it printed."""
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONIOENCODING": "utf-8", "GPUSIM": "0"}
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=_ROOT,
            env=environment,
            timeout=seconds,
            capture_output=True,
            encoding="utf-8",
        )
    except subprocess.TimeoutExpired as error:
        return (
            False,
            f"{(error.stdout or b'').decode(errors='replace')}\nStopped after {seconds} s.",
        )
    return done.returncode == 0, done.stdout + (done.stderr if done.returncode else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    report = parser.parse_args().report
    start = time.monotonic()
    sections = [f"# GPU check\n\n{_describe_machine()}"]

    def add(section: str) -> None:
        print(section, flush=True)
        sections.append(section)
        report.write_text("\n\n".join(sections) + "\n", encoding="utf-8")

    pytest = [
        "-m",
        "pytest",
        "-m",
        "cuda and not simulator",
        "--tb=short",
        "-p",
        "no:cacheprovider",
    ]
    if importlib.util.find_spec("xdist"):
        pytest += ["--dist", "worksteal", "-n", str(min(os.cpu_count() or 1, 16))]
    tests_passed, printed = _run(pytest, _TEST_SECONDS)
    add(f"## Tests: {'passed' if tests_passed else 'FAILED'}\n\n```\n{printed.strip()}\n```")
    left = _ALL_SECONDS - round(time.monotonic() - start)
    benchmarks_ran, printed = _run(["-m", "benchmarks.gpu"], left)
    add(f"## Benchmarks{'' if benchmarks_ran else ': FAILED'}\n\n{printed.strip()}")
    add(f"The check took {time.monotonic() - start:.0f} s.")
    return 0 if tests_passed and benchmarks_ran else 1


if __name__ == "__main__":
    sys.exit(main())
