"""Products with a shared matrix run in parts on our pool, and never wake OpenBLAS's threads."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import ragged
from ragged.kernels import blas, serial_gemm
from tests.kernels.cpu import child

LIBRARY = serial_gemm.find_library()
pytestmark = pytest.mark.usefixtures("restore_thread_count")
needs_openblas = pytest.mark.skipif(LIBRARY is None, reason="NumPy has another BLAS")
# Rows, the inner side and columns. Each in turn is the one that is cut.
SIZES = [(1001, 130, 129), (129, 130, 1001), (67, 4003, 65)]
SMALL_OR_THIN = [(100, 100, 100), (101, 100, 100), (9, 9000, 9), (9001, 1000, 1), (1, 800, 800)]


def operands(rows, inner, columns, dtype=np.float32):
    rng = np.random.default_rng(rows)
    shapes = (rows, inner), (columns, inner), columns
    values, weight, bias = (rng.standard_normal(shape).astype(dtype) for shape in shapes)
    return ragged.from_lengths(values, [1, 0, rows - 1]), weight, bias


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", SIZES + SMALL_OR_THIN)
def test_parts_give_the_product_and_the_same_bits_on_any_of_our_thread_counts(sizes, dtype):
    x, weight, bias = operands(*sizes, dtype)
    results = []
    with threadpool_limits(3, "blas"):
        for threads in (1, 2, 5):
            ragged.set_num_threads(threads)
            results.append(ragged.nn.linear(x, weight, bias).values)
    expected = x.values.astype(np.float64) @ weight.T.astype(np.float64) + bias
    assert np.abs(results[0] - expected).max() < 20 * np.finfo(dtype).eps * np.abs(expected).max()
    assert len({result.tobytes() for result in results}) == 1


def unaligned(a):
    return np.frombuffer(b"0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


LAYOUTS = [
    np.asfortranarray,
    unaligned,
    lambda a: a[::-1],
    lambda a: np.repeat(a, 2, 1)[:, ::2],
    lambda a: np.tile(a, 2)[:, : a.shape[1]],
    lambda a: np.broadcast_to(a[0], a.shape),
]


@pytest.mark.parametrize("sizes", [SIZES[1], (1100, 1, 1000), (1, 800, 800), (800, 800, 1)])
def test_operands_of_any_strides(sizes):
    x, weight, _ = operands(*sizes)
    with threadpool_limits(3, "blas"):
        for layout in LAYOUTS:
            a, b = layout(x.values), layout(weight.T)
            expected = a.astype(np.float64) @ b.astype(np.float64)
            np.testing.assert_allclose(ragged.matmul(a, b), expected, atol=2e-4)


@needs_openblas
@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="reads Linux's counters")
def test_products_and_their_gradients_wake_no_thread_of_blas():
    """OpenBLAS starts its threads as soon as it is told their number, so they are listed then.

    Later ones are not its own: our pool's, the one that releases spare memory, and those of the
    libraries that Numba loads with the first kernel, such as SciPy's second OpenBLAS.
    """
    code = f"""
        import os, time
        from {__name__} import *

        def turns():
            while any("(sleeping)" not in (task / "status").read_text() for task in tasks):
                time.sleep(0.01)
            return sum(int((task / "schedstat").read_text().split()[2]) for task in tasks)

        with threadpool_limits(3, "blas"):
            tasks = [t for t in Path("/proc/self/task").iterdir() if t.name != str(os.getpid())]
            assert len(tasks) >= 2
            before = turns()
            for sizes in SIZES + SMALL_OR_THIN:
                out, pullback = ragged.vjp(ragged.nn.linear, *operands(*sizes)[:2])
                pullback(out)
            print(turns() == before)
            x, weight, _ = operands(200, 200, 200)
            blas.LONG_WORK = 1 << 20  # Long work that cannot be cut enough is left to them.
            x @ weight
            print(turns() > before)
    """
    assert child.run(code).split() == ["True", "True"]


@needs_openblas
@pytest.mark.parametrize("limit", [1, 2])
def test_a_limit_set_during_a_product_holds_and_is_undone(monkeypatch, limit):
    x, weight, _ = operands(*SIZES[0])
    started, limited, multiply = threading.Event(), threading.Event(), blas._multiply
    monkeypatch.setattr(blas, "_multiply", lambda *a: (started.set(), limited.wait(), multiply(*a)))
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
        running = pool.submit(ragged.nn.linear, x, weight)
        started.wait()
        seen = [LIBRARY.get_num_threads()]
        with threadpool_limits(limit, "blas"):
            limited.set()
            running.result()
            seen.append(LIBRARY.get_num_threads())
        assert [*seen, LIBRARY.get_num_threads()] == [3, limit, 3]


def test_overlapping_callers_get_the_same_bits():
    x, weight, bias = operands(*SIZES[0])

    def product(_=None):
        return ragged.nn.linear(x, weight, bias).values.tobytes()

    with threadpool_limits(3, "blas"), ThreadPoolExecutor(4) as pool:
        assert {product()} == set(pool.map(product, range(24)))


def test_a_product_loads_no_compiler():
    code = """
        import sys, numpy, ragged
        ragged.matmul(numpy.ones((500, 64)), numpy.ones((64, 64)))
        print("ragged.kernels.blas" in sys.modules, "numba" in sys.modules)
    """
    assert child.run(code) == "True False"


def test_every_part_follows_the_callers_errstate():
    x, weight, _ = operands(*SIZES[0])
    x, weight = x * 1e30, weight.T * 1e30
    ragged.set_num_threads(3)
    with threadpool_limits(3, "blas"):
        with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
            for _ in range(10):
                assert not np.isfinite((x @ weight).values).any()
        with np.errstate(over="raise"), pytest.raises(FloatingPointError):
            x @ weight
        assert LIBRARY is None or LIBRARY.get_num_threads() == 3
