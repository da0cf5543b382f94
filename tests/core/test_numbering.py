"""`positions` and `segment_ids`."""

import numpy as np
import pytest

import ragged
from tests.support import assert_same_bits, host, pack, random_lengths
from tests.support.shapes import assert_tree, ragged_axes, sample, seeded


@pytest.mark.parametrize(("items", "longest"), [(5, 9), (6, 20_000), (12_000, 3)])
def test_positions_and_segment_ids(device, items, longest):
    lengths = random_lengths(np.random.default_rng(items), items, longest)
    x, _ = pack(np.zeros((lengths.sum(), 2), np.float32), lengths, device)
    assert x.positions().shape == x.segment_ids().shape == x.shape[:2]
    assert_same_bits(x.positions().values, np.concatenate([np.arange(n) for n in lengths]))
    assert_same_bits(x.segment_ids().values, np.repeat(np.arange(lengths.size), lengths))


def test_positions_names_the_ragged_axis(device):
    x = ragged.array([[[1], [2]], [[3]]]).mT
    assert x.positions(axis=-1).tolist() == [[0, 1], [0]]
    with pytest.raises(ValueError, match="pass axis=2"):
        x.positions()


@seeded(60)
def test_positions_in_any_shape(rng, device):
    x = sample(rng, device).x
    axes = ragged_axes(x.shape)
    places = np.argwhere(host(x.padding_mask())).T
    assert_tree(x.segment_ids().values, places[0])
    for axis, expected in zip(axes, places[1:], strict=True):
        assert_tree(x.positions(axis).values, expected)
