"""NumPy's broadcasting rule on shapes of every depth."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import FLOAT32, host, put
from tests.support.shapes import (
    assert_tree,
    broadcast_trees,
    operand,
    sample,
    seeded,
    thinned,
    tree_of,
)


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


def cut(tree, key):
    """`x[key]`, for a key of slices."""
    if isinstance(tree, list):
        return [cut(node, key[1:]) for node in tree[key[0]]]
    return tree[key]


def less(a, b):
    return a - np.broadcast_to(b, a.shape)


@seeded(200)
def test_a_dim_of_ones_broadcasts(rng, device):
    s = sample(rng, device, shortest=int(rng.integers(2)))
    # Lists that depend on an axis which is cut would not fit the others, unless they are cut too.
    cuts = [bool(rng.integers(2)) for _ in s.x.shape]
    for axis, size in enumerate(s.x.shape):
        if isinstance(size, Dim) and any(cuts[1 : size.depth + 1]):
            cuts[axis] = True
    key = (slice(None), *(slice(1 if is_cut else None) for is_cut in cuts[1:]))
    first = s.x[key]
    try:
        expected = broadcast_trees(less, s.tree, cut(s.tree, key))
    except ValueError:  # The first list is empty, and another is not.
        with pytest.raises(ValueError, match="cannot broadcast"):
            s.x - first
        return
    assert_tree(s.x - first, expected)
    assert_tree(-(first - s.x), expected)
    assert_tree(s.x - ragged.broadcast_to(first, s.x.shape), expected)
    grad = ragged.grad(lambda a: (s.x * a).sum())(first)
    assert_tree(ragged.backward.multiply(ragged.ones_like(s.x), s.x, first)[1], tree_of(grad), 8)
    s.x -= first
    assert_tree(s.x, expected)


def test_ones_meet_any_size(device):
    ones, other = ragged.array([[1], [2]]), ragged.array([[10, 20], []])
    assert (ones + other).tolist() == [[11, 21], []]
    assert host(ones + put([[10, 20, 30]], device)).tolist() == [[11, 21, 31], [12, 22, 32]]
    assert host(ragged.broadcast_to(ones, (2, 1))).tolist() == [[1], [2]]
    assert (ones + put([[1]], device)).shape == ones.shape
    lists = ragged.array([[[1, 2], [3, 4]], [[5]]])
    assert (lists - lists[:, :1]).tolist() == [[[0, 0], [2, 2]], [[0]]]


def test_ones_are_only_read_as_repeated(device):
    ones, other = ragged.array([[1.0], [2.0]]), ragged.array([[10.0, 20.0], []])
    for message, call in [
        ("cannot be written", lambda: np.add(ones, other, out=ones)),
        ("cannot broadcast", lambda: ragged.broadcast_to(other, ones.shape)),
        ("item 0 has length 2 in one and 0", lambda: other + ragged.array([[], [1.0]])),
        ("write 1 for a Dim of ones", lambda: ones[..., None, None] @ other[..., None, None]),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not ragged.array_equal(ones, ragged.array([[1.0, 1.0], [2.0]]))
