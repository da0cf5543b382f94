"""Derivatives of arithmetic whose operands are broadcast."""

import numpy as np
import pytest

import ragged
from ragged import backward
from ragged._buffers.halves import LEAST_SIZE
from tests.autodiff.checker import check_all, choose, flat
from tests.support import BFLOAT16, FLOAT16, FLOAT64, assert_same_bits
from tests.support.shapes import operand, sample, seeded, thinned


@seeded(100)
def test_broadcasting_reduces_to_each_operands_own_shape(rng, device):
    shape = sample(rng, "cpu").x.shape
    first = shape if rng.random() < 0.6 else thinned(rng, shape)
    shapes = [first, thinned(rng, shape)][:: choose(rng, [1, -1])]
    a, b = (operand(rng, device, each, FLOAT64)[0] for each in shapes)
    name = choose(rng, ["add", "subtract", "multiply", "divide", "maximum", "power"])
    a, b = (a * a + 0.5 if name == "power" else a), (b * b + 0.5 if name == "divide" else b)
    check_all(rng, name, a, b, count=2)


@pytest.mark.parametrize(("dtype", "total"), [(FLOAT16, 5000), (BFLOAT16, 4992)], ids=str)
def test_half_gradients_add_up_in_float32(device, dtype, total):
    grad, one = ragged.ones((1, ragged.Dim([5000]), 1), dtype), ragged.ones((1, 1), dtype)
    found = [
        backward.take(grad, one, ragged.zeros(grad.shape[:2], int)),
        backward.add(grad, grad, one[0])[1],
        ragged.vjp(lambda one: grad * one[None], one)[1](grad)[0],
        backward.linear(grad, grad, one, one[0])[1],
        backward.layer_norm(grad, grad, None, one[0])[2],
    ]
    assert [flat(a).tolist() for a in found] == [[total]] * 5


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_many_halves_get_the_derivatives_that_few_do(dtype):
    """Only the whole array is large enough for our kernels to cast, negate and compare it."""
    x, seed = np.random.default_rng(0).standard_normal((2, LEAST_SIZE // 8, 8)).astype(dtype)
    x[::500, 3] = np.nan

    def function(x):
        return ragged.subtract(ragged.max(x, 1, keepdims=True), ragged.multiply(x, x))

    def derivatives(x, seed):
        return ragged.vjp(function, x)[1](seed)[0], ragged.jvp(function, (x,), (seed,))[1]

    parts = map(derivatives, np.split(x, 2), np.split(seed, 2))
    for found, expected in zip(derivatives(x, seed), zip(*parts, strict=True), strict=True):
        assert_same_bits(found, np.concatenate(expected))
