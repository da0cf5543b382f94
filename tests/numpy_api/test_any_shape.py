"""Construction, layout, padding, ufuncs and reductions, on shapes of every depth."""

import copy
import pickle

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import FLOAT32, FLOAT64, REDUCTIONS, host, put, refused
from tests.support.shapes import (
    as_lists,
    assert_tree,
    broadcast_trees,
    depth_of,
    leaves,
    map_leaves,
    operand,
    ragged_axes,
    random_shape,
    sample,
    seeded,
    thinned,
    tree_of,
)  # fmt: skip


@seeded(120)
def test_items_lists_and_copies(rng, device):
    s = sample(rng, device)
    assert s.x.tolist() == as_lists(s.tree)
    assert s.x.size == sum(leaf.size for leaf in leaves(s.tree))
    for item, node in zip(s.x, s.tree, strict=True):
        assert isinstance(item, ragged.RaggedArray) == isinstance(node, list)
        assert_tree(item, node)
    for other in (s.x.copy(), copy.deepcopy(s.x), pickle.loads(pickle.dumps(s.x, 5))):
        assert other.shape == s.x.shape
        assert_tree(other, s.tree)
    assert len(repr(s.x)) < 1000
    assert repr(s.x).startswith("RaggedArray([")


@seeded(200)
def test_construction(rng, device):
    s = sample(rng, device)
    on_device = s.map(lambda leaf: put(leaf, device))
    for items in (as_lists(s.tree), on_device, list(s.x)):
        x = ragged.array(items)
        assert x.tolist() == as_lists(s.tree)
        builder = ragged.Builder()
        for item in items:
            builder.append(item)
        assert builder.array.tolist() == x.tolist()
    if all(leaf.size for leaf in leaves(s.tree)) and s.x.size:
        x = ragged.array(on_device, ragged_axes=ragged_axes(s.x.shape))
        assert ragged.array_equal(x, s.x)


def pad(tree, sizes, fill, left):
    out = np.full(sizes, fill, np.float32)
    if isinstance(tree, list):
        kept = [pad(node, sizes[1:], fill, left[1:]) for node in tree[: sizes[0]]]
        tree = np.array(kept).reshape(len(kept), *sizes[1:])
    tree = tree[tuple(map(slice, sizes))]
    places = zip(sizes, tree.shape, left, strict=True)
    out[tuple(slice(size - n, size) if on_left else slice(n) for size, n, on_left in places)] = tree
    return out


@seeded(120)
def test_padding_both_ways(rng, device):
    s = sample(rng, device)
    x, side, axes = s.x, rng.choice(["left", "right"]), ragged_axes(s.x.shape)
    left = [side == "left" and axis in axes for axis in range(x.ndim)]
    multiples = rng.integers(1, 4, len(axes)).tolist()
    sizes = list(x.shape)
    for axis, multiple in zip(axes, multiples, strict=True):
        sizes[axis] = -(-sizes[axis].max // multiple) * multiple
    padded = x.to_padded(np.inf, side=side, multiple_of=multiples)
    assert_tree(padded, pad(s.tree, sizes, np.inf, left))
    back = ragged.from_padded(padded, x.shape[1:], side=side)
    assert back.shape == x.shape
    assert_tree(back, s.tree)

    mask = x.padding_mask(side=side, multiple_of=multiples)
    first = tuple(slice(None) if axis in (0, *axes) else 0 for axis in range(x.ndim))
    assert_tree(mask, np.isfinite(host(padded))[first])
    sizes = rng.integers(0, 6, x.ndim).tolist()
    assert_tree(x.to_padded(7, shape=sizes, side=side, truncate=True), pad(s.tree, sizes, 7, left))


@seeded(80)
def test_masks_of_several_axes_undo_padding(rng, device):
    s, side = sample(rng, device, shortest=1), rng.choice(["left", "right"])
    x = ragged.array(s.x, ragged_axes=range(1, s.x.ndim))
    back = ragged.from_padded(x.to_padded(side=side), mask=x.padding_mask(side=side), side=side)
    assert back.tolist() == as_lists(s.tree)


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


def flat(tree):
    return np.concatenate([np.empty(0), *(leaf.ravel() for leaf in leaves(tree))])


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


def test_scans_and_sorts_along_axis_zero(device):
    x = ragged.array([[5.0, 1.0, 7.0], [], [2.0], [3.0, 0.0]])
    assert ragged.cumsum(x, 0).tolist() == [[5, 1, 7], [], [7], [10, 1]]
    assert ragged.sort(x, 0).tolist() == [[2, 0, 7], [], [3], [5, 1]]
    assert ragged.argsort(x, 0).tolist() == [[2, 3, 0], [], [3], [0, 0]]
    assert ragged.softmax(x * 0, 0).sum(0).tolist() == pytest.approx([1, 1, 1])


@seeded(120)
def test_softmax(rng, device):
    s = sample(rng, device)
    axis = s.free_axis(rng)

    def softmax(leaf):
        weights = np.exp(leaf.astype(np.float64))
        return weights / weights.sum(axis - s.first_free, keepdims=True)

    assert ragged.softmax(s.x, axis).shape == s.x.shape
    assert_tree(ragged.softmax(s.x, axis), s.map(softmax), 1)
    assert_tree(ragged.log_softmax(s.x, axis), s.map(lambda leaf: np.log(softmax(leaf))), 1)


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


@seeded(60)
def test_positions_and_the_filling_family(rng, device):
    x = sample(rng, device).x
    axes = ragged_axes(x.shape)
    places = np.argwhere(host(x.padding_mask())).T
    assert_tree(x.segment_ids().values, places[0])
    for axis, expected in zip(axes, places[1:], strict=True):
        assert_tree(x.positions(axis).values, expected)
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


def test_the_shapes_of_the_data_model(device):
    images = ragged.array([put(np.zeros(size), device) for size in [(2, 3, 4), (0, 5, 4)]])
    assert (images.shape, images.values.shape) == ((2, Dim([2, 0]), Dim([3, 5]), 4), (6, 4))
    assert images[1].shape == (0, 5, 4)
    assert ragged.from_lengths(images.values, [(2, 3), (0, 5)]).shape == images.shape
    assert ragged.from_padded(images.to_padded(), [(2, 3), (0, 5)]).shape == images.shape

    documents = ragged.array([[[1, 2], [], [3]], [], [[4]]])
    assert documents.shape == (3, Dim([3, 0, 1]), Dim([2, 0, 1, 1], depth=1))
    sentences = ragged.concatenate(documents)
    assert sentences.tolist() == [[1, 2], [], [3], [4]]
    for same in [
        ragged.from_lengths(sentences, [3, 0, 1]),
        ragged.from_offsets(sentences, [0, 3, 3, 4]),
        ragged.from_lengths(documents.values, ragged.array([[2, 0, 1], [], [1]])),
        ragged.from_lengths(documents.values, documents.shape[1:]),
        ragged.from_padded(documents.to_padded(), mask=documents.padding_mask()),
        ragged.array(list(documents)),
    ]:
        assert (same.shape, same.tolist()) == (documents.shape, documents.tolist())
    assert repr(documents.to_device("cpu")) == (
        "RaggedArray([[[1, 2], [], [3]],\n             [],\n             [[4]]], "
        "shape=(3, Dim([3, 0, 1]), Dim([2, 0, 1, 1], depth=1)), dtype=int64)"
    )


def test_equal_lengths_at_different_depths_combine(device):
    images = ragged.array([put(np.ones(size), device) for size in [(2, 3), (1, 2)]])
    lists = ragged.array(images.tolist())
    assert images.shape != lists.shape
    assert (images + lists).shape == (lists + images).shape == images.shape
    assert lists.cumsum(2, out=images).tolist() == [[[1, 2, 3]] * 2, [[1, 2]]]


def test_what_the_legality_rule_forbids_suggests_a_way_round(device):
    x = ragged.array([[[1.0, 2.0], [3.0]], [[4.0]]])
    images = ragged.from_lengths(x.values, [(1, 2), (2, 1)])
    for message, call in [
        ("can take axis 2 with it", lambda: x.sum(1)),
        ("lengths of axis 2 depend on it", lambda: x.sum(1, keepdims=True)),
        ("softmax along axis 1.*to_padded", lambda: ragged.softmax(x, 1)),
        ("sort along axis 1.*to_padded", lambda: ragged.sort(x, 1)),
        ("accumulate along axis 1.*to_padded", lambda: ragged.cumsum(x, 1)),
        ("differences along axis 1.*to_padded", lambda: ragged.diff(x, axis=1)),
        ("cannot move behind axis 2.*to_padded", lambda: x.mT),
        ("Put it after that axis", lambda: x[:, None]),
        ("Put it after that axis", lambda: ragged.stack([x, x], 1)),
        ("Put it after that axis", lambda: ragged.zeros((2, 3, *x.shape[1:]))),
        ("Put it after that axis", lambda: x.reshape(2, 1, *x.shape[1:])),
        ("do not line up.*to_padded", lambda: images.sum(0)),
        ("do not line up", lambda: images.sum((0, 1))),
        ("form no matrix; x.to_padded", lambda: x @ x[..., None].reshape(2, -1, 1)),
        ("all axes before it", lambda: ragged.array([[[1], [1, 2]]], ragged_axes=2)),
        (
            "axis 1 has 3 rows but there are 2",
            lambda: ragged.zeros((2, x.shape[1], Dim([1, 1], 1))),
        ),
        ("depth at most 1, not 2", lambda: ragged.zeros((2, x.shape[1], Dim([1, 1], 2)))),
        ("overflow int64 at item 1", lambda: ragged.from_lengths(x.values, [(2, 2), (2**40,) * 2])),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_sizes_that_cannot_fit(device):
    thin = ragged.from_lengths(put(np.zeros(2 * 10**6, bool), device), [(10**6, 1), (1, 10**6)])
    for call in (thin.to_padded, thin.padding_mask):
        with refused(MemoryError, r"shape \(2, 1000000, 1000000\) cannot fit.* 1,862.6 GiB"):
            call()
    for call in (ragged.arange, lambda n: ragged.zeros((1, Dim(n)))):
        with refused(MemoryError, r"shape \(1125899906842624,\) cannot fit"):
            call([2**50])
