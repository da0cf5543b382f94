"""NumPy's broadcasting rule on shapes of every depth."""

import numpy as np

import ragged
from tests.support import FLOAT32, put
from tests.support.shapes import assert_tree, broadcast_trees, operand, sample, seeded, thinned


@seeded(300)
def test_broadcasting(rng, device):
    dtype = [FLOAT32, np.dtype(np.int32)][rng.integers(2)]
    full = sample(rng, device, dtype)
    (a, a_tree), (b, b_tree) = (
        operand(rng, device, thinned(rng, full.x.shape), dtype) for _ in "ab"
    )
    ufunc = [np.subtract, np.multiply, np.maximum, np.less][rng.integers(4)]
    for (x, x_tree), (y, y_tree) in [
        ((full.x, full.tree), (a, a_tree)),
        ((a, a_tree), (full.x, full.tree)),
        ((a, a_tree), (b, b_tree)),
    ]:
        assert_tree(ufunc(x, y), broadcast_trees(ufunc, x_tree, y_tree))
    expected = broadcast_trees(lambda p, q, r: np.where(p > 0, q, r), full.tree, a_tree, b_tree)
    assert_tree(ragged.where(full.x > 0, a, b), expected)
    expected = broadcast_trees(np.clip, full.tree, a_tree, b_tree)
    assert_tree(ragged.clip(full.x, a, b), expected)
    expected = broadcast_trees(lambda p, q: np.broadcast_to(q, p.shape), full.tree, a_tree)
    assert_tree(ragged.broadcast_to(a, full.x.shape), expected)
    assert_tree(ragged.full(full.x.shape, a), expected)
    full.x -= a
    assert_tree(full.x, broadcast_trees(np.subtract, full.tree, a_tree))


def test_equal_lengths_at_different_depths_combine(device):
    images = ragged.array([put(np.ones(size), device) for size in [(2, 3), (1, 2)]])
    lists = ragged.array(images.tolist())
    assert images.shape != lists.shape
    assert (images + lists).shape == (lists + images).shape == images.shape
    assert lists.cumsum(2, out=images).tolist() == [[[1, 2, 3]] * 2, [[1, 2]]]


def test_equal_lengths_in_different_objects_match(device):
    assert (ragged.array([[1, 2], [3]]) + ragged.array([[1, 2], [3]])).tolist() == [[2, 4], [6]]
