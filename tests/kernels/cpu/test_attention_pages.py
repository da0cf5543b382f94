"""Paged keys give the very bits that gathered ones do, and no read leaves the pool or the table."""

import numpy as np
import pytest

from ragged.kernels.cpu import api as cpu
from ragged.kernels.cpu.attention import block, row_stats, split_kv
from tests.kernels.cpu.guarded import guarded, scratch_of_nan
from tests.kernels.cpu.scored import ScoredProblem
from tests.support import BOTH_PATHS, FLOAT32

SPLIT = split_kv.SHORTEST_SPLIT
PAGE_SIZES = pytest.mark.parametrize("page_size", [1, 3, 16, 2 * block.KEY_BLOCK + 5])
EVERYTHING = {"mask": "qk", "bias": "hk", "softcap": 2.0, "alibi": True, "dropout": 0.25}


def paged(rng, params, page_size):
    """Shuffle the keys into a pool whose other rows are NaN. Unused entries lie far outside it."""
    counts = -(-params.k_lengths // page_size)
    pages = rng.permutation(counts.sum() + 2)
    table = np.full((len(counts), counts.max()), 2**31 - 1, np.int32)
    table[np.arange(counts.max()) < counts[:, None]] = pages[2:]
    items = np.repeat(np.arange(len(counts)), params.k_lengths)
    page, within = np.divmod(np.arange(len(items)) - params.k_offsets[items], page_size)
    pools = {}
    for name, rows in ("k", params.k), ("v", params.v):
        pool = np.full((len(pages) * page_size, *rows.shape[1:]), np.nan, rows.dtype)
        pool[table[items, page] * page_size + within] = rows
        pools[name] = guarded(rng, pool)
    layout = {"k_offsets": None, "page_table": guarded(rng, table), "page_size": page_size}
    return params._replace(**pools, **layout)


def assert_same_bits(problem, params):
    expected = problem.attend()
    with scratch_of_nan(problem.rng):
        cpu.attention(params, *(results := problem.unwritten("out", "lse")))
    assert not np.isnan(expected[0].astype(FLOAT32)).any()
    assert [a.tobytes() for a in results] == [a.tobytes() for a in expected]


@BOTH_PATHS
@PAGE_SIZES
@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [
        ([3, 0, 5, 70, 1, 400, 9, 2], [0, 7, 48, 300, 1, 530, 700, 0], {}),
        ([9, 400, 200, 1], [600, 530, 90, 48], {"causal": True, "window": (150, None)}),
        ([9, 200, 1], [600, 90, 48], {"causal": "top_left", "sizes": (24, 47), **EVERYTHING}),
        ([1, 40, 7], [5 * SPLIT + 3, 40, 2 * SPLIT], {"sizes": (16, 80)}),
        ([1, 7], [3 * SPLIT, 2 * SPLIT + 50], {"window": (2 * SPLIT, 0), **EVERYTHING}),
    ],
    ids=["plain", "band", "scored", "split-KV", "scored split-KV"],
)
def test_pages_change_no_bit(dtype, page_size, queries, keys, options):
    rng = np.random.default_rng(0)
    problem = ScoredProblem(rng, queries, keys, dtype, (4, 2), **options)
    assert_same_bits(problem, paged(rng, problem.params(), page_size))


@PAGE_SIZES
def test_items_that_repeat_one_page_may_be_longer_than_the_pool(page_size):
    pages = -(-3 * SPLIT // page_size)
    problem = ScoredProblem(np.random.default_rng(0), [1, 2], [pages * page_size] * 2, FLOAT32)
    k, v = (rows[:page_size].copy() for rows in problem.operands("k", "v"))
    for name, page in ("k", k), ("v", v):
        problem.arrays[name] = np.tile(page, (2 * pages, 1, 1))
    layout = {"page_table": np.zeros((2, pages), np.int32), "page_size": page_size}
    assert_same_bits(problem, problem.params()._replace(k=k, v=v, k_offsets=None, **layout))


@PAGE_SIZES
def test_the_remainders_of_a_coarse_lse_are_found_through_pages(page_size):
    rng = np.random.default_rng(0)
    problem = ScoredProblem(rng, [1, 20], [2 * SPLIT, 300], FLOAT32, bias="k")
    problem.scoring.bias.values.base[...] = -1e6
    _, lse = problem.attend()
    expected = row_stats.remainders_of(lse, cpu.attention, problem.params())
    got = row_stats.remainders_of(lse, cpu.attention, paged(rng, problem.params(), page_size))
    assert expected.any() and got.tobytes() == expected.tobytes()
