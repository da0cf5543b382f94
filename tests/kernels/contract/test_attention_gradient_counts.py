"""What attention's backward and tangent cost on CUDA, in the simulator's counts."""

import functools

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda import api as cuda
from ragged.kernels.interface import BoundedAttentionParams
from tests import gpusim
from tests.support import BFLOAT16, FLOAT16, FLOAT32, lognormal_lengths, offsets_of

pytestmark = [pytest.mark.cuda, pytest.mark.simulator]

BOTH_KERNELS = pytest.mark.parametrize("kernel", ["backward", "tangent"])
# The backward makes the scores and their slopes in both of its passes.
PRODUCTS = {"backward": 7, "tangent": 5}


@functools.cache
def measured(kernel, lengths, size=64, dtype=FLOAT16, heads=(1, 1), left=-1, right=-1):
    """Counts do not depend on the numbers, so all are 0."""
    offsets = cupy.asarray(offsets_of(lengths))
    q, k = (cupy.zeros((sum(lengths), count, size), dtype) for count in heads)
    lse = cupy.zeros(q.shape[:2], FLOAT32)
    if kernel == "backward":
        rest = q, lse, *map(cupy.empty_like, (q, k, k))
    else:
        rest = q, k, k, *map(cupy.empty_like, (q, lse))
    cuts = offsets, offsets, cupy.asarray(lengths)
    params = BoundedAttentionParams(q, k, k, *cuts, 1, left, right)
    params.longest = max(lengths)
    with gpusim.measure() as counts:
        getattr(cuda, "attention_" + kernel)(params, q, lse, *rest)
    return counts


def lognormal(items, mean):
    return tuple(lognormal_lengths(np.random.default_rng(0), items, mean).tolist())


def useful_mma(kernel, pairs):
    """For heads of 64, in instructions of 16 x 8 x 16."""
    return PRODUCTS[kernel] * int(np.sum(pairs)) * 64 / (16 * 8 * 16)


@BOTH_KERNELS
@pytest.mark.parametrize(
    ("items", "mean", "causal", "limit"),
    [(24, 128, False, 1.3), (24, 128, True, 1.3), (256, 16, False, 2.2), (2, 600, True, 1.3)],
)
def test_few_tensor_core_products_are_wasted(kernel, items, mean, causal, limit):
    lengths = lognormal(items, mean)
    counts, n = measured(kernel, lengths, right=0 if causal else -1), np.array(lengths)
    assert 1 <= counts.mma / useful_mma(kernel, n * (n + 1) // 2 if causal else n * n) <= limit
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts


@BOTH_KERNELS
def test_short_causal_items_compute_only_blocks_that_hold_a_visible_pair(kernel):
    lengths = lognormal(256, 16)
    blocks = -(-np.array(lengths) // 16)
    counts = measured(kernel, lengths, right=0)
    assert counts.mma == useful_mma(kernel, 16 * 16 * blocks * (blocks + 1) // 2)


@BOTH_KERNELS
def test_a_window_skips_the_tiles_outside_it(kernel):
    short, long = (measured(kernel, (n,), left=127, right=0) for n in (1024, 2048))
    assert long.mma <= 1.3 * useful_mma(kernel, 2048 * 128)
    assert long.global_bytes <= 2.2 * short.global_bytes


@BOTH_KERNELS
def test_a_huge_item_is_shared_among_blocks(kernel):
    lengths = lognormal(8, 128)
    for launch in measured(kernel, (*lengths[:3], sum(lengths), *lengths[3:])).kernels:
        assert launch.block_instructions.size >= 20
        assert launch.block_instructions.max() <= 3 * launch.block_instructions.mean()


@BOTH_KERNELS
@pytest.mark.parametrize(
    ("size", "dtype"),
    [(16, FLOAT16), (48, BFLOAT16), (128, BFLOAT16), (256, BFLOAT16), (64, FLOAT32)],
    ids=str,
)
def test_there_are_no_bank_conflicts(kernel, size, dtype):
    counts = measured(kernel, (100, 30), size, dtype)
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts
    assert (counts.mma > 0) == (dtype.itemsize == 2)


@pytest.mark.parametrize(("kernel", "arrays"), [("backward", 12), ("tangent", 8)])
def test_items_of_one_tile_move_each_array_once_a_pass(kernel, arrays):
    counts = measured(kernel, (64,) * 6, heads=(2, 2))
    must_move = arrays * 6 * 64 * 2 * 64 * FLOAT16.itemsize
    assert must_move <= counts.global_bytes <= 1.15 * must_move


@pytest.mark.parametrize(("kernel", "launches"), [("backward", 2), ("tangent", 1)])
def test_nothing_waits_or_uploads_and_launches_do_not_follow_the_items_or_heads(kernel, launches):
    for counts in (measured(kernel, (9,), heads=(4, 2)), measured(kernel, lognormal(256, 16))):
        assert (counts.waits, counts.uploads, counts.launches) == (0, 0, launches)
