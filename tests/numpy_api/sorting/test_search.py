"""What the per-item table cannot show of searches, sets and counts: other shapes, and refusals."""

import numpy as np
import pytest

import ragged
from tests import gpusim
from tests.support import FLOAT32, host, put

NESTED = [[[1, 3, 3], []], [], [[0, 0, 2, 7]]]
ITEMS = [[3.0, 1.0, 3.0], [], [2.0, 0.0]]


def array(items, device="cpu", dtype=None):
    return ragged.array(items, dtype=dtype, device=device)


def assert_same(found, expected):
    found, expected = (a if isinstance(a, tuple) else (a,) for a in (found, expected))
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(host(got), wanted, strict=True)


def test_a_list_of_hashes_is_not_rounded():
    hashes = [5, 2**63 + 1, 2**64 - 1]
    x = array([[2**63, 2**63 + 1], [2**64 - 1, 5]], dtype=np.uint64)
    assert np.isin(x, hashes).tolist() == [[False, True], [True, True]]
    assert np.setdiff1d(x, hashes).tolist() == [[2**63], []]
    assert np.searchsorted(hashes, x, "right").tolist() == [[1, 2], [3, 1]]
    assert np.digitize(x, hashes).tolist() == [[1, 2], [3, 1]]
    with pytest.raises(ValueError, match="cannot hold -1"):
        np.isin(x, [-1, 2**63 + 1])


def test_a_python_set_is_a_set():
    assert np.isin(array(ITEMS), {3.0, 0.0}).tolist() == [[True, False, True], [], [False, True]]
    assert np.intersect1d(array(ITEMS), {3.0, 0.0}).tolist() == [[3], [], [0]]


def test_a_density_does_not_overflow_with_its_weights():
    x = array([[0.0, 0.0, 2.0]])
    weights = x.with_values(np.full(3, 200, np.uint8))
    assert np.histogram(x, 2, density=True, weights=weights)[0].tolist() == [2 / 3, 1 / 3]


DENSE = {
    "searchsorted of a scalar": lambda xp, a: xp.searchsorted(ragged.sort(a.ravel()), a[0, 1]),
    "digitize": lambda xp, a: xp.digitize(a, [2, 2, 0]),
    "digitize in no bins": lambda xp, a: xp.digitize(a, []),
    "isin of a scalar": lambda xp, a: xp.isin(2.0, a),
    "isin nothing": lambda xp, a: xp.isin(a, a[:0]),
    "interp": lambda xp, a: xp.interp(a, [0, 2], [4, 8], right=-1),
    "interp with a period": lambda xp, a: xp.interp(a - 1, [-1, 4.5, 1], [4, 8, 0], period=4),
    "lexsort": lambda xp, a: xp.lexsort(a),
    "unique": lambda xp, a: xp.unique(a, True, True, True),
    "unique of a scalar": lambda xp, a: xp.unique(a[0, 0], True, True),
    "unique columns": lambda xp, a: xp.unique(a, True, True, True, axis=-1),
    "intersect1d": lambda xp, a: xp.intersect1d(a, a[1] + 1, return_indices=True),
    "setxor1d": lambda xp, a: xp.setxor1d(a, a[1] + 1),
    "where": lambda xp, a: xp.where(a),
    "argwhere": lambda xp, a: xp.argwhere(a.T),
    "argwhere of a scalar": lambda xp, a: xp.argwhere(a[0, 1]),
    "histogram": lambda xp, a: xp.histogram(a, 3, weights=a),
    "bincount": lambda xp, a: xp.bincount((a > 1)[0], minlength=3),
}


@pytest.mark.parametrize("name", DENSE)
def test_dense_arrays_get_what_numpy_gives(device, name):
    a = np.array([[0, 3, 1, 3], [2, 0, 2, 0]], FLOAT32)
    assert_same(DENSE[name](ragged, put(a, device)), DENSE[name](np, a))


def test_nested_lists_are_taken_one_by_one(device):
    x = array(NESTED, device)
    assert ragged.searchsorted(x, x, "right").tolist() == [[[1, 3, 3], []], [], [[2, 2, 3, 4]]]
    assert x.searchsorted(2).tolist() == [[1, 0], [], [2]]
    assert ragged.searchsorted(x, x.max(2, empty=0)).tolist() == [[1, 0], [], [3]]
    values, counts = ragged.unique(x, return_counts=True, axis=-1)
    assert values.tolist() == [[[1, 3], []], [], [[0, 2, 7]]]
    assert counts.tolist() == [[[1, 2], []], [], [[2, 1, 1]]]
    assert ragged.union1d(x, [2]).tolist() == [[1, 2, 3], [2], [0, 2, 7]]
    assert ragged.histogram(x, [0, 3, 7], axis=2)[0].tolist() == [[[1, 2], [0, 0]], [], [[3, 1]]]


def test_each_feature_has_its_own_list(device):
    x = array([[[1, 5], [2, 9], [4, 9]], [[0, 7]]], device, FLOAT32)
    assert ragged.searchsorted(x.mT, x.mT, "right").tolist() == [[[1, 2, 3], [1, 3, 3]], [[1], [1]]]
    counts, edges = ragged.histogram(x, 2, weights=x, axis=1)
    assert counts.tolist() == [[[3, 4], [5, 18]], [[0, 0], [0, 7]]]
    assert edges[0].tolist() == [[1, 2.5, 4], [5, 7, 9]]
    assert ragged.unique_inverse(x.mT).inverse_indices.tolist() == [
        [[1, 2, 3], [4, 6, 6]],
        [[0], [5]],
    ]


def test_each_item_may_have_its_own_number_of_bins(device):
    x, edges = array(ITEMS, device, FLOAT32), array([[1, 2, 3], [0, 1], []], device, FLOAT32)
    assert ragged.histogram(x, edges, axis=1)[0].tolist() == [[1, 2], [0], []]
    assert ragged.histogram(x, edges, weights=x, axis=1)[0].tolist() == [[1, 6], [0], []]


@pytest.mark.parametrize("shape", ["features first", "images", "nested"])
def test_nonzero_follows_the_logical_shape(device, shape):
    x = {
        "features first": array([[[0, 5], [2, 0], [4, 9]], [[0, 7]]], device).mT,
        "images": array([np.eye(2, 3, dtype=int), np.eye(3, 1, -2, dtype=int)], device),
        "nested": array(NESTED, device),
    }[shape]
    padded = host(x.to_padded())
    assert_same(np.where(x), padded.nonzero())
    assert_same(x.nonzero(), padded.nonzero())
    assert_same(np.argwhere(x), np.argwhere(padded))


def test_subnormals_are_not_taken_for_zero(device):
    tiny = np.array([1e-45, -0.0, 3e-45, 0.0, -1e-45, 1e-45], FLOAT32)
    x = ragged.from_lengths(put(tiny, device), [6])
    assert_same(ragged.unique_counts(x).counts, np.array([1, 2, 2, 1]))
    assert_same(ragged.flatnonzero(x), np.flatnonzero(tiny))
    assert ragged.isin(x, x[:, :1]).tolist() == [[True, False, False, False, False, True]]


def test_large_integers_are_not_rounded(device):
    x = array([[2**53, 2**53 + 1], [2**63 - 1]], device)
    assert ragged.isin(x, [2.0**53, 2.0**63]).tolist() == [[True, False], [False]]


def test_interp_beside_infinite_points_and_values():
    xp, x = np.array([-np.inf, 0, 1, 2, 3, 3, 4, np.inf]), np.arange(-1, 6, 0.5)
    fp = np.array([1, 2, np.inf, np.inf, 5, 6, 7, 8])
    assert_same(ragged.interp(x, xp, fp), np.interp(x, xp, fp))


def test_each_item_may_have_its_own_ends():
    xp, ends = array([[0, 2], [1]]), np.array([[7], [8]])
    assert ragged.interp([-1, 1, 3], xp, xp, ends, -ends).tolist() == [[7, 1, -7], [8, 1, -8]]


def test_no_nan_reaches_the_gradient_of_another_item():
    xp, x = array([[0.0, 2.0], [], [0.0, 1.0]]), array([[0.0, 9.0], [0.5], [0.5]])
    fp = xp.with_values(np.array([1, 5, np.nan, np.inf]))
    grads = ragged.grad(lambda *a: ragged.interp(*a)[0].sum(), (0, 1, 2))(x, xp, fp)
    assert [a.values.tolist() for a in grads] == [[2, 0, 0, 0], [-2, 0, 0, 0], [1, 1, 0, 0]]


REFUSALS = {
    "side must be": lambda x: np.searchsorted(x, 1, "equal"),
    "must start with the axes": lambda x: np.searchsorted(x, x[:2]),
    r"v of shape \(2, 1\) must start": lambda x: np.searchsorted(x, np.ones((2, 1))),
    "at least one axis": lambda x: np.searchsorted(1, x),
    "sorter must have": lambda x: np.searchsorted(x, 1, sorter=[0, 1, 2]),
    "does not take complex": lambda x: np.isin(x * 1j, [1]),
    "rise or fall": lambda x: np.digitize(x, [0, 2, 1]),
    "equal lengths": lambda x: np.interp(x, [1, 2], [3]),
    "have equal lengths": lambda x: np.interp(0, x, x.max(1, keepdims=True, empty=0)),
    "must have equal lengths": lambda x: np.interp(0, x, x[:, :1]),
    "broadcast": lambda x: np.interp(0, x, x, left=np.ones((3, 1))),
    "no points": lambda x: np.interp(x, [], []),
    "period must": lambda x: np.interp(x, x, x, period=0),
    "tuple of arrays": ragged.lexsort,
    "cannot compare the slices": lambda x: np.unique(x, axis=0),
    "3 items and the other 2": lambda x: np.union1d(x, x[:2]),
    "both choices": lambda x: ragged.where(x, 1),
    "not finite": lambda x: np.histogram(np.where(x > 2, np.nan, x)),
    "must rise": lambda x: np.histogram(x, [0, 2, 1]),
    "max must be larger": lambda x: np.histogram(x, 2, (1, 0)),
    "give a number of bins": lambda x: np.histogram(x, "auto"),
    "bins must be a vector": lambda x: np.histogram(x, np.ones((3, 2))),
    "weights must have": lambda x: np.histogram(x, weights=x[:, :2]),
    "the edges of shape.*cannot fit": lambda x: np.histogram(x, 2**50),
    "needs integers": np.bincount,
    "item 2 holds -1": lambda x: np.bincount(x.astype(int) - 1),
    "the counts of shape.*cannot fit": lambda x: np.bincount(x.astype(int) * 2**61),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises((TypeError, ValueError, MemoryError), match=message):
        REFUSALS[message](array(ITEMS))


@pytest.mark.cuda
@pytest.mark.simulator
@pytest.mark.parametrize(
    ("waits", "call"),
    [
        (0, lambda x: ragged.histogram(x, 2, (0, 3), weights=x, axis=1)),
        (0, lambda x: ragged.histogram(x, [0.0, 3.0])),
        (1, lambda x: ragged.histogram(x, 2)),
        (1, lambda x: ragged.unique(x, True, True, True, axis=1)),
        (1, lambda x: ragged.setxor1d(x, x)),
        (1, lambda x: ragged.intersect1d(x, x, return_indices=True)),
        (1, lambda x: ragged.bincount(x.positions())),
        (1, ragged.nonzero),
    ],
)
def test_only_new_lengths_and_checks_cost_a_wait(waits, call):
    x = array(ITEMS, "cuda", FLOAT32)
    with gpusim.measure() as counts:
        call(x)
    assert counts.waits == waits


@pytest.mark.parametrize(
    ("x", "xp", "fp", "expected"),
    [
        ([0, 2.0**1022], [-(2.0**1023), 2.0**1023], [0, 4], [2, 3]),
        ([0.25, 0.5], [0, 1], [-(2.0**1023), 2.0**1023], [-(2.0**1022), 0]),
        ([0, 5e-324], [0, 5e-324], [1, 2], [1, 2]),
        ([0, 2.0**-1000], [0, 2.0**-999], [0, 2.0**1000], [0, 2.0**999]),
    ],
    ids=["width", "rise", "subnormal width", "slope"],
)
def test_interp_where_a_difference_or_the_slope_overflows(device, x, xp, fp, expected):
    found = ragged.interp(*(ragged.array([a], np.float64) for a in (x, xp, fp)))
    assert found.tolist() == [expected]


def test_the_error_of_weighted_counts_does_not_grow_with_the_length():
    weights = ragged.from_lengths(np.full(200_000, 0.1)[::2], [100_000])
    bins = ragged.zeros_like(weights, np.int64)
    traced, _ = ragged.value_and_grad(lambda w: ragged.bincount(bins, w).sum())(weights)
    np.testing.assert_allclose([ragged.bincount(bins, weights).sum(), traced], 1e4, rtol=1e-14)


def test_a_weight_that_is_not_finite_reaches_only_its_own_bin(device):
    weights = [[np.inf, 1, 1, np.nan, 2], [1e308, 1e308, -np.inf, np.inf, 3]]
    bins = [[0, 0, 1, 1, 3], [0, 0, 1, 1, 2]]
    counts = ragged.bincount(array(bins, device), array(weights, device, np.float64))
    np.testing.assert_array_equal(host(counts.values), [np.inf, np.nan, 0, 2, np.inf, np.nan, 3])


@pytest.mark.parametrize("values", [3, 1000], ids=["many repeats", "few repeats"])
@pytest.mark.parametrize("function", [np.intersect1d, np.setdiff1d, np.setxor1d])
def test_sets_are_the_same_whether_or_not_repeats_go_first(function, values):
    rng = np.random.default_rng(0)
    a, b = ([[*rng.integers(values, size=n), 1, 1, np.nan] for n in (40, 0, 9)] for _ in range(2))
    a[0].append(np.nan)
    for found, *sets in zip(function(array(a), array(b)), a, b, strict=True):
        np.testing.assert_array_equal(found, function(*sets))
