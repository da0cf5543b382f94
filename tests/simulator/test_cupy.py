"""Ordinary CuPy against NumPy."""

import math

import cupy
import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from .support import run

FLOATS = ["float16", bfloat16, "float32", "float64", "complex64"]


def matrix(dtype, shape=(37, 53), seed=0):
    generator = np.random.default_rng(seed)
    values = 3 * generator.normal(size=shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * generator.normal(size=shape)
    return (abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    tolerance = 0 if expected.dtype.kind in "biu" else 8 * float(finfo(expected.dtype).eps)
    actual, expected = actual.get().astype("complex128"), expected.astype("complex128")
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * np.median(abs(expected)))


def compare(expression, x):
    expected = eval(expression, {"xp": np, "x": x})
    assert_close(eval(expression, {"xp": cupy, "x": cupy.asarray(x)}), np.asarray(expected))


def compare_product(expression, dtype):
    x = matrix(dtype, (3, 9, 14))
    expected = eval(expression, {"x": x.astype(np.result_type(dtype, "float64"))})
    assert_close(eval(expression, {"x": cupy.asarray(x)}), expected.astype(dtype))


@pytest.mark.parametrize("dtype", [*FLOATS, "bool", "int8", "uint16", "int64"])
@pytest.mark.parametrize("expression", ["x * x[::-1]", "x.T.copy()", "x.astype('complex128')"])
def test_every_dtype(expression, dtype):
    compare(expression, matrix(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "expression",
    [
        "xp.exp(x)",
        "xp.log(abs(x))",
        "xp.tanh(x)",
        "xp.sin(x * 1e18)",
        "abs(x) ** x",
        "xp.arctan2(x, x[::-1])",
        "xp.fmod(x, 0.7)",
    ],
)
def test_transcendental_functions(expression, dtype):
    compare(expression, matrix(dtype))


@pytest.mark.parametrize(("name", "dtype"), [("float", "float32"), ("double", "float64")])
def test_erf(name, dtype):
    x = matrix(dtype, 256)
    data = cupy.asarray(x)
    run("data[t] = erf(data[t]);", data, parameters=f"{name}* data", threads=256)
    assert_close(data, np.vectorize(math.erf)(x).astype(dtype))


@pytest.mark.parametrize(
    "expression",
    [
        "x.sum()",
        "x.max(axis=0)",
        "x.argmin(axis=1)",
        "x.var(axis=1)",
        "(x > 8).any(axis=0)",
        "xp.cumsum(x)",
        "xp.cumsum(x, axis=0)",
        "xp.cumsum(x, axis=1)",
        "xp.nonzero(x > 0)[1]",
        "x[x > 2]",
        "x[xp.arange(30) % 7, 3:]",
        "xp.concatenate([x, x[:5]])",
        "xp.stack([x] * 12, axis=1)",
        "xp.where(x > 0, x // 3, x % 5)",
        "xp.repeat(x[0], abs(x[1]))",
        "xp.searchsorted(xp.arange(-9, 9, 2), x)",
        "xp.bincount(abs(x).ravel())",
        "xp.full((3, 4), 2.5) + xp.zeros(4)",
        "x @ x.T",
        "x[0].astype('f4') @ x[1].astype('f4')",
    ],
)
def test_array_routines(expression):
    compare(expression, matrix("int64"))


def test_scatters():
    index, target = cupy.asarray([1, 1, 3]), cupy.zeros(4, "float32")
    cupy.add.at(target, index, 2)
    target[index - 1] += 1
    assert target.tolist() == [1, 4, 1, 2]


@pytest.mark.simulator  # a real GPU would need cuBLAS installed, and would test nothing of ours
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "expression",
    [
        "x[0] @ x[1].T",
        "x[0].T @ x[1]",
        "x[0, ::2, 1:6] @ x[1, :5, ::3]",
        "x[0] @ x[1, 0]",
        "x[0, :, 0].dot(x[1])",
    ],
)
def test_dense_products(expression, dtype):
    compare_product(expression, dtype)


@pytest.mark.simulator
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])  # CuPy lacks bfloat16 here
@pytest.mark.parametrize("expression", ["x @ x.swapaxes(1, 2)", "x @ x[0].T"])
def test_batched_products(expression, dtype):
    compare_product(expression, dtype)


def test_dlpack_shares_memory():
    x = cupy.arange(12).reshape(3, 4)
    cupy.from_dlpack(x.T)[0] = -1
    assert x[:, 0].tolist() == [-1, -1, -1]


def test_pinned_uploads_streams_and_events():
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(40), "int32", 10)
    pinned[:] = range(10)
    first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    with first:
        start = first.record(cupy.cuda.Event())
        x = cupy.empty(10, "int32")
        x.set(pinned)
        uploaded = first.record(cupy.cuda.Event())
    with second:
        second.wait_event(uploaded)
        assert (x + 1).tolist() == list(range(1, 11))
    assert uploaded.done
    assert cupy.cuda.get_elapsed_time(start, uploaded) >= 0
