"""What neighborhood attention and its derivatives cost on CUDA, in the simulator's counts."""

import functools
import math

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda import api as cuda
from ragged.kernels.interface import NeighborhoodParams, Window
from tests import gpusim
from tests.support import BFLOAT16, FLOAT16, FLOAT32, offsets_of
from tests.support.reference_attention import neighbors

pytestmark = [pytest.mark.cuda, pytest.mark.simulator]

PRODUCTS = {"neighborhood": 2, "neighborhood_backward": 7, "neighborhood_tangent": 5}
EVERY_KERNEL = pytest.mark.parametrize("kernel", PRODUCTS)
IMAGES = ((57, 47), (41, 29), (16, 19), (24, 55))


def window(size, stride=1, dilation=1, causal=False):
    return Window(size, stride, dilation, causal)


SEVEN = window(7)


@functools.cache
def measured(kernel, sizes, along=SEVEN, head=32, dtype=FLOAT16, heads=(1, 1)):
    """With the same window along every axis. Counts do not depend on the numbers, so all are 0."""
    lengths = np.prod(sizes, axis=1)
    offsets, axes = cupy.asarray(offsets_of(lengths)), list(cupy.asarray(np.array(sizes).T.copy()))
    q, k = (cupy.zeros((lengths.sum(), count, head), dtype) for count in heads)
    lse = cupy.zeros(q.shape[:2], FLOAT32)
    rest = {
        "neighborhood": map(cupy.empty_like, (q, lse)),
        "neighborhood_backward": (q, lse, q, *map(cupy.empty_like, (q, k, k))),
        "neighborhood_tangent": (q, lse, q, k, k, *map(cupy.empty_like, (q, lse))),
    }[kernel]
    params = NeighborhoodParams(q, k, k, offsets, axes, 1, [along] * len(axes))
    with gpusim.measure() as counts:
        getattr(cuda, kernel)(params, *rest)
    return counts


def useful_mma(kernel, sizes, along):
    """For heads of 32, in instructions of 16 x 8 x 16."""
    pairs = sum(math.prod(neighbors([n], *along).sum() for n in size) for size in sizes)
    return PRODUCTS[kernel] * pairs * 32 / (16 * 8 * 16)


@EVERY_KERNEL
@pytest.mark.parametrize(
    ("small", "large"),
    [((32, 32), (64, 64)), ((37, 29), (74, 58)), ((512,), (2048,))],
    ids=str,
)
def test_work_follows_the_window_and_not_the_image(kernel, small, large):
    few, many = (measured(kernel, (size,)) for size in (small, large))
    assert many.mma <= 4.5 * few.mma
    assert many.instructions <= 4.5 * few.instructions
    # More of a small image's boxes lie at an edge, where they load less.
    assert many.global_bytes <= 5 * few.global_bytes


@EVERY_KERNEL
@pytest.mark.parametrize(
    ("sizes", "along", "limit"),
    [
        (IMAGES, SEVEN, 2.4),
        (IMAGES[:2], window(13), 1.6),
        (IMAGES[:2], window(7, dilation=2), 2.4),
        (IMAGES[:2], window(7, stride=7), 1.9),
        (((32, 32),), window(8, stride=8), 1),
        (((1024,),), window(128), 1.15),
        (((1, 1024), (1024, 1)), window(128, causal=True), 1.15),
        (((8, 12, 12),), window(5), 2.5),
        (((4, 4),) * 20, window(3), 1.8),
    ],
    ids=["7", "13", "dilated", "odd blocks", "blocks", "one axis", "thin", "three axes", "tiny"],
)
def test_few_tensor_core_products_are_wasted(kernel, sizes, along, limit):
    counts = measured(kernel, sizes, along)
    assert 1 <= counts.mma / useful_mma(kernel, sizes, along) <= limit
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts


@EVERY_KERNEL
@pytest.mark.parametrize(("head", "dtype"), [(128, BFLOAT16), (32, FLOAT32)], ids=str)
def test_there_are_no_bank_conflicts(kernel, head, dtype):
    counts = measured(kernel, ((13, 17),), head=head, dtype=dtype)
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts
    assert (counts.mma > 0) == (dtype.itemsize == 2)


@EVERY_KERNEL
def test_a_huge_item_is_shared_among_blocks(kernel):
    for launch in measured(kernel, ((9, 9), (61, 67), (12, 7))).kernels:
        assert launch.block_instructions.size >= 20
        assert launch.block_instructions.max() <= 3 * launch.block_instructions.mean()


@EVERY_KERNEL
def test_nothing_waits_or_uploads_and_launches_do_not_follow_the_items_or_heads(kernel):
    launches = 2 if kernel == "neighborhood_backward" else 1
    for counts in (measured(kernel, ((9, 9),), heads=(4, 2)), measured(kernel, IMAGES)):
        assert (counts.waits, counts.uploads, counts.launches) == (0, 0, launches)
