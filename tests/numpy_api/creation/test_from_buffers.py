"""`from_lengths`, `from_offsets` and `from_segment_ids`."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import (
    FLOAT32,
    assert_same_items,
    put,
    random_lengths,
    random_values,
    refused,
    shares_memory,
)
from tests.support.shapes import assert_tree, sample, seeded


def test_rows_outside_the_offsets_play_no_part(device):
    assert ragged.from_offsets([10, 11, 20, 30, 31], [2, 3, 5]).tolist() == [[20], [30, 31]]
    x = ragged.from_offsets([1, 2, 4, 50], [0, 1, 3])
    assert (x.max(1).tolist(), x.mean(1).tolist()) == ([1, 4], [1, 3])
    assert ragged.from_offsets(range(6), [2, 3, 5]).sum() == 9


def test_the_first_bad_offset_is_named(device):
    with refused(ValueError, "position 2"):
        ragged.from_offsets(range(10), put([0, 7, 3, 99], device))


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


@pytest.mark.parametrize("ids_shape", [(9,), (9, 3), (9, 0), (0, 2)])
def test_the_inverse_of_from_segment_ids_gives_the_rows_back(device, ids_shape):
    rng = np.random.default_rng(0)
    values, ids = random_values(rng, (ids_shape[0], 2), FLOAT32), rng.integers(4, size=ids_shape)
    grouped, inverse = ragged.from_segment_ids(put(values, device), ids, 5, return_inverse=True)
    assert_tree(grouped, [values[np.nonzero(ids == item)[0]] for item in range(5)])
    assert ragged.take(grouped.segment_ids().values, inverse).tolist() == ids.tolist()
    rows = np.indices(ids_shape)[0]
    assert ragged.take(grouped.values, inverse).tolist() == values[rows].tolist()


def test_bad_segment_ids(device):
    for error, message, ids, count in [
        (IndexError, "row 1 has id -1", [0, -1], None),
        (IndexError, "row 0 has id 2, but there are 2 items", [2, 0], 2),
        (IndexError, "row 1 has id 5, but there are 2 items", [[0, 1], [5, 0]], 2),
        (TypeError, "integers, not float64", [0.0, 1.0], None),
        (ValueError, r"shape \(2,\)", [0], None),
        (MemoryError, "cannot fit", [0, 2**60], None),
    ]:
        with pytest.raises(error, match=message):
            ragged.from_segment_ids([1, 2], ids, count)
    assert ragged.from_segment_ids([], [], 2).tolist() == [[], []]


@pytest.mark.parametrize("seed", range(8))
def test_lengths_and_offsets_cut_without_a_copy(device, seed):
    rng = np.random.default_rng(seed)
    lengths = np.append(random_lengths(rng), 1)
    offsets = np.cumsum([rng.integers(3), *lengths])
    a = random_values(rng, (offsets[-1] + rng.integers(3), 4), FLOAT32)
    values = put(a, device)[:, ::2]
    used = values[int(offsets[0]) : int(offsets[-1])]
    for x in [
        ragged.from_offsets(values, offsets.tolist()),
        ragged.from_offsets(values, put(offsets.astype(np.uint16), device)),
        ragged.from_lengths(used, put(lengths.astype(np.int8), device)),
        ragged.from_lengths(used, lengths[:, None]),
        ragged.from_lengths(used, Dim(lengths)),
        ragged.RaggedArray(used, [np.int32(lengths.size), Dim(lengths), 2]),
    ]:
        assert x.shape == (lengths.size, Dim(lengths), 2)
        assert shares_memory(x.values, values)
        assert_same_items(x, np.split(a[:, ::2], offsets)[1:-1])


def test_later_writes_to_the_lengths_change_nothing(device):
    lengths = put(np.array([2, 1]), device)
    x = ragged.from_lengths([1, 2, 3], lengths)
    lengths[0] = 99
    if device != "cpu":  # NumPy's are read-only.
        x.lengths[0] = x.offsets[1] = 99
    assert (x.sum(axis=1).tolist(), x.lengths.tolist()) == ([3, 3], [2, 1])


def test_subclasses_and_foreign_byte_order(tmp_path):
    mapped = np.memmap(tmp_path / "values", np.int32, "w+", shape=3)
    x = ragged.from_lengths(mapped, [2, 1])
    mapped[:] = 1, 2, 3
    assert type(x.values) is np.ndarray
    assert x.sum(axis=1).tolist() == [3, 3]
    assert ragged.from_lengths(mapped.astype(">i4"), [2, 1]).sum(axis=1).tolist() == [3, 3]


def test_bad_buffers(device):
    values = put(np.zeros((5, 2)), device)
    x, dim = ragged.from_lengths(values, [2, 3]), Dim([2, 3])
    for error, message, function, arguments in [
        (ValueError, "add up to 6 .* 5 rows: item 1 runs", ragged.from_lengths, (values, [2, 4])),
        (ValueError, "belong to no item", ragged.from_lengths, (values, [2, 2])),
        (ValueError, "item 1 has -1", ragged.from_lengths, (values, [6, -1])),
        (ValueError, "depth 0", ragged.from_lengths, (values, Dim([5], 1))),
        (ValueError, "depth 0", ragged.from_padded, (values, Dim([1] * 5, 1))),
        (ValueError, "at least one axis", ragged.from_lengths, (values[0, 0, ...], [1])),
        (ValueError, "position 0 is -1", ragged.from_offsets, (values, [-1, 2])),
        (ValueError, "position 2 is 6, outside the 5", ragged.from_offsets, (values, [0, 1, 6])),
        (ValueError, "item 1 would have a negative", ragged.from_offsets, (values, [0, 3, 2])),
        (ValueError, "at least one", ragged.from_offsets, (values, [])),
        (TypeError, "offsets must be integers", ragged.from_offsets, (values, [0.0, 5.0])),
        (ValueError, "a length axis", ragged.from_dense, (values[0],)),
        (TypeError, "must be a dense array", ragged.from_dense, (x,)),
        (ValueError, "3 items but there are 2", ragged.RaggedArray, (values, (3, dim, 2))),
        (ValueError, r"values of shape \(5, 3\)", ragged.RaggedArray, (values, (2, dim, 3))),
        (ValueError, "hold a Dim", ragged.RaggedArray, (values, (5, 2))),
        (ValueError, "add up to 5 but values has 4", x.with_values, (values[1:],)),
        (ValueError, "at least 2 axes", x.mT.with_values, (values[:, 0],)),
    ]:
        with refused(error, message):
            function(*arguments)
