"""Attention's backward kernel for sm_90a, called directly, so that no other kernel can mend it."""

import itertools

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.attention.sm90 import backward, traits
from tests import gpusim
from tests.kernels.contract.test_attention_sm90_forward import BANDS, EVERY_HEAD, UNTOUCHED, Batch
from tests.support import BFLOAT16, FLOAT16, FLOAT32, assert_close, assert_same_bits, random_values
from tests.support.reference_attention import Scored

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("on_hopper")]


class Gradients:
    """The forward results come from the reference. A test may change the batch afterwards."""

    def __init__(self, batch, *, has_d_lse=True, **options):
        rng = np.random.default_rng(1)
        self.batch, self.options = batch, options
        self.d_out = random_values(rng, batch.q.shape, batch.q.dtype)
        d_lse = random_values(rng, batch.q.shape[:2], FLOAT32) * has_d_lse
        self.d_lse = d_lse if has_d_lse else None
        self.out, self.lse = np.zeros_like(self.d_out), np.zeros_like(d_lse)
        cuts = (itertools.pairwise(offsets) for offsets in (batch.q_offsets, batch.k_offsets))
        self.items = [(slice(*rows), slice(*keys)) for rows, keys in zip(*cuts, strict=True)]
        self.expected = {}
        for item, (rows, keys) in enumerate(self.items):
            if rows.start == rows.stop or keys.start == keys.stop:
                continue
            exact = Scored(
                batch.q[rows], batch.k[keys], batch.v[keys], batch.scale,
                causal=options.get("top_left") and "top_left", softcap=options.get("softcap"),
                window=[options.get("left"), options.get("right")],
            )  # fmt: skip
            self.out[rows], self.lse[rows] = exact.out, exact.lse
            self.expected[item] = exact.gradients(self.d_out[rows], d_lse[rows])[:3]

    def run(self, least=1, d_out=None, **views):
        params = self.batch.params(**self.options)._replace(**views)
        out, lse = cupy.asarray(self.out), cupy.asarray(self.lse)
        d_out = cupy.asarray(self.d_out) if d_out is None else d_out
        d_lse = None if self.d_lse is None else cupy.asarray(self.d_lse)
        results = [cupy.asarray(np.full(a.shape, UNTOUCHED, a.dtype)) for a in params[:3]]
        problem = Problem(params, out, d_out=d_out)
        problem.struct.least_length = least
        assert traits.supports(problem)
        flags = backward.backward(problem, out, lse, d_lse, *results)
        return [a.get() for a in results], np.flatnonzero(flags.get()).tolist()

    def check(self, least=1, flagged=(), **views):
        """Each result is a sum that may cancel, so errors count against the item's largest."""
        (d_q, d_k, d_v), flags = self.run(least, **views)
        assert flags == list(flagged)
        for item, (rows, keys) in enumerate(self.items):
            results = d_q[rows], d_k[keys], d_v[keys]
            if min(map(len, results)) < least:
                assert all((result == UNTOUCHED).all() for result in results)
            elif item not in flagged:
                for got, wanted in zip(results, self.expected[item], strict=True):
                    assert_close(got, wanted, 2 * abs(wanted).max(initial=1))
        return d_q, d_k, d_v


@EVERY_HEAD
@pytest.mark.parametrize("band", BANDS, ids=str)
def test_every_band(head, dtype, band):
    batch = Batch([200, 0, 130, 1, 9, 20], [200, 3, 40, 77, 0, 140], head, dtype, (1, 1))
    Gradients(batch, **band).check()


@pytest.mark.parametrize("seed", range(6 if gpusim.installed() else 60))
def test_random_problems(seed):
    rng = np.random.default_rng(seed)
    q_lengths = rng.integers(1, 300 if gpusim.installed() else 1500, rng.integers(1, 4))
    k_lengths = rng.permutation(q_lengths) + rng.integers(0, 3, q_lengths.size)
    key_heads, group = rng.integers(1, 3, 2)
    head, dtype = [(64, FLOAT16), (128, BFLOAT16), (256, FLOAT16)][seed % 3]
    batch = Batch(q_lengths, k_lengths, head, dtype, (key_heads * group, key_heads), seed)
    sides = zip(["left", "right"], rng.choice([-1, -1, 0, 1, 64, 127, 128], 2), strict=True)
    band = {side: int(reach) for side, reach in sides if reach >= 0}
    Gradients(batch, has_d_lse=seed % 2 == 0, **band).check()


def test_keys_sum_over_their_group_in_more_tiles_than_the_rings_hold():
    Gradients(Batch([300, 20], [70, 600], heads=(6, 2))).check()


@pytest.mark.parametrize("softcap", [0.5, 50.0])
@pytest.mark.parametrize("head", [64] if gpusim.installed() else [64, 128, 256])
def test_a_soft_cap(head, softcap):
    Gradients(Batch([200, 31], [200, 140], head), right=0, softcap=softcap).check()


def test_queries_that_see_no_key_and_keys_that_no_query_sees_get_zeros():
    d_q, d_k, d_v = Gradients(Batch([300, 10], [20, 300]), left=4, right=0).check()
    assert not d_q[:280].any()
    assert not d_k[20:306].any()
    assert not d_v[20:306].any()


def test_short_items_are_left_alone():
    gradients = Gradients(Batch([3, 100, 99, 150, 130], [3, 100, 99, 2, 120]))
    gradients.check(least=100)
    gradients.check(least=121)


def test_strided_operands():
    batch = Batch([150, 70], [150, 70], heads=(2, 2))
    gradients = Gradients(batch)
    fused = cupy.asarray(np.stack([batch.q, batch.k, batch.v], axis=2))
    heads_first = cupy.asarray(gradients.d_out.swapaxes(0, 1).copy()).swapaxes(0, 1)
    gradients.check(q=fused[:, :, 0], k=fused[:, :, 1], v=fused[:, :, 2], d_out=heads_first)


@EVERY_HEAD
def test_a_neighbour_of_nan_changes_no_bit(head, dtype):
    batch = Batch([70, 5, 90], [70, 5, 90], head, dtype, (1, 1))
    gradients = Gradients(batch)
    clean, _ = gradients.run()
    for a in (batch.q, batch.k, batch.v, gradients.d_out, gradients.out, gradients.lse):
        a[70:75] = np.nan
    spoilt, flags = gradients.run()
    assert flags == [1]
    for a, b in zip(clean, spoilt, strict=True):
        assert_same_bits(np.delete(a, np.s_[70:75], 0), np.delete(b, np.s_[70:75], 0))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["q", "k", "v", "d_out", "d_lse"])
def test_an_item_with_a_number_that_is_not_finite_is_flagged(name, value):
    batch = Batch([40, 140, 40], [40, 140, 40], heads=(1, 1))
    gradients = Gradients(batch, right=0)
    getattr(gradients if name.startswith("d_") else batch, name)[115].flat[-1] = value
    gradients.check(flagged=[1])


@pytest.mark.parametrize("sign", [-1, 1])
def test_an_item_with_a_coarse_lse_is_flagged(sign):
    batch = Batch([40, 64, 40], [40, 64, 40], heads=(1, 1))
    batch.q[50, 0, 0], batch.k[40:104, 0, 0] = sign * 400, 20
    Gradients(batch).check(flagged=[1])
