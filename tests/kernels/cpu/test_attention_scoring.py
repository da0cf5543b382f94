"""How the CPU's attention shares scored work and long keys, and what masked rows may hold."""

import numpy as np
import pytest

from ragged.kernels import threads
from ragged.kernels.cpu.attention import backward, forward, split_kv
from ragged.kernels.cpu.common import launch
from tests.kernels.cpu.scored import ScoredProblem
from tests.kernels.cpu.test_threads import assert_same_on_any_threads
from tests.support import FLOAT32, assert_close

SPAN, SPLIT = backward.SPAN, split_kv.SHORTEST_SPLIT
EVERYTHING = {"mask": "qk", "bias": "hk", "softcap": 2.0, "alibi": True, "dropout": 0.25}

pytestmark = pytest.mark.usefixtures("restore_thread_count")


def problem_of(queries, keys, heads=(2, 1), **options):
    return ScoredProblem(np.random.default_rng(0), queries, keys, FLOAT32, heads, **options)


@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [
        ([0, 5, 70, 1, 300], [3, 0, 91, 1, 210], EVERYTHING | {"bias": "hqk", "causal": True}),
        ([3, 2 * SPAN + 7], [9, 2 * SPAN], EVERYTHING),
        ([1, 40, 3], [5 * SPLIT + 3, 40, 2 * SPLIT], EVERYTHING),
        ([1, 40, 3], [5 * SPLIT + 3, 40, 2 * SPLIT], {}),
    ],
    ids=["short", "strands", "splits", "plain splits"],
)
def test_same_bits_on_any_number_of_threads(monkeypatch, queries, keys, options):
    problem = problem_of(queries, keys, **options)
    assert_same_on_any_threads(monkeypatch, lambda: [a.tobytes() for a in problem.run()])


def test_strands_sum_the_gradient_of_a_bias_of_keys():
    problem_of([2 * SPAN + 1], [2 * SPAN + 30], bias="hk", causal=True).check()


@pytest.mark.parametrize("heads", [(1, 1), (2, 1)], ids=str)
@pytest.mark.parametrize("is_scored", [False, True])
def test_the_keys_of_one_query_are_shared_among_the_parts(monkeypatch, heads, is_scored):
    """Run one part at a time, and count the partials that each writes."""
    partials, counts = [], []

    def allocate(shape, dtype):
        partials.append(np.full(shape, np.nan, dtype))
        return partials[-1]

    def run_parts(run_part, parts):
        for part in range(parts):
            run_part(part)
            counts.append(np.isfinite(partials[0][:, -1]).sum())
        return [0]

    monkeypatch.setattr(split_kv, "allocate", allocate)
    monkeypatch.setattr(launch, "run_parts", run_parts)
    threads.set_num_threads(4)
    problem = problem_of([1], [100_000], heads, sizes=(32, 32), bias="k" if is_scored else None)
    out, _ = problem.attend(**{} if is_scored else {"scoring": None})
    shares = np.diff(counts, prepend=0) / len(partials[0])
    assert len(shares) >= 8 and shares.min() > 0 and shares.max() < 2 / len(shares)
    assert_close(out, problem.reference(0).out, 1)


def test_an_item_that_is_cut_has_one_block_of_queries():
    assert split_kv.MOST_QUERIES <= forward.QUERY_BLOCK


def test_splits_that_are_masked_whole_count_for_nothing():
    problem = problem_of([2, 1], [4 * SPLIT, 3 * SPLIT], mask="k")
    problem.scoring.mask.values.base[: 2 * SPLIT] = False
    problem.scoring.mask.values.base[4 * SPLIT :] = False
    problem.check()


def test_a_nan_in_one_split_reaches_the_result():
    problem = problem_of([1, 1], [3 * SPLIT] * 2)
    problem.arrays["k"][SPLIT + 5] = np.nan
    for result in problem.attend(scoring=None):
        assert np.isnan(result[0]).all() and np.isfinite(result[1]).all()


def test_the_rows_of_a_masked_query_are_ignored():
    problem = problem_of([50], [70], **EVERYTHING | {"mask": "q", "bias": "hqk"})
    expected, blind = problem.run(), ~problem.scoring.mask.values[:, 0]
    assert blind.any()
    for array in problem.operands("q", "t_q", "d_out", "d_lse"):
        array[blind] = np.nan
    problem.t_bias.values[np.repeat(blind, 70)] = np.nan
    for got, wanted in zip(problem.run(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("softcap", [1e-300, 50.0, 1e4, 1e300])
def test_a_cap_of_any_size_keeps_its_accuracy(softcap):
    problem_of([20], [30], softcap=softcap).check()
