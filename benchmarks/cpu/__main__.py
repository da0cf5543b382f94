"""The CPU kernels and the demo beside their peers: `python -m benchmarks.cpu [ROW ...]`."""

import argparse
import importlib.metadata
import importlib.util
import math
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cpu import (
    ceilings,
    combination_races,
    cores,
    cpu_races,
    decode_races,
    half_races,
    idiom_races,
    interop_races,
    loss_races,
    numba_races,
    out_of_core,
    scaling,
    scan_races,
    search_races,
    select_races,
    shape_races,
    sparse_races,
    start_up,
    training_races,
    window_races,
)
from benchmarks.cpu.finetuning_race import finetuning_race
from benchmarks.harness import (
    OURS,
    Race,
    duration,
    interleave,
    listing,
    peers_by_speed,
    settled_time,
    table_head,
    table_row,
    wall_time,
)
from benchmarks.peers import torch_peers
from ragged.kernels.cpu.common.target import MACHINE, SHAPE_NAME

_ROOT = Path(__file__).resolve().parents[2]
_FAMILIES = (
    cpu_races, window_races, idiom_races, training_races, interop_races, search_races, loss_races,
    scan_races, numba_races, combination_races, select_races, decode_races, shape_races, half_races,
    sparse_races,
)  # fmt: skip
_ROWS = {name: row for family in _FAMILIES for name, row in family.ROWS.items()}
_ROW_NAMES = [
    *_ROWS, "demo", "demo-sorted", "demo-int8", "loss-memory", "serving", "fine-tuning", "start-up",
    "scaling", "cores", "out-of-core",
]  # fmt: skip
_ROUNDS, _SECONDS_PER_ROW = 31, 4
_LIBRARIES = (
    "numpy", "numba", "torch", "jax", "awkward", "polars", "pyarrow", "transformers", "onnxruntime",
)  # fmt: skip
# XLA sizes its pools by the last two, or else by the process's affinity.
_THREAD_VARIABLES = (
    "RAGGED_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS", "RAYON_NUM_THREADS", "NPROC", "PJRT_NPROC", "POLARS_MAX_THREADS",
)  # fmt: skip
# Both are needed: with a name alone, Numba keeps the host's features.
_ONLY_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}


class _Skipped(Exception):
    """A row that this machine lacks the means to run."""


def _distance(result: Any, expected: Any) -> float:
    """The relative error, found piece by piece because a padded array takes gigabytes."""
    result, expected = (np.asarray(a).reshape(-1) for a in (result, expected))
    if result.size != expected.size:
        return math.inf
    error = size = 0.0
    for start in range(0, result.size, 2**16):
        piece = expected[start : start + 2**16].astype(np.float64)
        difference = result[start : start + 2**16] - piece
        error += float(np.einsum("i,i", difference, difference))
        size += float(np.einsum("i,i", piece, piece))
    return math.sqrt(error / size)


def _product_rates() -> str:
    """Each side's float32 matrix-product rate, at the size of the demo's products."""
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((1536, 384), np.float32) for _ in range(2))
    operands = {"NumPy": (a, b)}
    if importlib.util.find_spec("torch"):
        operands["torch"] = torch_peers.tensor(a), torch_peers.tensor(b)
    rates = []
    for name, (left, right) in operands.items():
        seconds = min(wall_time(partial(left.__matmul__, right.T)) for _ in range(15))
        rates.append(f"{name} {2 * a.size * len(b) / seconds / 1e9:.0f} GFLOP/s")
        time.sleep(0.2)
    return ", ".join(rates)


def _demo_row(
    options: argparse.Namespace, threads: int, by_length: bool, in_int8: bool = False
) -> cpu_races.Row:
    def race() -> Race:
        try:
            from benchmarks.cpu.demo_race import demo_race
            from examples.checkpoint import DEFAULT_MODEL, ModelError
        except ImportError as error:
            raise _Skipped(error) from error
        try:
            batch_count = options.demo_batches or 4 * threads
            return demo_race(options.model or DEFAULT_MODEL, batch_count, by_length, in_int8)
        except ModelError as error:
            raise _Skipped(error) from error

    return cpu_races.Row(race, 1 if in_int8 else 1.15 if by_length else 4)


def _serving_race(layers: int | None) -> Race:
    from benchmarks.cpu.serving_race import serving_race
    from examples.checkpoint import ModelError

    try:
        return serving_race(layers)
    except ModelError as error:
        raise _Skipped(error) from error


def _finetuning_race(layers: int | None) -> Race:
    try:
        return finetuning_race(layers)
    except OSError as error:  # The model cannot be downloaded.
        raise _Skipped(error) from error


def _measure(row: cpu_races.Row, threads: int, limits: ceilings.Ceilings, notes: list[str]) -> str:
    race = row.race()
    calls, skipped = race.prepare(_distance)
    notes += skipped
    clock = wall_time if threads == 1 else settled_time
    times = interleave(calls, clock, race.rounds or _ROUNDS, _SECONDS_PER_ROW)
    cells = [race.title, duration(times[OURS]), limits.share(race.work, times[OURS])]
    target = f"{row.target:g}x"
    if not (order := peers_by_speed(times)):
        return table_row([*cells, "no peer", "", target, ""])
    ratio = f"{times[order[0]] / times[OURS]:.2f}x"
    return table_row([*cells, listing(times, order[:1]), ratio, target, listing(times, order[1:])])


def _table(options: argparse.Namespace, threads: int) -> Iterator[str]:
    demo = partial(_demo_row, options, threads)
    rows, limits = (
        {**_ROWS, "demo": demo(False), "demo-sorted": demo(True), "demo-int8": demo(True, True)},
        ceilings.measure(),
    )
    rows["serving"] = cpu_races.Row(partial(_serving_race, options.serving_layers), 1.5)
    rows["fine-tuning"] = cpu_races.Row(partial(_finetuning_race, options.tuning_layers), 1.2)
    notes: list[str] = []
    yield f"\n### {threads} thread{'s' * (threads > 1)}, {SHAPE_NAME} for {MACHINE[1]}\n"
    yield f"Ceilings: {limits}. Matrix products: {_product_rates()}.\n"
    yield table_head(["work", "ours", "share", "fastest peer", "ratio", "goal", "other peers"])
    names = options.rows or _ROW_NAMES
    for name in filter(rows.__contains__, names):
        try:
            yield _measure(rows[name], threads, limits, notes)
        except (_Skipped, ModuleNotFoundError) as cause:
            notes.append(f"skipped {name} ({cause})")
    if notes:
        yield "\n" + "\n".join(f"- {note}" for note in notes)
    if "loss-memory" in names and threads == min(options.threads) and sys.platform == "linux":
        yield from loss_races.memory_table()
    if "start-up" in names and threads == min(options.threads):
        yield from start_up.table()
    if "cores" in names and threads == max(options.threads) and threads > 1:
        yield from cores.table(threads)
    if "scaling" in names and threads == min(options.threads):
        yield from scaling.table()
    if "out-of-core" in names and threads == max(options.threads) and threads > 1:
        yield from out_of_core.tables()


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _describe_machine() -> str:
    present = filter(importlib.util.find_spec, _LIBRARIES)
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in present)
    return (
        f"{_processor()}; {versions}.\n"
        "Times are medians, in float32 unless said. A share is of the tightest ceiling, and a\n"
        "ratio is the fastest peer's time over ours. The goals are for one AVX-512 core."
    )


def _usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _run_confined(threads: int, only_avx2: bool) -> int:
    """Print one table from a new process: libraries fix their thread counts as they load."""
    environment = {
        **os.environ,
        **dict.fromkeys(_THREAD_VARIABLES, str(threads)),
        **{"RAGGED_DEVICE": "cpu", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""},
        **(_ONLY_AVX2 if only_avx2 else {}),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")])),
    }
    confine = None
    if hasattr(os, "sched_setaffinity"):
        confine = partial(os.sched_setaffinity, 0, _usable_cpus()[-threads:])
    command = [sys.executable, "-m", "benchmarks.cpu", *sys.argv[1:], f"--confined={threads}"]
    status = subprocess.run(command, env=environment, preexec_fn=confine).returncode
    if status < 0:
        print(f"Stopped by signal {-status}. Some rows need 10 GB of memory.", file=sys.stderr)
    return status


def _options() -> argparse.Namespace:
    cpus = len(_usable_cpus())
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(_ROW_NAMES)} (default: all)")
    add("--threads", type=int, nargs="+", default=sorted({1, cpus}), help="default: 1 and all")
    add("--avx2", action="store_true", help="restrict our kernels, and no peer, to AVX2")
    add("--model", help="the demo's model: a name on the hub, or a folder")
    add("--demo-batches", type=int, help="batches in the demo's row (default: 4 per thread)")
    add("--serving-layers", type=int, choices=range(1, 31), metavar="N", help="default: all 30")
    add("--tuning-layers", type=int, choices=range(1, 31), metavar="N", help="default: all 30")
    add("--confined", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in _ROW_NAMES]:
        parser.error(f"no row is named {unknown[0]}; choose from {', '.join(_ROW_NAMES)}")
    if options.confined is None and not all(1 <= count <= cpus for count in options.threads):
        parser.error(f"--threads must be from 1 to {cpus}")
    if options.demo_batches is not None and options.demo_batches < 1:
        parser.error("--demo-batches must be at least 1")
    return options


def main() -> int:
    options = _options()
    if options.confined:
        for line in _table(options, options.confined):
            print(line, flush=True)
        return 0
    print(_describe_machine(), flush=True)
    statuses = [_run_confined(threads, options.avx2) for threads in options.threads]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
