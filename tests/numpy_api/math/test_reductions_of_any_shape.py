"""Reductions over shapes of every depth, against NumPy on each leaf."""

import numpy as np

import ragged
from tests.support import REDUCTIONS
from tests.support.shapes import assert_tree, flat, ragged_axes, random_shape, sample, seeded

EMPTY = {"sum": 0, "prod": 1, "min": np.inf, "max": -np.inf, "logsumexp": -np.inf, "any": False}
EMPTY |= {"all": True, "count_nonzero": 0, "argmin": -1, "argmax": -1}


def reduce_leaf(op, leaf, axes, keepdims):
    leaf = leaf.astype(np.float64)
    if any(leaf.shape[axis] == 0 for axis in axes):
        return np.full(leaf.sum(axes, keepdims=keepdims).shape, EMPTY.get(op, np.nan))
    if op == "logsumexp":
        return np.log(np.exp(leaf).sum(axes, keepdims=keepdims))
    return getattr(np, op)(leaf, axis=axes[0] if "arg" in op else axes, keepdims=keepdims)


@seeded(320)
def test_reductions_within_leaves(rng, device):
    s, op, keepdims = sample(rng, device), rng.choice(REDUCTIONS), bool(rng.integers(2))
    free = np.arange(s.first_free, s.x.ndim)
    axes = rng.permutation(free)[: 1 if "arg" in op else rng.integers(1, free.size + 1)]
    result = getattr(ragged, op)(s.x, axes[0] if "arg" in op else axes, keepdims=keepdims)
    inner = tuple(axes - s.first_free)
    assert result.ndim == s.x.ndim - (0 if keepdims else axes.size)
    assert isinstance(result, ragged.RaggedArray) == bool(set(ragged_axes(s.x.shape)) - set(axes))
    assert_tree(result, s.map(lambda leaf: reduce_leaf(op, leaf, inner, keepdims)), 4)


@seeded(120)
def test_reductions_of_whole_items_and_of_everything(rng, device):
    s, op = sample(rng, device), rng.choice(["sum", "max", "var", "argmax"])
    assert_tree(getattr(ragged, op)(s.x), reduce_leaf(op, flat(s.tree), (0,), False), 20)
    assert_tree(s.x.ravel(), flat(s.tree))
    if op != "argmax":
        expected = np.array([reduce_leaf(op, flat(node), (0,), False) for node in s.tree])
        assert_tree(getattr(ragged, op)(s.x, range(1, s.x.ndim)), expected, 20)


@seeded(160)
def test_axis_zero_goes_position_by_position(rng, device):
    while len(ragged_axes(shape := random_shape(rng))) > 1:
        pass
    s, op, (axis,) = sample(rng, device, shape=shape), rng.choice(REDUCTIONS), ragged_axes(shape)
    items = [np.moveaxis(leaf, axis - 1, 0) for leaf in s.tree]
    rows = []
    for position in range(shape[axis].max):
        owners = np.array([i for i, item in enumerate(items) if len(item) > position])
        row = reduce_leaf(op, np.stack([items[i][position] for i in owners]), (0,), False)
        rows.append(owners[row] if "arg" in op else row)
    expected = np.moveaxis(np.reshape(rows, (len(rows), *s.x.values.shape[1:])), 0, axis - 1)
    assert_tree(getattr(ragged, op)(s.x, 0), expected, 4)
    assert_tree(getattr(ragged, op)(s.x, 0, keepdims=True), expected[None], 4)
