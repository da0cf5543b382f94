"""`linear_cross_entropy` against the logits of all rows, in float64."""

import numpy as np
import pytest

import ragged
from ragged import nn
from ragged._primitives import linear_loss
from tests.support import (
    FLOAT16,
    FLOAT32,
    FLOATS,
    assert_close,
    host,
    peak_bytes,
    put,
    random_values,
    refused,
)
from tests.support.reference import logsumexp, softmax, widen

LENGTHS = [9, 0, 27, 1]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(linear_loss, "FEW_LOGITS", 1)


def reference(x, weight, bias, targets, factors):
    """The losses, and the gradients of their weighted sum."""
    counts = targets != -100
    x, weight, bias = np.where(counts[:, None], widen(x), 0), widen(weight), widen(bias)
    logits, chosen = x @ weight.T + bias, np.eye(len(weight))[np.where(counts, targets, 0)]
    losses = np.where(counts, logsumexp(logits, 1) - (logits * chosen).sum(axis=1), 0)
    slopes = (softmax(logits, 1) - chosen) * (counts * factors)[:, None]
    return losses, (slopes @ weight, slopes.T @ x, slopes.sum(axis=0))


def assert_near(actual, expected, dtype):
    """A GPU rounds logits and slopes to the dtype, as `linear` does."""
    assert_close(host(actual).astype(dtype), expected, 4 * abs(expected).max())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_losses_and_derivatives(device, dtype, reduction):
    rng, rows = np.random.default_rng(dtype.num), sum(LENGTHS)
    x, weight, bias = (random_values(rng, shape, dtype) for shape in [(rows, 6), (11, 6), (11,)])
    targets = np.where(rng.random(rows) < 0.3, -100, rng.integers(0, 11, rows))
    x[targets == -100] = np.nan
    grad = rng.standard_normal(rows) if reduction == "none" else np.array(3.0)
    share = 1 / (targets != -100).sum() if reduction == "mean" else 1
    losses, gradients = reference(x, weight, bias, targets, grad * share)
    given = ragged.from_lengths(put(x, device), LENGTHS), put(weight, device), put(bias, device)
    ids = ragged.from_lengths(put(targets, device), LENGTHS)

    def loss(x, weight, bias):
        result = nn.linear_cross_entropy(x, weight, ids, bias=bias, reduction=reduction)
        return result.values if reduction == "none" else result

    result, pullback = ragged.vjp(loss, *given)
    assert result.dtype == np.promote_types(dtype, FLOAT32)
    assert_near(result, losses if reduction == "none" else losses.sum() * share, dtype)
    np.testing.assert_array_equal(host(loss(*given)), host(result))
    seed = put(grad, device)
    by_hand = ragged.backward.linear_cross_entropy(
        ids.with_values(seed) if reduction == "none" else seed,
        *given[:2], ids, bias=given[2], reduction=reduction,
    )  # fmt: skip
    for found in (pullback(seed), by_hand):
        for got, wanted in zip((found[0].values, *found[1:]), gradients, strict=True):
            assert got.dtype == dtype
            assert_near(got, wanted, dtype)


def test_a_mean_in_float16_neither_overflows_nor_underflows(device, monkeypatch):
    """The weight's gradient sums 4,096 terms of 200 before it is divided by their number."""
    monkeypatch.setattr(linear_loss, "FEW_LOGITS", 2**24)
    x = np.tile(np.array([200, 2.0**-12], FLOAT16), (4096, 1))
    weight, targets = put(np.zeros((2, 2), FLOAT16), device), np.zeros(4096, int)
    found = ragged.grad(lambda w: nn.linear_cross_entropy(put(x, device), w, targets))(weight)
    assert host(found).tolist() == [[-100, -(2.0**-13)], [100, 2.0**-13]]


@pytest.mark.parametrize("rows", [0, 3])
def test_no_target_that_counts(device, rows):
    x, weight = put(np.ones((rows, 2)), device), put(np.ones((3, 2)), device)
    loss, pullback = ragged.vjp(lambda *a: nn.linear_cross_entropy(*a, [-100] * rows), x, weight)
    assert np.isnan(host(loss))
    assert not any(host(grad).any() for grad in pullback(1.0))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_logits_of_all_rows_are_never_held(reduction):
    x, weight, targets = np.ones((800, 4), FLOAT32), np.ones((500, 4), FLOAT32), np.zeros(800, int)

    def loss(x, weight):
        return nn.linear_cross_entropy(x, weight, targets, reduction=reduction).sum()

    assert peak_bytes("cpu", lambda: ragged.grad(loss, (0, 1))(x, weight)) < 800 * 500 * 4 / 2


def test_only_reverse_mode_finds_gradients_in_the_forward_pass(on_the_cpu, monkeypatch):
    asked, accumulate = [], linear_loss._accumulate

    def spy(*arguments):
        asked.append([a is not None for a in arguments[-3:]])
        accumulate(*arguments)

    def loss(x):
        return nn.linear_cross_entropy(x, np.ones((3, 2)), [0, 1])

    monkeypatch.setattr(linear_loss, "_accumulate", spy)
    ragged.jvp(loss, [x := np.ones((2, 2))], [x]), ragged.grad(loss)(x)
    assert asked == [[False] * 3, [True, False, False]]


def test_bad_arguments(device):
    x, weight = ragged.array([[[1.0, 2.0]], []]), put(np.ones((3, 2)), device)
    for error, message, arguments in [
        (IndexError, "3 classes", (x, weight, [[3], []])),
        (ValueError, "targets must have shape", (x, weight, [[], [0]])),
        (ValueError, r"weight must have shape \(out, 2\)", (x, weight.T, [[0], []])),
        (ValueError, "has no classes", (x, weight[:0], [[0], []])),
    ]:
        with refused(error, message):
            nn.linear_cross_entropy(*arguments)
    assert np.isnan(host(nn.linear_cross_entropy(x, weight, [[3], []], check=False)))
