"""Products with a shared matrix run in parts on our pool, and never wake OpenBLAS's threads."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import ragged
from ragged.kernels import blas
from tests.cpu import child

LIBRARY = blas._spinning_library()
pytestmark = pytest.mark.usefixtures("restore_thread_count")
needs_openblas = pytest.mark.skipif(LIBRARY is None, reason="NumPy has another BLAS")
# Rows, the inner side and columns. Each in turn is the one that is cut.
SIZES = [(1001, 130, 129), (129, 130, 1001), (67, 4003, 65)]


def operands(rows, inner, columns, dtype=np.float32):
    rng = np.random.default_rng(rows)
    shapes = (rows, inner), (columns, inner), columns
    values, weight, bias = (rng.standard_normal(shape).astype(dtype) for shape in shapes)
    return ragged.from_lengths(values, [5, 0, rows - 5]), weight, bias


@pytest.fixture
def blas_threads_seen(monkeypatch):
    seen, multiply = [], blas._multiply
    monkeypatch.setattr(
        blas, "_multiply", lambda *args: (seen.append(LIBRARY.get_num_threads()), multiply(*args))
    )
    return seen


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", SIZES)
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


@needs_openblas
@pytest.mark.parametrize("sizes", SIZES)
def test_forward_and_backward_keep_blas_on_one_thread_and_then_restore_it(sizes, blas_threads_seen):
    x, weight, bias = operands(*sizes)
    with threadpool_limits(3, "blas"):
        out, pullback = ragged.vjp(ragged.nn.linear, x, weight, bias)
        pullback(out)
        assert blas_threads_seen == [1] * 9
        assert LIBRARY.get_num_threads() == 3


@needs_openblas
def test_long_work_that_cannot_be_cut_enough_is_left_to_blas(blas_threads_seen, monkeypatch):
    monkeypatch.setattr(blas, "LONG_WORK", 1 << 20)
    x, weight, _ = operands(200, 200, 200)
    with threadpool_limits(3, "blas"):
        x @ weight
    assert blas_threads_seen == [3]


@needs_openblas
def test_overlapping_callers_each_hold_blas_and_leave_the_setting_as_it_was(blas_threads_seen):
    x, weight, bias = operands(*SIZES[0])

    def product(_=None):
        return ragged.nn.linear(x, weight, bias).values.tobytes()

    with threadpool_limits(3, "blas"), ThreadPoolExecutor(4) as pool:
        assert {product()} == set(pool.map(product, range(24)))
        assert blas_threads_seen == [1] * 3 * 25
        assert LIBRARY.get_num_threads() == 3


@needs_openblas
def test_a_product_on_another_thread_leaves_threadpool_limits_working():
    x, weight, _ = operands(*SIZES[0])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ragged.nn.linear, x, weight).result()
        with threadpool_limits(5, "blas"):
            assert LIBRARY.get_num_threads() == 5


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


@needs_openblas
def test_a_child_forked_during_a_product_gets_the_setting_back():
    code = """
        import os
        from ragged.kernels import blas
        library = blas._spinning_library()
        library.set_num_threads(3)
        with blas._hold.one_thread(library):
            if not os.fork():
                os._exit(library.get_num_threads())
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert child.run(code) == "3"
