import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import (
    ALL_DTYPES,
    INTEGERS,
    assert_same_items,
    host,
    pack,
    put,
    random_lengths,
    random_values,
)
from tests.support.shapes import (
    assert_tree,
    random_dim,
    random_shape,
    rows_of_level,
    sample,
    seeded,
)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_take(device, dtype):
    rng = np.random.default_rng(dtype.num)
    for features in [(), (3,), (4, 8), (1_100,)]:
        table = random_values(rng, (11, *features), dtype)
        lengths = random_lengths(rng)
        index, items = pack(rng.integers(-11, 11, lengths.sum()), lengths, device)
        assert_same_items(ragged.take(put(table, device), index), [table[item] for item in items])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_take_with_any_integers(device, dtype):
    table = put(np.arange(1, 301) * 10, device)
    assert ragged.take(table, ragged.array([[127], [], [0, 2]], dtype)).tolist() == [
        [1280],
        [],
        [10, 30],
    ]
    worst = ragged.array([[0], [np.iinfo(dtype).max]], dtype)
    with pytest.raises(IndexError, match=f"index {np.iinfo(dtype).max} in item 1 .* 3 rows"):
        ragged.take(table[:3], worst)
    assert ragged.take(table[:3], worst, check=False).tolist() == [[10], [0]]


def test_take_with_dense_or_host_indices(device):
    table = put(np.arange(6).reshape(3, 2), device)
    assert host(ragged.take(table, [[2], [0]])).tolist() == [[[4, 5]], [[0, 1]]]
    assert host(ragged.take(table, -1)).tolist() == [4, 5]
    assert ragged.take(table, []).shape == (0, 2)
    taken = ragged.take(table, ragged.array([[1], []], device="cpu"))
    assert (taken.device, taken.tolist()) == (device, [[[2, 3]], []])
    assert ragged.take(table, ragged.array([[[0, 1]], []])).shape[2:] == (2, 2)


def test_take_with_heads_first_or_a_table_of_lists(device):
    index = ragged.array([[[0, 1]], []]).mT
    assert ragged.take([[5], [6]], index).tolist() == [[[[5]], [[6]]], [[], []]]
    assert isinstance(ragged.take([5, 6], np.array([1])), np.ndarray)


def test_take_never_leaves_its_table(device):
    table = put(np.arange(1, 4), device)
    index = ragged.array([[-3, -4], [], [3, 2**62, -(2**63)]])
    assert ragged.take(table, index, check=False).tolist() == [[1, 0], [], [0, 0, 0]]
    assert ragged.take(table[:0], index, check=False).tolist() == [[0, 0], [], [0, 0, 0]]
    with pytest.raises(IndexError, match="index -4 in item 0"):
        ragged.take(table, index)
    with pytest.raises(TypeError, match="integers, not float64"):
        ragged.take(table, ragged.array([[1.0]]))


@seeded(160)
def test_take_along_axis(rng, device):
    s = sample(rng, device, shortest=1)
    axis, shape = s.free_axis(rng), list(s.x.shape)
    size = max(shape[axis].min if isinstance(shape[axis], Dim) else shape[axis], 1)
    for other in range(s.first_free, s.x.ndim):
        shape[other] = 1 if rng.random() < 0.4 else shape[other]
    pinned = s.first_free - 1
    shape[axis] = random_dim(rng, len(rows_of_level(shape, pinned)), pinned)
    index = sample(rng, device, shape=tuple(shape), fill=lambda n: rng.integers(-size, size, n))
    expected = s.map(lambda a, i: np.take_along_axis(a, i, axis - s.first_free), index)
    assert_tree(np.take_along_axis(s.x, index.x, axis), expected)
    best = ragged.take_along_axis(s.x, s.x.argmax(axis, keepdims=True), axis)
    assert_tree(best, s.map(lambda a: a.max(axis - s.first_free, keepdims=True)))


@seeded(60)
def test_take_from_a_ragged_table(rng, device):
    while not (shape := random_shape(rng))[0]:
        pass
    s = sample(rng, device, shape=shape)
    index = [rng.integers(len(s.x), size=n).tolist() for n in (2, 0, 1)]
    expected = [[s.tree[i] for i in row] for row in index]
    assert_tree(ragged.take(s.x, ragged.array(index)), expected)
    assert_tree(s.x[[index[0], index[0]]], expected[:1] * 2)
