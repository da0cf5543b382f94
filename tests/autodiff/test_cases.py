"""Gradients that other libraries get wrong, and those at ties, zeros and infinities."""

import numpy as np
import pytest

import ragged
from ragged import backward, nn
from tests.autodiff.checker import check_derivatives, flat
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    assert_same_bits,
    host,
    peak_bytes,
    put,
    random_array,
)

INF, NAN = np.inf, np.nan


def slopes(f, items):
    """The gradient of the sum of `f`, which the forward rule must give too."""
    x = ragged.array(items, float)
    out, pullback = ragged.vjp(f, x)
    (found,) = pullback(ragged.ones_like(out))
    directions = (x.with_values(put(row, x.device)) for row in np.eye(x.size))
    forward = [flat(ragged.jvp(f, (x,), (direction,))[1]).sum() for direction in directions]
    np.testing.assert_allclose(forward, flat(found), rtol=1e-12)
    return found.tolist()


def test_tokens_past_the_last_offset_get_zero(device):
    tokens = put(np.random.default_rng(0).standard_normal((12, 2, 4)), device)
    for _ in range(8):  # Leave NaN in whatever memory is used again.
        ragged.full(tokens.shape, NAN)

    def loss(tokens):
        x = ragged.from_offsets(tokens, [0, 4, 9])
        return (ragged.attention(x, x, x) ** 2).sum()

    found = host(ragged.grad(loss)(tokens))
    assert (found[9:] == 0).all() and (abs(found[:9]) > 0).all()


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
def test_a_query_that_sees_no_key_leaves_shared_weights_finite(device, dtype):
    x, _ = random_array(np.random.default_rng(0), [3, 3], (1, 8), dtype, device)
    weight = put(np.eye(8, dtype=dtype), device)

    def loss(weight, x, key_counts):
        q = nn.linear(x, weight)
        k = q[:, : np.array(key_counts)]
        out = ragged.attention(q, k, k)
        return out[0].sum(), out

    found, out = ragged.grad(loss, has_aux=True)(weight, x, [3, 0])
    assert not host(out[1]).any()
    alone, _ = ragged.grad(loss, has_aux=True)(weight, x[:1], [3])
    assert np.isfinite(host(found)).all() and host(found).any()
    np.testing.assert_allclose(flat(found), flat(alone), rtol=2e-3, atol=1e-6)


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


def test_softmax_over_the_ragged_axis_passes_finite_differences(device):
    rng = np.random.default_rng(0)
    x, _ = random_array(rng, [3, 0, 1, 70], (2,), float, device)
    check_derivatives(rng, lambda x: ragged.softmax(x, 1), x)


def test_training_through_mean_pooling_with_empty_items(device):
    items = [[2, 4], [], [6], []]
    assert slopes(lambda x: x.mean(1, empty=0), items) == [[0.5, 0.5], [], [1], []]
    x = ragged.array(items, float)
    assert backward.mean([1, NAN, 1, INF], x, 1).tolist() == [[0.5, 0.5], [], [1], []]


def test_zeros_in_products(device):
    items = [[2, 0, 3], [0, 5, 0], [4], [1e-200, 1e-200]]
    assert slopes(lambda x: x.prod(1), items) == [[0, 6, 0], [0, 0, 0], [1], [1e-200, 1e-200]]
    assert slopes(lambda x: x.cumprod(1), items[:3]) == [[1, 8, 0], [6, 0, 0], [1]]


def test_masked_scores_and_constant_items_make_no_nan(device):
    items = [[-INF, -INF], [0, -INF, 0]]
    assert slopes(lambda x: ragged.logsumexp(x, 1), items) == [[0, 0], [0.5, 0, 0.5]]
    assert slopes(lambda x: ragged.softmax(x, 1)[:, :1], items[1:]) == [[0.25, 0, -0.25]]
    assert slopes(lambda x: x.std(1), [[3], [2, 2], [0, 2]]) == [[0], [0, 0], [-0.5, 0.5]]
    assert slopes(lambda x: x**0 + x**1 + x**2 + abs(x), [[0]]) == [[1]]
    assert slopes(lambda x: np.linalg.norm(x[0]), [[0, 0]]) == [[0, 0]]
    assert slopes(lambda x: ragged.logaddexp(x, -INF), [[-INF, 0]]) == [[0.5, 1]]


def test_a_nan_stays_in_its_item(device):
    x, _ = random_array(np.random.default_rng(0), [3, 2, 4], (1, 4), FLOAT32, device)
    x[1, 0] = NAN

    def loss(x):
        y = ragged.attention(nn.rotary(x), nn.rms_norm(x), nn.gelu(x)) * ragged.softmax(x, 1)
        return (y.cumsum(1) - y.std(1, keepdims=True)).sum()

    assert [np.isfinite(item).all() for item in host(ragged.grad(loss)(x))] == [True, False, True]


@pytest.mark.parametrize(("dtype", "total"), [(FLOAT16, 5000), (BFLOAT16, 4992)], ids=str)
def test_half_gradients_add_up_in_float32(device, dtype, total):
    grad, one = ragged.ones((1, ragged.Dim([5000]), 1), dtype), ragged.ones((1, 1), dtype)
    found = [
        backward.take(grad, one, ragged.zeros(grad.shape[:2], int)),
        backward.add(grad, grad, one[0])[1],
        ragged.vjp(lambda one: grad * one[None], one)[1](grad)[0],
        backward.linear(grad, grad, one, one[0])[1],
        backward.layer_norm(grad, grad, None, one[0])[2],
    ]
    assert [flat(a).tolist() for a in found] == [[total]] * 5


def test_variance_under_a_large_mean(device):
    x = ragged.array([[1e6, 1e6 + 1, 1e6 + 1]], FLOAT32)
    np.testing.assert_allclose(flat(backward.var([1], x, 1)), [-4 / 9, 2 / 9, 2 / 9], rtol=1e-6)


@pytest.mark.parametrize("items", [65_535, 65_536, 70_000])
def test_more_items_than_a_grid_axis_holds(device, items):
    x = ragged.ones((items, ragged.Dim(np.full(items, 4))), FLOAT32)
    weights = put(np.arange(items, dtype=np.float32), device)
    found = ragged.grad(lambda x: (x.mean(1) * weights).sum())(x)
    np.testing.assert_array_equal(flat(found), np.repeat(np.arange(items) / 4, 4))


def test_embedding_gradients_have_the_same_bits_for_any_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    grad, _ = random_array(rng, [20_000, 0, 30_000], (32,), FLOAT32, "cpu")
    ids = grad.with_values(rng.zipf(1.5, 50_000) % 100)
    table, expected = np.zeros((100, 32), np.float32), np.zeros((100, 32))
    np.add.at(expected, ids.values, grad.values)
    found = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
        found.append(backward.take(grad, table, ids))
        assert_same_bits(found[-1], found[0])
    np.testing.assert_allclose(found[0], expected, atol=2e-4)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_attention_over_16384_rows_needs_little_beyond_its_inputs_and_outputs(mode):
    rng = np.random.default_rng(0)
    q, k, v, grad = (random_array(rng, [16_384], (1, 16), FLOAT32, "cpu")[0] for _ in range(4))

    def both_passes():
        if mode == "reverse":
            return ragged.vjp(ragged.attention, q, k, v)[1](grad)
        return ragged.jvp(ragged.attention, (q, k, v), (grad,) * 3)

    assert 3 * q.nbytes + peak_bytes("cpu", both_passes) <= 4 * (4 * q.nbytes)
