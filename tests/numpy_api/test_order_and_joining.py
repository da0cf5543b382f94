"""Scans, sorts, joins and bags, against NumPy on each item."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    REALS,
    put,
    random_values,
    refused,
)  # fmt: skip
from tests.support.shapes import (
    assert_tree,
    map_leaves,
    random_dim,
    random_shape,
    rows_of_level,
    sample,
    seeded,
    tree_of,
)  # fmt: skip

SOME_DTYPES = [np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64), BFLOAT16, FLOAT32, FLOAT64]


def any_dtype(rng, device):
    choices = REALS if device == "cpu" else SOME_DTYPES
    return choices[rng.integers(len(choices))]


@seeded(160)
def test_scans(rng, device):
    s = sample(rng, device, any_dtype(rng, device))
    axis = s.free_axis(rng)
    inner, is_float = axis - s.first_free, s.x.dtype.kind not in "biu"
    for name in ("cumsum", "cumprod"):
        result, scan = getattr(np, name)(s.x, axis), getattr(np, name)
        assert result.shape == s.x.shape
        assert result.dtype == (s.x.dtype if is_float else scan(np.ones(1, s.x.dtype)).dtype)
        assert_tree(
            result, s.map(lambda a, f=scan: f(a.astype(float) if is_float else a, inner)), 1
        )


@seeded(120)
def test_differences_and_flips(rng, device):
    s = sample(rng, device, [bool, np.uint8, FLOAT32][rng.integers(3)])
    axis, n = s.free_axis(rng), int(rng.integers(3))
    inner, one = axis - s.first_free, s.x.dtype.type(1)
    assert_tree(np.diff(s.x, n, axis), s.map(lambda a: np.diff(a, n, inner)))
    ends = np.diff(s.x, n, axis, prepend=one, append=s.x)
    assert_tree(ends, s.map(lambda a: np.diff(a, n, inner, prepend=one, append=a)))
    assert_tree(np.flip(s.x, axis), s.map(lambda a: np.flip(a, inner)))
    assert_tree(np.flip(s.x).ravel(), np.flip(tree_of(s.x.ravel())))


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


def test_no_axis_flattens_and_dense_arrays_work(device):
    x = ragged.array([[3, 1], [], [2]])
    assert (x.cumsum().tolist(), ragged.sort(x, None).tolist()) == ([3, 4, 6], [1, 2, 3])
    assert ragged.diff(x, 10**9).tolist() == [[], [], []]
    assert ragged.diff(x, prepend=np.int8(1)).tolist() == [[2, -2], [], [1]]
    assert ragged.cumsum(x * 100, 1, "uint8").tolist() == [[44, 144], [], [200]]
    dense = put(np.array([[3.0, 1.0, 2.0], [0.0, 9.0, 4.0]]), device)
    assert ragged.cumprod(dense, 0).tolist() == [[3, 1, 2], [0, 9, 8]]
    assert [a.tolist() for a in ragged.topk(dense, 2)] == [[[3, 2], [9, 4]], [[0, 2], [1, 2]]]
    assert ragged.diff(ragged.flip(dense, 1), axis=0).tolist() == [[2, 8, -3]]


def test_a_nan_stays_in_its_item(device):
    x = ragged.array([[1, np.nan, 1], [np.inf], [1, 2]], FLOAT32)
    assert_tree(x.cumsum(1), [np.array(a) for a in ([1, np.nan, np.nan], [np.inf], [1, 3])])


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


@seeded(60)
def test_from_segment_ids(rng, device):
    s = sample(rng, device)
    count = int(rng.integers(1, 6))
    ids = rng.integers(count, size=len(s.x)).astype(rng.choice(["u1", ">i2", "i8", "u8"]))
    expected = [[s.tree[i] for i in np.flatnonzero(ids == item)] for item in range(count)]
    assert_tree(ragged.from_segment_ids(s.x, ids, count), expected)
    values, ids = random_values(rng, (200, 2), FLOAT32), rng.integers(30, size=200)
    grouped = ragged.from_segment_ids(put(values, device), put(ids, device))
    assert_tree(grouped, [values[ids == item] for item in range(ids.max() + 1)])


def test_bad_segment_ids(device):
    for error, message, ids, count in [
        (IndexError, "row 1 has id -1", [0, -1], None),
        (IndexError, "row 0 has id 2, but there are 2 items", [2, 0], 2),
        (TypeError, "integers, not float64", [0.0, 1.0], None),
        (ValueError, r"shape \(2,\)", [0], None),
        (MemoryError, "cannot fit", [0, 2**60], None),
    ]:
        with pytest.raises(error, match=message):
            ragged.from_segment_ids([1, 2], ids, count)
    assert ragged.from_segment_ids([], [], 2).tolist() == [[], []]


@seeded(120)
def test_embedding_bag(rng, device):
    dtype, mode = [FLOAT16, FLOAT32, FLOAT64][rng.integers(3)], rng.choice(["sum", "mean", "max"])
    table = random_values(rng, (6, *[(), (5,), (2, 4)][rng.integers(3)]), dtype)
    index = sample(rng, device, fill=lambda n: rng.integers(0, 6, n))
    weighted = mode != "max" and rng.random() < 0.5
    weights = sample(rng, device, dtype, index.x.shape)
    result = ragged.embedding_bag(
        put(table, device), index.x, mode, weights.x if weighted else None
    )

    def bags(places, scales):
        rows = table.astype(float)[places]
        rows *= scales.reshape(scales.shape + (1,) * (table.ndim - 1)) if weighted else 1
        last = places.ndim - 1
        return getattr(rows, mode if places.shape[-1] else "sum")(last)

    assert result.dtype == dtype
    assert result.shape[: index.x.ndim - 1] == index.x.shape[:-1]
    assert_tree(result, map_leaves(bags, index.tree, weights.tree), 4)


def test_bag_forms_and_faults(device):
    table, index = put(np.array([[1.0], [2.0], [4.0]]), device), ragged.array([[0, 2], [], [1, 3]])
    assert ragged.embedding_bag(table, index, check=False).tolist() == [[5], [0], [2]]
    assert ragged.embedding_bag(table, [[0, 1], [2, 2]], weights=[1, 10]).tolist() == [[21], [44]]
    with pytest.raises(IndexError, match="index 3 in item 2"):
        ragged.embedding_bag(table, index)
    for message, options in [("no weights", ("max", 1)), ("mode must be", ("min",))]:
        with refused(ValueError, message):
            ragged.embedding_bag(table, index, *options)


def test_whole_comparisons_and_arange(device):
    x = ragged.array([[1.0, np.nan], [2.0]])
    assert not ragged.array_equal(x, x)
    assert np.array_equal(x, [[1, np.nan], [2]], equal_nan=True) is True
    assert not ragged.array_equal(x, x[::-1], True)
    assert not ragged.array_equal(x, x.values, True)
    assert not ragged.array_equal(x, [1, 2])
    assert ragged.full_like(x, np.array(3)).tolist() == [[3, 3], [3]]
    with pytest.raises(ValueError, match=r"pass it through ragged\.array"):
        ragged.allclose(x, [[1, 2], [3]])
    assert np.allclose(x, x + 1e-9, equal_nan=True) is True
    assert not ragged.allclose(x, x + 1e-3, equal_nan=True)
    assert ragged.allclose(x[1:].astype(BFLOAT16), 2)
    small = ragged.array([[1, 200], [9]], "uint8")
    assert np.clip(small, -5, 300).tolist() == small.tolist()
    assert small.clip(max=8).tolist() == [[1, 8], [8]]
    counted = ragged.arange(put(np.array([2, 0, 1], np.uint8), device), dtype="float32")
    assert (counted.tolist(), counted.dtype, counted.device) == ([[0, 1], [], [0]], FLOAT32, device)
    with pytest.raises(TypeError, match="positional"):  # NumPy would read it as the stop.
        ragged.arange([2, 0, 1], "float32")
    assert ragged.arange(ragged.array([[1, 2], []])).tolist() == [[[0], [0, 1]], []]
