"""A batch's long items take one CUDA launch and the rest take another, chosen on the device."""

import cupy
import numpy as np
import pytest

import ragged
from benchmarks.counts.counting import launches_of
from ragged.kernels.cuda import api as cuda
from ragged.kernels.cuda.attention import long_items
from ragged.kernels.cuda.common import hopper
from ragged.kernels.interface import AttentionParams, BoundedAttentionParams
from tests import gpusim
from tests.kernels.contract.test_attention_gradient_kernels import Problem
from tests.kernels.cuda.test_graphs import Captured
from tests.nn.test_attention_options import EVERYTHING, Case
from tests.support import (
    FLOAT16,
    FLOAT32,
    assert_close,
    assert_same_bits,
    host,
    lognormal_lengths,
    offsets_of,
)
from tests.support.reference_attention import Scored

pytestmark = pytest.mark.cuda

LEAST = 128
# Items 1, 3 and 4 are long. Others miss that by one row on either side, or have no query or key.
# The empty ones keep the mean short.
QUERIES = [5, 128, 127, 261, 129, 140, 0, 130, 2, *[0] * 20]
KEYS = [7, 128, 130, 129, 200, 127, 129, 0, 140, *[0] * 20]
RESULTS = ["out", "lse", "d_q", "d_k", "d_v"]


@pytest.fixture(params=["large tiles", "wgmma"])
def path(request, monkeypatch):
    if request.param == "wgmma":
        request.getfixturevalue("on_hopper")
    else:
        monkeypatch.setattr(hopper, "is_switched_on", lambda: False)
    return request.param


@pytest.fixture
def low_threshold(monkeypatch):
    """Batches that the simulator can afford would not repay a second launch."""
    for name in ("least_for_wgmma", "least_for_large_tiles"):
        monkeypatch.setattr(long_items, name, lambda *_: LEAST)


class Batch(Problem):
    def __init__(self, queries=QUERIES, keys=KEYS, dtype=FLOAT16, **mask):
        super().__init__(np.random.default_rng(0), queries, keys, dtype, (2, 1), (64, 64), **mask)

    def on_device(self):
        cuts = self.q_offsets, self.k_offsets, np.diff(self.k_offsets)
        operands = [self.arrays[name] for name in ("d_out", "d_lse", *"qkv")]
        poison = [np.full(self.forms[name][0], np.nan, self.forms[name][1]) for name in RESULTS]
        return [cupy.asarray(a) for a in (*poison, *operands, *cuts)]

    def both_passes(self, out, lse, d_q, d_k, d_v, d_out, d_lse, *inputs, longest=None):
        params = BoundedAttentionParams(*inputs, self.scale, right=0 if self.mask else -1)
        if longest is not None:
            params.longest = longest
        cuda.attention(params, out, lse)
        cuda.attention_backward(params, out, lse, d_out, d_lse, d_q, d_k, d_v)
        return out, lse, d_q, d_k, d_v

    def results(self, **bound):
        return list(map(host, self.both_passes(*self.on_device(), **bound)))

    def check_items(self, results, items):
        found = [self.items(name, a) for name, a in zip(RESULTS, results, strict=True)]
        for item in items:
            q, k, v, *grads = (
                self.items(name, self.arrays[name])[item] for name in (*"qkv", "d_out", "d_lse")
            )
            expected = Scored(q, k, v, self.scale, **self.mask)
            assert_close(found[0][item], expected.out)
            assert_close(found[1][item], expected.lse)
            for got, wanted in zip(found[2:], expected.gradients(*grads), strict=False):
                assert_close(got[item], wanted, 2 * abs(wanted).max(initial=1))


@pytest.mark.parametrize("mask", [{}, {"causal": True}], ids=str)
def test_items_on_both_sides_of_the_threshold(path, low_threshold, mask):
    batch = Batch(**mask)
    batch.check_items(batch.results(), range(len(QUERIES)))


def test_float32_and_the_tangent(low_threshold):
    batch = Batch(dtype=FLOAT32, causal=True)
    batch.check_items(batch.results(), range(len(QUERIES)))
    Batch(causal=True).check("tangent", "cuda")


def test_scoring_options(low_threshold):
    options = EVERYTHING | {"alibi_slopes": [0.5, 0.25, 0.0, 0.01]}
    queries, keys = [3, 130, 127, *[0] * 5], [9, 129, 128, *[0] * 5]
    Case(np.random.default_rng(0), queries, keys, FLOAT16, "cuda", **options).check()


@pytest.mark.parametrize("spoilt", [(0, 2, 5), (1, 4)], ids=["short", "long"])
def test_nan_stays_in_its_item(path, low_threshold, spoilt):
    batch = Batch()
    for name in (*"qkv", "d_out"):
        for item in spoilt:
            batch.items(name, batch.arrays[name])[item][:] = np.nan
    results = batch.results()
    batch.check_items(results, set(range(len(QUERIES))) - set(spoilt))
    assert all(np.isnan(batch.items("out", results[0])[item]).all() for item in spoilt)


def test_a_hidden_nan_in_a_long_item_has_no_effect(path, low_threshold):
    """wgmma has no repair, and leaves such an item to the launch of the short ones."""
    batch = Batch([3, 130, *[1] * 4], [3, 130, *[1] * 4], causal=True)
    clean = batch.results()
    batch.items("v", batch.arrays["v"])[1][-1] = np.nan
    found = batch.results()
    for place in (0, 2):
        wanted, got = (batch.items("q", results[place])[1] for results in (clean, found))
        assert_close(got[:-1], wanted[:-1].astype(float), 2 * float(abs(wanted).max()))
        assert np.isnan(got[-1]).all()


@pytest.mark.parametrize(("length", "longest"), [(127, 127), (128, 255)])
def test_a_bound_on_the_lengths_changes_no_bit(path, low_threshold, length, longest):
    lengths = [9, length, 30, *[1] * 5]
    batch = Batch(lengths, lengths)
    for bounded, free in zip(batch.results(longest=longest), batch.results(), strict=True):
        assert_same_bits(bounded, free)


def test_a_replayed_graph_chooses_by_the_new_lengths(path, low_threshold):
    few = [1] * 8
    first, second = (Batch(n, n) for n in ([100, 100, 70, *few], [5, 135, 130, *few]))
    arrays = first.on_device()
    first.both_passes(*arrays)
    graph = Captured(lambda: first.both_passes(*arrays))
    for batch in (second, first):
        for a, new in zip(arrays, batch.on_device(), strict=True):
            a[...] = new
        for found, expected in zip(graph.replay(), batch.results(), strict=True):
            assert_same_bits(found, expected)


@pytest.mark.simulator
def test_each_launch_computes_its_own_items_and_short_ones_add_no_blocks_to_the_first(monkeypatch):
    monkeypatch.setattr(hopper, "is_switched_on", lambda: False)
    monkeypatch.setattr(long_items, "least_for_large_tiles", lambda *_: 256)
    lengths = [*[16] * 30, 256, *[16] * 34]
    x = ragged.from_lengths(cupy.zeros((sum(lengths), 1, 64), FLOAT16), lengths)
    with gpusim.measure() as counts:
        ragged.attention(x, x, x)
    long, short = counts.kernels
    mma_for_a_pair = 2 * 64 / (16 * 8 * 16)
    assert (long.mma, short.mma) == (256**2 * mma_for_a_pair, 64 * 16**2 * mma_for_a_pair)
    assert long.block_instructions.size == sum(lengths) // 128 + sum(lengths) // 256
    assert (counts.waits, counts.uploads) == (0, 0)


def lognormal(items, mean):
    return lognormal_lengths(np.random.default_rng(0), items, mean).tolist()


def launched(arch, queries, keys=None, knows_lengths=True, dtype=FLOAT16, head=64, **options):
    """At the real thresholds, with 8 heads. mma.sync goes by the rows of its blocks."""
    q, k = (
        ragged.from_lengths(cupy.empty((sum(n), 8, head), dtype), n)
        for n in (queries, keys or queries)
    )

    def attend():
        if knows_lengths:
            return ragged.attention(q, k, k, **options)
        cuts = (cupy.asarray(a) for a in (offsets_of(queries), offsets_of(queries), queries))
        params = AttentionParams(q.values, k.values, k.values, *cuts, 1)
        return cuda.attention(params, q.values, cupy.empty(q.values.shape[:2], FLOAT32))

    return [
        each.define("WARPS") * each.define("WARP_ROWS")
        if each.kernel.name == "attention"
        else each.kernel.name.removeprefix("attention_")
        for each in launches_of(attend, arch)
    ]


@pytest.mark.parametrize("arch", [90, "90a"])
def test_a_launch_is_added_only_where_it_can_pay(arch):
    short, long = lognormal(2048, 16), ["schedule", "sm90"] if arch == "90a" else [128]
    assert launched(arch, short + [4096] * 8) == [*long, 16]
    assert launched(arch, [4096] * 8) == ([*long, 128] if arch == "90a" else long)
    assert launched(arch, short, knows_lengths=False) == [*long, 16]
    assert launched(arch, [9, 30], knows_lengths=False) == [16]
    assert launched(arch, short + [4096] * 8, alibi_slopes=[0.5] * 8) == [64, 16]
    assert launched(arch, [2048]) == ([*long, 128] if arch == "90a" else long)
    assert launched(arch, short) == [16]
    assert launched(arch, lognormal(64, 128)) == [64]
    assert launched(arch, short + [4096] * 8, window=(15, 0)) == [16]
    steps = ["plan", "decode", "combine"]
    assert launched(arch, [1] * 4096, [64] * 4095 + [4096]) == steps
    assert launched(arch, [1] * 99 + [2048], [2048] * 100) == [
        *steps,
        *long,
        *[128] * (arch == "90a"),
    ]
    assert launched(arch, [*short, 2048], dtype=FLOAT32, head=256) == [16]


@pytest.mark.parametrize("items", [2048, 9000])
@pytest.mark.parametrize("arch", [90, "90a"])
def test_the_thresholds_are_as_documented(arch, items):
    least = 1024 if items == 2048 else 256 if arch == "90a" else 512
    assert launched(arch, [*[16] * items, least - 1]) == [16]
    assert len(launched(arch, [*[16] * items, least])) == (3 if arch == "90a" else 2)
