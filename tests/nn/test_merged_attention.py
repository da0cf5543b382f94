"""Sinks, keys that all items share, and `merge_attention`."""

import numpy as np
import pytest

import ragged
from tests.support import (
    BOTH_PATHS,
    FLOAT32,
    FLOAT64,
    host,
    peak_bytes,
    put,
    random_array,
    random_lengths,
    random_values,
    refused,
)
from tests.support.reference_attention import Scored

from .test_attention_options import assert_near

SCALE = 32**-0.5


def operands(rng, queries, keys, dtype, device):
    shapes = (queries, (4, 32)), (keys, (2, 32)), (keys, (2, 32))
    return [random_array(rng, *shape, dtype, device)[0] for shape in shapes]


def with_sink(q, k, v, sinks):
    """A sink is one more key, of zeros, whose bias is the sink."""
    k, v = (np.concatenate([a, np.zeros((1, *a.shape[1:]), a.dtype)]) for a in (k, v))
    bias = np.zeros((len(sinks), 1, len(k)))
    bias[:, 0, -1] = sinks
    return Scored(q, k, v, SCALE, bias=bias)


@BOTH_PATHS
def test_sinks_and_their_gradient(device, dtype):
    rng, sinks = np.random.default_rng(0), np.array([2.0, -np.inf, 200.0, -3.0], FLOAT32)
    q, k, v = operands(rng, [5, 0, 70, 3], [9, 4, 66, 0], dtype, device)

    def attend(q, k, v, sinks):
        return ragged.attention(q, k, v, sinks=sinks, return_lse=True, return_weights=True)

    results, pullback = ragged.vjp(attend, q, k, v, put(sinks, device))
    d_out = q.with_values(put(random_values(rng, q.values.shape, dtype), device))
    *d_qkv, d_sinks = pullback((d_out, None, None))
    by_hand = ragged.backward.attention(d_out, q, k, v, sinks=sinks)
    expected_sinks = np.zeros(4)
    for item, (*qkv, grad) in enumerate(zip(*map(host, (q, k, v, d_out)), strict=True)):
        expected = with_sink(*qkv, sinks)
        wanted = expected.out, expected.lse, expected.weights[..., :-1]
        for got, each in zip(results, wanted, strict=True):
            assert_near(host(got)[item].astype(dtype), each, 2)
        d_q, d_k, d_v, d_bias = expected.gradients(grad, np.zeros(grad.shape[:2]))
        for got, each in zip([*d_qkv, *by_hand[:3]], (d_q, d_k[:-1], d_v[:-1]) * 2, strict=True):
            assert_near(host(got)[item], each, 2)
        expected_sinks += d_bias[..., -1].sum(axis=1)
    for got in (d_sinks, by_hand[3]):
        assert_near(host(got).astype(dtype), expected_sinks, 2)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"softcap": 2.0}, {"causal": True}, {"window": (3, 1)}, {"mask": np.arange(40) % 3 > 0}],
)
def test_keys_with_a_batch_of_one(device, options, dense):
    rng = np.random.default_rng(1)
    q, k, v = operands(rng, [5, 0, 70, 1], [40], FLOAT32, device)
    given = [q, *(a.to_padded() if dense else a for a in (k, v))]
    out, pullback = ragged.vjp(lambda *qkv: ragged.attention(*qkv, **options), *given)
    expected = [Scored(item, host(k)[0], host(v)[0], SCALE, **options) for item in host(q)]
    grads = [each.gradients(each.out, np.zeros_like(each.lse)) for each in expected]
    assert_near(host(out.values), np.concatenate([each.out for each in expected]), 1)
    for d_q, d_k, d_v in (pullback(out), ragged.backward.attention(out, *given, **options)):
        assert_near(host(d_q.values), np.concatenate([each[0] for each in grads]), 2)
        assert d_k.shape == d_v.shape == given[1].shape
        assert_near(host(d_k)[0], sum(each[1] for each in grads), 2)
        assert_near(host(d_v)[0], sum(each[2] for each in grads), 2)


def test_shared_keys_are_not_copied():
    q, k, v = operands(np.random.default_rng(2), [1] * 200, [2000], FLOAT32, "cpu")
    assert peak_bytes("cpu", lambda: ragged.attention(q, k, v)) < 4 * k.values.nbytes


@BOTH_PATHS
@pytest.mark.parametrize("seed", range(3))
def test_merging_gives_attention_over_all_keys(device, dtype, seed):
    rng = np.random.default_rng(seed)
    queries = random_lengths(rng)
    sets = [rng.integers(0, 3, len(queries)) * rng.integers(1, 9) for _ in range(seed + 1)]
    q = operands(rng, queries, queries, dtype, device)[0]
    parts = [operands(rng, queries, keys, dtype, device)[1:] for keys in sets]
    outs, lses = zip(*(ragged.attention(q, *kv, return_lse=True) for kv in parts), strict=True)
    # Other engines leave anything in the result of a query that saw no key.
    outs = [
        ragged.where((b == -np.inf)[..., None], np.nan, a) for a, b in zip(outs, lses, strict=True)
    ]
    (out, lse), pullback = ragged.vjp(ragged.merge_attention, outs, list(lses))
    assert (out.dtype, lse.dtype) == (dtype, FLOAT32)
    k, v = (host(ragged.concatenate(each, axis=1)) for each in zip(*parts, strict=True))
    for item, queries in enumerate(host(q)):
        expected = Scored(queries, k[item], v[item], SCALE)
        assert_near(host(out)[item], expected.out, 2)
        assert_near(host(lse)[item].astype(dtype), expected.lse, 2)
    for grads in pullback((ragged.ones_like(out), ragged.ones_like(lse))):
        assert all(np.isfinite(host(grad.values).astype(FLOAT64)).all() for grad in grads)


def test_bad_arguments(device):
    q, k, v = operands(np.random.default_rng(0), [2, 1], [3, 1], FLOAT32, device)
    out, lse = ragged.attention(q, k, v, return_lse=True)
    merge, other, wide = ragged.merge_attention, lse[::-1], out.astype(float)
    for error, message, call in [
        (ValueError, r"sinks must have shape \(4,\)", lambda: ragged.attention(q, k, v, sinks=[0])),
        (TypeError, "must be lists", lambda: merge(out, lse)),
        (ValueError, "2 outs and 1 lses", lambda: merge([out, out], [lse])),
        (ValueError, "0 outs", lambda: merge([], [])),
        (ValueError, r"lses\[1\] must have shape", lambda: merge([out, out], [lse, other])),
        (TypeError, r"outs\[1\] is float64", lambda: merge([out, wide], [lse, lse])),
    ]:
        with refused(error, message):
            call()
