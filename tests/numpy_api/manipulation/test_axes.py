"""Transposes, and adding and removing axes."""

import numpy as np
import pytest

import ragged
from tests.support import SEEDS, assert_view, host, random_layout
from tests.support.shapes import assert_tree, depth_of, ragged_axes, sample, seeded


@seeded(160)
def test_transposes_and_new_axes(rng, device):
    s = sample(rng, device)
    order = rng.permutation(s.x.ndim - s.first_free)
    moved = s.x.transpose(*range(s.first_free), *order + s.first_free)
    assert_tree(moved, s.map(lambda leaf: leaf.transpose(order)))
    axis = int(rng.integers(s.first_free, s.x.ndim + 1))
    wider = ragged.expand_dims(s.x, axis)
    assert_tree(wider, s.map(lambda leaf: np.expand_dims(leaf, axis - s.first_free)))
    assert ragged.squeeze(wider, axis).shape == s.x.shape
    assert 1 not in ragged.squeeze(wider).shape[1:]


@seeded(200)
def test_any_transpose_is_right_or_refused(rng, device):
    x = sample(rng, device).x
    order = [0, *rng.permutation(x.ndim - 1) + 1]
    dims = {axis: x.shape[axis] for axis in ragged_axes(x.shape)}
    needed = range(1, depth_of(x.shape) + 1)
    behind = any(order.index(a) > order.index(b) for b in dims for a in range(1, dims[b].depth + 1))
    before = any(
        order.index(a) < order.index(b) for a in order[1:] if a not in dims for b in needed
    )
    if behind or before:
        with pytest.raises(ValueError, match="to_padded"):
            x.transpose(order)
    elif x.size:
        padded = host(x.to_padded(np.nan)).transpose(order)
        moved = host(x.transpose(order).to_padded(np.nan, shape=padded.shape, truncate=True))
        np.testing.assert_array_equal(moved, padded)


@SEEDS
def test_transposes(device, seed):
    rng = np.random.default_rng(seed)
    x, items = random_layout(rng, device)
    order = rng.permutation(x.ndim - 1)
    expected = [item.transpose(order) for item in items]
    assert_view(x.transpose(0, *order + 1), x, expected)
    assert_view(x.transpose((0, *order + 1 - x.ndim)), x, expected)
    a, b = rng.integers(1, x.ndim, 2)
    assert_view(x.swapaxes(a, b), x, [item.swapaxes(a - 1, b - 1) for item in items])
    if x.ndim > 2:
        assert_view(x.mT, x, [item.mT for item in items])
