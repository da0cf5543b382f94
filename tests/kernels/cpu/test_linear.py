"""The kernels that stand in for OpenBLAS in `nn.linear`."""

import functools
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import ragged
from ragged.kernels import blas, serial_gemm
from ragged.kernels.cpu.common import launch
from ragged.kernels.cpu.matmul import linear
from tests.kernels.cpu import child
from tests.kernels.cpu.guarded import guarded, output
from tests.kernels.cpu.test_blas import LAYOUTS, needs_openblas, operands

pytestmark = pytest.mark.usefixtures("restore_thread_count")


@pytest.fixture(autouse=True)
def both_kernels_on_any_processor(monkeypatch):
    monkeypatch.setattr(linear, "_IS_TUNED", True)


def assert_is_product(found, x, weight, bias):
    x, weight = x.astype(np.float64), weight.astype(np.float64)
    bound = 4 * np.finfo(np.float32).eps * (abs(x) @ abs(weight.T) + abs(bias))
    assert found.dtype == np.float32
    assert (abs(found - (x @ weight.T + bias)) <= bound).all()


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 47, 48, 49, 50, 54, 241, 725])
def test_it_stays_in_its_buffers_and_has_the_same_bits_on_any_thread_count(rows):
    rng = np.random.default_rng(rows)
    has_few = rows <= linear.FEW_ROWS
    for depth, columns in [(max(rows, 8) * 16 if has_few else 16, 64), (400, 192), (1168, 448)]:
        columns += 4 * has_few
        shapes = (rows, depth), (columns, depth), columns
        given = [guarded(rng, rng.standard_normal(shape, np.float32)) for shape in shapes]
        results = set()
        for threads in (1, 2, 5):
            ragged.set_num_threads(threads)
            with mock.patch.object(linear, "allocate", functools.partial(output, rng)):
                out = linear.linear(*given, threads=4)
            results.add(out.tobytes())
        assert_is_product(out, *given)
        assert len(results) == 1


@pytest.mark.parametrize("rows", [7, 67])
def test_operands_of_any_strides_and_any_bias(rows):
    x, weight, bias = operands(rows, 400, 192)
    x = x.values
    cases = [(layout(x), weight, bias) for layout in LAYOUTS]
    cases += [(x, layout(weight), bias) for layout in LAYOUTS]
    cases += [(x, weight, b) for b in (bias[::-1], bias.astype(np.float16), bias.astype(np.int8))]
    cases += [(x[:, :-1], weight[:, :-1], bias), (x, weight[:-1], bias[:-1])]
    for case in cases:
        assert_is_product(ragged.nn.linear(*case), *case)
    assert_is_product(ragged.nn.linear(x, weight), x, weight, 0)


@pytest.mark.parametrize("rows", [7, 67])
def test_a_nan_stays_in_its_row_and_column(rows):
    x, weight, bias = operands(rows, 400, 192)
    x.values[-1, 3] = weight[5, -1] = np.nan
    expected = np.zeros((rows, 192), bool)
    expected[-1] = expected[:, 5] = True
    np.testing.assert_array_equal(np.isnan(ragged.nn.linear(x, weight, bias).values), expected)


@pytest.mark.parametrize("rows", [7, 67])
def test_a_layer_takes_them_instead_of_openblas_alone(monkeypatch, rows):
    calls, product = [], blas.product
    monkeypatch.setattr(blas, "product", lambda *a: calls.append(a) or product(*a))
    ragged.nn.linear(*operands(rows, 400, 192))
    assert len(calls) == (serial_gemm.find_library() is None)


@pytest.mark.parametrize(
    "sizes", [(16, 16, 4096), (1, 1 << 15, 16), (64, 4096, 64), (260, 1024, 512)], ids=str
)
def test_sizes_at_which_blas_is_quicker_or_more_exact_are_left_to_it(sizes):
    x, weight, bias = operands(*sizes)
    assert linear.linear(x.values, weight, bias, threads=1) is None


@needs_openblas
@pytest.mark.parametrize("rows", [7, 67])
def test_a_limit_on_the_threads_of_blas_holds_for_them(monkeypatch, rows):
    counts, run_parts = [], launch.run_parts
    monkeypatch.setattr(launch, "run_parts", lambda f, n: counts.append(n) or run_parts(f, n))
    ragged.set_num_threads(4)
    for limit in (1, 2, 4):
        with threadpool_limits(limit, "blas"):
            ragged.nn.linear(*operands(rows, 1024, 1024))
    assert counts[0] == 2 and len(counts) == 2 and counts[1] >= 4


@pytest.mark.parametrize("shape", ["avx512", "neon"])
def test_few_rows_at_other_vector_widths(shape):
    code = f"""
        import {__name__} as tests
        for rows in (1, 5, 16):
            tests.test_it_stays_in_its_buffers_and_has_the_same_bits_on_any_thread_count(rows)
        print("passed")
    """
    assert child.run(code, _RAGGED_CPU_SHAPE=shape) == "passed"
