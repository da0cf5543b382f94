"""Small batches take one variant of each segmented kernel, whatever their width."""

import itertools

import numpy as np
import pytest

import ragged
from benchmarks.counts.counting import launches_of
from ragged.kernels.cuda.segment.tiling import SMALL_FEATURES, SMALL_ITEMS, SMALL_ROWS
from tests.support import (
    BFLOAT16,
    FLOAT32,
    assert_close,
    assert_items_close,
    pack,
    put,
    random_values,
    reference,
)

pytestmark = pytest.mark.cuda

WIDTHS = [2, 7, 8, 9, SMALL_FEATURES]
# Pieces for a row of threads, for a warp and for the block. The last two are the fullest batches.
LENGTHS = [[0], [1], [16, 0, 17, 65, 0], [SMALL_ROWS], [SMALL_ROWS // SMALL_ITEMS] * SMALL_ITEMS]
DTYPES = pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)


def batches(dtype):
    """The first item ends with a NaN, which no other may meet."""
    rng = np.random.default_rng(0)
    for width, lengths, misalign in itertools.product(WIDTHS, LENGTHS, [False, True]):
        values = random_values(rng, (sum(lengths), width), dtype)
        if len(lengths) > 1:
            values[lengths[0] - 1, -1] = np.nan
        yield pack(values, lengths, "cuda", misalign)


def bags(x):
    """Each bag holds the rows of one item."""
    index = ragged.from_lengths(put(np.arange(len(x.values)), "cuda"), x.shape[1])
    return ragged.embedding_bag(x.values, index, "sum", check=False)


@DTYPES
def test_reductions_and_bags(dtype):
    for x, items in batches(dtype):
        for op in ("var", "max", "sum"):
            expected = np.stack([reference.reduce(op, item, 0) for item in items])
            assert_close(getattr(ragged, op)(x, 1), expected, 4 if op == "sum" else 1)
        assert_close(bags(x), expected, 4)


@DTYPES
def test_softmax_and_running_sums(dtype):
    for x, items in batches(dtype):
        assert_items_close(ragged.softmax(x, 1), [reference.softmax(a, 0) for a in items], 1e-30)
        assert_items_close(x.cumsum(1), [a.astype(np.float64).cumsum(0) for a in items], 4)


def test_running_sums_that_are_wider_than_their_values():
    for x, items in batches(FLOAT32):
        assert_items_close((x > 0).cumsum(1), [(a > 0).cumsum(0) for a in items])


@pytest.mark.parametrize(
    "operation", [lambda x: x.sum(1), lambda x: ragged.softmax(x, 1), lambda x: x.cumsum(1), bags]
)
def test_one_variant_serves_every_width_and_alignment(operation):
    arrays = [x for x, _ in batches(FLOAT32)]
    launches = launches_of(lambda: list(map(operation, arrays)), 90)
    assert len(set(launches)) == len({each.kernel for each in launches}) > 0
