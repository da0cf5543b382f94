"""The whole library from several threads at once, on shared arrays, and after a fork."""

import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ragged
from tests.kernels.cpu import child
from tests.support import FLOAT32, host, random_array
from tests.support.operations import OPERATIONS, WRITING

THREADS = 3


def fresh(device):
    """An array of which nothing is cached yet."""
    return random_array(np.random.default_rng(0), [3, 0, 5, 2], (2, 4), FLOAT32, device)[0]


def bits(name, x):
    """Those of an operation's result, and of its gradient if it has one."""
    if name in WRITING:
        results = [OPERATIONS[name](x)]
    else:
        out, pullback = ragged.vjp(OPERATIONS[name], x)
        results = [out, *pullback(out if out.dtype.kind == "f" else None)]
    return [(a.shape, host(getattr(a, "values", a)).tobytes()) for a in results]


def at_once(call):
    """`call(n)` on each thread n. They start together, and take turns as often as Python can."""
    start, interval = threading.Barrier(THREADS, timeout=60), sys.getswitchinterval()

    def run(thread):
        start.wait()
        return call(thread)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", OPERATIONS)
def test_threads_that_share_an_array_get_the_bits_of_one_caller(device, name):
    """On a GPU, two threads share the default stream and the third has its own."""
    expected, x = bits(name, fresh(device)), fresh(device)

    def call(thread):
        is_apart = device != "cpu" and thread == 0
        with sys.modules["cupy"].cuda.Stream() if is_apart else contextlib.nullcontext():
            return bits(name, x)

    assert at_once(call) == [expected] * THREADS


def first_use_then_fork():
    """For a new process. Each thread loads other kernels, and one is still at work at the fork."""
    from ragged.kernels.cpu.common import launch

    launch.PART_COST = 64  # So that these small arrays go through the pool.
    x, names, is_done = fresh("cpu"), list(OPERATIONS), threading.Event()
    parts = at_once(lambda thread: {name: bits(name, x) for name in names[thread::THREADS]})
    expected = {name: found for part in parts for name, found in part.items()}

    def keep_busy():
        while not is_done.is_set():
            assert bits("attention", fresh("cpu")) == expected["attention"]

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        if os.fork() == 0:
            try:
                threading.Timer(120, os._exit, [1]).start()
                print([name for name in names if bits(name, x) != expected[name]], flush=True)
            finally:
                os._exit(0)
        is_done.set()
        busy.result()
    print(os.wait()[1], [name for name in names if bits(name, fresh("cpu")) != expected[name]])


@pytest.mark.not_quick
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_first_use_from_several_threads_and_then_a_fork():
    code = f"from {__name__} import first_use_then_fork as run; run()"
    assert child.run(code, RAGGED_NUM_THREADS=2, RAGGED_DEVICE="cpu").splitlines() == ["[]", "0 []"]


@pytest.mark.not_quick
def test_two_threads_may_be_the_first_to_read_a_frameworks_lengths(monkeypatch, on_the_cpu):
    """The other thread finishes just as this one has found that the lengths can be read."""
    jax = pytest.importorskip("jax")
    dim = jax.tree.map(lambda a: a, ragged.interop.to_jax(ragged.arange([2, 1]))).shape[1]
    is_unknown, other = ragged.Dim._is_unknown, []

    def overtaken(self):
        answer = is_unknown(self)
        monkeypatch.setattr(ragged.Dim, "_is_unknown", is_unknown)
        with ThreadPoolExecutor(1) as pool:
            other.append(pool.submit(lambda: dim.max).result())
        return answer

    monkeypatch.setattr(ragged.Dim, "_is_unknown", overtaken)
    assert (dim.lengths.tolist(), other) == ([2, 1], [2])
