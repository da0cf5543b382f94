"""What the CUDA kernels of `test_copy_kernels.py` and `test_segment_kernels.py` cost."""

import functools

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda import api as cuda
from tests import gpusim
from tests.support import BFLOAT16, FLOAT32, lognormal_lengths, offsets_of

pytestmark = [pytest.mark.cuda, pytest.mark.simulator]

# Items, mean length, features, dtype.
BATCHES = {
    "scalars": (40_000, 8, 1, FLOAT32),
    "short rows": (4_000, 16, 8, FLOAT32),
    "wide": (64, 128, 128, FLOAT32),
    "wide halves": (64, 128, 128, BFLOAT16),
    "odd": (64, 128, 75, FLOAT32),
}


class Batch:
    """Each operation returns the arrays that it must read or write, once each."""

    def __init__(self, lengths, features, dtype):
        self.rng = np.random.default_rng(0)
        self.rows = int(np.sum(lengths))
        self.offsets = cupy.asarray(offsets_of(lengths))
        self.values = cupy.asarray(np.ones((self.rows, features), dtype))
        self.per_item = cupy.asarray(np.ones((len(lengths), features), dtype))
        self.out = cupy.empty_like(self.values)
        self.index = cupy.asarray(self.rng.permutation(self.rows))
        # Runs of kept rows, so that the rows left out need not be read.
        keep = (self.rng.random(self.rows // 32 + 1) < 0.5).repeat(32)[: self.rows]
        self.keep, self.kept = cupy.asarray(keep), self.out[: keep.sum()]

    def copy_runs(self):
        starts = self.offsets[:-1]
        cuda.copy_runs(self.values, self.offsets, starts, 1, self.out)
        return self.values, self.offsets, starts, self.out

    def compress(self):
        cuda.compress(self.values, self.keep, self.kept)
        return self.kept, self.keep, self.kept

    def arithmetic(self):
        arrays = self.values, self.per_item, self.offsets, self.out
        cuda.segment_arithmetic(*arrays, op="subtract", reflected=False)
        return arrays

    def scan(self):
        cuda.segment_scan(self.values, self.offsets, self.out, op="sum")
        return self.values, self.offsets, self.out

    def bag(self):
        cuda.embedding_bag(self.values, self.index, None, self.offsets, self.per_item, mode="sum")
        return self.values, self.index, self.offsets, self.per_item


LAUNCHES = {"copy_runs": 1, "compress": 3, "arithmetic": 1, "scan": 4, "bag": 3}


def measure(batch, operation):
    """The counts, and the bytes that must be moved."""
    with gpusim.measure() as counts:
        arrays = getattr(batch, operation)()
    return counts, sum(a.nbytes for a in arrays)


@functools.cache
def measured(operation, name, huge_item):
    items, mean, *row = BATCHES[name]
    lengths = lognormal_lengths(np.random.default_rng(0), items, mean)
    if huge_item:
        lengths = np.insert(lengths, items // 3, lengths.sum())
    return measure(Batch(lengths, *row), operation)


EVERY_OPERATION = pytest.mark.parametrize("operation", LAUNCHES)
EVERY_BATCH = pytest.mark.parametrize("name", BATCHES)
EITHER_SKEW = pytest.mark.parametrize("huge_item", [False, True], ids=["lognormal", "huge item"])


def traffic(operation, name, huge_item):
    counts, needed = measured(operation, name, huge_item)
    return counts.global_bytes / needed


def imbalance(counts):
    """The busiest block of any kernel, over the mean block of the main one."""
    blocks = [kernel.block_instructions for kernel in counts.kernels]
    main = max(blocks, key=np.sum)
    assert main.size >= 16
    return max(map(np.max, blocks)) / main.mean()


@EVERY_OPERATION
@EVERY_BATCH
@EITHER_SKEW
def test_nothing_waits_or_uploads_and_the_launches_are_fixed(operation, name, huge_item):
    counts, _ = measured(operation, name, huge_item)
    assert (counts.waits, counts.uploads, counts.launches) == (0, 0, LAUNCHES[operation])


@EVERY_BATCH
@EITHER_SKEW
def test_copies_move_only_what_they_must(name, huge_item):
    assert 1 <= traffic("copy_runs", name, huge_item) <= 1.15
    # The mask is read twice, and for scalars it is a fifth of the whole.
    assert 1 <= traffic("compress", name, huge_item) <= (1.25 if name == "scalars" else 1.1)


@pytest.mark.parametrize("name", ["scalars", "short rows", "wide", "wide halves"])
@EITHER_SKEW
def test_arithmetic_asks_for_one_operand_of_each_kind(name, huge_item):
    """The simulator has no cache, so it counts an item's row again for each of its rows."""
    assert 1 <= traffic("arithmetic", name, huge_item) <= 1.55


@EVERY_BATCH
def test_scans_read_only_split_items_twice(name):
    assert 1 <= traffic("scan", name, False) <= (1.3 if name == "odd" else 1.1)
    assert 1 <= traffic("scan", name, True) <= 1.5


@pytest.mark.parametrize("name", ["short rows", "wide", "wide halves"])
@EITHER_SKEW
def test_bags_read_each_named_row_once_and_copy_none(name, huge_item):
    assert 1 <= traffic("bag", name, huge_item) <= 1.1


@EVERY_OPERATION
@pytest.mark.parametrize("name", ["wide", "wide halves"])
def test_aligned_rows_move_16_bytes_at_a_time(operation, name):
    counts, needed = measured(operation, name, False)
    assert 16 * counts.global_accesses[16] >= 0.95 * needed


@pytest.mark.parametrize("operation", ["arithmetic", "scan"])
def test_rows_of_any_width_move_16_bytes_at_a_time(operation):
    counts, needed = measured(operation, "odd", False)
    assert 16 * counts.global_accesses[16] >= 0.95 * needed


@EVERY_BATCH
def test_scans_have_few_bank_conflicts(name):
    counts, _ = measured("scan", name, False)
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts


@pytest.mark.parametrize("operation", ["copy_runs", "arithmetic", "scan", "bag"])
@EVERY_BATCH
def test_a_huge_item_is_shared_among_blocks(operation, name):
    assert imbalance(measured(operation, name, True)[0]) <= 2


@pytest.mark.parametrize("operation", ["copy_runs", "arithmetic", "bag"])
def test_empty_items_are_shared_among_blocks(operation):
    counts, _ = measure(Batch([5] + [0] * 200_000, 1, FLOAT32), operation)
    assert imbalance(counts) <= 2


def test_empty_items_cost_a_block_of_a_scan_no_more_than_rows_do():
    """Blocks with no rows leave at once, so the mean block is no measure here."""
    counts, _ = measure(Batch([5] + [0] * 200_000, 1, FLOAT32), "scan")
    with_rows = measured("scan", "scalars", False)[0].kernels[-1].block_instructions
    assert max(kernel.block_instructions.max() for kernel in counts.kernels) <= with_rows.mean()


@pytest.mark.parametrize("operation", ["scan", "bag"])
def test_joining_a_thousand_pieces_is_shared_too(operation):
    counts, _ = measure(Batch([450_000], 16, FLOAT32), operation)
    assert imbalance(counts) <= 2


def test_compress_shares_a_few_wide_rows_among_blocks():
    batch = Batch([3], 200_000, FLOAT32)
    batch.keep[:], batch.kept = True, batch.out
    copies = measure(batch, "compress")[0].kernels[-1].block_instructions
    assert copies.size >= 16
    assert copies.max() <= 2 * copies.mean()
