import itertools

import numpy as np
import pytest

import ragged
from ragged.interop import BatchSampler
from tests.support import lognormal_lengths, random_lengths


@pytest.mark.parametrize(("cost", "power"), [("rows", 1), ("attention", 2)])
def test_the_dearest_part_is_within_a_third_of_the_best(cost, power):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        lengths, count = random_lengths(rng, 7), int(rng.integers(1, 4))
        parts = ragged.balanced_split(lengths, count, cost)
        assert sorted(np.concatenate(parts)) == list(range(len(lengths)))
        assert all((np.diff(part) > 0).all() for part in parts) and len(parts) == count
        assert sum(len(part) > 0 for part in parts) == min(count, len(lengths))
        owners = itertools.product(range(count), repeat=len(lengths))
        best = min(np.bincount(each, lengths**power).max() for each in owners)
        assert max((lengths[part] ** power).sum() for part in parts) <= best * 4 / 3


def test_an_image_costs_its_pixels(device):
    images = ragged.zeros((3, ragged.Dim([1, 2, 2]), ragged.Dim([9, 2, 2]), 3))
    assert [part.tolist() for part in ragged.balanced_split(images, 2)] == [[0], [1, 2]]
    assert [part.tolist() for part in ragged.balanced_split(images[:0], 2)] == [[], []]


def batches_by_rank(lengths, max_rows, ranks, epoch=0, **options):
    samplers = [
        BatchSampler(lengths, max_rows, rank=n, world_size=ranks, **options) for n in range(ranks)
    ]
    for sampler in samplers:
        sampler.set_epoch(epoch)
    found = list(map(list, samplers))
    assert {*map(len, found), *map(len, samplers)} == {len(found[0])}
    return found


@pytest.mark.parametrize("cost", ["rows", "attention"])
def test_ranks_take_equal_steps_within_the_budget_and_see_each_item_once(cost):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        lengths, ranks = random_lengths(rng, 30), int(rng.integers(1, 5))
        budget = int(lengths.max() + rng.integers(1, 30))
        batches = [*itertools.chain(*batches_by_rank(lengths, budget, ranks, cost=cost, seed=seed))]
        assert all(batch and lengths[batch].sum() <= budget for batch in batches)
        seen = [*itertools.chain(*batches)]
        assert set(seen) == set(range(len(lengths)))
        assert len(seen) == max(
            len(lengths), len(batches)
        )  # A repeat only where there must be one.


def test_batches_are_full_and_follow_the_seed_and_the_epoch():
    lengths = lognormal_lengths(np.random.default_rng(0), 2000, 100)
    first = batches_by_rank(lengths, 4096, 4)
    for batches in (first, batches_by_rank(lengths, 4096, 4, cost="attention")):
        assert lengths.sum() > 0.9 * 4096 * 4 * len(batches[0])
    assert first == batches_by_rank(ragged.Dim(lengths), 4096, 4)
    assert (
        first
        != batches_by_rank(lengths, 4096, 4, epoch=1)
        != batches_by_rank(lengths, 4096, 4, seed=1)
    )
    assert batches_by_rank([], 5, 2) == [[], []]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ragged.balanced_split([1], 0), "parts must be at least 1"),
        (lambda: ragged.balanced_split([1], 1, "bytes"), "cost must be"),
        (lambda: BatchSampler([1, 9], 8), "item 1 has 9 rows"),
        (lambda: BatchSampler([1], 8, rank=0), "both rank and world_size"),
        (lambda: BatchSampler([1], 8, rank=2, world_size=2), "rank must be below"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
