"""Running sums and products, differences and flips, against NumPy on each item."""

import numpy as np
import pytest

import ragged
from tests.support import FLOAT32, put
from tests.support.shapes import any_dtype, assert_tree, sample, seeded, tree_of


def test_scans_and_sorts_along_axis_zero(device):
    x = ragged.array([[5.0, 1.0, 7.0], [], [2.0], [3.0, 0.0]])
    assert ragged.cumsum(x, 0).tolist() == [[5, 1, 7], [], [7], [10, 1]]
    assert ragged.sort(x, 0).tolist() == [[2, 0, 7], [], [3], [5, 1]]
    assert ragged.argsort(x, 0).tolist() == [[2, 3, 0], [], [3], [0, 0]]
    assert ragged.softmax(x * 0, 0).sum(0).tolist() == pytest.approx([1, 1, 1])


@seeded(160)
def test_scans(rng, device):
    s = sample(rng, device, any_dtype(rng, device))
    axis = s.free_axis(rng)
    inner, is_float = axis - s.first_free, s.x.dtype.kind not in "biu"
    for name in ("cumsum", "cumprod"):
        result, scan = getattr(np, name)(s.x, axis), getattr(np, name)
        assert result.shape == s.x.shape
        assert result.dtype == (s.x.dtype if is_float else scan(np.ones(1, s.x.dtype)).dtype)
        assert_tree(
            result, s.map(lambda a, f=scan: f(a.astype(float) if is_float else a, inner)), 1
        )


@seeded(120)
def test_differences_and_flips(rng, device):
    s = sample(rng, device, [bool, np.uint8, FLOAT32][rng.integers(3)])
    axis, n = s.free_axis(rng), int(rng.integers(3))
    inner, one = axis - s.first_free, s.x.dtype.type(1)
    assert_tree(np.diff(s.x, n, axis), s.map(lambda a: np.diff(a, n, inner)))
    ends = np.diff(s.x, n, axis, prepend=one, append=s.x)
    assert_tree(ends, s.map(lambda a: np.diff(a, n, inner, prepend=one, append=a)))
    assert_tree(np.flip(s.x, axis), s.map(lambda a: np.flip(a, inner)))
    assert_tree(np.flip(s.x).ravel(), np.flip(tree_of(s.x.ravel())))


def test_no_axis_flattens_and_dense_arrays_work(device):
    x = ragged.array([[3, 1], [], [2]])
    assert (x.cumsum().tolist(), ragged.sort(x, None).tolist()) == ([3, 4, 6], [1, 2, 3])
    assert ragged.diff(x, 10**9).tolist() == [[], [], []]
    assert ragged.diff(x, prepend=np.int8(1)).tolist() == [[2, -2], [], [1]]
    assert ragged.cumsum(x * 100, 1, "uint8").tolist() == [[44, 144], [], [200]]
    dense = put(np.array([[3.0, 1.0, 2.0], [0.0, 9.0, 4.0]]), device)
    assert ragged.cumprod(dense, 0).tolist() == [[3, 1, 2], [0, 9, 8]]
    assert [a.tolist() for a in ragged.topk(dense, 2)] == [[[3, 2], [9, 4]], [[0, 2], [1, 2]]]
    assert ragged.diff(ragged.flip(dense, 1), axis=0).tolist() == [[2, 8, -3]]


def test_a_nan_stays_in_its_item(device):
    x = ragged.array([[1, np.nan, 1], [np.inf], [1, 2]], FLOAT32)
    assert_tree(x.cumsum(1), [np.array(a) for a in ([1, np.nan, np.nan], [np.inf], [1, 3])])
