"""`segment_select` and `segment_partition` on both devices, against a stable sort of each item."""

import itertools

import numpy as np
import pytest

from ragged.kernels.cpu.select import chunks, quickselect
from ragged.kernels.cpu.select import select as cpu_selection
from ragged.kernels.cuda.select.select import CHUNK
from tests.kernels.contract.support import UINT8, run
from tests.kernels.contract.test_sort_kernels import expected, hard_keys
from tests.support import FLOAT16, FLOAT32, FLOAT64, host, offsets_of

BATCHES = [
    [],
    [0, 0],
    [*range(35), 0, 64, 65, 128, 129, 300],
    # Long items that start on a chunk's border, share a chunk, and end just past a border.
    [CHUNK, CHUNK + 1, 2 * CHUNK + 5, 0, 3, 2 * CHUNK - 8, 0],
]


def check_select(device, keys, lengths, rng, nan_wins=False):
    offsets, lengths = offsets_of(lengths), np.array(lengths, np.int64)
    first = (rng.random(lengths.shape) * lengths).astype(np.int64)
    ranks = np.minimum(np.add.outer([0, 1, 1] if device == "cpu" else [0, 1], first), lengths - 1)
    has_nan = np.diff(np.append(0, np.cumsum(keys != keys))[offsets]) > 0
    taken = offsets[:-1] + np.where(has_nan & nan_wins, lengths - 1, ranks)
    rows = expected(keys, offsets, True, False) + offsets[:-1].repeat(lengths)
    inputs = (keys, offsets, ranks)
    found = run("segment_select", device, inputs, ranks.shape, np.int64, True, nan_wins=nan_wins)
    wanted = np.append(rows, len(keys))[np.where(lengths > 0, taken, -1)]
    np.testing.assert_array_equal(host(found), wanted)


def check_partition(device, keys, lengths, rank, descending, is_whole):
    offsets = offsets_of(lengths)
    places, items = expected(keys, offsets, True, descending), []
    for start, stop in itertools.pairwise(offsets):
        at = max(min(rank + (stop - start) * (rank < 0), stop - start - 1), 0)
        sides = np.split(places[start:stop], [at, at + 1])[: 3 if is_whole else 2]
        items.append(np.concatenate([np.sort(side) for side in sides]))
    kept = offsets_of([len(item) for item in items])
    options = {"rank": rank, "descending": descending}
    found = run(
        "segment_partition", device, (keys, offsets, kept), (int(kept[-1]),), np.int64, **options
    )
    np.testing.assert_array_equal(host(found), np.concatenate([np.empty(0, np.int64), *items]))


def check_both(device, keys, lengths, rng):
    check_select(device, keys, lengths, rng)
    check_partition(device, keys, lengths, 20, descending=True, is_whole=False)
    check_partition(device, keys, lengths, -1000, descending=False, is_whole=True)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, UINT8], ids=str)
def test_any_keys_at_any_lengths(device, dtype):
    rng = np.random.default_rng(0)
    for lengths in BATCHES:
        check_both(device, hard_keys(rng, sum(lengths), dtype), lengths, rng)


def test_keys_of_two_bytes(device):
    rng = np.random.default_rng(0)
    check_select(device, hard_keys(rng, CHUNK + 99, FLOAT16), [9, 50, CHUNK + 40], rng)


def test_a_nan_wins_in_its_own_item_alone(device, monkeypatch):
    monkeypatch.setattr(cpu_selection, "MEDIUM_ROWS", 4 * CHUNK)
    rng, lengths = (
        np.random.default_rng(0),
        np.repeat([5, 200, 70_000 if device == "cpu" else 2_100], 2),
    )
    keys = rng.random(lengths.sum(), FLOAT32)
    keys[offsets_of(lengths)[::2][:-1] + 3] = np.nan
    check_select(device, keys, lengths, rng, nan_wins=True)


def test_short_items_whose_keys_differ_only_in_their_last_bits():
    rng, lengths = np.random.default_rng(0), np.arange(1, 140)
    keys = 1 + rng.integers(0, 9, lengths.sum()) * 2.0**-52
    keys[offsets_of(lengths)[:-1]] = -1e300
    check_select("cpu", keys, lengths, rng)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_items_whose_tags_are_narrowed_down_by_pivots(dtype):
    """Ties of whole numbers lose no bit in their tags, and those of tenths do."""
    rng = np.random.default_rng(0)
    lengths = [*rng.integers(129, 1_030, 300), 256, 257, 1_024, 1_025]
    normal = rng.standard_normal(sum(lengths), dtype)
    for keys in (normal, normal.round(), normal.round(1), (normal > 0) * dtype.type(0.1)):
        check_select("cpu", keys, lengths, rng)
    check_select("cpu", hard_keys(rng, sum(lengths), dtype), lengths, rng)


def test_an_item_of_more_pieces_than_a_warp_has_lanes(device):
    lengths = [3, 33 * CHUNK]
    keys = np.random.default_rng(0).integers(0, 3, sum(lengths), UINT8)
    check_partition(device, keys, lengths, 17 * CHUNK, descending=False, is_whole=True)


def misleading(size):
    """Keys of which the CPU's sample holds only the least, so that its bracket misses."""
    samples = min(int(size**0.5) * 4, quickselect.MOST_SAMPLES)
    at, keys = np.arange(samples), np.arange(size, dtype=FLOAT32)
    keys[at * size // samples + ((at * 0x9E3779B9 & 0xFFFFFFFF) * (size // samples) >> 32)] = -1
    return keys


@pytest.mark.parametrize("is_shared", [False, True], ids=["one thread", "in chunks"])
def test_patterns_that_slow_a_quickselect(monkeypatch, is_shared):
    rng, size = np.random.default_rng(0), 2 * chunks.CHUNK_ROWS + 77
    if is_shared:
        monkeypatch.setattr(cpu_selection, "MEDIUM_ROWS", size - 1)
    rising = np.arange(size, dtype=FLOAT32)
    patterns = [rising, -rising, 0 * rising, rising % 2, abs(rising - size // 2), misleading(size)]
    for keys in (*patterns, hard_keys(rng, size, FLOAT32)):
        check_both("cpu", np.concatenate([keys[:40], keys]), [40, size], rng)
