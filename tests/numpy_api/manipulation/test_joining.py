"""`concatenate`, `split` and `stack`, against NumPy on each item."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import FLOAT64, put
from tests.support.shapes import (
    assert_tree,
    random_dim,
    random_shape,
    rows_of_level,
    sample,
    seeded,
)


def join_trees(trees, axis):
    if not isinstance(trees[0], list):
        return np.concatenate(trees, axis)
    if axis == 0:
        return [node for tree in trees for node in tree]
    return [join_trees(nodes, axis - 1) for nodes in zip(*trees, strict=True)]


def partner(rng, shape, axis):
    """A shape that can be joined to `shape` along `axis`."""
    other = list(shape)
    for place in range(axis, len(shape)):
        size = shape[place]
        if isinstance(size, Dim) and (place == axis or size.depth >= axis):
            other[place] = random_dim(rng, len(rows_of_level(other, size.depth)), size.depth)
        elif place == axis:
            other[place] = int(rng.integers(3))
    return tuple(other)


@seeded(240)
def test_concatenate_split_and_stack(rng, device):
    shape = random_shape(rng)
    axis = int(rng.integers(len(shape)))
    shapes = [shape, *(partner(rng, shape, axis) for _ in range(rng.integers(3)))]
    parts = [sample(rng, device, shape=each) for each in shapes]
    joined = np.concatenate([part.x for part in parts], axis)
    assert_tree(joined, join_trees([part.tree for part in parts], axis))
    pieces = np.split(joined, [1, 3], axis)
    assert ragged.array_equal(ragged.concatenate(pieces, axis), joined)

    s = parts[0]
    axis = int(rng.integers(s.first_free, s.x.ndim + 1))
    expected = s.map(lambda a: np.stack([a, -a], axis - s.first_free))
    assert_tree(np.stack([s.x, -s.x], axis), expected)


def test_dense_parts_and_equal_sections(device):
    x = ragged.array([[[1, 2]], [[3, 4], [5, 6]]])
    marker = put(np.full((2, 1, 2), 0.5), device)
    assert ragged.concatenate([marker, x], 1).tolist() == [
        [[0.5, 0.5], [1, 2]], [[0.5, 0.5], [3, 4], [5, 6]]
    ]  # fmt: skip
    assert ragged.concatenate([x, marker]).shape == (4, Dim([1, 2, 1, 1]), 2)
    assert ragged.concatenate([x, marker], None).shape == (10,)
    assert ragged.concatenate([marker, marker], 2).shape == (2, 1, 4)
    assert ragged.concatenate([x[:, :0] / 2, x], 1).dtype == FLOAT64
    halves = ragged.split(x.reshape(2, -1), 2, axis=1)
    assert [half.tolist() for half in halves] == [[[1], [3, 4]], [[2], [5, 6]]]
    assert [part.shape for part in ragged.split(x, 2, -1)] == [(2, Dim([1, 2]), 1)] * 2
    for message, call in [
        ("part 1 has .*broadcast_to", lambda: ragged.concatenate([x, marker[:1]], 1)),
        ("part 1: item 0 has length 1 in one and 2", lambda: ragged.concatenate([x, x[::-1]], 2)),
        ("at least one", lambda: ragged.concatenate([])),
        ("part 1: item 0 has length 1 in one and 2", lambda: ragged.stack([x, x[::-1]], 2)),
        ("item 0 does not divide into 2", lambda: ragged.split(x, 2, 1)),
        ("size is not 1", lambda: ragged.squeeze(x, 1)),
        ("cannot broadcast", lambda: ragged.broadcast_to(x, (2, 2, 2))),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def stack_trees(trees, axis):
    if axis == 0:
        return list(trees)
    return [stack_trees(nodes, axis - 1) for nodes in zip(*trees, strict=True)]


@seeded(60)
def test_stack_nests_parts_of_unequal_lengths(rng, device):
    shape = random_shape(rng)
    axis = int(rng.integers(max(a for a, size in enumerate(shape) if isinstance(size, Dim)) + 1))
    other = partner(rng, shape, axis) if axis == 0 or isinstance(shape[axis], Dim) else shape
    parts = [sample(rng, device, shape=each).x for each in (shape, other)]
    assert np.stack(parts, axis).tolist() == stack_trees([a.tolist() for a in parts], axis)


def test_stack_is_regular_only_where_no_length_depends_on_it():
    x, y = ragged.array([[1, 2], []]), ragged.array([[3], [4]])
    assert ragged.stack([x, y], 1).tolist() == [[[1, 2], [3]], [[], [4]]]
    assert ragged.stack([x, [[3], [4]]], 1).tolist() == [[[1, 2], [3]], [[], [4]]]
    assert ragged.stack([x, -x], 1).shape == (2, 2, Dim([2, 0]))
