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
    random_values,
    refused,
    shares_memory,
)
from tests.support.shapes import as_lists, leaves, ragged_axes, sample, seeded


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


def test_the_dtype_of_lists_with_no_numbers(device):
    assert ragged.array([[], []]).dtype == np.float64
    assert ragged.array([[1], []]).dtype == np.int64
