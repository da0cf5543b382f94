import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import (
    ALL_DTYPES,
    BFLOAT16,
    FLOAT32,
    assert_same_items,
    put,
    ragged_axis,
    random_layout,
    random_lengths,
    random_values,
    refused,
    shares_memory,
)


@pytest.mark.parametrize("seed", range(25))
def test_array_from_arrays_lists_and_ragged_arrays(device, seed):
    x, items = random_layout(np.random.default_rng(seed), device)
    axis = ragged_axis(x)
    options = {} if axis == 1 else {"ragged_axes": (axis - x.ndim,)}
    results = [
        ragged.array([put(item, device) for item in items], **options),
        ragged.array(iter(items), device=device, **options),
        ragged.array(x),
        ragged.array(x, **options),
    ]
    if x.size:
        lists = [item.tolist() if item.size else [] for item in items]
        results.append(ragged.array(lists, FLOAT32, **options))
    for result in results:
        assert (result.shape, result.device) == (x.shape, device)
        assert x.size == 0 or not shares_memory(result.values, x.values)
        assert_same_items(result, items)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_array_takes_and_keeps_every_dtype(device, dtype):
    items = [np.array(item).astype(dtype) for item in ([1, 0], [], [1])]
    assert_same_items(ragged.array([[1, 0], [], [1]], dtype), items)
    assert_same_items(ragged.array(items, device=device), items)


@pytest.mark.parametrize(
    ("items", "dtype"),
    [
        ([], "float64"),
        ([[], []], "float64"),
        ([[True], []], "bool"),
        ([[True], [2]], "int64"),
        ([[1], [], [2.5]], "float64"),
        ([[1j], [2]], "complex128"),
        ([[np.float32(1)], []], "float32"),
        ([[BFLOAT16.type(1)], []], BFLOAT16),
        ([np.int8([1]), np.zeros(0), []], "int8"),
        ([np.int8([1]), np.uint8([2])], "int16"),
        ([np.int8([]), []], "int8"),
        ([np.array([1], ">i2")], "int16"),
        ([[[1, 2]], []], "int64"),
    ],
    ids=str,
)
def test_inferred_dtype(items, dtype):
    assert ragged.array(items, device="cpu").dtype == dtype


def test_any_sequences_of_numbers(device):
    objects = np.array([[0, 1], [], [2]], object)
    for items in [
        ((0, 1), (), (2,)),
        [range(2), range(0), range(2, 3)],
        (iter(item) for item in objects),
        objects,
        [[np.int64(0), 1], np.array([], object), np.array([2], object)],
    ]:
        x = ragged.array(items)
        assert (x.tolist(), x.dtype) == ([[0, 1], [], [2]], np.int64)


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4), (0, 3, 4), (2, 0, 4), (2, 3, 0)], ids=str)
def test_a_dense_block(device, shape):
    a = random_values(np.random.default_rng(0), shape, FLOAT32)
    block = put(a, device)
    view, copy = ragged.from_dense(block), ragged.array(block)
    last = ragged.array(block, np.float64, ragged_axes=-1)
    assert view.shape == copy.shape == (shape[0], Dim([shape[1]] * shape[0]), *shape[2:])
    assert last.shape == (*shape[:-1], Dim([shape[-1]] * shape[0]))
    assert_same_items(view, a)
    assert_same_items(copy, a)
    assert_same_items(last, a.astype(np.float64))
    if a.size:
        assert shares_memory(view.values, block)
        assert not shares_memory(copy.values, block)
    assert_same_items(ragged.from_dense(block.swapaxes(0, 1)), a.swapaxes(0, 1))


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


def test_bad_items(device):
    for error, message, items, options in [
        (TypeError, "sequence of arrays or lists, not int", 3, {}),
        (TypeError, "sequence of arrays or lists, not ndarray", np.array(3), {}),
        (TypeError, "not dict", {0: [1]}, {}),
        (TypeError, "item 1 must be an array or a list, not int", [[1], 2], {}),
        (TypeError, "item 0 must be an array or a list, not str", ["ab"], {}),
        (TypeError, "item 1 holds None", [[1], [2, None]], {}),
        (TypeError, "item 0 holds '1'", [["1"]], {"dtype": int}),
        (TypeError, "item 0 is a masked array", [np.ma.array([1])], {}),
        (TypeError, "dtype must be bool", [[1]], {"dtype": "U3"}),
        (TypeError, "dtype of item 0 .* datetime64", [np.zeros(1, "M8[s]")], {}),
        (OverflowError, "item 1 does not fit in uint8", [[1], [256]], {"dtype": "uint8"}),
        (ValueError, "item 1 does not fit in int64", [[1], [np.nan]], {"dtype": int}),
        (ValueError, r"same number of axes, but .*items\[1\]\[0\] is a", [[1], [[1]]], {}),
        (ValueError, "along axis 2 item 1.* has length 2", [[[1]], [[1, 2]]], {"ragged_axes": 1}),
        (ValueError, "after the batch", [[1]], {"ragged_axes": 0}),
        (ValueError, "device must be", [[1]], {"device": "gpu"}),
    ]:
        with refused(error, message):
            ragged.array(items, **options)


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
