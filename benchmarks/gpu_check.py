"""Run the CUDA tests and the GPU benchmarks in a given time, with no install and no network.

docs/internals/gpu-check.md describes the parts and the report.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import re
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu import steps
from benchmarks.gpu.report import Report
from benchmarks.gpu.schedule import Pool, Schedule
from benchmarks.gpu.workers import Worker

_NEEDED = ("numpy", "ml_dtypes", "array_api_compat", "numba", "threadpoolctl", "cupy", "pytest")
_MOST_WORKERS, _GPU_BYTES_FOR_A_WORKER = 16, 4 * 2**30
_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "PYTHONIOENCODING": "utf-8",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    # Else the first worker that uses JAX takes 75% of the GPU's memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # Every core has a worker, so none may start compilers for all cores or let idle threads spin.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OPENBLAS_THREAD_TIMEOUT": "16",
    "OMP_WAIT_POLICY": "passive",
}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("make gpu-check", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"all by default: {', '.join(steps.PARTS)}")
    add("-k", type=re.compile, metavar="REGEX", help="only the tests and rows whose names match")
    add("--tests", action="append", metavar="PATH", help="where the tests are; may be repeated")
    add("--report", type=Path, default=Path("gpu-report.md"), help="%(default)s by default")
    add("--seconds", type=float, default=570, help="for everything; %(default)s by default")
    add("--patience", type=float, default=120, help="for one test or row; %(default)s by default")
    add("--workers", type=int, help="by default one for each core and each 4 GiB of the GPU")
    add("--simulate", action="store_true", help="rehearse on the simulator, at tiny sizes")
    options = parser.parse_intermixed_args()
    for part in options.parts:
        if part not in steps.PARTS:
            parser.error(f"there is no part {part!r}; choose from {', '.join(steps.PARTS)}")
    for name in ("seconds", "patience", "workers"):
        if (value := getattr(options, name)) is not None and not value > 0:
            parser.error(f"--{name} must be above 0")
    return options


def _machine(simulates: bool) -> tuple[str, int, bool]:
    """Its description, how many workers it has room for, and whether its GPU is a Hopper."""
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        sys.exit(f"gpu-check needs these packages, which are missing: {', '.join(missing)}")
    import cupy

    from tests.gpusim.architectures import chosen_architecture

    room = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    if simulates:
        name = "**SIMULATED** at tiny sizes, with torch and JAX on the CPU. Nothing is timed"
        is_hopper = chosen_architecture().number == 90
    else:
        try:
            gpu = cupy.cuda.runtime.getDeviceProperties(0)
        except RuntimeError as error:
            sys.exit(f"gpu-check finds no GPU ({error}); --simulate rehearses without one")
        name, is_hopper = gpu["name"].decode(), gpu["major"] == 9
        room = max(min(room, gpu["totalGlobalMem"] // _GPU_BYTES_FOR_A_WORKER), 1)
    versions = [f"Python {platform.python_version()}", f"CuPy {cupy.__version__}"]
    versions.append("NVRTC {}.{}".format(*cupy.cuda.nvrtc.getVersion()))
    for package in ("numpy", "torch", "jax"):
        is_there = importlib.util.find_spec(package)
        versions.append(
            f"{package} {importlib.metadata.version(package) if is_there else 'missing'}"
        )
    return f"{name}. {', '.join(versions)}", room, is_hopper


def _with_compiling(chosen: Sequence[steps.Step], size: int) -> list[steps.Step]:
    compiles_ahead = size > 1 and any(step.kind == "timings" for step in chosen)
    return [s for s in steps.STEPS if s in chosen or (s is steps.COMPILING and compiles_ahead)]


def _hopper_switch() -> str:
    """Rows are timed with the Hopper path on, whatever its default, unless the user says not."""
    return os.environ.get("RAGGED_HOPPER", "").strip() or "1"


def _pools(options: argparse.Namespace, scratch: str) -> tuple[Pool, Pool]:
    devices = {"GPUSIM": "1", "JAX_PLATFORMS": "cpu"} if options.simulate else {"GPUSIM": "0"}
    variables = _VARIABLES | devices
    wants_all_tests = not options.parts or {"tests", steps.HOPPER} & {*options.parts}
    paths = options.tests or ["tests" if wants_all_tests else steps.BRIDGE_FOLDER]

    def for_tests(left_out: Sequence[str]) -> Worker:
        arguments = [*paths, *(f"--ignore={path}" for path in left_out)]
        arguments.append(f"--basetemp={tempfile.mkdtemp(dir=scratch)}")
        return Worker("benchmarks.gpu.testing", arguments, variables)

    for_rows = "benchmarks.gpu.rehearsal" if options.simulate else "benchmarks.gpu.timing"
    timed = variables | {"RAGGED_HOPPER": _hopper_switch()}
    return Pool("tests", for_tests), Pool("timings", lambda _: Worker(for_rows, [], timed))


def _check(options: argparse.Namespace, report: Report, scratch: str) -> bool:
    deadline = time.monotonic() + options.seconds
    machine, room, is_hopper = _machine(options.simulate)
    size = options.workers or room
    named = [step for step in steps.STEPS if step.names & {*(options.parts or steps.PARTS)}]
    skipped = [step for step in named if step.part == steps.HOPPER and not is_hopper]
    chosen = _with_compiling([step for step in named if step not in skipped], size)
    wanted = options.k or re.compile("")
    schedule = Schedule(
        chosen, *_pools(options, scratch), report, size, options.patience,
        lambda name: bool(wanted.search(name)), deadline=deadline,
    )  # fmt: skip
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: setattr(schedule, "deadline", 0))
    report.paragraph(f"# GPU check\n\n{machine}; {size} workers.")
    if skipped:
        titles = " and ".join(f'"{step.title}"' for step in skipped)
        report.paragraph(f"Skipped, since this GPU is not a Hopper: {titles}.")
    if is_hopper and any(step.kind == "timings" for step in chosen):
        report.paragraph(f"Rows are timed with `RAGGED_HOPPER={_hopper_switch()}`.")
    schedule.run()
    unreached = {s.title: schedule.queues.get(s.title) for s in chosen if s is not steps.COMPILING}
    if options.k or options.tests:  # A step that these leave empty was not asked for.
        started = {outcome.job.step for outcome in report.outcomes}
        asked = {t: left for t, left in unreached.items() if left or left is None or t in started}
        unreached = asked or unreached
    return report.sum_up(unreached)


def main() -> int:
    options = _options()
    try:
        options.report.parent.mkdir(parents=True, exist_ok=True)
        file = options.report.open("wb", buffering=0)
    except OSError as error:
        sys.exit(f"gpu-check cannot write its report: {error}")
    with file, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        report = Report(file)
        passed = _check(options, report, scratch)
        subject = "The rehearsal on the simulator" if options.simulate else "The check"
        report.paragraph(f"{subject} {'passed' if passed else 'FAILED'}. See {options.report}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
