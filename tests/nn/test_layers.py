import numpy as np
import pytest

import ragged
from ragged import nn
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
    reference,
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


@pytest.fixture
def F():
    return pytest.importorskip("torch.nn.functional")


@pytest.mark.not_quick
def test_norms_and_activations_follow_torch(device, F):
    x, items = random_array(np.random.default_rng(0), [3, 0, 6], (2, 10), FLOAT32, device)
    weight = np.linspace(-1, 2, 10, dtype=np.float32)
    for ours, theirs in [
        (
            nn.rms_norm(x, put(weight, device), 0.1),
            lambda a: F.rms_norm(a, (10,), wide(weight), 0.1),
        ),
        (nn.normalize(x, eps=3), lambda a: F.normalize(a, dim=-1, eps=3)),
        (nn.relu(x), F.relu),
        (nn.silu(x), F.silu),
    ]:
        assert_items_close(ours, [theirs(wide(item)).numpy() for item in items])


def wide(a):
    return pytest.importorskip("torch").tensor(reference.widen(a))


def test_dropout(device):
    x = ragged.ones((2, ragged.Dim([3000, 1000]), 5), FLOAT32)
    dropped = host(nn.dropout(x, 0.2, seed=2**63 + 1).values)
    assert set(np.unique(dropped)) == {0, 1.25}
    assert abs((dropped == 0).mean() - 0.2) < 0.01
    np.testing.assert_array_equal(dropped, nn.dropout(x.to_device("cpu"), 0.2, 2**63 + 1).values)
    held = put(np.array(2**63 + 1, np.uint64), device)
    np.testing.assert_array_equal(dropped, host(nn.dropout(x, 0.2, held).values))
    other = host(nn.dropout(x, 0.2, seed=1).values)
    assert abs(((dropped == 0) & (other == 0)).mean() - 0.04) < 0.01
    assert ragged.array_equal(nn.dropout(x, 0, 1), x)
    assert not nn.dropout(x, 1, 1).any()


def test_rotary_in_every_form_of_input(device):
    x, items = random_array(np.random.default_rng(0), [3, 0, 3], (2, 6), FLOAT32, device)

    def turned(item, positions):
        angles = np.multiply.outer(positions, 50.0 ** (-np.arange(3) / 3))[:, None]
        pairs = (item[..., :3] + 1j * item[..., 3:]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1)

    expected = [turned(item, np.arange(len(item))) for item in items]
    for positions in (None, x.positions(), x.positions().to_device("cpu").astype(np.float16)):
        assert_items_close(nn.rotary(x, positions, base=50), expected)
    assert_items_close(nn.rotary(x.swapaxes(1, 2), base=50).swapaxes(1, 2), expected)
    assert_items_close(nn.rotary(x[:, :, 0], base=50), [a[:, 0] for a in expected])
    assert_close(nn.rotary(x[::2].to_padded(), base=50), expected[::2])
    mixed = [0, 3, 1, 4, 2, 5]
    assert_items_close(
        nn.rotary(x[..., mixed], base=50, interleaved=True), [a[..., mixed] for a in expected]
    )
    far = nn.rotary(x, [[10**6], [0], [-7]], base=50)
    assert_items_close(
        far, [turned(a, np.full(len(a), p)) for a, p in zip(items, [10**6, 0, -7], strict=True)]
    )


@pytest.mark.not_quick
@EVERY_FLOAT
def test_cross_entropy_is_over_all_tokens(device, dtype, F):
    logits, items = random_array(np.random.default_rng(0), [3, 0, 1], (7,), dtype, device)
    lists = [[6, -100, 0], [], [2]]
    for reduction in ("mean", "sum", "none"):
        expected = F.cross_entropy(
            wide(np.concatenate(items)), wide(np.array([6, -100, 0, 2])).long(), reduction=reduction
        )
        for x, targets in [
            (logits, lists),
            (logits, ragged.array(lists, np.int8)),
            (logits, ragged.array(lists, device="cpu")),
            (logits.values, [6, -100, 0, 2]),
        ]:
            loss = nn.cross_entropy(x, targets, reduction=reduction)
            assert loss.dtype == dtype
            assert_close(getattr(loss, "values", loss), expected.numpy())


def test_cross_entropy_of_no_targets(device):
    logits = ragged.array([[[0.0, np.nan]], []])
    for x, targets in [(logits, [[-100], []]), (logits[1:], [[]])]:
        loss, grad = ragged.value_and_grad(nn.cross_entropy)(x, targets)
        assert np.isnan(host(loss)) and not grad.any()
        assert host(nn.cross_entropy(x, targets, reduction="sum")) == 0
    assert np.isnan(host(nn.cross_entropy(logits[:1, :, :1], [[1]], check=False)))


def test_bad_requests_of_the_training_layers(device):
    x = ragged.array([[[1.0, 2.0]], [[3.0, 4.0]]])
    images = ragged.zeros((1, ragged.Dim([2]), ragged.Dim([2]), 2))
    for error, message, call in [
        (
            IndexError,
            "target 2 in item 1 is out of range for 2",
            lambda: nn.cross_entropy(x, [[0], [2]]),
        ),
        (IndexError, "target -1 in item 0", lambda: nn.cross_entropy(x, [[-1], [0]])),
        (ValueError, "targets must have shape", lambda: nn.cross_entropy(x, [[0, 1], []])),
        (TypeError, "integer numbers of classes", lambda: nn.cross_entropy(x, x)),
        (ValueError, "ragged classes", lambda: nn.cross_entropy(x[:, :, 0], [0, 0])),
        (ValueError, "reduction", lambda: nn.cross_entropy(x, [[0], [0]], reduction="batch")),
        (ValueError, "p must be from 0 to 1", lambda: nn.dropout(x, np.nan, 0)),
        (TypeError, "seed must be an integer", lambda: nn.dropout(x, 0.1, None)),
        (ValueError, "seed must be less", lambda: nn.dropout(x, 0.1, 2**64)),
        (ValueError, "even number of features", lambda: nn.rotary(x[..., :1])),
        (ValueError, "needs positions", lambda: nn.rotary(images)),
        (ValueError, "cannot broadcast", lambda: nn.rotary(x, [0, 1])),
        (ValueError, "base", lambda: nn.rotary(x, base=0)),
        (ValueError, r"weight must have shape \(2,\)", lambda: nn.rms_norm(x, [1.0])),
    ]:
        with pytest.raises(error, match=message):
            call()
