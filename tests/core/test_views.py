"""Indexing, reshaping and transposing."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import (
    FLOAT32,
    assert_same_bits,
    assert_same_items,
    put,
    ragged_axis,
    random_array,
    random_layout,
    refused,
    shares_memory,
)

SEEDS = pytest.mark.parametrize("seed", range(25))


def assert_view(view, x, items):
    assert view.size == 0 or shares_memory(view.values, x.values)
    assert_same_items(view, items)
    assert ragged.RaggedArray(view.values, view.shape).ndim == view.ndim


def random_key(rng, sizes):
    key = []
    for size in sizes:
        key += [None] * (rng.random() < 0.2)
        if isinstance(size, Dim):
            key.append(slice(None))
        elif size and rng.random() < 0.4:
            key.append(rng.integers(-size, size))
        else:
            key.append(slice(*rng.choice([None, -2, 0, 1, 5], 2), rng.choice([None, 2, -1])))
    return tuple(key)


@SEEDS
def test_items(device, seed):
    rng = np.random.default_rng(seed)
    x, items = random_layout(rng, device)
    for i in range(-len(x), len(x)):
        assert_same_bits(x[i], items[i])
        assert items[i].size == 0 or shares_memory(x[i], x.values)
        key = random_key(rng, items[i].shape)
        assert_same_bits(x[i, *key], items[i][key])


@SEEDS
def test_runs_of_items_and_regular_axes(device, seed):
    rng = np.random.default_rng(seed)
    x, items = random_layout(rng, device)
    for _ in range(6):
        run = slice(*rng.choice([None, None, -9, -2, 0, 1, 3, 9], 2))
        key = random_key(rng, x.shape[1:])
        assert_view(x[run], x, items[run])
        assert_view(x[run, *key], x, [item[key] for item in items[run]])
        assert_view(x[..., key[-1]], x, [item[..., key[-1]] for item in items])
    assert x[..., None].shape[ragged_axis(x)] is x.shape[ragged_axis(x)]


def test_a_run_of_items_has_offsets_of_its_own(device):
    x = ragged.array([[1, 2], [3], [], [4, 5]])[1:]
    assert (x.offsets.tolist(), x.sum(axis=1).tolist()) == ([0, 1, 1, 3], [3, 0, 9])


def test_writes_go_through_views(device):
    x = ragged.array([[[1, 2]], [[3, 4], [5, 6]]])
    x[0][...] = 0
    column = x[1:, :, 1]
    column *= 10
    assert x.tolist() == [[[0, 0]], [[3, 40], [5, 60]]]


def test_the_result_of_a_reduction_is_an_index(device):
    x = ragged.array([[1], [2, 3], []])
    longest = ragged.argmax(x.lengths)
    assert (x[longest].tolist(), x[longest:].tolist()) == ([2, 3], [[2, 3], []])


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


@SEEDS
def test_reshapes(device, seed):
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


def test_bad_keys(device):
    x = ragged.from_lengths(put(np.zeros((3, 2, 4)), device), [2, 1]).swapaxes(1, 2)
    for error, message, key in [
        (IndexError, "item 2 is out of range in a batch of 2", 2),
        (IndexError, "item -3", (-3, 0)),
        (IndexError, "index 1 is out of range for axis 2 of item 1", (1, 0, 1)),
        (IndexError, "index -5 is out of range for axis 3, of size 4", (..., -5)),
        (IndexError, "too many", (0,) * 5),
        (IndexError, "one ellipsis", (..., ...)),
        (IndexError, "batch must stay", None),
        (IndexError, "not an index", 1.0),
        (IndexError, "not an index", "a"),
    ]:
        with refused(error, message):
            x[key]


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
