"""The CUDA tiles of attention's backward and tangent that the contract's small problems miss."""

import numpy as np
import pytest

from ragged.kernels.cuda.attention import params
from ragged.kernels.cuda.attention.derivatives import launch as derivatives
from tests.kernels.contract.test_attention_gradient_kernels import BOTH_KERNELS, Problem
from tests.support import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, assert_same_bits

pytestmark = pytest.mark.cuda


@BOTH_KERNELS
@pytest.mark.parametrize(
    ("size", "dtype", "length_class"),
    [(64, FLOAT16, 1), (64, FLOAT16, 2), (128, BFLOAT16, 2), (256, BFLOAT16, 2), (64, FLOAT32, 2)],
    ids=str,
)
@pytest.mark.parametrize("mask", [{}, {"causal": True, "window": (100, None)}], ids=str)
def test_the_tiles_for_long_items(kernel, size, dtype, length_class, mask, monkeypatch):
    monkeypatch.setattr(derivatives, "length_class_of", lambda *_: length_class)
    rng = np.random.default_rng(size)
    Problem(rng, [150, 0, 37], [171, 3, 20], dtype, (2, 1), (size, size), **mask).check(
        kernel, "cuda"
    )


@BOTH_KERNELS
@pytest.mark.parametrize(("size", "dtype"), [(40, BFLOAT16), (256, FLOAT64)], ids=str)
def test_the_tiles_for_sm_75(kernel, size, dtype, monkeypatch):
    """It has no tensor cores for halves, and room for only four of the widest rows."""
    monkeypatch.setattr(params, "architecture", lambda device: 75)
    rng = np.random.default_rng(size)
    problem = Problem(rng, [21, 0, 6], [19, 3, 9], dtype, (2, 1), (size, size), causal=True)
    problem.check(kernel, "cuda")


@BOTH_KERNELS
def test_more_items_than_a_grid_has_rows(kernel):
    few = np.array([5, 19, 7])
    many = np.zeros(70_000, int)
    many[[0, 65_536, -1]] = few
    expected, results = (
        Problem(np.random.default_rng(0), lengths, lengths, FLOAT16, (1, 1)).run(kernel, "cuda")
        for lengths in (few, many)
    )
    for name, result in results.items():
        assert_same_bits(result, expected[name])
