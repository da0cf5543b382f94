"""The paths of CUDA's scored and split attention that the public tests' problems miss."""

import cupy
import numpy as np
import pytest

import ragged
from ragged.kernels.cuda import api as cuda
from ragged.kernels.interface import AttentionParams, PerPair, Scoring
from tests.nn.test_attention_options import EVERYTHING, Case, assert_near, item_of
from tests.support import (
    BFLOAT16,
    BOTH_PATHS,
    FLOAT16,
    FLOAT32,
    FLOATS,
    assert_close,
    assert_same_bits,
    host,
    put,
    random_values,
)

pytestmark = pytest.mark.cuda


def case_of(queries, keys, dtype, **options):
    return Case(np.random.default_rng(0), queries, keys, dtype, "cuda", **options)


def check_forward(case):
    results = case.attend(*case.inputs)
    for item in range(case.full[0]):
        expected = case.reference(item)
        for got, wanted in zip(results, (expected.out, expected.lse), strict=True):
            assert_near(item_of(got, item), wanted, 1)


@BOTH_PATHS
def test_dropout_where_blocks_start_at_odd_keys_and_queries(dtype):
    options = EVERYTHING | {"window": (7, 3), "bias": "bhk"}
    case_of([150, 70, 1], [140, 73, 2], dtype, **options).check(weights=True)


def test_the_widest_heads_take_the_gradient_of_a_bias_of_keys_in_one_of_two_passes():
    case_of([20, 3, 0], [18, 5, 2], BFLOAT16, size=256, **EVERYTHING | {"bias": "bhk"}).check()


def test_halves_on_sm_75(monkeypatch):
    monkeypatch.setattr("ragged.kernels.cuda.attention.params.architecture", lambda device: 75)
    case_of([20, 3, 0], [18, 5, 2], FLOAT16, **EVERYTHING | {"bias": "bhk"}).check(weights=True)


@BOTH_PATHS
@pytest.mark.parametrize("length", [20, 150])
def test_all_of_a_query_that_a_mask_blinds_is_ignored(dtype, length):
    case = case_of([length, 3], [length, 2], dtype, bias="bhk")
    q, k, v, bias = case.inputs
    sees = q.positions() % 5 != 1
    d_out, d_lse = case.random(q.shape, dtype), case.random(q.shape[:3], FLOAT32)

    def gradients(fill):
        def spoil(a):
            return ragged.where(sees[(..., *[None] * (a.ndim - 2))], a, fill).astype(a.dtype)

        def run(*inputs):
            return case.attend(*inputs, mask=sees[:, None, :, None], softcap=2.0)

        return ragged.vjp(run, spoil(q), k, v, bias)[1]((spoil(d_out), spoil(d_lse)))

    for got, wanted in zip(gradients(np.nan), gradients(0.0), strict=True):
        assert np.isfinite(host(wanted.values)).all()
        np.testing.assert_array_equal(host(got.values), host(wanted.values))


@BOTH_PATHS
def test_a_key_that_a_mask_hides_gets_zero_beside_a_nan(dtype):
    case = case_of([20], [20], dtype)
    q, k, v = case.inputs
    q.values[3] = np.nan
    _, d_k, d_v = ragged.backward.attention(q, q, k, v, mask=(k.positions() != 7)[:, None, None])
    for gradient in (host(d_k.values), host(d_v.values)):
        assert not gradient[7].any() and np.isnan(gradient[8]).all()


@BOTH_PATHS
def test_the_lowest_finite_bias_hides_nothing_from_a_query_that_has_no_other(dtype):
    q, k, v = case_of([5], [9], dtype).inputs
    lowest = np.finfo(FLOAT32).min
    bias = put(np.full((1, 1, 1, 1), lowest), "cuda")
    out, lse = ragged.attention(q, k, v, bias=bias, return_lse=True)
    means = host(v.values).astype(float).mean(0).repeat(2, 0)
    assert_close(out.values, np.broadcast_to(means, out.values.shape))
    assert (host(lse.values) == lowest).all()


def test_tables_may_have_negative_strides_and_rows_past_32_bits():
    rng, far = np.random.default_rng(0), 2**33
    q, bias = (put(random_values(rng, shape, FLOAT32), "cuda") for shape in [(5, 2, 32), (25, 2)])
    offsets = cupy.asarray([0, 5])

    def run(values, start):
        out, lse = cupy.empty_like(q), cupy.empty((5, 2), FLOAT32)
        scoring = Scoring(bias=PerPair(values, cupy.asarray([start]), True, True))
        params = AttentionParams(q, q, q, offsets, offsets, offsets[1:], 0.1, scoring=scoring)
        cuda.attention(params, out, lse)
        return host(out)

    expected = run(bias, 0)
    assert not np.array_equal(run(bias * 0, 0), expected)
    assert_same_bits(run(bias[::-1, ::-1].copy()[::-1, ::-1], 0), expected)
    # Only the rows that the item names exist.
    shifted = cupy.ndarray(bias.shape, FLOAT32, bias.data - far * bias.strides[0])
    assert_same_bits(run(shifted, far), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_split_keys_with_odd_heads_empty_splits_and_empty_items(dtype):
    check_forward(case_of([2, 19, 0, 1, 1], [2100, 700, 300, 0, 1], dtype, size=37))


@BOTH_PATHS
@pytest.mark.parametrize(
    "options",
    [
        {"window": (701, 0), "dropout": 0.5, "seed": 3},
        {"mask": "bhq"},
        {"alibi_slopes": [1.0, 0.1, 0.0, -0.001]},
    ],
    ids=["window", "blind queries", "slopes"],
)
def test_split_keys_of_which_few_count(dtype, options):
    check_forward(case_of([3, 4], [1500, 900], dtype, **options))


@BOTH_PATHS
def test_a_nan_in_one_split_reaches_its_own_item_only(dtype):
    case = case_of([1, 1], [1500, 900], dtype)
    clean = host(case.attend(*case.inputs)[0].values)
    case.inputs[1].values[1000] = np.nan
    out, lse = (host(a.values) for a in case.attend(*case.inputs))
    assert np.isnan(out[0]).all() and np.isnan(lse[0]).all()
    assert_same_bits(out[1], clean[1])
