"""A language model's last layer and its loss, forward and backward: the time and the memory."""

import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row
from benchmarks.harness import OURS, Contender, Entries, Race, Work, table_head, table_row

_ROWS, _FEATURES, _CLASSES = 8192, 576, 49152  # SmolLM2-135M's head.
_TITLE = f"linear_cross_entropy and its gradient, {_ROWS:,} rows, {_CLASSES:,} classes"


def _step(is_fused: bool) -> Contender:
    import torch
    from torch.nn import functional

    generator = torch.Generator().manual_seed(0)
    x = torch.randn(_ROWS, _FEATURES, generator=generator).requires_grad_()
    weight = torch.randn(_CLASSES, _FEATURES, generator=generator).mul_(0.02).requires_grad_()
    targets = torch.randint(_CLASSES, (_ROWS,), generator=generator)

    def call() -> Any:
        if is_fused:
            loss = ragged.nn.linear_cross_entropy(x, weight, targets)
        else:
            loss = functional.cross_entropy(functional.linear(x, weight), targets)
        return torch.autograd.grad(loss, (x, weight))

    return Contender(call, lambda grads: np.concatenate([a.numpy() for a in grads]))


_ENTRIES: Entries = {OURS: partial(_step, True), "linear and cross_entropy": partial(_step, False)}


def _peak_mebibytes(name: str) -> float:
    """What one step adds to the resident memory of a new process that holds its inputs."""
    step = _ENTRIES[name]()
    ragged.nn.linear_cross_entropy(np.ones((1, 1), "float32"), np.ones((1, 1), "float32"), [0])
    before = _mebibytes("VmRSS")
    step.call()
    return _mebibytes("VmHWM") - before


def _mebibytes(field: str) -> float:
    """Not from `getrusage`, whose peak starts at that of the parent process."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def memory_table() -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.cpu.loss_races"]
    ours, theirs = (float(subprocess.check_output([*command, name])) for name in _ENTRIES)
    yield "\n" + table_head(["peak memory", "ours", "torch", "share", "goal"])
    yield table_row([_TITLE, f"{ours:.0f} MiB", f"{theirs:.0f} MiB", f"{ours / theirs:.2f}", "0.2"])


def _race() -> Race:
    return Race(_TITLE, _ENTRIES, work=Work(0, flops=6 * _ROWS * _FEATURES * _CLASSES), rounds=1)


ROWS = {"linear-cross-entropy": Row(_race, 1)}

if __name__ == "__main__":
    print(_peak_mebibytes(sys.argv[1]))
