"""Masks, biases, caps, slopes, dropout and weights, with their derivatives; and long keys."""

import numpy as np
import pytest

import ragged
from ragged import Dim, RaggedArray
from tests.support import (
    BOTH_PATHS,
    FLOAT32,
    FLOAT64,
    FLOATS,
    assert_close,
    assert_same_items,
    host,
    put,
    random_values,
    refused,
)
from tests.support.reference_attention import Scored, kept

HEADS = 4


def filled(shape, device, draw):
    """An array of any shape, from a function of the shape of its values."""
    dims = [size.lengths for size in shape if isinstance(size, Dim)]
    if not dims:
        return put(draw(shape), device)
    regular = [size for size in shape[1:] if not isinstance(size, Dim)]
    return RaggedArray(put(draw((np.prod(dims, axis=0).sum(), *regular)), device), shape)


def item_of(a, item):
    items = host(a)
    return items[item % len(items)]


def assert_near(actual, expected, scale):
    assert_close(actual, expected, scale * abs(expected[np.isfinite(expected)]).max(initial=1))


class Case:
    """`mask` and `bias` name the axes that they have: batch, heads, queries, keys."""

    def __init__(self, rng, queries, keys, dtype, device, mask=None, bias=None, size=32, **options):
        self.rng, self.device, self.options = rng, device, options
        queries, keys = (n if isinstance(n, int) else Dim(n) for n in (queries, keys))
        items = next((n.lengths.size for n in (queries, keys) if isinstance(n, Dim)), 3)
        self.full = items, HEADS, queries, keys
        shapes = [(items, queries, HEADS, size), *[(items, keys, 2, size)] * 2]
        self.inputs = [self.random(shape, dtype) for shape in shapes]
        if bias is not None:
            self.inputs.append(self.random(self.shape_of(bias), np.promote_types(dtype, FLOAT32)))
        if mask is not None:
            options["mask"] = filled(self.shape_of(mask), device, lambda s: rng.random(s) < 0.6)

    def shape_of(self, axes):
        return tuple(size if a in axes else 1 for a, size in zip("bhqk", self.full, strict=True))

    def random(self, shape, dtype):
        return filled(shape, self.device, lambda s: random_values(self.rng, s, dtype))

    def attend(self, q, k, v, bias=None, **options):
        return ragged.attention(q, k, v, bias=bias, return_lse=True, **self.options, **options)

    def reference(self, item):
        (q, k, v, *bias), options = (item_of(a, item) for a in self.inputs), dict(self.options)
        if "mask" in options:
            options["mask"] = item_of(options["mask"], item)
        slopes = np.broadcast_to(options.pop("alibi_slopes", 0), self.full[:2])[item]
        factors = kept(
            item, HEADS, len(q), len(k), options.pop("dropout", 0), options.pop("seed", 0)
        )
        bias = bias[0].astype(FLOAT64) if bias else 0
        return Scored(
            q, k, v, q.shape[2] ** -0.5, bias=bias, slopes=slopes, factors=factors, **options
        )

    def check(self, weights=False):
        """Derivatives are sums that may cancel, so they get the tolerance of attention's own."""

        def attend(*inputs):
            return self.attend(*inputs, return_weights=weights)

        results, pullback = ragged.vjp(attend, *self.inputs)
        grads, moves = (
            [self.random(a.shape, a.dtype) for a in each] for each in (results, self.inputs)
        )
        gradients, tangents = pullback(tuple(grads)), ragged.jvp(attend, self.inputs, moves)[1]
        d_biases = []
        for item in range(self.full[0]):
            expected = self.reference(item)
            for got, wanted in zip(
                results, (expected.out, expected.lse, expected.weights), strict=False
            ):
                assert_near(item_of(got, item), wanted, 1)
            moved = expected.tangents(*(item_of(a, item) for a in moves))
            *d_qkv, d_bias = expected.gradients(*(item_of(a, item) for a in grads))
            for got, wanted in [
                *zip(tangents, moved, strict=False),
                *zip(gradients, d_qkv, strict=False),
            ]:
                assert_near(item_of(got, item).astype(results[0].dtype), wanted, 2)
            d_biases.append(d_bias)
        if len(self.inputs) == 4:
            d_biases = d_biases if len(gradients[3]) > 1 else [sum(d_biases)]
            for got, wanted in zip(host(gradients[3]), d_biases, strict=True):
                shared = tuple(axis for axis in range(3) if self.inputs[3].shape[axis + 1] == 1)
                assert_near(got.astype(results[0].dtype), wanted.sum(shared, keepdims=True), 2)


OPTIONS = {
    "mask": {"mask": "bhqk"},
    "mask of keys": {"mask": "bk"},
    "mask of queries": {"mask": "bhq"},
    "bias": {"bias": "bhqk"},
    "bias for all heads": {"bias": "bqk", "causal": True},
    "bias of keys": {"bias": "bhk", "window": (20, 3)},
    "bias of queries": {"bias": "bq"},
    "bias of heads": {"bias": "bh"},
    "softcap": {"softcap": 1.5},
    "alibi": {"alibi_slopes": [0.5, 0.25, 0.0, 0.01]},
    "alibi from the top left": {"alibi_slopes": [0.5, 0.25, 0.0, 0.01], "causal": "top_left"},
    "dropout": {"dropout": 0.3, "seed": 2**40 + 5},
    "all dropped": {"dropout": 1, "seed": 0},
}
EVERYTHING = {
    "mask": "bqk", "bias": "bhqk", "softcap": 3.0, "dropout": 0.2, "seed": 7, "window": (60, 9),
    "alibi_slopes": np.arange(12).reshape(3, 4) / 64,
}  # fmt: skip


@BOTH_PATHS
@pytest.mark.parametrize("name", OPTIONS)
def test_each_option(device, dtype, name):
    rng = np.random.default_rng([list(OPTIONS).index(name), dtype.num])
    queries, keys = [*rng.integers(40, 150, 2), 0, 5, 3], [*rng.integers(1, 150, 2), 4, 0, 1]
    Case(rng, queries, keys, dtype, device, **OPTIONS[name]).check()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_all_options_with_weights(device, dtype):
    rng = np.random.default_rng(dtype.num)
    Case(rng, [37, 2, 9], [70, 1, 5], dtype, device, size=20, **EVERYTHING).check(weights=True)


@BOTH_PATHS
def test_weights_alone(device, dtype):
    Case(np.random.default_rng(0), [33, 0, 9], [18, 4, 0], dtype, device, causal=True).check(True)


@pytest.mark.parametrize(
    ("queries", "keys", "axes"),
    [
        (9, 7, "qk"),
        (9, 7, "bhqk"),
        (9, 7, "hk"),
        (9, 7, "q"),
        (3, [9, 0, 4], "bhqk"),
        ([9, 0, 4], 3, "bqk"),
    ],
    ids=str,
)
def test_dense_queries_or_keys(device, queries, keys, axes):
    Case(np.random.default_rng(0), queries, keys, FLOAT32, device, axes, axes).check(weights=True)


@BOTH_PATHS
@pytest.mark.parametrize(
    "options",
    [{}, {"causal": True, "window": (2500, 0)}, EVERYTHING | {"window": None}],
    ids=["plain", "window", "everything"],
)
def test_few_queries_against_long_keys(device, dtype, options):
    Case(np.random.default_rng(0), [1, 3, 2], [6000, 7, 0], dtype, device, **options).check()


@BOTH_PATHS
def test_a_masked_score_is_replaced_and_a_bias_of_minus_infinity_hides(device, dtype):
    case = Case(np.random.default_rng(0), [20, 3], [30, 2], dtype, device)
    q, k, v = case.inputs
    seen = (k.positions() > 1)[:, None, None]
    expected = case.attend(q, k, v, mask=seen)
    assert (host(expected[0])[1] == 0).all() and (host(expected[1])[1] == -np.inf).all()
    spoilt = ragged.where(k.positions()[..., None, None] > 1, k, np.nan).astype(dtype)
    for found in (
        case.attend(q, spoilt, v, ragged.where(seen, 0.0, np.nan), mask=seen),
        case.attend(q, k, v, ragged.where(seen, 0.0, -np.inf)),
    ):
        for got, wanted in zip(found, expected, strict=True):
            assert_close(got.values, host(wanted.values))
    bias = ragged.where(seen, 0.0, -np.inf)
    found = ragged.backward.attention(q, q, k, v, bias=bias)
    assert all(np.isfinite(host(a.values)).all() for a in found)
    assert not host(found[3].values)[[0, 1, 30, 31]].any()


def test_a_seed_may_be_an_array(device):
    q, k, v = Case(np.random.default_rng(0), [20, 3], [30, 2], FLOAT32, device).inputs
    pair = (ragged.attention(q, k, v, dropout=0.5, seed=s) for s in (5, put(np.array(5), device)))
    assert_same_items(next(pair), next(pair))


@pytest.mark.parametrize("weights", [False, True])
@pytest.mark.parametrize("axes", ["bqk", "h"])
def test_the_backward_function_gives_the_gradient_of_the_bias(device, weights, axes):
    case = Case(np.random.default_rng(0), [5, 3], [4, 6], FLOAT32, device, "bk", axes, softcap=2)
    results, pullback = ragged.vjp(lambda *a: case.attend(*a, return_weights=weights), *case.inputs)
    grads = tuple(case.random(a.shape, a.dtype) for a in results)
    found = ragged.backward.attention(
        grads, *case.inputs[:3], bias=case.inputs[3], return_lse=True, return_weights=weights,
        result=results, **case.options,
    )  # fmt: skip
    for got, wanted in zip(found, pullback(grads), strict=True):
        assert got.shape == wanted.shape and ragged.allclose(got, wanted, atol=1e-6)


def test_bad_options_are_refused(device):
    case = Case(np.random.default_rng(0), [5, 3], [4, 6], FLOAT32, device, "bk", "bq")
    (q, k, v, bias), mask = case.inputs, case.options["mask"]
    turned = mask.mT
    for options, error, message in [
        ({"mask": bias}, TypeError, "mask must be of bools"),
        ({"bias": mask}, TypeError, "bools that hide keys are a mask"),
        ({"mask": turned}, ValueError, "mask must broadcast to .* item 0 has length"),
        ({"mask": mask[:, 0, 0]}, ValueError, "mask must broadcast to"),
        ({"bias": put(np.zeros((5, 4)), device)}, ValueError, "bias must broadcast to"),
        ({"softcap": 0}, ValueError, "softcap must be finite and above 0"),
        ({"alibi_slopes": [1, 2]}, ValueError, r"must have shape \(4,\) or \(2, 4\)"),
        ({"dropout": 0.1}, ValueError, "dropout needs a seed"),
        ({"dropout": 1.1, "seed": 0}, ValueError, "dropout must be from 0 to 1"),
    ]:
        with refused(error, message):
            ragged.attention(q, k, v, **options)
    with pytest.raises(NotImplementedError, match="no gradient rule for alibi_slopes"):
        slopes = put(np.ones(4), device)
        ragged.grad(lambda slopes: ragged.attention(q, k, v, alibi_slopes=slopes).sum())(slopes)
