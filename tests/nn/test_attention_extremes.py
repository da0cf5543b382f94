"""Attention under huge biases and scores, and with NaN or infinity in the rows that it hides."""

from functools import partial

import numpy as np
import pytest

import ragged
from tests.nn.test_attention_options import assert_near
from tests.support import (
    BFLOAT16,
    BOTH_PATHS,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    host,
    pack,
    put,
    random_values,
    reference,
)
from tests.support.reference_attention import Scored, neighbors

SIZE, SCALE = 32, 0.25
POISONS = pytest.mark.parametrize("poison", [np.nan, np.inf])


class Item:
    """One item on the host, with two query heads. Its scores are exact in float32."""

    def __init__(self, queries, keys, dtype, size=SIZE):
        rng = np.random.default_rng(queries)
        of_queries, of_keys = (queries, 2, size), (keys, 1, size)
        self.q, self.k = (rng.integers(-1, 2, s).astype(dtype) for s in (of_queries, of_keys))
        self.d_out, self.t_q = (random_values(rng, of_queries, dtype) for _ in range(2))
        self.v, self.t_k, self.t_v = (random_values(rng, of_keys, dtype) for _ in range(3))

    def run(self, attend, device):
        """The result, its tangent, and the gradients of q, k and v."""
        q, k, v, d_out, *tangents = (
            pack(a.copy(), [len(a)], device)[0]
            for a in (self.q, self.k, self.v, self.d_out, self.t_q, self.t_k, self.t_v)
        )
        out, pullback = ragged.vjp(attend, q, k, v)
        t_out = ragged.jvp(attend, (q, k, v), tangents)[1]
        return [host(a.values) for a in (out, t_out, *pullback(d_out))]

    def expected(self, **options):
        exact = Scored(self.q, self.k, self.v, SCALE, **options)
        gradients = exact.gradients(self.d_out, np.zeros(self.q.shape[:2]))[:3]
        return [exact.out, exact.tangents(self.t_q, self.t_k, self.t_v)[0], *gradients]

    def spoil(self, names, rows, poison):
        """Whole rows and single features take different ways through the kernels."""
        for name in names.split():
            getattr(self, name)[rows, :, slice(None) if np.isnan(poison) else 21] = poison


def of_keys(a, device):
    return pack(a, [len(a)], device)[0][:, None, None]


def of_pairs(a, device):
    queries, keys = (ragged.Dim([n]) for n in a.shape)
    return ragged.RaggedArray(put(a.reshape(-1, 1), device), (1, 1, queries, keys))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("bias", [-1e6, -1e9, 1e9, np.finfo(FLOAT32).min, np.finfo(FLOAT64).min])
def test_eight_keys_under_one_huge_bias_each_weigh_an_eighth(device, dtype, bias):
    x, ones = (pack(fill((8, 1, 20), dtype), [8], device)[0] for fill in (np.zeros, np.ones))
    bias = of_keys(np.full(8, bias), device)
    out, lse, weights = ragged.attention(
        x, x, ones, bias=bias, return_lse=True, return_weights=True
    )
    d_v = ragged.backward.attention(ones, x, x, ones, bias=bias, result=out, lse=lse)[2]
    t_out = ragged.jvp(lambda v: ragged.attention(x, x, v, bias=bias), [ones], [ones])[1]
    for found in (out, weights * 8, d_v, t_out):
        assert_near(found.values, np.ones(found.values.shape), 1)


@BOTH_PATHS
@pytest.mark.parametrize(("queries", "keys"), [(150, 150), (3, 2100)], ids=["long", "split"])
@pytest.mark.parametrize("lowest", [-1e6, -1e9, np.finfo(FLOAT32).min])
def test_a_batch_that_is_padded_on_the_left_by_a_bias(device, dtype, queries, keys, lowest):
    """The first queries see only padding. Each score gains its bias in float32, as in torch."""
    item = Item(queries, keys, dtype)
    bias = np.where(np.arange(keys) < keys - queries // 2, lowest, 0).astype(FLOAT32)
    attend = partial(ragged.attention, scale=SCALE, causal=True, bias=of_keys(bias, device))
    scores = np.einsum("qhd,kd->hqk", item.q, item.k[:, 0], dtype=FLOAT32) * SCALE
    final = np.where(reference.visible(queries, keys, True), scores + bias, -np.inf)
    gains = (final.astype(FLOAT64) - final.max(-1, keepdims=True)) - scores
    for got, wanted in zip(item.run(attend, device), item.expected(bias=gains), strict=True):
        assert_near(got, wanted, 2)
    q, k = (pack(a, [len(a)], device)[0] for a in (item.q, item.k))
    weights = attend(q, k, k, return_weights=True)[1]
    assert_near(host(weights)[0], Scored(item.q, item.k, item.k, SCALE, bias=gains).weights, 1)


GEOMETRIES = {
    "causal": partial(ragged.attention, causal=True),
    "window": partial(ragged.attention, window=(5, 3)),
    "neighborhood": partial(ragged.neighborhood_attention, kernel_size=7, dilation=2),
}


@BOTH_PATHS
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("shift", [-(2**10), 2**10, 2**15])
def test_derivatives_have_the_weights_of_the_forward_under_huge_scores(
    device, dtype, geometry, shift
):
    """Every other query has scores near `shift * abs(shift) / 4`."""
    item, attend = Item(70, 70, dtype), partial(GEOMETRIES[geometry], scale=SCALE)
    item.q[..., 0], item.k[..., 0] = 0, abs(shift)
    item.q[::2, :, 0] = shift
    # Values that are one-hot make the result show the weights, some columns at a time.
    q, k = (pack(a, [70], device)[0] for a in (item.q, item.k))
    columns = np.eye(70, 3 * SIZE, dtype=dtype).reshape(70, 3, 1, SIZE).swapaxes(0, 1)
    weights = [host(attend(q, k, pack(v.copy(), [70], device)[0]).values) for v in columns]
    weights = np.concatenate(weights, -1)[..., :70].swapaxes(0, 1).astype(FLOAT64)
    scores = np.einsum("qhd,kd->hqk", item.q, item.k[:, 0], dtype=FLOAT64) * SCALE
    item.t_q[..., 0] = item.t_k[..., 0] = 0  # Or the huge feature magnifies every rounding.
    with np.errstate(divide="ignore"):
        expected = item.expected(bias=np.log(weights) - scores)
    for got, wanted in zip(item.run(attend, device), expected, strict=True):
        assert_near(got[..., 1:], wanted[..., 1:], 4)


@BOTH_PATHS
@POISONS
@pytest.mark.parametrize(("queries", "keys"), [(70, 150), (3, 2100)], ids=["long", "split"])
@pytest.mark.parametrize("how", ["mask", "bias"])
def test_keys_that_no_query_sees_may_hold_anything(device, dtype, poison, queries, keys, how):
    item, seen = Item(queries, keys, dtype), np.arange(keys) % 37 != 5
    expected = item.expected(mask=seen)
    item.spoil("k v t_k t_v", ~seen, poison)
    hiding = {how: of_keys(seen if how == "mask" else np.where(seen, 0, -np.inf), device)}
    found = item.run(partial(ragged.attention, scale=SCALE, **hiding), device)
    for got, wanted in zip(found, expected, strict=True):
        assert_near(got, wanted, 2)


@BOTH_PATHS
def test_a_hidden_nan_spoils_no_option_and_no_derivative_of_the_weights(device, dtype):
    item, seen = Item(20, 30, dtype), np.arange(30) % 7 != 5
    options = {"softcap": 3.0, "dropout": 0.2, "seed": 7, "alibi_slopes": [0.1, 0.02]}

    def attend(q, k, v):
        out, lse, weights = ragged.attention(
            q, k, v, mask=of_keys(seen, device), return_lse=True, return_weights=True, **options
        )
        extra = lse + (weights * weights).sum(axis=3).swapaxes(1, 2)
        return out + extra[..., None].astype(dtype)

    expected = item.run(attend, device)
    item.spoil("k v t_k t_v", ~seen, np.nan)
    for got, wanted in zip(item.run(attend, device), expected, strict=True):
        assert np.isfinite(wanted).all()
        assert_near(got, wanted.astype(FLOAT64), 2)


@BOTH_PATHS
@POISONS
@pytest.mark.parametrize("geometry", [*GEOMETRIES, "mask"])
@pytest.mark.parametrize("names", ["k", "v", "t_k t_v", "q t_q", "d_out"])
def test_a_row_reaches_only_those_that_it_is_paired_with(device, dtype, poison, geometry, names):
    item, row = Item(70, 70, dtype), 37
    sees = {
        "causal": reference.visible(70, 70, True),
        "window": reference.visible(70, 70, False, (5, 3)),
        "neighborhood": neighbors([70], 7, dilation=2),
        "mask": (np.random.default_rng(0).random((70, 70)) < 0.1) | np.eye(70, dtype=bool),
    }[geometry]
    attend = GEOMETRIES.get(geometry) or partial(ragged.attention, mask=of_pairs(sees, device))
    expected = item.expected(mask=sees)
    item.spoil(names, row, poison)
    found = item.run(partial(attend, scale=SCALE), device)
    queries = np.arange(70) == row if names in ("q t_q", "d_out") else sees[:, row]
    keys = sees[queries].any(axis=0)
    for got, wanted, reached in zip(found, expected, [queries] * 3 + [keys] * 2, strict=True):
        assert_near(got[~reached], wanted[~reached], 2)
    if np.isnan(poison):  # And it does reach those.
        assert np.isnan(found[2 if names == "d_out" else 1][queries]).all()


@pytest.mark.parametrize(
    ("how", "dtype", "size"),
    [(how, dtype, SIZE) for how in ("mask", "split", "causal") for dtype in (FLOAT16, FLOAT32)]
    + [("neighborhood", FLOAT16, SIZE), ("mask", BFLOAT16, 21)],
    ids=str,
)
def test_a_hidden_nan_changes_no_weight_of_huge_inexact_scores(device, how, dtype, size):
    """Scores are near 1e8, so two ways to round one differ by a large factor in its weight."""
    queries, keys = (3, 2100) if how == "split" else (70, 70)
    item, rng = Item(queries, keys, dtype, size), np.random.default_rng(0)
    item.q, item.k = (rng.normal(0, 1e4, a.shape).astype(dtype) for a in (item.q, item.k))
    item.t_q[:] = item.t_k[:] = 0  # Or the huge features magnify every rounding.
    seen = np.arange(keys) % 37 != 5
    masked = partial(ragged.attention, causal=True, mask=of_keys(seen, device))
    attend = partial(GEOMETRIES.get(how, masked), scale=SCALE)
    sees = reference.visible(queries, keys, True) & (seen | (how == "causal"))
    if how == "neighborhood":
        sees = neighbors([70], 7, dilation=2)
    out, t_out, _, _, d_v = item.expected(mask=sees)
    if how not in GEOMETRIES:
        item.spoil("v t_v", ~seen, np.nan)
    if how != "split":
        item.d_out[0, 0, 0] = d_v[sees[0], 0, 0] = np.nan
    found = item.run(attend, device)
    for got, wanted in zip([*found[:2], found[4]], [out, t_out, d_v], strict=True):
        assert_near(got[np.isfinite(wanted)], wanted[np.isfinite(wanted)], 2)


@pytest.mark.parametrize(
    ("size", "dtype", "length"),
    [(64, FLOAT16, 400), (256, BFLOAT16, 50), (7, FLOAT64, 50)],
    ids=str,
)
def test_a_hidden_nan_in_tall_wide_and_unaligned_tiles(device, size, dtype, length):
    """Under this window the first keys lie in no query's sight, and the last in that of few."""
    item, options = Item(length, length + 5, dtype, size), {"window": (2, 0), "causal": True}
    expected = item.expected(**options)
    item.spoil("k v t_k t_v", [2, -1], np.nan)
    found = item.run(partial(ragged.attention, scale=SCALE, **options), device)
    for got, wanted, reached in zip(found, expected, [1, 1, 1, 3, 3], strict=True):
        assert_near(got[:-reached], wanted[:-reached], 2)
        assert np.isnan(got[-reached:]).all()


@pytest.mark.parametrize("name", ["mask", "bias"])
@pytest.mark.parametrize("kind", ["list", "dense", "ragged"])
def test_a_mask_or_a_bias_may_come_from_the_host(device, name, kind):
    item, seen = Item(5, 9, FLOAT32), np.arange(9) % 4 != 1
    table = seen if name == "mask" else np.where(seen, np.arange(9) / 4, -np.inf)
    given = {"list": table.tolist(), "dense": table, "ragged": of_keys(table, "cpu")}[kind]

    def attend(q, k, v):
        if kind != "ragged":
            k, v = k.to_padded(), v.to_padded()
        return ragged.attention(q, k, v, scale=SCALE, **{name: given})

    for got, wanted in zip(item.run(attend, device), item.expected(**{name: table}), strict=True):
        assert_near(got, wanted, 2)


def test_the_gradient_of_a_bias_from_the_host_goes_to_the_host(device):
    item, bias = Item(5, 9, FLOAT32), np.arange(9, dtype=FLOAT32) / 4
    q, k, v, d_out = (put(a[None], device) for a in (item.q, item.k, item.v, item.d_out))
    exact = Scored(item.q, item.k, item.v, SCALE, bias=bias)
    expected = exact.gradients(item.d_out, np.zeros((5, 2)))[3].sum((0, 1))
    pullback = ragged.vjp(lambda bias: ragged.attention(q, k, v, scale=SCALE, bias=bias), bias)[1]
    by_function = ragged.backward.attention(d_out, q, k, v, scale=SCALE, bias=bias)[3]
    for d_bias in (*pullback(d_out), by_function):
        assert type(d_bias) is np.ndarray
        assert_near(d_bias, expected, 2)
