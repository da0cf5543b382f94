"""Tests that go wrong in every way, for test_gpu_check.py. pytest does not find them by itself."""

import os
import subprocess
import sys
import time
from pathlib import Path

import cupy
import pytest

pytestmark = pytest.mark.cuda


def test_fails():
    print("printed before the failure")
    assert 2 + 2 == 5


def test_hangs():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(900)"])
    with Path(os.environ["PLANTED_PIDS"]).open("a") as file:
        file.write(f"{os.getpid()} {child.pid}\n")
    time.sleep(900)


def test_crashes():
    os.write(2, b"last words of native code\n")
    os.abort()


def test_spoils_the_gpu():
    """The error is sticky, and shows only at the next wait."""

    def fail():
        raise RuntimeError("cudaErrorIllegalAddress")

    cupy.cuda.runtime.deviceSynchronize = fail


def test_is_skipped():
    pytest.skip("a planted reason")


@pytest.mark.parametrize("case", range(8))
def test_passes(case):
    cupy.cuda.runtime.deviceSynchronize()
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
