"""`x[key] = value`. test_getitem.py also assigns through each random key that it reads."""

import operator

import numpy as np
import pytest

import ragged


def test_assignment_forms(device):
    x = ragged.array([[1, 2, 3], [4], [5, 6]])
    x[:, 1:] = x[:, :-1]
    assert x.tolist() == [[1, 1, 2], [4], [5, 5]]
    x[:, 0] = [7, 8, 9]
    x[0] = [0, 1, 2]
    x[1:] = [[10], [20, 30]]
    x[:, 1:] += 100
    assert x.tolist() == [[0, 101, 102], [10], [20, 130]]
    x[ragged.array([[0, 0, 0], [], [1, -1]])] = ragged.array([[1, 2, 3], [], [4, 5]])
    assert x.tolist() == [[3, 101, 102], [10], [20, 5]]
    x[...] = x.min(axis=1, keepdims=True)
    x[x > 5] = 2.9
    assert x.tolist() == [[3, 3, 3], [2], [5, 5]]
    pairs = ragged.array([[[1, 2]], [[3, 4], [5, 6]]])
    pairs[...] = pairs[..., ::-1]
    pairs[1] = pairs[1, ::-1]
    pairs[pairs[..., 0] > 4, 1] = 0
    assert pairs.tolist() == [[[2, 1]], [[6, 0], [4, 3]]]
    pairs.sort(axis=1)
    assert pairs.tolist() == [[[2, 1]], [[4, 0], [6, 3]]]


def test_assigning_within_an_item_with_overlap_or_repeats(device):
    x = ragged.arange([5000, 2])
    x[0, np.arange(5000)[::-1]] = x[0]
    x[1, [0] * 5000] = x[0]
    assert x.tolist() == [list(range(4999, -1, -1)), [0, 1]]


@pytest.mark.parametrize("lists", [[[1, 2], [3, 4]], [[1, 2]], [[], []], [[[1, 2], [3, 4]], [[5]]]])
def test_assigning_lists_whose_lengths_happen_to_be_equal(device, lists):
    x = ragged.zeros_like(ragged.array(lists))
    x[...] = lists
    x[:, :9] = lists
    x[0] = lists[0]
    assert x.tolist() == lists


def test_a_refused_assignment_writes_nothing(device):
    x = ragged.array([[1, 2, 3], [4]], "uint8")
    for error, message, key, value in [
        (ValueError, "item 0 has length", ..., ragged.array([[1], [2, 3, 4]])),
        (ValueError, "cannot broadcast", (slice(None), 0), [1, 2, 3]),
        (ValueError, "broadcast|mismatch", 0, [1, 2]),
        (ValueError, "cannot broadcast", ..., x[..., None]),
        (OverflowError, "300", (slice(None), 0), 300),
        (TypeError, "dtype of the value", ..., None),
        (TypeError, "dtype of the value", ..., "1"),
        (IndexError, "item 1", (slice(None), 1), 0),
        (IndexError, "item 1", ([1], 1), 0),
        (IndexError, "item 1", ragged.array([[0], [1]]), 0),
        (IndexError, "index 9 is out of range for axis 1 of item 0", (0, [0, 9]), 0),
    ]:
        with pytest.raises(error, match=message):
            x[key] = value
    assert x.tolist() == [[1, 2, 3], [4]]


def test_read_only_values(device):
    builder = ragged.Builder()
    builder.extend([[[1, 2]], [[3, 4]]])
    for x in (builder.array, builder.array[1:].mT, ragged.broadcast_to(1, builder.array.shape)):
        for write in [
            lambda x: operator.setitem(x, np.s_[:, 0], 0),
            lambda x: operator.iadd(x, 1),
            lambda x: x.cumsum(1, out=x),
        ]:
            with pytest.raises(ValueError, match=r"read-only; assign to x\.copy"):
                write(x)
    assert builder.array.tolist() == [[[1, 2]], [[3, 4]]]
