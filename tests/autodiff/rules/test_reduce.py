"""Derivatives of reductions: on any shape, and at ties, zeros and infinities."""

import numpy as np
import pytest

import ragged
from ragged import backward
from tests.autodiff.checker import check_all, choose, flat
from tests.support import FLOAT32, FLOAT64, host, put
from tests.support.shapes import ragged_axes, sample, seeded

REDUCTIONS = ["sum", "prod", "mean", "var", "std", "min", "max", "logsumexp"]

INF, NAN = np.inf, np.nan


def legal_axes(rng, s):
    """Some free axes; or a trailing run; or the batch, where the items line up."""
    free, kind = range(s.first_free, s.x.ndim), rng.random()
    if kind < 0.2:
        return tuple(range(rng.integers(s.x.ndim), s.x.ndim))
    axes = [axis for axis in free if rng.random() < 0.5]
    return (0, *axes) if kind < 0.5 and len(ragged_axes(s.x.shape)) == 1 else tuple(axes)


@seeded(160)
def test_reductions(rng, device):
    s = sample(rng, device, FLOAT64)
    keepdims = bool(rng.integers(2))
    check_all(rng, choose(rng, REDUCTIONS), s.x, legal_axes(rng, s), keepdims=keepdims)


def slopes(f, items):
    """The gradient of the sum of `f`, which the forward rule must give too."""
    x = ragged.array(items, float)
    out, pullback = ragged.vjp(f, x)
    (found,) = pullback(ragged.ones_like(out))
    directions = (x.with_values(put(row, x.device)) for row in np.eye(x.size))
    forward = [flat(ragged.jvp(f, (x,), (direction,))[1]).sum() for direction in directions]
    np.testing.assert_allclose(forward, flat(found), rtol=1e-12)
    return found.tolist()


def test_tied_extremes_share_evenly(device):
    x = ragged.array([[5.0, 5.0, 1.0]])
    assert backward.max([-1.0], x, 1).tolist() == [[-0.5, -0.5, 0]]
    assert ragged.grad(lambda x: -x.max(1)[0])(x).tolist() == [[-0.5, -0.5, 0]]
    assert backward.max([INF], x, 1).tolist() == [[INF, INF, 0]]
    items = [[1, 1, 1, 1, 2], [], [-INF, -INF], [3, NAN]]
    assert slopes(lambda x: x.min(1), items) == [[0.25] * 4 + [0], [], [0.5, 0.5], [0, 1]]
    assert slopes(lambda x: np.maximum(x, 1), [[0, 1, 2]]) == [[0, 0.5, 1]]
    assert slopes(lambda x: x.clip(1, 3), [[0, 1, 2, 3, 4]]) == [[0, 1, 1, 1, 0]]
    table = put([[1.0], [1.0], [0.0]], device)
    d_table, _ = backward.embedding_bag([[3.0]], table, [[0, 0, 1, 2]], "max")
    assert host(d_table).tolist() == [[2], [1], [0]]


def test_training_through_mean_pooling_with_empty_items(device):
    items = [[2, 4], [], [6], []]
    assert slopes(lambda x: x.mean(1, empty=0), items) == [[0.5, 0.5], [], [1], []]
    x = ragged.array(items, float)
    assert backward.mean([1, NAN, 1, INF], x, 1).tolist() == [[0.5, 0.5], [], [1], []]


def test_zeros_in_products(device):
    items = [[2, 0, 3], [0, 5, 0], [4], [1e-200, 1e-200]]
    assert slopes(lambda x: x.prod(1), items) == [[0, 6, 0], [0, 0, 0], [1], [1e-200, 1e-200]]
    assert slopes(lambda x: x.cumprod(1), items[:3]) == [[1, 8, 0], [6, 0, 0], [1]]


@pytest.mark.parametrize("odd", [0, INF])
def test_a_zero_or_an_infinity_changes_no_bit_of_another_products_gradient(device, odd):
    values = np.random.default_rng(0).uniform(0.5, 2, 40).astype(FLOAT32)
    found = []
    for last in (1, odd):
        values[-1] = last
        x = ragged.from_lengths(put(values.copy(), device), [37, 0, 3])
        found.append(host(backward.prod(put(np.ones(3, FLOAT32), device), x, 1).values))
    np.testing.assert_array_equal(found[0][:37], found[1][:37])
    np.testing.assert_allclose(found[1][37:], [odd, odd, values[37] * values[38]], rtol=1e-6)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_the_gradient_of_a_product_whose_parts_leave_the_range(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    lengths = rng.integers(0, 7, 400)
    exponents = rng.integers(-limits.maxexp, limits.maxexp, lengths.sum()) * 2 // 3
    mantissas = rng.choice([-1.5, 1.25, 1.75, 0], len(exponents), p=[0.3, 0.3, 0.3, 0.1])
    x = ragged.from_lengths(np.ldexp(mantissas, exponents).astype(dtype), lengths)
    scales, owners = rng.integers(-60, 60, len(lengths)), np.arange(len(lengths)).repeat(lengths)
    others = (owners[:, None] == owners) & ~np.eye(len(owners), dtype=bool)
    products = np.where(others, mantissas, 1).prod(1)
    with np.errstate(all="ignore"):
        expected = np.ldexp(products, others @ exponents + scales[owners]).astype(dtype)
    found = backward.prod(np.ldexp(1.0, scales).astype(dtype), x, 1).values
    np.testing.assert_allclose(found, expected, rtol=4 * limits.eps, atol=limits.smallest_subnormal)


def test_masked_scores_and_constant_items_make_no_nan(device):
    items = [[-INF, -INF], [0, -INF, 0]]
    assert slopes(lambda x: ragged.logsumexp(x, 1), items) == [[0, 0], [0.5, 0, 0.5]]
    assert slopes(lambda x: ragged.softmax(x, 1)[:, :1], items[1:]) == [[0.25, 0, -0.25]]
    assert slopes(lambda x: x.std(1), [[3], [2, 2], [0, 2]]) == [[0], [0, 0], [-0.5, 0.5]]
    assert slopes(lambda x: x**0 + x**1 + x**2 + abs(x), [[0]]) == [[1]]
    assert slopes(lambda x: np.linalg.norm(x[0]), [[0, 0]]) == [[0, 0]]
    assert slopes(lambda x: ragged.logaddexp(x, -INF), [[-INF, 0]]) == [[0.5, 1]]


@pytest.mark.parametrize("rule", [backward.var, backward.std])
def test_an_element_at_the_mean_gets_zero_of_an_infinite_gradient(device, rule):
    x = ragged.array([[0.0, 1.0, 2.0], [], [3.0]])
    assert rule([INF, NAN, NAN], x, 1).tolist() == [[-INF, 0, INF], [], [0]]


def test_variance_under_a_large_mean(device):
    x = ragged.array([[1e6, 1e6 + 1, 1e6 + 1]], FLOAT32)
    np.testing.assert_allclose(flat(backward.var([1], x, 1)), [-4 / 9, 2 / 9, 2 / 9], rtol=1e-6)


@pytest.mark.parametrize("items", [65_535, 65_536, 70_000])
def test_more_items_than_a_grid_axis_holds(device, items):
    x = ragged.ones((items, ragged.Dim(np.full(items, 4))), FLOAT32)
    weights = put(np.arange(items, dtype=np.float32), device)
    found = ragged.grad(lambda x: (x.mean(1) * weights).sum())(x)
    np.testing.assert_array_equal(flat(found), np.repeat(np.arange(items) / 4, 4))
