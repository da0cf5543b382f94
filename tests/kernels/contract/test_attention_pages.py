"""Attention that reads keys and values through a page table gives what it gives on packed ones."""

import numpy as np
import pytest

import ragged
from ragged._buffers.devices import kernels_for
from ragged._primitives.attention import Inputs, flash_attention
from ragged.kernels.interface import AttentionParams, PerPair, Scoring
from tests.support import (
    BFLOAT16,
    BOTH_PATHS,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    assert_close,
    host,
    offsets_of,
    put,
    random_values,
)

HEADS, KEY_HEADS = 4, 2


class Cache:
    """Pages in a random order. Rows that no item owns are NaN, and spare entries name no page."""

    def __init__(self, q_lengths, k_lengths, page_size, dtype, sizes=(32, 32), shared_pages=0):
        rng = np.random.default_rng(page_size)
        self.q_lengths, self.k_lengths, self.page_size = q_lengths, np.array(k_lengths), page_size
        pages = -(-self.k_lengths // page_size)
        free = iter(rng.permutation(pages.sum() + 2))
        self.table = np.full((len(pages), pages.max() + 1), 2**31 - 1, np.int32)
        for row, count in zip(self.table, pages, strict=True):
            row[:count] = [next(free) for _ in range(count)]
        self.table[:, :shared_pages] = self.table[0, :shared_pages]
        self.rows = np.concatenate([
            row[np.arange(n) // page_size] * page_size + np.arange(n) % page_size
            for row, n in zip(self.table, k_lengths, strict=True)
        ])  # fmt: skip
        self.q = random_values(rng, (sum(q_lengths), HEADS, sizes[0]), dtype)
        # Keys and values are slices of one pool, so neither is contiguous.
        self.pool = np.full(((pages.sum() + 2) * page_size, KEY_HEADS, sum(sizes)), np.nan, dtype)
        self.pool[self.rows] = random_values(rng, self.pool[self.rows].shape, dtype)

    def attend(self, device, pool, k_offsets, **options):
        q, pool = put(self.q, device), put(pool, device)
        k, v, kernels = pool[..., : q.shape[2]], pool[..., q.shape[2] :], kernels_for(q)
        cuts = put(offsets_of(self.q_lengths), device), k_offsets, put(self.k_lengths, device)
        out = kernels.empty((*q.shape[:2], v.shape[2]), q.dtype, q)
        lse = kernels.empty(q.shape[:2], np.promote_types(q.dtype, FLOAT32), q)
        kernels.attention(AttentionParams(q, k, v, *cuts, 0.2, **options), out, lse)
        return host(out), host(lse)

    def check(self, device, **options):
        pages = {"page_table": put(self.table, device), "page_size": self.page_size}
        results = self.attend(device, self.pool, None, **pages, **options)
        k_offsets = put(offsets_of(self.k_lengths), device)
        expected = self.attend(device, self.pool[self.rows], k_offsets, **options)
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(np.isnan(got), np.isnan(wanted))
            assert_close(got, wanted.astype(FLOAT64))
        return results[0]


@BOTH_PATHS
@pytest.mark.parametrize("page_size", [1, 3, 16, 300])
@pytest.mark.parametrize("band", [{}, {"right": 0}, {"left": 21, "right": 2}], ids=str)
def test_any_page_size(device, dtype, page_size, band):
    cache = Cache([130, 1, 0, 5, 70, 17], [330, 48, 7, 0, 33, 1], page_size, dtype)
    assert np.isfinite(cache.check(device, **band)).all()


@BOTH_PATHS
@pytest.mark.parametrize("page_size", [1, 3, 16, 300])
def test_decoding_with_split_kv(device, dtype, page_size):
    assert np.isfinite(Cache([1, 2, 1], [1500, 700, 0], page_size, dtype).check(device)).all()


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT64], ids=str)
def test_odd_heads_and_a_shared_prefix(device, dtype):
    cache = Cache([3, 20, 1], [40, 25, 12], 6, dtype, sizes=(21, 37), shared_pages=2)
    assert np.isfinite(cache.check(device, right=0)).all()


@BOTH_PATHS
def test_options_go_by_a_keys_position_and_not_by_its_row(device, dtype):
    cache, rng = Cache([9, 2], [50, 31], 3, dtype), np.random.default_rng(0)
    bias = put(random_values(rng, (81, HEADS), FLOAT32), device)
    scoring = Scoring(
        bias=PerPair(bias, put(np.array([0, 50]), device), by_query=False, by_key=True),
        slopes=put(np.full((2, HEADS), 0.1, FLOAT32), device),
        softcap=3.0, threshold=2**30, kept_scale=4 / 3, seed=5,
    )  # fmt: skip
    assert np.isfinite(cache.check(device, scoring=scoring)).all()


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
def test_a_nan_reaches_only_the_queries_that_see_it(device, dtype):
    cache = Cache([20, 4], [20, 9], 3, dtype)
    cache.pool[cache.rows[12], :, 40] = np.nan  # One feature of a value.
    spoilt = np.isnan(cache.check(device, right=0)).any(axis=(1, 2))
    np.testing.assert_array_equal(np.flatnonzero(spoilt), np.arange(12, 20))


def test_the_primitive_takes_pages_and_has_no_derivatives_over_them(device):
    cache = Cache([3, 1], [7, 20], 3, FLOAT32)
    q, pool, table = (put(a, device) for a in (cache.q, cache.pool, cache.table))
    cuts = put(offsets_of(cache.q_lengths), device), None, put(cache.k_lengths, device)

    def attend(q):
        inputs = Inputs(q, pool[..., :32], pool[..., 32:], *cuts, page_table=table)
        return flash_attention(*inputs, scale=0.2, left=-1, right=-1, top_left=False, page_size=3)[
            0
        ]

    np.testing.assert_array_equal(host(attend(q)), cache.check(device))
    with pytest.raises(NotImplementedError, match="paged keys"):
        ragged.vjp(attend, q)[1](q)
    with pytest.raises(NotImplementedError, match="paged keys"):
        ragged.jvp(attend, (q,), (q,))
