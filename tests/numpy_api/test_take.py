import numpy as np
import pytest

import ragged
from tests.support import (
    ALL_DTYPES,
    INTEGERS,
    assert_same_bits,
    assert_same_items,
    host,
    pack,
    put,
    random_lengths,
    random_values,
)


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
