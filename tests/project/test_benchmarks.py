"""The arithmetic behind the benchmarks' figures, and their check of each peer. Nothing is timed."""

import numpy as np
import pytest

import ragged
from benchmarks.cpu.ceilings import Ceilings
from benchmarks.cpu.cpu_races import attention_work
from benchmarks.harness import OURS, Contender, Race, Work, with_one_huge_item


@pytest.mark.parametrize(
    ("work", "share"),
    [
        (Work(read=80), "80% of read"),
        (Work(read=80, written=10), "90% of read"),
        (Work(read=30, written=30), "60% of copy"),
        (Work(read=30, written=30, flops=700), "70% of FMA"),
        (None, ""),
    ],
)
def test_a_share_is_of_the_tightest_ceiling(work, share):
    assert Ceilings(read=50, copy=25, flops=500).share(work, seconds=2) == share


@pytest.mark.parametrize(("causal", "pairs"), [(False, 4 + 9), (True, 3 + 6)])
def test_attention_is_credited_only_with_the_pairs_that_are_seen(causal, pairs):
    q = ragged.from_lengths(np.zeros((5, 2, 8), np.float32), [2, 3])
    assert attention_work(q, causal).flops == 2 * 2 * pairs * 2 * 8


def test_a_huge_item_holds_half_the_rows():
    lengths = with_one_huge_item(np.arange(1, 11))
    assert 2 * lengths.max() == lengths.sum()


def test_a_peer_with_another_result_stops_the_race():
    entries = {OURS: lambda: Contender(lambda: 1.0), "peer": lambda: Contender(lambda: 1.01)}
    with pytest.raises(AssertionError, match="peer differs"):
        Race("work", entries).prepare(lambda a, b: abs(a - b))
