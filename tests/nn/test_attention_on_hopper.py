"""Attention's sweeps through the public function, with every item on the kernels for sm_90a."""

from functools import partial

import numpy as np
import pytest

import ragged
from ragged.kernels.cuda.attention import dispatch, long_items
from tests.nn.test_attention import MASKS, check, operands
from tests.nn.test_attention_extremes import POISONS, SCALE, Item
from tests.nn.test_attention_options import Case, assert_near
from tests.support import BFLOAT16, FLOAT16, reference

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def every_item_on_wgmma(on_hopper, monkeypatch):
    monkeypatch.setattr(long_items, "NONE_SHORTER", 1)
    monkeypatch.setattr(long_items, "least_for_wgmma", lambda problem: 1)
    forward, calls = dispatch.sm90_forward, []
    monkeypatch.setattr(dispatch, "sm90_forward", lambda *a: calls.append(1) or forward(*a))
    yield
    assert calls


@pytest.mark.parametrize("options", MASKS, ids=str)
def test_every_mask(options):
    rng = np.random.default_rng(MASKS.index(options))
    lengths, cross = [200, 101, 0, 66], [*rng.integers(0, 200, 2), 5, 0]
    for queries, keys in [(lengths, lengths), (lengths, cross), (cross, lengths)]:
        check(*operands(rng, queries, keys, FLOAT16, "cuda", sizes=(64, 64)), **options)


@pytest.mark.parametrize(
    ("size", "dtype", "options"),
    [
        (64, FLOAT16, {}),
        (64, FLOAT16, {"causal": "top_left"}),
        (64, FLOAT16, {"window": (20, 3)}),
        (64, FLOAT16, {"softcap": 1.5, "causal": True}),
        (128, BFLOAT16, {"causal": True}),
    ],
    ids=str,
)
def test_derivatives(size, dtype, options):
    rng = np.random.default_rng(0)
    Case(rng, [70, 0, 133, 9], [90, 4, 133, 0], dtype, "cuda", size=size, **options).check()


@POISONS
@pytest.mark.parametrize("names", ["k", "v", "q", "d_out"])
def test_a_row_reaches_only_those_that_it_is_paired_with(poison, names):
    item, row, sees = Item(70, 70, FLOAT16, 64), 37, reference.visible(70, 70, False, (5, 3))
    expected = item.expected(mask=sees)
    item.spoil(names, row, poison)
    found = item.run(partial(ragged.attention, scale=SCALE, window=(5, 3)), "cuda")
    queries = np.arange(70) == row if names in ("q", "d_out") else sees[:, row]
    keys = sees[queries].any(axis=0)
    for got, wanted, reached in zip(found, expected, [queries] * 3 + [keys] * 2, strict=True):
        assert_near(got[~reached], wanted[~reached], 2)


@pytest.mark.parametrize("score", [-(2.0**14), -512, 512, 2.0**14])
def test_scores_on_both_sides_of_the_largest_that_wgmma_keeps(score):
    item = Item(70, 70, FLOAT16, 64)
    item.q[..., 0] = item.t_q[..., 0] = item.t_k[..., 0] = 0
    item.q[::2, :, 0], item.k[..., 0] = score / 64 / SCALE, 64
    found = item.run(partial(ragged.attention, scale=SCALE, causal=True), "cuda")
    for got, wanted in zip(found, item.expected(causal=True), strict=True):
        assert_near(got[..., 1:], wanted[..., 1:], 4)
