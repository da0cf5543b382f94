"""CUDA graphs are captured and replayed, on a real GPU or on the simulator's model of them."""

import cupy
import numpy as np
import pytest

import ragged
from examples import adamw, language_model
from tests import gpusim
from tests.support import FLOAT32, assert_close, assert_same_bits, host, own_kernels, random_array

pytestmark = pytest.mark.cuda

SMALL = language_model.Config(width=32, layers=2, heads=2, window=5)
# One graph serves batches of the same lengths.
BATCHES = [["tea is hot", "é"], ["ice is wet", "no"], ["a cat naps", "ü"]]


class Captured:
    """A graph of `call`, whose result and temporaries live in a pool that nothing else uses."""

    def __init__(self, call):
        self._pool, stream = cupy.cuda.MemoryPool(), cupy.cuda.Stream(non_blocking=True)
        cupy.cuda.Device().synchronize()
        with stream, cupy.cuda.using_allocator(self._pool.malloc):
            stream.begin_capture()
            try:
                self._result = call()
            finally:
                self._graph = stream.end_capture()

    def replay(self):
        self._graph.launch()
        return self._result


@pytest.fixture
def training(monkeypatch):
    from examples import training

    monkeypatch.setattr(ragged._buffers.devices, "_default", "cuda")
    return training


@pytest.mark.simulator
def test_even_a_first_training_step_makes_no_wait_and_no_upload(training):
    trainer = training.Trainer(language_model.initial_weights(SMALL, 0), SMALL)
    launches = []
    for texts in map(training.tokenize, (BATCHES[0], ["x", "yz"] * 3)):
        with gpusim.measure() as counts:
            trainer.step(texts, 0.01)
        assert (counts.waits, counts.uploads) == (0, 0)
        launches.append(counts.launches)
    assert launches[0] == launches[1] <= 175


def test_a_replayed_training_step_follows_new_tokens_and_rates(training):
    weights, expected = (language_model.initial_weights(SMALL, 0) for _ in range(2))
    trainer, eager = training.Trainer(weights, SMALL), training.Trainer(expected, SMALL)
    texts, rate = training.tokenize(BATCHES[0]), cupy.zeros((), FLOAT32)
    step = Captured(lambda: trainer.step(texts, rate))
    for batch, new_rate in zip(map(training.tokenize, BATCHES), (0.01, 0.03, 0.005), strict=True):
        texts.values[...], rate[...] = batch.values, new_rate
        np.testing.assert_allclose(host(step.replay()), host(eager.step(batch, new_rate)), 2e-5)
    # Adam magnifies the rounding of the few gradients that are near 0, so compare on average.
    for found, wanted in zip(adamw.leaves(weights), adamw.leaves(expected), strict=True):
        assert abs(host(found) - host(wanted)).mean() < 1e-6


def pipeline(x):
    x = ragged.sort(x - x.mean(axis=1, keepdims=True), 1).cumsum(1) / 100
    mixed = ragged.attention(x, x, x, causal=True)
    weights = ragged.softmax(ragged.nn.gelu(ragged.nn.layer_norm(mixed)), axis=1)
    return ragged.from_padded((weights * x).to_padded(), x.shape[1]).sum(axis=1)


def two_batches():
    rngs = map(np.random.default_rng, (1, 2))
    return [random_array(rng, [3, 0, 50, 2, 9], (2, 4), FLOAT32, "cuda")[0] for rng in rngs]


def test_a_graph_holds_recurrences_and_slopes_with_plain_numbers():
    def smoothed(x):
        slopes = np.gradient(ragged.linear_scan(0.5, ragged.cummax(x, 1)), 0.1, axis=1)
        return np.trapezoid(slopes, dx=2, axis=1)

    x, other = two_batches()
    graph = Captured(lambda: smoothed(x))
    x.values[...] = other.values
    assert_same_bits(graph.replay(), smoothed(other))


def test_a_replay_gives_the_bits_of_the_calls_themselves():
    x, other = two_batches()
    graph = Captured(lambda: pipeline(x))
    x.values[...] = other.values
    assert_same_bits(graph.replay(), pipeline(other))


@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 4), (4,)), ((4,), (4, 3)), ((4,), (4,)), ((4,), (2, 4, 3)), ((2, 5, 4), (4,)),
        ((2, 5, 4), (4, 3)), ((2, 5, 4), (2, 4, 3)), ((3, 1, 5, 4), (2, 4, 3)), ((0, 5, 4), (4, 3)),
    ],
)  # fmt: skip
def test_a_graph_holds_a_dense_product_of_any_shapes(shapes):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape) for shape in shapes)
    operands = [cupy.asarray(x, FLOAT32) for x in (a, b)]
    found = Captured(lambda: ragged.matmul(*operands)).replay()
    assert found.shape == (a @ b).shape
    assert_close(found, a @ b)


def test_dense_products_and_their_tangents_do_without_cublas():
    (x, t), weight = two_batches(), cupy.arange(12, dtype=FLOAT32).reshape(4, 3) / 9

    def call():
        return ragged.jvp(ragged.matmul, (x, weight), (t, weight))

    for found, expected in zip(Captured(call).replay(), call(), strict=True):
        assert_close(found.values, host(expected.values))


def attend_to_a_prefix(q, prefix, sinks):
    """The prefix is dense, and with `causal` it is copied for each item."""
    parts = [
        ragged.attention(q, prefix, prefix, return_lse=True, **options)
        for options in ({"sinks": sinks}, {"causal": True})
    ]
    return ragged.merge_attention(*zip(*parts, strict=True))[0]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (attend_to_a_prefix, [(7, 4, 32), (1, 5, 2, 32), (4,)]),
        (lambda x, kv: ragged.attention(x.values[None], kv, kv), [(7, 4, 32), (1, 5, 2, 32)]),
        (lambda x, w: own_kernels.program().causal_conv(x, w), [(7, 2), (3, 2)]),
        (
            lambda x, w: ragged.nn.linear_cross_entropy(x, w, x.argmax(axis=2), check=False),
            [(7, 6), (11, 6)],
        ),
    ],
    ids=["prefix", "dense", "custom_op", "linear_cross_entropy"],
)
def test_a_graph_holds_a_gradient(function, shapes):
    rng = np.random.default_rng(0)
    values, *others = (cupy.asarray(rng.standard_normal(shape, "f4")) for shape in shapes)
    x = ragged.from_lengths(values, [3, 0, 4])

    def step():
        return ragged.grad(lambda others: (function(x, *others) ** 2).sum())(others)

    step()
    graph = Captured(step)
    values *= 2
    for got, wanted in zip(graph.replay(), step(), strict=True):
        np.testing.assert_allclose(got.get(), wanted.get(), rtol=1e-4, atol=1e-5)
