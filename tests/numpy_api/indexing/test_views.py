"""Keys that give views: items, runs of items, and slices of regular axes."""

import numpy as np

import ragged
from ragged import Dim
from tests.support import (
    SEEDS,
    assert_same_bits,
    assert_view,
    put,
    ragged_axis,
    random_layout,
    refused,
    shares_memory,
)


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
