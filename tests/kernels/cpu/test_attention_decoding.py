"""The CPU's decoding kernel, wide heads, and masks whose hidden tiles are skipped."""

import ml_dtypes
import numpy as np
import pytest

from ragged.kernels import threads
from ragged.kernels.cpu.attention import mask_map, plan, split_kv
from ragged.kernels.cpu.attention.batch import batch_of
from ragged.kernels.cpu.common import launch
from tests.kernels.cpu.scored import ScoredProblem
from tests.kernels.cpu.sweep_decoding import (
    assert_attends_right,
    check_decoding,
    check_sparse_masks,
    hide_in_blocks,
)
from tests.kernels.cpu.test_attention_pages import assert_same_bits, paged
from tests.kernels.cpu.test_threads import assert_same_on_any_threads
from tests.support import FLOAT32

SPLIT = plan.SHORTEST_DECODING_SPLIT
# Prompts, single steps and drafts, of which some are split.
QUERIES, KEYS = [1, 40, 4, 0, 1, 9, 1, 8], [5 * SPLIT + 3, 40, 100, 30, 7, 4 * SPLIT, 16, 2 * SPLIT]
SCORING = {"mask": "qk", "bias": "hk", "softcap": 2.0, "alibi": True}

pytestmark = pytest.mark.usefixtures("restore_thread_count")


def problem_of(queries, keys, heads=(6, 2), sizes=(32, 16), **options):
    return ScoredProblem(np.random.default_rng(0), queries, keys, FLOAT32, heads, sizes, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_decoding_matches_the_reference_between_guard_pages(dtype):
    check_decoding(np.random.default_rng(0), np.dtype(dtype))


def test_sparse_masks_match_the_reference_between_guard_pages():
    check_sparse_masks(np.random.default_rng(0), FLOAT32)


@pytest.mark.parametrize("options", [{}, SCORING], ids=["plain", "scored"])
def test_steps_among_prompts_have_the_same_bits_on_any_threads(monkeypatch, options):
    problem = problem_of(QUERIES, KEYS, causal=True, **options)
    assert_attends_right(problem)
    assert_same_on_any_threads(monkeypatch, lambda: [a.tobytes() for a in problem.attend()])


def test_an_item_has_the_same_bits_alone():
    problem = problem_of(QUERIES, KEYS, causal=True)
    problem.attend()
    for item, (queries, keys) in enumerate(zip(QUERIES, KEYS, strict=True)):
        alone = problem_of([queries], [keys], causal=True)
        alone.arrays |= {name: problem.rows(name, item) for name in "qkv"}
        assert alone.attend()[0].tobytes() == problem.rows("out", item).tobytes()


@pytest.mark.parametrize("page_size", [1, 3, 16, 100])
def test_pages_change_no_bit(page_size):
    problem = problem_of(QUERIES, KEYS, causal=True, window=(3 * SPLIT, None), **SCORING)
    hide_in_blocks(problem)
    assert_same_bits(problem, paged(problem.rng, problem.params(), page_size))


def test_heads_may_lie_far_apart_and_rows_backwards():
    problem = problem_of([1, 3], [150, 2 * SPLIT])
    expected = problem.attend()[0].tobytes()
    for name in "qkv":
        problem.arrays[name] = problem.arrays[name][::-1].swapaxes(0, 1).copy().swapaxes(0, 1)[::-1]
    assert problem.attend()[0].tobytes() == expected


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_hidden_key_changes_no_bit(poison):
    problem = problem_of([4], [203], causal=True, window=(150, None), mask="k")
    problem.scoring.mask.values.base[-1] = True
    expected = problem.attend()[0]
    hidden = ~problem.scoring.mask.values[:, 0]
    hidden[:49] = hidden[-1] = True  # The last query alone sees the last key.
    problem.arrays["k"][hidden] = problem.arrays["v"][hidden] = poison
    out = problem.attend()[0]
    assert out[:3].tobytes() == expected[:3].tobytes() and not np.isfinite(out[3]).any()


def test_one_long_request_among_short_ones_is_shared_among_the_parts(monkeypatch):
    """Run one part at a time, and count the keys that each has done."""
    short, long, heads = 100, 30_000, 4
    problem = problem_of([1] * 301, [short] * 150 + [long] + [short] * 150, (heads, 1), (64, 64))
    partials, done = [], []

    def allocate(shape, dtype):
        partials.append(np.full(shape, np.nan, dtype))
        return partials[-1]

    def run_parts(run_part, parts):
        for part in range(parts):
            run_part(part)
            finished = np.isfinite(problem.arrays["lse"]).sum() / heads
            done.append(finished * short + np.isfinite(partials[0][:, -1]).mean() * long)
        return [0]

    monkeypatch.setattr(split_kv, "allocate", allocate)
    monkeypatch.setattr(launch, "run_parts", run_parts)
    threads.set_num_threads(4)
    problem.attend(scoring=None)
    shares = np.diff(done, prepend=0)
    assert len(shares) == 16 and shares.max() < 1.25 * shares.mean()


def test_the_widest_heads_have_derivatives():
    problem_of([1, 70, 3], [130, 100, 0], (2, 1), (576, 512), causal=True).check()


def test_values_may_be_the_first_features_of_the_keys():
    problem = problem_of([1, 20], [130, 150], (5, 1), (576, 512), causal=True)
    problem.arrays["v"] = problem.arrays["k"][..., :512]
    assert_attends_right(problem)


@pytest.mark.parametrize("form", ["k", "hk", "qk", "hqk"])
def test_the_map_of_a_mask_tells_what_each_cell_shows_and_hides(form):
    problem = problem_of([40, 5, 33], [300, mask_map.FEW_KEYS, 97], mask=form)
    hide_in_blocks(problem)
    expected = []
    for item in 0, 2:
        mask = problem.entries(problem.scoring.mask, item)
        for query in range(0, mask.shape[1], mask_map.CELL_QUERIES):
            for key in range(0, mask.shape[2], mask_map.CELL_KEYS):
                cell = mask[:, query:, key:][:, : mask_map.CELL_QUERIES, : mask_map.CELL_KEYS]
                expected.append(mask_map.SHOWS * cell.any() + mask_map.HIDES * (not cell.all()))
    params = problem.params()
    assert mask_map.map_of(params, batch_of(params)).cells.tolist() == expected
    assert len(set(expected)) > 1
