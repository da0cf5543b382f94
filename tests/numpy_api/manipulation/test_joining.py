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
        ("before the batch", lambda: ragged.stack([x, x])),
        ("item 0 does not divide into 2", lambda: ragged.split(x, 2, 1)),
        ("size is not 1", lambda: ragged.squeeze(x, 1)),
        ("cannot broadcast", lambda: ragged.broadcast_to(x, (2, 2, 2))),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
