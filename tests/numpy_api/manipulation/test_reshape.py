"""`reshape`, against NumPy on each item."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import (
    FLOAT32,
    SEEDS,
    assert_same_items,
    assert_view,
    put,
    ragged_axis,
    random_array,
    random_layout,
    refused,
)
from tests.support.shapes import assert_tree, flat, ragged_axes, sample, seeded


@seeded(160)
def test_reshapes(rng, device):
    s = sample(rng, device)
    x, cut = s.x, s.free_axis(rng)
    if ragged_axes(x.shape)[-1] >= cut:
        merged = x.reshape(*x.shape[:cut], -1)
        inner = cut - s.first_free
        expected = s.map(lambda a: a.reshape(*a.shape[:inner], np.prod(a.shape[inner:], dtype=int)))
        assert_tree(merged, expected)
        assert_tree(merged.reshape(x.shape), s.tree)
    items = x.reshape(len(x), -1)
    assert_tree(items, [flat(node) for node in s.tree])
    assert items.reshape(x.shape).shape == x.shape
    assert_tree(items.reshape(x.shape), s.tree)


@SEEDS
def test_reshapes_are_views(device, seed):
    x, items = random_layout(np.random.default_rng(seed), device)
    axis = ragged_axis(x)
    dim, outer, inner = x.shape[axis], np.prod(x.shape[1:axis]), np.prod(x.shape[axis + 1 :])
    outer, inner = int(outer), int(inner)
    expected = [item.reshape(outer, item.shape[axis - 1], 1, inner) for item in items]
    for shape in [
        (len(x), outer, dim, 1, inner),
        (len(x), outer, -1, 1, inner),
        (len(x), -1, Dim(dim.lengths), 1, inner),
        (len(x), outer, dim, 1, -1),
        (-1, outer, dim, 1, inner),
    ]:
        result = x.reshape(*shape)
        assert result.shape[2] is dim
        assert_view(result, x, expected)
        assert_view(result.reshape(x.shape), x, items)


def test_minus_one_takes_what_each_item_has_left(device):
    x, items = random_array(np.random.default_rng(0), [2, 0, 4], (2, 3), FLOAT32, device)
    for sizes in [(-1,), (-1, 3), (-1, 4), (1, -1, 12)]:
        assert_view(x.reshape(3, *sizes), x, [item.reshape(sizes) for item in items])
    assert_same_items(x.mT.reshape(3, -1), [item.mT.reshape(-1) for item in items])


def test_bad_axes_and_shapes(device):
    x = ragged.from_lengths(put(np.zeros((3, 2, 4)), device), [2, 1])
    dim = x.shape[1]
    for message, call in [
        ("batch must stay", x.transpose),
        ("batch must stay", lambda: x.swapaxes(0, 1)),
        ("all 4 axes", lambda: x.transpose(0, 1)),
        ("repeated", lambda: x.transpose(0, 1, 1, 2)),
        ("out of bounds", lambda: x.swapaxes(1, 4)),
        ("batch must stay", lambda: x.reshape(3, -1)),
        (r"x\.shape\[1\] or as -1", lambda: x.reshape(2, 12)),
        ("only one size", lambda: x.reshape(2, -1, -1)),
        ("item 0 has 16 elements, where the new shape has 8", lambda: x.reshape(2, Dim([1, 2]), 8)),
        ("item 1 does not divide", lambda: x.reshape(2, -1, 16)),
        ("new shape has 14", lambda: x.reshape(2, dim, 7)),
        ("new shape has 12", lambda: x.reshape(2, 2, dim, 3)),
    ]:
        with refused(ValueError, message):
            call()


@pytest.mark.parametrize("height", [4, 8200], ids=["few rows", "many rows"])
def test_patching_pooling_and_upsampling_images_of_mixed_sizes(device, height):
    images = [np.arange(h * w * 3.0).reshape(h, w, 3) for h, w in [(2, 6), (0, 2), (height, 2)]]
    x = ragged.array(images, np.float32, ragged_axes=(1, 2))
    B, H, W, C = x.shape
    blocks = x.reshape(B, H // 2, 2, W // 2, 2, C)
    each = [a.reshape(len(a) // 2, 2, a.shape[1] // 2, 2, 3) for a in images]
    assert_tree(blocks.max((2, 4)), [a.max((1, 3)) for a in each])
    patches = blocks.swapaxes(2, 3).reshape(B, H * W // 4, 4 * C)
    assert_tree(patches, [a.swapaxes(1, 2).reshape(-1, 12) for a in each])
    twice = ragged.broadcast_to(x[:, :, None, :, None], (B, H, 2, W, 2, C))
    assert_tree(twice.reshape(B, 2 * H, 2 * W, C), [a.repeat(2, 0).repeat(2, 1) for a in images])
    with pytest.raises(ValueError, match="item 0 has 36 elements, where the new shape has 0"):
        x.reshape(B, H // 3, 3, W, C)
