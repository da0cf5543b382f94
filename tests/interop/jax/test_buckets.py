"""`pad_to_bucket`."""

import numpy as np
import pytest

import ragged
from ragged import interop
from ragged.interop import pad_to_bucket
from tests.support import assert_same_items, host, random_layout


@pytest.mark.parametrize("seed", range(6))
def test_items_stay_and_fillers_share_the_rest(device, seed):
    x, items = random_layout(np.random.default_rng(seed), device)
    padded = pad_to_bucket(x, items=len(x) + seed + 1, fill=7)
    assert (len(padded), padded.dtype, padded.device) == (len(x) + seed + 1, x.dtype, device)
    assert len(padded.values) == min(2**n for n in range(9) if 2**n > len(x.values) + seed)
    assert_same_items(padded[: len(x)], items)
    fillers = padded[len(x) :]
    assert (host(fillers.values) == 7).all()
    assert 1 <= fillers.min_length >= fillers.max_length - 1


@pytest.mark.parametrize(("rows", "total"), [(0, 5), (4, 5), (5, 12), (11, 12), (12, 40)])
def test_the_least_bucket_with_room_for_the_filler(rows, total):
    x = ragged.from_lengths(np.ones(rows, np.int8), [rows])
    assert pad_to_bucket(x, [40, 5, 12]).tolist() == [[1] * rows, [0] * (total - rows)]


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_the_library_of_the_values_stays(library):
    pytest.importorskip(library)
    x = getattr(interop, f"to_{library}")(ragged.array([[1, 2], [3]], np.int32, device="cpu"))
    padded = pad_to_bucket(x, [6], fill=-1)
    assert (type(padded.values), padded.dtype) == (type(x.values), x.dtype)
    assert padded.tolist() == [[1, 2], [3], [-1, -1, -1]]


def test_jit_traces_once_for_each_bucket():
    jax = pytest.importorskip("jax")
    rng, traced = np.random.default_rng(0), []

    @jax.jit
    def sums(x):
        traced.append(len(x.values))
        return x.sum(axis=1)

    for rows in range(3, 32, 2):
        items = np.split(rng.integers(9, size=rows), np.sort(rng.integers(rows, size=rows % 3)))
        x = ragged.array(items, np.float32, device="cpu")
        found = sums(interop.to_jax(pad_to_bucket(x, [16, 40], items=4)))
        assert found.tolist()[: len(x)] == [item.sum() for item in items]
    assert traced == [16, 40]


@pytest.mark.parametrize(
    ("items", "options", "error", "message"),
    [
        ([[1, 2, 3]], {"buckets": [2, 3]}, ValueError, "need a bucket of 4"),
        ([[1]], {"buckets": 8}, TypeError, "a sequence of row totals"),
        ([[1]], {"buckets": [2.5]}, TypeError, "a bucket"),
        ([[1], [2]], {"items": 2}, ValueError, "room for a filler"),
        ([[1]], {"fill": 0.5}, ValueError, "0.5"),
        ([[[1], [2, 3]]], {}, ValueError, "one ragged axis"),
    ],
)
def test_refusals(items, options, error, message):
    with pytest.raises(error, match=message):
        pad_to_bucket(ragged.array(items, device="cpu"), **options)
