"""What the kernels cost, in the simulator's counts. Counts are not timings, and never vary."""

import cupy
import numpy as np
import pytest

import ragged
from benchmarks.counts import counting
from tests import gpusim
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    REDUCTIONS,
    lognormal_lengths,
    put,
    random_array,
)

pytestmark = [pytest.mark.cuda, pytest.mark.simulator]

# Items, mean length, features, dtype.
BATCHES = {
    "scalars": (40_000, 8, (), FLOAT32),
    "short rows": (4_000, 16, (8,), FLOAT32),
    "wide": (64, 128, (128,), FLOAT32),
    "wide halves": (64, 128, (128,), BFLOAT16),
    "odd": (64, 128, (75,), FLOAT32),
}
EVERY_BATCH = pytest.mark.parametrize("name", BATCHES)
EITHER_SKEW = pytest.mark.parametrize("huge_item", [False, True], ids=["lognormal", "huge item"])


def batch(items, mean, features, dtype, huge_item=False):
    rng = np.random.default_rng(0)
    lengths = lognormal_lengths(rng, items, mean)
    if huge_item:
        lengths = np.insert(lengths, items // 3, lengths.sum())
    return random_array(rng, lengths, features, dtype, "cuda")[0]


def measure(work):
    with gpusim.measure() as counts:
        result = work()
    return counts, result


def traffic(work, x, bytes_read):
    """The bytes moved, over those that must be: the input, its offsets and the result."""
    counts, result = measure(work)
    return counts.global_bytes / (bytes_read + x.shape[1].offsets.nbytes + result.nbytes)


def imbalance(work):
    counts = counting.simulated(work)
    assert max(counts.kernels, key=lambda kernel: kernel.instructions).grid[0] >= 20
    return counting.imbalance(counts)


@EVERY_BATCH
@EITHER_SKEW
@pytest.mark.parametrize("op", ["sum", "max", "var", "logsumexp", "argmax"])
def test_reductions_read_their_input_once(name, huge_item, op):
    x = batch(*BATCHES[name], huge_item)
    assert 1 <= traffic(lambda: getattr(ragged, op)(x, axis=1), x, x.nbytes) <= 1.15


@EVERY_BATCH
@EITHER_SKEW
def test_softmax_reads_its_input_at_most_twice(name, huge_item):
    x = batch(*BATCHES[name], huge_item)
    assert 1 <= traffic(lambda: ragged.softmax(x, axis=1), x, x.nbytes) <= 1.6


@pytest.mark.parametrize(
    ("name", "limits"), [("scalars", (230, 610)), ("wide halves", (145, 420)), ("odd", (130, 490))]
)
def test_sum_and_softmax_spend_few_instructions_on_each_kib(name, limits):
    x = batch(*BATCHES[name])
    for operation, limit in zip((ragged.sum, ragged.softmax), limits, strict=True):
        counts, _ = measure(lambda operation=operation: operation(x, axis=1))
        assert 1024 * counts.instructions / x.nbytes <= limit


@EITHER_SKEW
def test_wide_rows_that_start_inside_a_sector(huge_item):
    x = batch(24, 128, (300,), FLOAT32, huge_item)
    assert traffic(lambda: x.sum(axis=1), x, x.nbytes) <= 1.15
    assert traffic(lambda: ragged.softmax(x, axis=1), x, x.nbytes) <= 1.6


@EVERY_BATCH
@pytest.mark.parametrize("side", ["right", "left"])
def test_conversions_move_only_what_they_must(name, side):
    items, *rest = BATCHES[name]
    x = batch(items // 4, *rest)
    assert 1 <= traffic(lambda: x.to_padded(side=side, multiple_of=8), x, x.nbytes) <= 1.15
    padded = x.to_padded(side=side, multiple_of=8)
    # Memory is read in 32-byte sectors, and padded items share none.
    item_bytes = x.shape[1].lengths * (x.nbytes // len(x.values))
    sectors = (-(-item_bytes // 32) * 32).sum()
    assert (
        1 <= traffic(lambda: ragged.from_padded(padded, x.shape[1], side=side), x, sectors) <= 1.15
    )


def test_take_and_row_indices_move_only_what_they_must():
    x = batch(*BATCHES["wide"])
    index = x.positions()
    assert traffic(lambda: ragged.take(x.values, index, check=False), x, x.nbytes) <= 1.15
    x = batch(*BATCHES["scalars"])
    assert traffic(x.segment_ids, x, 0) <= 1.15


def test_aligned_rows_move_16_bytes_at_a_time():
    x = batch(16, 128, (128,), FLOAT16)
    padded, index = x.to_padded(), x.positions()
    for work in (
        x.to_padded,
        lambda: ragged.from_padded(padded, x.shape[1]),
        lambda: ragged.take(x.values, index, check=False),
        lambda: x.sum(axis=1),
        lambda: ragged.softmax(x, axis=1),
    ):
        counts, result = measure(work)
        assert 16 * counts.global_accesses[16] >= x.nbytes + result.nbytes * (result.ndim > 2)


@EVERY_BATCH
def test_a_huge_item_is_shared_among_blocks(name):
    x = batch(*BATCHES[name], huge_item=True)
    assert imbalance(lambda: x.sum(axis=1)) <= 3
    assert imbalance(lambda: x.var(axis=1)) <= 3
    assert imbalance(lambda: ragged.softmax(x, axis=1)) <= 3


@pytest.mark.parametrize("op", ["sum", "var", "logsumexp", "softmax"])
def test_joining_thousands_of_pieces_is_shared_too(op):
    x = batch(4_096, 128, (32,), FLOAT32, huge_item=True)
    assert imbalance(lambda: getattr(ragged, op)(x, axis=1)) <= 3


def test_a_huge_item_is_shared_among_the_blocks_of_conversions():
    x = batch(12, 128, (128,), FLOAT32, huge_item=True)
    padded = x.to_padded()
    assert imbalance(x.to_padded) <= 3
    assert imbalance(lambda: ragged.from_padded(padded, x.shape[1])) <= 3
    assert imbalance(batch(*BATCHES["scalars"], huge_item=True).positions) <= 3


def test_a_huge_item_is_shared_among_the_blocks_of_attention():
    x = batch(12, 128, (1, 64), FLOAT16, huge_item=True)
    assert imbalance(lambda: ragged.attention(x, x, x)) <= 3


def test_empty_items_are_shared_among_blocks():
    x = ragged.from_lengths(cupy.ones(5, np.float32), [5] + [0] * 200_000)
    assert imbalance(lambda: x.sum(axis=1)) <= 3


def useful_mma(pairs, size):
    """Two products of `size` for each visible pair, in instructions of 16 x 8 x 16."""
    return 2 * int(np.sum(pairs)) * size / (16 * 8 * 16)


@pytest.mark.parametrize(
    ("items", "mean", "causal", "limit"),
    [(64, 128, False, 1.3), (64, 128, True, 1.3), (2048, 16, False, 2.2)],
)
def test_attention_wastes_few_tensor_core_products(items, mean, causal, limit):
    x = batch(items, mean, (1, 64), FLOAT16)
    counts, _ = measure(lambda: ragged.attention(x, x, x, causal=causal))
    n = x.shape[1].lengths
    assert 1 <= counts.mma / useful_mma(n * (n + 1) // 2 if causal else n * n, 64) <= limit
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts


def test_causal_attention_on_short_items_computes_only_blocks_that_hold_a_visible_pair():
    x = batch(2048, 16, (1, 64), FLOAT16)
    blocks = -(-x.shape[1].lengths // 16)
    counts, _ = measure(lambda: ragged.attention(x, x, x, causal=True))
    assert counts.mma == useful_mma(16 * 16 * blocks * (blocks + 1) // 2, 64)


def test_a_window_skips_the_tiles_outside_it():
    x = ragged.from_lengths(cupy.ones((2048, 1, 64), FLOAT16), [2048])
    counts, _ = measure(lambda: ragged.attention(x, x, x, window=(127, 0)))
    assert counts.mma <= 1.3 * useful_mma(2048 * 128, 64)
    assert counts.global_bytes <= measure(lambda: ragged.attention(x, x, x))[0].global_bytes / 3


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize("size", [16, 32, 48, 96, 128, 256])
def test_attention_has_no_bank_conflicts_at_any_head_size(size, dtype):
    x = batch(3, 100, (1, size), dtype)
    counts, _ = measure(lambda: ragged.attention(x, x, x))
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts
    assert (counts.mma > 0) == (dtype == BFLOAT16)


def every_operation(x, dense):
    """`x` is (B, L*, 2, 16), and `dense` is (16, 16)."""
    for op in REDUCTIONS:
        for axis in (1, 3, None):
            getattr(ragged, op)(x, axis)
    ragged.softmax(x, 1), ragged.log_softmax(x, -1)
    x.padding_mask(), ragged.from_padded(x.to_padded(), x.shape[1])
    ragged.take(dense, x.segment_ids() % 16, check=False), x.positions()
    ragged.nn.gelu(ragged.nn.linear(ragged.nn.layer_norm(x, dense[0]), dense, dense[1])), x @ dense
    np.exp(x - x.max(axis=1, keepdims=True)) * 2 + dense[0]
    ragged.attention(x, x, x, causal=True)
    x[0], x[..., ::2].copy(), x.reshape(len(x), -1, 32).mT, x.astype(FLOAT16), x.offsets, x.lengths


def test_nothing_waits_or_uploads_and_launches_do_not_follow_the_items():
    dense = put(np.ones((16, 16), np.float32), "cuda")
    launches = set()
    for items in (40, 120):
        x = batch(items, 8, (2, 16), FLOAT32)
        counts, _ = measure(lambda x=x: every_operation(x, dense))
        assert (counts.waits, counts.uploads) == (0, 0)
        launches.add(counts.launches)
    assert len(launches) == 1


def test_new_lengths_from_the_host_cost_no_wait():
    x = batch(9, 8, (4,), FLOAT32)
    padded = x.to_padded()
    for work in (lambda: x[2:5].sum(axis=1), lambda: ragged.from_padded(padded, [1] * 9)):
        assert measure(work)[0].waits == 0


def test_device_offsets_and_checked_indices_cost_one_wait():
    values, offsets = cupy.ones((5, 1, 8), np.float32), cupy.asarray([0, 2, 5], np.int32)
    with gpusim.measure() as counts:
        x = ragged.from_offsets(values, offsets)
        for _ in range(100):
            ragged.attention(x, x, x)
    assert counts.waits == 1
    assert measure(lambda: ragged.take(values, x.positions()))[0].waits == 1
