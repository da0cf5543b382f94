"""The paths that reductions and softmax choose on a GPU: one launch or three, and tiles, stretches
or strips. Results are compared with a float64 loop over the items."""

import cupy
import numpy as np
import pytest

import ragged
from ragged.kernels.cuda.segment import tiling
from tests import gpusim
from tests.kernels.contract.support import place
from tests.kernels.cuda.test_graphs import Captured
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    assert_close,
    assert_same_bits,
    host,
    offsets_of,
    random_values,
    reference,
)

pytestmark = pytest.mark.cuda

# Lengths and features. Each batch has items in one tile, in two, and in more than eight.
BATCHES = {
    "short scalars": ([*range(40)] * 30 + [70_000, 0, 300, *[0] * 8_000, 9_000, 1], ()),
    "long scalars": ([5, 90_000, 0, 7_000, 7_000, 3], ()),
    "wide": ([3, 130, 0, 0, 2_900, 1, 1_024, 1_025, 60], (128,)),
    "odd": ([3, 130, 0, 1_100, 1, 60], (75,)),
}
EVERY_BATCH = pytest.mark.parametrize("name", BATCHES)
BOTH = pytest.mark.parametrize("op", ["sum", "softmax"])


def batch(lengths, features=(), dtype=FLOAT32, seed=0):
    values = random_values(np.random.default_rng(seed), (sum(lengths), *features), dtype)
    return ragged.from_lengths(cupy.asarray(values), lengths)


def apply(op, x):
    result = getattr(ragged, op)(x, axis=1)
    return getattr(result, "values", result)


def check(op, x):
    result, items = apply(op, x), np.split(host(x.values), offsets_of(x.shape[1].lengths)[1:-1])
    with np.errstate(all="ignore"):
        if op.endswith("softmax"):
            log = op == "log_softmax"
            expected = np.concatenate([reference.softmax(item, 0, log) for item in items])
            scale = 1 if log else 2.0**-14 if x.dtype == FLOAT16 else 1e-30
        else:
            expected = np.stack([reference.reduce(op, item, 0) for item in items])
            # Rounding errors go with the size that partial sums reach.
            scale = np.sqrt(x.shape[1].lengths + 1).reshape(-1, *[1] * (x.ndim - 2))
    assert_close(result, expected, scale)
    return result


@pytest.mark.simulator
@EVERY_BATCH
@pytest.mark.parametrize("op", ["sum", "var", "softmax", "log_softmax"])
def test_a_batch_that_fits_one_wave_takes_one_launch_and_a_small_memset(name, op):
    x = batch(*BATCHES[name])
    apply(op, x)
    with gpusim.measure() as counts:
        apply(op, x)
    assert counts.launches == 1
    assert 0 < counts.global_bytes - counts.kernels[0].global_bytes < x.values.nbytes / 500


@pytest.mark.simulator
@BOTH
def test_a_batch_of_one_span_takes_no_memset(op):
    x = batch([5, 15], (128,))
    apply(op, x)
    with gpusim.measure() as counts:
        apply(op, x)
    assert counts.launches == 1
    assert counts.global_bytes == counts.kernels[0].global_bytes


@pytest.mark.parametrize("features", [(), (128,)])
def test_sums_on_both_sides_of_a_single_span(features):
    width = features[0] if features else 1
    span = tiling.choose_tiling("sum", FLOAT32, FLOAT32, width, 16, False, True).span_length
    for steps in (span - 1, span, span + 1):  # Each row and each item is a step.
        check("sum", batch([steps - 8, 0, 5], features))


@EVERY_BATCH
@BOTH
def test_one_launch_and_three_give_the_same_bits(monkeypatch, name, op):
    x = batch(*BATCHES[name])
    in_one = check(op, x)
    monkeypatch.setattr(tiling, "ONE_LAUNCH_BYTES", 0)
    assert_same_bits(apply(op, x), in_one)
    if gpusim.installed():
        with gpusim.measure() as counts:
            apply(op, x)
        assert counts.launches == 3


@BOTH
@pytest.mark.parametrize("one_launch_bytes", [tiling.ONE_LAUNCH_BYTES, 0], ids=["one", "three"])
@pytest.mark.parametrize("junk", [1, 2**32 - 1])
def test_no_result_depends_on_what_the_scratch_memory_held(monkeypatch, op, one_launch_bytes, junk):
    monkeypatch.setattr(tiling, "ONE_LAUNCH_BYTES", one_launch_bytes)
    x, blocks = batch(*BATCHES["wide"]), []
    expected = apply(op, x)

    def allocate(size):
        with cupy.cuda.using_allocator(cupy.cuda.memory._malloc):
            blocks.append(cupy.asarray(np.full(size // 4 + 1, junk, np.uint32)))
        return blocks[-1].data

    with cupy.cuda.using_allocator(allocate):
        assert_same_bits(apply(op, x), expected)
    assert len(blocks) == 2  # The result and the scratch memory.


@BOTH
def test_each_replay_of_a_graph_joins_the_pieces_anew(op):
    x = batch(*BATCHES["wide"])
    apply(op, x)
    graph = Captured(lambda: apply(op, x))
    for seed in (1, 2, 3):
        x.values[...] = batch(*BATCHES["wide"], seed=seed).values
        assert_same_bits(graph.replay(), apply(op, x))


def short_lengths():
    """Items end on and beside the ends of stretches, warps and tiles, whatever the dtype."""
    rng = np.random.default_rng(1)
    lengths = [*rng.integers(0, 4, 900), *range(60), 255, 256, 257, 895, 896, 897, 3_000]
    return [int(n) for n in rng.permutation(lengths * 2)]


@pytest.mark.parametrize(
    ("op", "dtype", "misalign"),
    [
        ("sum", FLOAT32, False), ("sum", FLOAT32, True), ("mean", BFLOAT16, False),
        ("max", FLOAT64, False), ("sum", np.int32, False), ("min", np.int32, False),
        ("softmax", FLOAT32, False), ("softmax", FLOAT16, True), ("log_softmax", FLOAT32, False),
        ("log_softmax", FLOAT64, False), ("mean", np.int32, False),
    ],
    ids=str,
)  # fmt: skip
def test_short_scalars_keep_nan_and_infinity_in_their_item(op, dtype, misalign):
    rng, lengths = np.random.default_rng(2), short_lengths()
    values = random_values(rng, (sum(lengths),), np.dtype(dtype))
    if dtype != np.int32:
        values[rng.integers(0, len(values), 24)] = np.resize([np.nan, np.inf, -np.inf], 24)
    check(op, ragged.from_lengths(place(values, "cuda", misalign), lengths))


def test_equal_values_of_an_item_get_equal_weights_in_every_stretch():
    lengths = short_lengths()
    values = np.random.default_rng(3).integers(0, 4, sum(lengths)).astype(FLOAT32) / 3
    weights = host(apply("softmax", ragged.from_lengths(cupy.asarray(values), lengths)))
    items = np.repeat(np.arange(len(lengths)), lengths)
    distinct = [
        np.unique(np.stack(keys), axis=1) for keys in ((items, values), (items, values, weights))
    ]
    assert distinct[0].shape[1] == distinct[1].shape[1]


@pytest.mark.parametrize(
    ("op", "features", "dtype"),
    [
        ("softmax", 128, FLOAT32), ("log_softmax", 128, FLOAT32), ("softmax", 128, BFLOAT16),
        ("softmax", 192, FLOAT16), ("log_softmax", 64, BFLOAT16), ("softmax", 32, FLOAT64),
    ],
    ids=str,
)  # fmt: skip
def test_strips_of_every_width(op, features, dtype):
    lengths = [127, 2, 128, 129, 0, 256, 257, 5, 512, 513, 1_024]
    values = random_values(np.random.default_rng(4), (sum(lengths), features), dtype)
    values[300, 1], values[700, 2], values[1_500, 3] = np.nan, np.inf, -np.inf
    values[:, 4] = -np.inf
    # A mask's least number, and a column whose maximum is too large to scale and then subtract.
    values[:, 5], values[::2, 6] = (-6e4, 6e4) if dtype == FLOAT16 else (-3e38, 3e9)
    check(op, ragged.from_lengths(cupy.asarray(values), lengths))


@pytest.mark.parametrize("order", ["shuffled", "rising", "falling"])
def test_the_search_finds_each_span_whether_or_not_its_guess_is_close(order):
    lengths = np.random.default_rng(5).integers(0, 40, 3_000) ** 2 // 40
    lengths = {"shuffled": lengths, "rising": np.sort(lengths), "falling": -np.sort(-lengths)}[
        order
    ]
    x = ragged.from_lengths(cupy.ones(lengths.sum(), FLOAT32), lengths)
    np.testing.assert_array_equal(host(x.sum(axis=1)), lengths)
    np.testing.assert_array_equal(host(x.segment_ids().values), np.arange(3_000).repeat(lengths))


@pytest.mark.skipif(gpusim.installed(), reason="needs a real GPU")
@BOTH
@pytest.mark.parametrize("features", [(), (128,)], ids=str)
def test_streams_that_really_overlap_give_the_same_bits(op, features):
    rows = 2**22 // int(np.prod(features))
    batches = [batch([7, rows, *[9] * 500, rows // 3], features, seed=seed) for seed in range(4)]
    expected = [host(check(op, x)) for x in batches]
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in batches]
    results = []
    for _ in range(10):
        for x, stream in zip(batches, streams, strict=True):
            with stream:
                results.append(apply(op, x))
    cupy.cuda.Device().synchronize()
    for result, wanted in zip(results, expected * 10, strict=True):
        assert_same_bits(result, wanted)
