"""`Builder`: the same result as `array`, snapshots that never change, and constant costs."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests import gpusim
from tests.support import FLOAT32, address, put

SERIES = {
    "numbers": [[1, 2], [], (3,), range(4)],
    "a wider dtype later": [[], [True], [2], [0.5], [3]],
    "empty before and after rows": [[], [[1, 2], [3, 4]], [], [[5, 6]]],
    "lists that come to vary": [[[1, 2]], [[3, 4]], [[5]], [], [[6], [], [7, 8]]],
    "empty lists before numbers": [[[], []], [[1]], [[]]],
    "images": [np.ones((2, 3, 1)), np.ones((1, 3, 1)), np.ones((2, 2, 1)), np.ones((0, 5, 1))],
    "a list among images": [np.ones((2, 3)), [[1.0, 2.0]]],
    "lists of arrays": [[np.ones((2, 3))], [], [np.ones((1, 3)), np.ones((2, 3))]],
}


@pytest.mark.parametrize("items", SERIES.values(), ids=SERIES)
def test_every_snapshot_is_what_array_gives(device, items):
    builder, snapshots = ragged.Builder(device=device), []
    for item in items:
        builder.append(item)
        snapshots.append(builder.array)
    builder.extend(iter(items))
    snapshots.append(builder.array)
    assert len(builder) == 2 * len(items)
    for snapshot in snapshots:
        expected = ragged.array((items * 2)[: len(snapshot)], device=device)
        assert snapshot.tolist() == expected.tolist()
        assert (snapshot.shape, snapshot.dtype) == (expected.shape, expected.dtype)
        assert (snapshot.min_length, snapshot.max_length) == (
            expected.min_length,
            expected.max_length,
        )
        assert snapshot.device == device
        assert snapshot.offsets.tolist() == expected.offsets.tolist()
        assert snapshot.sum(range(1, snapshot.ndim)).tolist() == [
            np.sum(a.sum().item()) for a in expected
        ]


def test_options(device):
    assert ragged.Builder("int8").array.shape == (0, Dim([]))
    heads = ragged.Builder(FLOAT32, ragged_axes=2)
    heads.append([])
    heads.extend([[[1, 2], [3, 4]], put(np.ones((2, 1)), device)])
    assert (heads.array.shape, heads.array.dtype) == ((3, 2, Dim([0, 2, 1])), FLOAT32)
    images = ragged.Builder(ragged_axes=(1, 2))
    images.append(put(np.ones((2, 3)), device))
    assert images.array.shape == (1, Dim([2]), Dim([3]))
    images.extend(images.array)
    assert images.array.shape == (2, Dim([2, 2]), Dim([3, 3]))


def test_a_refused_item_changes_nothing(device):
    builder = ragged.Builder("uint8", ragged_axes=1)
    item = put(np.array([[1, 2]], np.uint8), device)
    builder.append(item)
    item[...] = 0
    for error, message, items in [
        (ValueError, "same number of axes, but item 1", [[3]]),
        (ValueError, "along axis 2 item 1 has length 3", [[[3, 4, 5]]]),
        (OverflowError, "does not fit in uint8", [[[3, 4]], [[5, 256]]]),
        (TypeError, "holds None", [[[3, None]]]),
    ]:
        with pytest.raises(error, match=message):
            builder.extend(items)
    assert builder.array.tolist() == [[[1, 2]]]


def test_copies_grow_apart(device):
    builder = ragged.Builder("int8")
    builder.extend([[1, 2], []])
    for other in (copy.copy(builder), copy.deepcopy(builder), pickle.loads(pickle.dumps(builder))):
        other.append([3])
        assert (other.array.tolist(), other.array.dtype) == ([[1, 2], [], [3]], np.int8)
        assert other.array.device == device
    assert len(builder) == 2


def test_empty_lists_do_not_choose_the_device(device):
    builder = ragged.Builder()
    builder.append([])
    builder.append(np.ones(1))
    assert (builder.array.tolist(), builder.array.device) == ([[], [1]], "cpu")


@pytest.mark.parametrize("item", [np.ones((3, 2)), [[1.0], [2.0, 3.0]]], ids=["array", "lists"])
def test_buffers_double_and_a_snapshot_allocates_nothing(item):
    builder, snapshots = ragged.Builder(device="cpu"), []
    for _ in range(2048):
        builder.append(item)
        snapshots.append(builder.array)
    assert len({address(x.values) for x in snapshots}) <= 12
    assert len({address(x.offsets) for x in snapshots}) <= 12
    tracemalloc.start()
    assert len(builder.array) == 2048
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2048 * 4


@pytest.mark.simulator
def test_growing_on_a_gpu_never_waits():
    builder = ragged.Builder(device="cuda")
    with gpusim.measure() as counts:
        for length in range(20):
            builder.append([1.0] * length)
            assert len(builder.array) == length + 1
    assert counts.waits == 0
