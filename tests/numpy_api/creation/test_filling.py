"""`zeros`, `ones`, `full`, `empty`, their `_like` forms, and `arange`."""

import numpy as np
import pytest

import ragged
from tests.support import FLOAT32, FLOAT64, put
from tests.support.shapes import assert_tree, map_leaves, sample, seeded, tree_of


@seeded(60)
def test_the_filling_family(rng, device):
    x = sample(rng, device).x
    for made, value, dtype in [
        (ragged.zeros(x.shape), 0, FLOAT64),
        (ragged.ones(x.shape, "int8"), 1, np.int8),
        (ragged.full(x.shape, 3), 3, np.int64),
        (np.zeros_like(x), 0, FLOAT32),
        (np.ones_like(x, bool), 1, bool),
        (np.full_like(x, 2.5), 2.5, FLOAT32),
    ]:
        assert (made.shape, made.dtype, made.device) == (x.shape, dtype, device)
        assert_tree(made, map_leaves(lambda a, v=value: np.full(a.shape, v), tree_of(x)))
    for made in (ragged.empty(x.shape, FLOAT32), ragged.empty_like(x)):
        assert (made.shape, made.dtype, made.device) == (x.shape, FLOAT32, device)


def test_a_fill_with_no_axes(device):
    x = ragged.array([[1.0, np.nan], [2.0]])
    assert ragged.full_like(x, np.array(3)).tolist() == [[3, 3], [3]]


def test_arange(device):
    counted = ragged.arange(put(np.array([2, 0, 1], np.uint8), device), dtype="float32")
    assert (counted.tolist(), counted.dtype, counted.device) == ([[0, 1], [], [0]], FLOAT32, device)
    with pytest.raises(TypeError, match="takes stop and step only after a number"):
        ragged.arange([2, 0, 1], "float32")
    assert ragged.arange(ragged.array([[1, 2], []])).tolist() == [[[0], [0, 1]], []]
