"""Derivatives of `take` and the other lookups."""

import numpy as np

import ragged
from ragged import backward
from tests.autodiff.checker import assert_backward_matches, check_all, check_derivatives, choose
from tests.support import FLOAT32, FLOAT64, assert_same_bits, put, random_array
from tests.support.shapes import operand, sample, seeded, thinned


@seeded(60)
def test_lookups(rng, device):
    weights = sample(rng, device, FLOAT64).x
    index = weights.with_values(put(rng.integers(-5, 5, weights.values.shape), device))
    table = put(rng.standard_normal((5, *rng.integers(1, 4, rng.integers(3)))), device)
    check_all(rng, "take", table, index)
    check_all(rng, "take", table, [[0, -1], [0, 0]], axis=choose(rng, [None, -1]))
    ignored = choose(rng, [None, -1, 2])
    index = ragged.where(index < 0, ignored or 0, index)
    check_all(rng, "embedding_bag", table, index, "max", ignore_index=ignored)
    weights = operand(rng, device, thinned(rng, index.shape), FLOAT64)[0]
    mode = choose(rng, ["sum", "mean"])

    def bags(table, weights):
        return ragged.embedding_bag(table, index, mode, weights, ignore_index=ignored)

    check_derivatives(rng, bags, table, weights)
    arguments, options = (table, index, mode, weights), {"ignore_index": ignored}
    assert_backward_matches(rng, backward.embedding_bag, ragged.embedding_bag, arguments, options)


def test_unchecked_indices_beyond_either_end_add_to_no_row(device):
    ids = put([2, -1, -3, 3, -4, 2**32, 2**63 - 1, -(2**63)], device)
    grad, table = put(2.0 ** np.arange(8), device), put(np.zeros(3), device)
    assert backward.take(grad, table, ids, check=False).tolist() == [4, 0, 3]


def test_embedding_gradients_have_the_same_bits_for_any_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    grad, _ = random_array(rng, [20_000, 0, 30_000], (32,), FLOAT32, "cpu")
    ids = grad.with_values(rng.zipf(1.5, 50_000) % 100)
    table, expected = np.zeros((100, 32), np.float32), np.zeros((100, 32))
    np.add.at(expected, ids.values, grad.values)
    found = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
        found.append(backward.take(grad, table, ids))
        assert_same_bits(found[-1], found[0])
    np.testing.assert_allclose(found[0], expected, atol=2e-4)
