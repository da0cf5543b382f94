"""`segment_search` on both devices, against Python's exact comparisons of numbers."""

import bisect
import itertools

import numpy as np
import pytest

import ragged
from ragged.kernels.cuda.search.search import SPAN
from tests import gpusim
from tests.kernels.contract.support import run
from tests.kernels.contract.test_sort_kernels import hard_keys
from tests.support import BFLOAT16, FLOAT32, FLOATS, host, lognormal_lengths, offsets_of

SIDES = ("left", "right", "equal")
# Where a float64 can no longer hold every integer, and where the integers end.
BORDERS = [
    sign * 2**power + step
    for sign in (1, -1)
    for power in (0, 16, 53, 63, 64)
    for step in range(-2, 3)
]


def awkward(rng, size, dtype):
    if dtype in FLOATS:
        borders = np.array([*BORDERS, 0.5, -0.5, 1e-45, 2e-45, -1e-40], float).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        borders = np.array([n for n in BORDERS if limits.min <= n <= limits.max], dtype)
    return np.where(rng.random(size) < 0.5, rng.choice(borders, size), hard_keys(rng, size, dtype))


def exactly(a):
    """Pairs that compare as the kernel must, with NaN last."""
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
        numbers = (a.astype(np.float64) if a.dtype in FLOATS else a).tolist()
    return [(n != n, n if n == n else 0) for n in numbers]


def place_of(query, keys, side):
    place = (bisect.bisect_right if side == "right" else bisect.bisect_left)(keys, query)
    is_absent = query[0] or keys[place : place + 1] != [query]
    return -1 if side == "equal" and is_absent else place


def check(device, key_lengths, lengths, key_type=FLOAT32, query_type=FLOAT32, sides=SIDES):
    rng, key_offsets, offsets = (
        np.random.default_rng(0),
        offsets_of(key_lengths),
        offsets_of(lengths),
    )
    keys = awkward(rng, key_offsets[-1], np.dtype(key_type))
    queries = awkward(rng, offsets[-1], np.dtype(query_type))
    exact, items = exactly(keys), []
    for start, stop in itertools.pairwise(key_offsets):
        order = sorted(range(start, stop), key=exact.__getitem__)
        keys[start:stop] = keys[order]
        items.append([exact[at] for at in order])
    asked = list(zip(exactly(queries), np.repeat(np.arange(len(lengths)), lengths), strict=True))
    for side in sides:
        inputs = keys, key_offsets, queries, offsets
        found = run("segment_search", device, inputs, queries.shape, np.int64, True, side=side)
        assert host(found).tolist() == [place_of(query, items[i], side) for query, i in asked]


@pytest.mark.parametrize(
    "dtypes",
    [
        ("f4", "f4"), ("i8", "f8"), ("f8", "u8"), ("u8", "i8"), ("f4", "f8"), (BFLOAT16, "i1"),
        ("u4", "i4"), ("u8", "u4"),
    ],
    ids=str,
)  # fmt: skip
def test_any_two_dtypes_compare_exactly(device, dtypes):
    check(device, [*range(20), 32, 33, 300], [*range(40, 18, -1), 400], *dtypes)


@pytest.mark.parametrize(
    ("key_lengths", "lengths"),
    [
        ([], []),
        ([0, 0], [0, 9]),
        ([4, 5], [0, 0]),
        ([1, *[0] * 2 * SPAN, 2], [3, *[0] * 2 * SPAN, 1]),
        ([3, 5_000, 0, 64, 65], [SPAN - 1, 2 * SPAN + 1, 40, SPAN, 1]),
    ],
)
def test_any_lengths(device, key_lengths, lengths):
    check(device, key_lengths, lengths)


def test_threads_share_a_huge_item(monkeypatch):
    monkeypatch.setattr(ragged.kernels.threads, "_requested", 3)
    check("cpu", [9, 0, 900, *[2] * 9_000], [5, 3, 50_000, *[1, 0] * 4_500], sides=["equal"])


@pytest.mark.cuda
@pytest.mark.simulator
def test_one_launch_with_no_wait_balances_a_huge_item():
    lengths = lognormal_lengths(np.random.default_rng(1), 500, 8)
    lengths = np.insert(lengths, 99, [lengths.sum()] + [0] * 2_000)
    keys = ragged.full(
        (len(lengths), ragged.Dim(np.full(len(lengths), 8))), 1, FLOAT32, device="cuda"
    )
    queries = ragged.full((len(lengths), ragged.Dim(lengths)), 1, FLOAT32, device="cuda")
    with gpusim.measure() as counts:
        ragged.searchsorted(keys, queries)
    assert (counts.launches, counts.waits) == (1, 0)
    blocks = counts.kernels[0].block_instructions
    assert blocks.max() <= 2 * blocks.mean()
