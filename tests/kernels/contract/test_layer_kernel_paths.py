"""Paths of the CUDA layer kernels that the small inputs of `test_layer_kernels.py` do not reach."""

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda import api as cuda
from ragged.kernels.cuda.layers import norm_backward
from tests.kernels.contract.test_layer_kernels import (
    activate,
    check_cross_entropy,
    check_norm,
    check_norm_backward,
)
from tests.support import BFLOAT16, FLOAT16, FLOAT32, assert_close, random_values
from tests.support import reference_layers as reference

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("rows", "width", "dtype"),
    [(8_500, 4, FLOAT32), (301, 768, BFLOAT16), (133, 1_280, FLOAT32), (5, 20_003, FLOAT16)],
)
def test_a_team_sums_the_gradients_of_many_rows(rows, width, dtype, monkeypatch):
    monkeypatch.setattr(norm_backward, "_MULTIPROCESSORS", 1)
    x, grad = random_values(np.random.default_rng(0), (2, rows, width), dtype)
    check_norm_backward("cuda", x, grad[0], grad, "layer")


def test_a_wide_row_whose_start_is_far_from_its_mean():
    x, grad = random_values(np.random.default_rng(1), (2, 3, 1_000_000), FLOAT32)
    x += 1e4
    x[:, :2_048] += [[300], [-1_000], [3_000]]
    check_norm("cuda", x, None, None, "layer")
    check_norm_backward("cuda", x, None, grad, "layer", wanted=(False, False))


def test_targets_at_the_unaligned_edges_of_rows():
    classes = 131
    targets = np.r_[:16, classes - 16 : classes].repeat(16)  # Each with every alignment.
    logits = random_values(np.random.default_rng(2), (targets.size, classes), BFLOAT16)
    check_cross_entropy("cuda", logits, targets)


def test_many_small_chances_beside_a_large_one():
    logits = np.full((2, 300_001), -17, FLOAT32)
    logits[:, 9] = 0
    check_cross_entropy("cuda", logits, np.array([9, 300_000]))


def test_an_unaligned_result_of_an_elementwise_kernel():
    x = random_values(np.random.default_rng(3), (77,), FLOAT16)
    out = cupy.empty(78, FLOAT16)[1:]
    cuda.activation(cupy.asarray(x), out, kind="silu")
    assert_close(out, reference.activation(x, "silu"), scale=0)


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize(("kind", "start"), [("silu", -85), ("gelu", -12.8)])
def test_tails_stay_accurate_until_they_underflow(kind, start, dtype):
    x = np.linspace(start, -2, 2_000).astype(dtype)
    for pair in activate("cuda", x, np.ones_like(x), kind):
        assert_close(*pair, scale=0)
