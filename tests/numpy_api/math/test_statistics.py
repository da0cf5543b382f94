"""What the table of `per_item` leaves out: other axes, other dtypes, refusals and gradients."""

import warnings

import numpy as np
import pytest

import ragged
from tests.support import BFLOAT16, FLOAT16, FLOAT32, assert_close, host, put

NAN, INF = np.nan, np.inf
# Each call, and its twin that skips the NaN of padding.
ALONG_AXES = {
    "median": (ragged.median, np.nanmedian),
    "nanvar": (ragged.nanvar, np.nanvar),
    "quantile": (
        lambda x, axis, **more: ragged.quantile(x, 0.3, axis, **more),
        lambda a, axis, **more: np.nanquantile(a, 0.3, axis, **more),
    ),
    "mean of some": (
        lambda x, axis, **more: ragged.mean(x, axis, where=x > 0, **more),
        lambda a, axis, **more: np.mean(a, axis, where=a > 0, **more),
    ),
    "average": (
        lambda x, axis, **more: ragged.average(x, axis, x * x, **more),
        lambda a, axis, **more: np.nansum(a**3, axis, **more) / np.nansum(a * a, axis, **more),
    ),
    "hypot.reduce": (
        np.hypot.reduce,
        lambda a, axis, **more: np.sqrt(np.nansum(a * a, axis, **more)),
    ),
}


def example(lengths=(4, 0, 1, 7), features=(2, 3)):
    values = np.random.default_rng(0).standard_normal((sum(lengths), *features))
    return ragged.from_lengths(values, lengths)


@pytest.mark.parametrize("name", ALONG_AXES)
@pytest.mark.parametrize("keepdims", [False, True])
def test_every_axis_of_a_ragged_and_a_dense_array(name, keepdims):
    (ours, theirs), x = ALONG_AXES[name], example()
    for a, padded in [(x, x.to_padded(NAN)), (x.values[:, None], x.values[:, None])]:
        for axis in (0, 1, 3, (1, 3), (0, 1), None):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = theirs(padded, axis, keepdims=keepdims)
            found = ours(a, axis, keepdims=keepdims)
            if isinstance(found, ragged.RaggedArray):
                found, expected = found.values, expected[x.padding_mask()]
            assert np.shape(found) == np.shape(expected)
            np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("axis", [1, 2])
def test_the_greatest_of_long_items(device, axis):
    x = example((300, 0, 2, 90), (3,)) if axis == 1 else example((2, 0, 1), (70,))
    x = x.round().astype(FLOAT32)
    x.values[1, 1] = NAN
    for k in (0, 5):
        best, places = map(host, ragged.topk(x.to_device(device), k, axis))
        for item, found, at in zip(x, best, places, strict=True):
            order = np.argsort(-np.nan_to_num(item, nan=99), axis - 1, stable=True)
            np.testing.assert_array_equal(at, order[:k] if axis == 1 else order[:, :k])
            np.testing.assert_array_equal(found, np.take_along_axis(item, at, axis - 1))


def test_the_axes_of_q_come_first():
    x, q = example((4, 2), (3,)), np.array([[0.1, 0.5], [0.6, 1]])
    expected = np.stack([np.quantile(item, q, 0) for item in x], 2)
    np.testing.assert_allclose(np.quantile(x, q, 1), expected)
    assert np.quantile(x, [], 1).shape == (0, 2, 3)
    with pytest.raises(ValueError, match="before the batch") as error:
        np.quantile(x, q[0], 2)
    advice = str(error.value).split("write ")[1].split(" to have")[0]
    found = eval(advice, {"np": np, "x": x, "q": q[0], "axis": 2})
    np.testing.assert_allclose(found.values, np.quantile(x.values, q[0], 1).T)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_halves_are_computed_in_float32(dtype):
    x = ragged.array([[60_000, NAN, 60_000, 49_152]], dtype, device="cpu")
    for name in ("nanmean", "nanstd", "nanmedian", "nanmax"):
        found = getattr(ragged, name)(x, 1)
        assert found.dtype == dtype
        assert_close(found, getattr(np, name)(x.values.astype(float), keepdims=True))


def test_extreme_values(device):
    def call(function, items, **options):
        return host(function(ragged.array(items, FLOAT32, device=device), axis=1, **options))

    assert_close(call(np.median, [[3e38, 3e38], [1, INF], [INF]]), np.array([3e38, INF, INF]))
    assert_close(call(np.hypot.reduce, [[3e30, 4e30], [NAN, INF]]), np.array([5e30, INF]))
    assert_close(call(np.nanvar, [[2**23 + 1, NAN, 2**23 + 2]]), np.array([0.25]))
    assert call(np.nanargmax, [[NAN, -INF], [NAN]]).tolist() == [1, -1]
    for function in (ragged.nanmean, ragged.nanmax, ragged.nanmedian, ragged.nansum, ragged.nanstd):
        assert call(function, [[NAN], []], empty=7).tolist() == [7, 7]


def test_integers_do_not_wrap():
    x = ragged.array([[-128, 127], [127, 127]], np.int8, device="cpu")
    assert np.median(x, 1).tolist() == np.quantile(x, 0.5, 1).tolist() == [-0.5, 127]
    assert np.average(x, 1, abs(x // 2)).round().tolist() == [-2, 127]
    assert np.median(x > 0, 1).tolist() == [0.5, 1]
    assert np.nansum(ragged.array([[1.5, NAN, 2]], device="cpu"), 1, dtype=int).tolist() == [3]


@pytest.mark.parametrize("shape", [(5_000,), (140_000,), (99, 3)], ids=str)
def test_nanmean_of_long_and_wide_items(shape):
    a = np.random.default_rng(0).random(shape, FLOAT32)
    a[::7] = NAN
    found = np.nanmean(ragged.from_lengths(a, [0, 1, len(a) - 1]), 1)
    assert np.isnan(found[:2]).all()
    assert_close(found[2], np.nanmean(a.astype(float), 0))


def test_what_is_left_out_has_no_gradient(device):
    values = put(np.array([1, NAN, 3, INF, NAN], FLOAT32), device)
    x = ragged.from_lengths(values, [4, 1])

    def spread(x):
        return x.var(1, where=x < 9, empty=0).sum()

    assert ragged.grad(spread)(x).tolist() == [[-1, 0, 1, 0], [0]]


def test_keywords_of_methods_and_dense_masks():
    x = ragged.array([[[1, 5], [3, 2]], [[7, 0]]], device="cpu")
    assert x.sum(1, None, None, False, 10, [True, False]).tolist() == [[14, 10], [17, 10]]
    assert x.var(1, mean=x.min(1, keepdims=True), correction=0).tolist() == [[2, 4.5], [0, 0]]
    assert np.gcd.reduce(x * 6, 1, where=x > 1).tolist() == [[18, 6], [42, 0]]
    assert np.bitwise_or.reduce(x).tolist() == [[7, 5], [3, 2]]


@pytest.mark.parametrize("name", ["cov", "corrcoef"])
def test_a_dense_array_is_one_item(name):
    a = example().values[:, 0]
    for arguments in [(a,), (a[:, 0],), (a[:, 0], a[:, 1]), (a, a[:, :2] ** 2, False)]:
        found, expected = (getattr(module, name)(*arguments) for module in (ragged, np))
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(found, expected)


def test_weights_reduce_the_freedom_of_a_covariance():
    x = example((6, 5), (2,))
    weights = {"fweights": x.positions() + 1, "aweights": abs(x[..., 0])}
    for i, found in enumerate(np.cov(x, rowvar=False, **weights)):
        own = {name: a[i] for name, a in weights.items()}
        np.testing.assert_allclose(found, np.cov(x[i], rowvar=False, **own))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: np.quantile(x, 1.5, 1), ValueError, "from 0 to 1,"),
        (lambda x: np.percentile(x, [5, NAN], 1), ValueError, "from 0 to 100"),
        (lambda x: np.quantile(x, x, 1), TypeError, "shared by all"),
        (lambda x: np.quantile(x, 0.5, 1, method="median"), ValueError, "one of linear"),
        (lambda x: np.quantile(x, 0.5, 1, weights=x), ValueError, "only method="),
        (lambda x: np.quantile(x, 1, 1, method="inverted_cdf", weights=x), ValueError, "negative"),
        (lambda x: np.median(x * 1j, 1), TypeError, "real numbers"),
        (lambda x: np.partition(x, 3, 2), ValueError, "kth=3 is out of range"),
        (lambda x: np.partition(x, 0.5, 1), TypeError, "kth"),
        (lambda x: np.average(x, None, [1, 2, 3]), ValueError, "neither the axes"),
        (lambda x: np.cov(x[..., None]), ValueError, "one or two axes"),
        (lambda x: np.sum(x, 1, where=x), TypeError, "where must be of bool"),
        (lambda x: np.max(x > 0, 1, initial=2), ValueError, "does not fit"),
        (lambda x: np.std(x, 1, ddof=1, correction=1), ValueError, "only one"),
        (lambda x: np.gcd.reduce(x, 1), TypeError, "gcd"),
        (lambda x: np.subtract.reduce(x, 1), TypeError, "subtract.reduce is not supported"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(example(features=(3,)))


@pytest.mark.parametrize(
    "items", [[[1.0, INF, 2.0], [-INF, 0.0]], [[2**62 + 1, 5], [-(2**62) - 1]]]
)
@pytest.mark.parametrize("q", [0, 1, [1, 0]])
def test_integer_quantiles_are_the_exact_extremes(device, items, q):
    expected = np.array([[min(item), max(item)] for item in items]).T[q]
    found = np.quantile(ragged.array(items), q, axis=1)
    np.testing.assert_array_equal(host(found), expected, strict=True)
