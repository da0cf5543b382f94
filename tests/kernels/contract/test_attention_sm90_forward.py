"""Attention's forward kernel for sm_90a, called directly, so that no other kernel can mend it."""

from unittest import mock

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.attention.sm90 import forward, traits
from ragged.kernels.cuda.common import hopper, tensor_maps
from ragged.kernels.interface import AttentionParams, PerPair, Scoring
from tests import gpusim
from tests.kernels.contract.test_attention_pages import Cache
from tests.support import BFLOAT16, FLOAT16, FLOAT32, assert_close, offsets_of, random_values
from tests.support.reference_attention import Scored

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("on_hopper")]

UNTOUCHED = 7
EVERY_HEAD = pytest.mark.parametrize(
    ("head", "dtype"), [(64, FLOAT16), (128, BFLOAT16), (256, FLOAT16)], ids=str
)
BANDS = [
    {},
    {"right": 0},
    {"right": 0, "top_left": True},
    {"left": 0, "right": 0},
    {"left": 150, "right": 19},
    {"left": 33},
]


class Batch:
    def __init__(self, q_lengths, k_lengths, head=64, dtype=FLOAT16, heads=(2, 1), seed=0):
        rng = np.random.default_rng(seed)
        self.q_offsets, self.k_offsets = offsets_of(q_lengths), offsets_of(k_lengths)
        self.q = random_values(rng, (sum(q_lengths), heads[0], head), dtype)
        self.k, self.v = random_values(rng, (2, sum(k_lengths), heads[1], head), dtype)
        self.scale = head**-0.5

    def params(self, softcap=None, **options):
        cuts = self.q_offsets, self.k_offsets, np.diff(self.k_offsets)
        arrays = map(cupy.asarray, (self.q, self.k, self.v, *cuts))
        scoring = Scoring(softcap=softcap) if softcap else None
        return AttentionParams(*arrays, self.scale, scoring=scoring, **options)

    def check(self, results, least=1, left=-1, right=-1, top_left=False, softcap=None, flagged=()):
        out, lse, flags = results
        assert np.flatnonzero(flags).tolist() == list(flagged)
        for item in set(range(len(flags))) - set(flagged):
            rows, keys = (
                slice(*cuts[item : item + 2]) for cuts in (self.q_offsets, self.k_offsets)
            )
            q, k, v = self.q[rows], self.k[keys], self.v[keys]
            if min(len(q), len(k)) < least:
                assert (out[rows] == UNTOUCHED).all()
                assert (lse[rows] == UNTOUCHED).all()
                continue
            expected = Scored(
                q, k, v, self.scale, causal=top_left and "top_left", softcap=softcap,
                window=[None if side < 0 else side for side in (left, right)],
            )  # fmt: skip
            assert_close(out[rows], expected.out)
            assert_close(lse[rows], expected.lse)


def attend(params, least=1):
    out = cupy.asarray(np.full(params.q.shape, UNTOUCHED, params.q.dtype))
    lse = cupy.asarray(np.full(params.q.shape[:2], UNTOUCHED, FLOAT32))
    problem = Problem(params, out)
    problem.struct.least_length = least
    assert traits.supports(problem)
    flags = forward.forward(problem, out, lse)
    return out.get(), lse.get(), flags.get()


@EVERY_HEAD
@pytest.mark.parametrize("band", BANDS, ids=str)
def test_every_band(head, dtype, band):
    batch = Batch([257, 0, 130, 1, 9, 20], [257, 3, 40, 77, 0, 290], head, dtype, (1, 1))
    batch.check(attend(batch.params(**band)), **band)


@pytest.mark.parametrize("seed", range(6 if gpusim.installed() else 60))
def test_random_problems(seed):
    rng = np.random.default_rng(seed)
    q_lengths = rng.integers(1, 300 if gpusim.installed() else 1500, rng.integers(1, 4))
    k_lengths = rng.permutation(q_lengths) + rng.integers(0, 3, q_lengths.size)
    key_heads, group = rng.integers(1, 3, 2)
    head, dtype = [(64, FLOAT16), (128, BFLOAT16), (256, FLOAT16)][seed % 3]
    batch = Batch(q_lengths, k_lengths, head, dtype, (key_heads * group, key_heads), seed)
    left, right = rng.choice([-1, -1, 0, 1, 64, 127, 128], 2).tolist()
    batch.check(attend(batch.params(left=left, right=right)), left=left, right=right)


@pytest.mark.parametrize("softcap", [0.5, 50.0])
def test_a_soft_cap(softcap):
    batch = Batch([200, 31], [200, 140])
    batch.check(attend(batch.params(softcap, right=0)), right=0, softcap=softcap)


def test_scores_that_rise_from_tile_to_tile():
    """Keys are walked from the last, and outputs are rescaled only after a large rise."""
    batch = Batch([20], [700], heads=(1, 1))
    batch.q[:, :, 0], batch.k[:, 0, 0] = 8, np.repeat([14, 13, 7, 6, 2, 1, 0], 100)
    batch.check(attend(batch.params()))


def test_a_key_that_makes_one_row_rescale_changes_no_bit_of_rows_that_do_not_see_it():
    batch = Batch([16], [300], heads=(1, 1))
    before = attend(batch.params(left=200))
    batch.k[84] = 3 * batch.q[0]  # Only the first query sees it.
    after = attend(batch.params(left=200))
    batch.check(after, left=200)
    for a, b in zip(before[:2], after[:2], strict=True):
        assert a[1:].tobytes() == b[1:].tobytes()


def test_a_weight_that_overflows_in_a_tile_of_huge_negative_scores_is_flagged():
    """The rounding error of such a score may be a weight that fits a float, but not a half."""
    lengths = [16] * 12
    batch = Batch(lengths, [256] * len(lengths), heads=(1, 1))
    q, k = batch.q.reshape(-1, 16, 64), batch.k.reshape(-1, 256, 64)
    q[..., 0] = k[..., 0] = 0
    q[:, 8, 0], k[:, 128:, 0] = 60_000 - 32 * np.arange(len(lengths)), -60_000
    results = attend(batch.params())
    flagged = np.flatnonzero(results[2]).tolist()
    assert flagged
    batch.check(results, flagged=flagged)


def test_every_map_starts_at_its_array():
    """A device may fault on one that starts in unmapped memory, which the simulator allows."""
    params = Batch([9], [9]).params()
    tensor_maps.ragged_map.cache_clear()
    with mock.patch.object(tensor_maps, "tensor_map", wraps=tensor_maps.tensor_map) as encode:
        attend(params)
    assert [call.args[1] for call in encode.call_args_list] == [a.data.ptr for a in params[:3]]


def test_short_items_are_left_alone():
    lengths = np.random.default_rng(0).integers(0, 4, 2500)
    lengths[[3, 1100, 2499]] = 100, 99, 200
    batch = Batch(lengths, lengths, heads=(1, 1))
    batch.check(attend(batch.params(), least=100), least=100)
    batch.check(attend(batch.params(), least=201), least=201)


def test_slices_of_a_fused_projection():
    batch = Batch([150, 70], [150, 70], heads=(2, 2))
    fused = cupy.asarray(np.stack([batch.q, batch.k, batch.v], axis=2))
    batch.check(
        attend(batch.params()._replace(q=fused[:, :, 0], k=fused[:, :, 1], v=fused[:, :, 2]))
    )


@EVERY_HEAD
def test_a_neighbour_of_nan_changes_no_bit(head, dtype):
    batch = Batch([70, 5, 90], [70, 5, 90], head, dtype, (1, 1))
    clean = attend(batch.params())
    batch.q[70:75] = batch.k[70:75] = batch.v[70:75] = np.nan
    spoilt = attend(batch.params())
    assert spoilt[2].tolist() == [0, 1, 0]
    for a, b in zip(clean[:2], spoilt[:2], strict=True):
        assert np.delete(a, np.s_[70:75], 0).tobytes() == np.delete(b, np.s_[70:75], 0).tobytes()


@pytest.mark.parametrize(
    ("array", "value"), [("v", np.nan), ("v", np.inf), ("k", np.nan), ("k", 6e4)], ids=str
)
def test_an_item_that_needs_repair_is_flagged(array, value):
    batch = Batch([40, 140, 40], [40, 140, 40], heads=(1, 1))
    getattr(batch, array)[170, 0, 61] = value
    batch.check(attend(batch.params(right=0)), right=0, flagged=[1])


@pytest.mark.parametrize("page_size", [1, 24, 300])
def test_pages(page_size):
    q_lengths, k_lengths = [130, 1, 0, 17], [330, 48, 7, 1]
    cache = Cache(q_lengths, k_lengths, page_size, FLOAT16, sizes=(64, 64))
    batch = Batch(q_lengths, k_lengths)
    batch.q, (batch.k, batch.v) = cache.q, np.split(cache.pool[cache.rows], 2, axis=2)
    pool = cupy.asarray(cache.pool)
    params = batch.params(right=0, page_table=cupy.asarray(cache.table), page_size=page_size)
    batch.check(
        attend(params._replace(k=pool[..., :64], v=pool[..., 64:], k_offsets=None)), right=0
    )


def test_both_loaders_give_the_same_bits(monkeypatch):
    batch, tiles_for = Batch([150, 70], [200, 70], 128, BFLOAT16), forward.tiles_for
    by_tma = attend(batch.params(right=0))
    monkeypatch.setattr(forward, "tiles_for", lambda t: tiles_for(t)._replace(gather=True))
    for a, b in zip(by_tma, attend(batch.params(right=0)), strict=True):
        assert a.tobytes() == b.tobytes()


def test_what_it_does_not_take():
    params = Batch([9], [9], heads=(2, 2)).params()
    bias = PerPair(cupy.zeros((9, 2), FLOAT32), params.k_offsets, by_query=False, by_key=True)
    for change in [
        {"scale": -0.1},
        {"scale": 0.0},
        {"k": params.k[::-1]},
        {"v": params.v[:, :, :32]},
        {"v": cupy.broadcast_to(params.v[:, :1], params.v.shape)},
        {"scoring": Scoring(softcap=1e6)},
        {"scoring": Scoring(softcap=5.0, bias=bias)},
        {"scoring": Scoring(softcap=5.0, threshold=9, kept_scale=1.1)},
    ]:
        assert not traits.supports(Problem(params._replace(**change), params.q)), change
    assert traits.supports(Problem(params, params.q))


@pytest.mark.parametrize(("text", "expected"), [("0", False), ("1", True), (" 1", True)])
def test_the_switch(monkeypatch, text, expected):
    monkeypatch.undo()
    monkeypatch.setenv("RAGGED_HOPPER", text)
    assert hopper.is_switched_on.__wrapped__() is expected
    monkeypatch.setenv("RAGGED_HOPPER", "yes")
    with pytest.raises(ValueError, match="RAGGED_HOPPER must be 0 or 1, not 'yes'"):
        hopper.is_switched_on.__wrapped__()
