import numpy as np
import pytest

import ragged
from tests import reference
from tests.support import (
    FLOAT32,
    FLOATS,
    assert_close,
    assert_items_close,
    host,
    pack,
    put,
    random_array,
    random_lengths,
    random_values,
)

EVERY_FLOAT = pytest.mark.parametrize("dtype", FLOATS, ids=str)


@EVERY_FLOAT
@pytest.mark.parametrize("features", [1, 2, 7, 64, 384, 1_001, 9_000])
def test_layer_norm(device, dtype, features):
    rng = np.random.default_rng(features)
    x, items = random_array(
        rng, random_lengths(rng, 4, 12), (features,), dtype, device, features == 64
    )
    both = [random_values(rng, (features,), dtype) for _ in range(2)]
    for weight, bias in [both, (both[0], None), (None, both[1]), (None, None)]:
        given = [None if a is None else put(a, device) for a in (weight, bias)]
        result = ragged.nn.layer_norm(x, *given, eps=1e-3)
        assert result.dtype == dtype
        assert_items_close(
            result, [reference.layer_norm(item, weight, bias, 1e-3) for item in items]
        )


def test_layer_norm_under_a_large_mean_and_beside_nan(device):
    a = (1e4 + np.random.default_rng(0).standard_normal((3, 384))).astype(np.float32)
    a[1, 7] = np.nan
    assert_close(ragged.nn.layer_norm(put(a, device)), reference.layer_norm(a, None, None, 1e-5))


@EVERY_FLOAT
@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("misalign", [False, True])
def test_gelu(device, dtype, approximate, misalign):
    values = np.concatenate([np.linspace(-12, 12, 2_003), [0, 1e4, -1e4, np.inf, np.nan]])
    x, items = pack(values.astype(dtype), [2_000, 0, 8], device, misalign)
    result = ragged.nn.gelu(x, approximate)
    assert result.dtype == dtype
    assert_items_close(result, [reference.gelu(item, approximate) for item in items], scale=0.25)


@EVERY_FLOAT
def test_linear_and_matmul(device, dtype):
    rng = np.random.default_rng(0)
    x, items = random_array(rng, [3, 0, 6], (2, 16), dtype, device)
    weight, bias = random_values(rng, (5, 16), dtype), random_values(rng, (5,), dtype)
    products = [reference.widen(item) @ reference.widen(weight).T for item in items]
    on_device = put(weight, device)
    for result, expected in [
        (
            ragged.nn.linear(x, on_device, put(bias, device)),
            [p + reference.widen(bias) for p in products],
        ),
        (ragged.nn.linear(x, on_device), products),
        (x @ on_device.T, products),
        (np.matmul(x, on_device[0]), [p[..., 0] for p in products]),
        (x.swapaxes(1, 2) @ on_device.T, [p.swapaxes(0, 1) for p in products]),
    ]:
        assert result.dtype == dtype
        assert_items_close(result, expected, scale=8)


def test_pooled_results_flow_on(device):
    x, items = random_array(np.random.default_rng(0), [3, 6], (8,), FLOAT32, device)
    result = ragged.nn.gelu(
        ragged.nn.linear(ragged.nn.layer_norm(x.mean(axis=1)), np.eye(8).tolist())
    )
    pooled = np.stack([reference.widen(item).mean(axis=0) for item in items])
    expected = reference.gelu(reference.layer_norm(pooled, None, None, 1e-5), False)
    assert_close(host(result).astype(np.float32), expected)


def test_bad_requests(device):
    x = ragged.array([[[1.0, 2.0]], []])
    ones = put(np.ones((3, 3)), device)
    for message, call in [
        (r"weight must have shape \(out, 2\)", lambda: ragged.nn.linear(x, ones)),
        (r"bias must have shape \(3,\)", lambda: ragged.nn.linear(x, ones[:, :2], ones)),
        (r"weight must have shape \(2,\)", lambda: ragged.nn.layer_norm(x, ones[0])),
        ("regular last axis", lambda: ragged.nn.layer_norm(x.mT)),
        ("eps", lambda: ragged.nn.layer_norm(x, eps=-1)),
        ("approximate", lambda: ragged.nn.gelu(x, "sigmoid")),
        ("2 is not 3", lambda: x @ ones),
        ("one inner side is ragged", lambda: x.mT @ ones),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_gelu_keeps_its_negative_tail(device):
    a = np.linspace(-6, -3, 50, dtype=np.float32)
    assert_close(ragged.nn.gelu(put(a, device)), reference.gelu(a, False), scale=0)
