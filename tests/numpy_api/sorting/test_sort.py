"""`sort`, `argsort` and `topk`, against NumPy on each item."""

import numpy as np

import ragged
from tests.support.shapes import any_dtype, assert_tree, sample, seeded


@seeded(200)
def test_sorts(rng, device):
    dtype = any_dtype(rng, device)

    def with_ties(size):
        values = rng.integers(0, 4, size).astype(dtype)
        if dtype.kind not in "biu":
            values[rng.random(size) < 0.2] = rng.choice([np.nan, -np.inf, -0.0])
        return values

    s = sample(rng, device, fill=with_ties)
    axis, k = s.free_axis(rng), int(rng.integers(4))
    inner = axis - s.first_free
    order = s.map(lambda a: np.argsort(a.astype(float), inner, stable=True))
    assert_tree(np.argsort(s.x, axis, kind="stable"), order)
    assert_tree(np.sort(s.x, axis), s.map(lambda a: np.sort(a.astype(float), inner)))

    def best(a):
        keys = -np.nan_to_num(a.astype(float), nan=np.inf, neginf=-np.inf)
        return np.argsort(keys, inner, stable=True)[(slice(None),) * inner + (slice(k),)]

    values, places = ragged.topk(s.x, k, axis)
    assert values.dtype == dtype
    assert_tree(places, s.map(best))
    assert_tree(values, s.map(lambda a: np.take_along_axis(a, best(a), inner)))
