"""Attention's gradients stay in their item, stay finite, and take little memory."""

import numpy as np
import pytest

import ragged
from ragged import nn
from tests.autodiff.checker import flat
from tests.support import FLOAT16, FLOAT32, host, peak_bytes, put, random_array


def test_tokens_past_the_last_offset_get_zero(device):
    tokens = put(np.random.default_rng(0).standard_normal((12, 2, 4)), device)
    for _ in range(8):  # Leave NaN in whatever memory is used again.
        ragged.full(tokens.shape, np.nan)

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


def test_a_nan_stays_in_its_item(device):
    x, _ = random_array(np.random.default_rng(0), [3, 2, 4], (1, 4), FLOAT32, device)
    x[1, 0] = np.nan

    def loss(x):
        y = ragged.attention(nn.rotary(x), nn.rms_norm(x), nn.gelu(x)) * ragged.softmax(x, 1)
        return (y.cumsum(1) - y.std(1, keepdims=True)).sum()

    assert [np.isfinite(item).all() for item in host(ragged.grad(loss)(x))] == [True, False, True]


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.not_quick
def test_attention_over_16384_rows_needs_little_beyond_its_inputs_and_outputs(mode):
    rng = np.random.default_rng(0)
    q, k, v, grad = (random_array(rng, [16_384], (1, 16), FLOAT32, "cpu")[0] for _ in range(4))

    def both_passes():
        if mode == "reverse":
            return ragged.vjp(ragged.attention, q, k, v)[1](grad)
        return ragged.jvp(ragged.attention, (q, k, v), (grad,) * 3)

    assert 3 * q.nbytes + peak_bytes("cpu", both_passes) <= 4 * (4 * q.nbytes)
