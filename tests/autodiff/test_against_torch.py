"""Gradients in every float dtype, against torch's autograd on one float64 item at a time."""

import numpy as np
import pytest

import ragged
from ragged import nn
from tests.autodiff.checker import flat, random_like
from tests.support import FLOATS, TOLERANCE, host, put, random_array, random_values

torch = pytest.importorskip("torch")
F = torch.nn.functional

LENGTHS = [5, 1, 19, 2, 34]
HEADS, SIZE = 2, 8


def pooled(name, **options):
    def theirs(x):
        return getattr(torch, "a" * (name in ("min", "max")) + name)(x, 0, **options)

    return lambda x: getattr(ragged, name)(x, 1), theirs


def attend(q, k, v, left=None):
    distance = torch.arange(len(q))[:, None] - torch.arange(len(k))
    mask = None if left is None else (distance >= 0) & (distance <= left)
    heads_first = (a.transpose(0, 1) for a in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, mask, enable_gqa=True).transpose(0, 1)


def turn(x):
    rates = 10000.0 ** (-torch.arange(0, SIZE, 2, dtype=torch.float64) / SIZE)
    angles = torch.arange(len(x))[:, None, None] * rates
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)


def counting(x, count):
    return torch.arange(len(x)) % count


# Ours on the batch, and torch's on one item. x, y and z are ragged, and the others are shared.
PAIRS = {
    **{name: pooled(name) for name in ("sum", "mean", "prod", "min", "max", "logsumexp")},
    **{name: pooled(name, correction=0) for name in ("var", "std")},
    "softmax": (lambda x: ragged.softmax(x, 1), lambda x: x.softmax(0)),
    "log_softmax": (lambda x: ragged.log_softmax(x, 1), lambda x: x.log_softmax(0)),
    "cumsum": (lambda x: x.cumsum(1), lambda x: x.cumsum(0)),
    "cumprod": (lambda x: x.cumprod(1), lambda x: x.cumprod(0)),
    "sort": (lambda x: ragged.sort(x, 1), lambda x: x.sort(dim=0, stable=True)[0]),
    "centre": (lambda x: x - x.mean(1, keepdims=True), lambda x: x - x.mean(0)),
    "broadcast": (lambda x, w, b: x * w + b, lambda x, w, b: x * w + b),
    "tanh": (lambda x: np.tanh(x), lambda x: x.tanh()),
    "to_padded": (
        lambda x: x.to_padded(shape=(None, 20, None, None), truncate=True),
        lambda x: F.pad(x, (0, 0, 0, 0, 0, 20 - len(x))),
    ),
    "take": (
        lambda x, table: ragged.take(table, x.positions() % 3),
        lambda x, table: table[counting(x, 3)],
    ),
    "embedding_bag": (
        lambda x, table: ragged.embedding_bag(table, x.positions() % 3, "sum", x[:, :, 0, 0]),
        lambda x, table: F.embedding_bag(
            counting(x, 3)[None], table, mode="sum", per_sample_weights=x[None, :, 0, 0]
        )[0],
    ),
    "matmul": (
        lambda x, y: x[:, :, 0] @ y[:, :, 1].mT,
        lambda x, y: x[:, 0] @ y[:, 1].T,
    ),
    "linear": (lambda x, table, b: nn.linear(x, table, b), F.linear),
    "layer_norm": (
        lambda x, w, b: nn.layer_norm(x, w, b),
        lambda x, w, b: F.layer_norm(x, (SIZE,), w, b),
    ),
    "rms_norm": (lambda x, w: nn.rms_norm(x, w), lambda x, w: F.rms_norm(x, (SIZE,), w, 1e-6)),
    "normalize": (lambda x: nn.normalize(x), lambda x: F.normalize(x, dim=-1)),
    "relu": (lambda x: nn.relu(x), F.relu),
    "silu": (lambda x: nn.silu(x), F.silu),
    "gelu": (lambda x: nn.gelu(x), F.gelu),
    "gelu by tanh": (lambda x: nn.gelu(x, True), lambda x: F.gelu(x, approximate="tanh")),
    "rotary": (lambda x: nn.rotary(x), turn),
    "cross_entropy": (
        lambda x: nn.cross_entropy(x[:, :, 0], x.positions() % 8, ignore_index=3, reduction="none"),
        lambda x: F.cross_entropy(x[:, 0], counting(x, 8), ignore_index=3, reduction="none"),
    ),
    "attention": (lambda x, y, z: ragged.attention(x, y, z), attend),
    "attention in a window, on shared heads": (
        lambda x, y, z: ragged.attention(x, y[:, :, :1], z[:, :, :1], causal=True, window=(6, 0)),
        lambda x, y, z: attend(x, y[:, :1], z[:, :1], 6),
    ),
}


def tensor(a):
    return torch.tensor(host(a).astype(np.float64), requires_grad=True)


def assert_near(actual, expected):
    """Within a few roundings, in this dtype, of the largest entry."""
    expected = np.concatenate([a.detach().numpy().ravel() for a in expected])
    bound = 2 * TOLERANCE[actual.dtype] * max(abs(expected).max(), 1)
    np.testing.assert_allclose(flat(actual), expected, rtol=0, atol=bound)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", PAIRS)
def test_item_by_item(device, name, dtype):
    rng, (ours, theirs) = np.random.default_rng(0), PAIRS[name]
    args = [
        random_array(rng, LENGTHS, (HEADS, SIZE), dtype, device)[0]
        if parameter in "xyz"
        else put(random_values(rng, (SIZE,) * (1 + (parameter == "table")), dtype), device)
        for parameter in ours.__code__.co_varnames[: ours.__code__.co_argcount]
    ]
    out, pullback = ragged.vjp(ours, *args)
    grad = random_like(rng, out)

    is_ragged = [isinstance(a, ragged.RaggedArray) for a in args]
    leaves = [list(map(tensor, a if r else [a])) for a, r in zip(args, is_ragged, strict=True)]
    results = [theirs(*(each[i % len(each)] for each in leaves)) for i in range(len(LENGTHS))]
    expected = torch.autograd.grad(
        results,
        [leaf for each in leaves for leaf in each],
        [tensor(item) for item in grad],
        materialize_grads=True,
    )
    assert_near(out, results)
    expected = iter(expected)
    for found, a, each in zip(pullback(grad), args, leaves, strict=True):
        assert found.dtype == a.dtype
        assert_near(found, [next(expected) for _ in each])
