"""The range of norms, and their slopes at zero."""

import numpy as np
import pytest

import ragged
from tests.support import FLOAT16, FLOAT32, host


def test_the_squares_of_halves_stay_in_range(device):
    x = ragged.array([[3 * 2.0**13, 4 * 2.0**13], [3 * 2.0**-20, 4 * 2.0**-20]], FLOAT16)
    found = host(np.linalg.norm(x, axis=1))
    assert (found.dtype, found.tolist()) == (FLOAT16, [5 * 2.0**13, 5 * 2.0**-20])


def test_integers_do_not_wrap_and_complex_numbers_have_a_size(on_the_cpu):
    assert np.linalg.norm(ragged.array([[-128], []], np.int8), 1, 1).tolist() == [128, 0]
    assert np.linalg.norm(ragged.array([[3 + 4j], []]), axis=1).tolist() == [5, 0]


@pytest.mark.parametrize("ord", [2, 1, 3, 0.5, -1, np.inf])
def test_the_slope_at_zero_is_zero(ord, device):
    x = ragged.array([[0, 0], [], [-2, 0], [4]], FLOAT32)
    grad = ragged.grad(lambda x: ragged.linalg.vector_norm(x[[0, 2, 3]], axis=1, ord=ord).sum())(x)
    np.testing.assert_allclose(host(grad.values), [0, 0, -(ord > 0), 0, 1], 1e-6)


def test_singular_values_are_out_of_scope(on_the_cpu):
    x = ragged.ones((2, ragged.Dim([2, 3]), 2))
    for ord in (2, -2, "nuc"):
        with pytest.raises(NotImplementedError, match="singular values"):
            np.linalg.matrix_norm(x, ord=ord)
    with pytest.raises(AttributeError, match="out of scope"):
        ragged.linalg.svd  # noqa: B018
