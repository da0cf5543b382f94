"""`segment_arithmetic`, `segment_scan` and `embedding_bag`, called directly and compared with a
NumPy loop over the items."""

import itertools

import numpy as np
import pytest

from ragged._buffers.devices import kernels_for
from tests.kernels.contract.support import (
    EITHER_ALIGNMENT,
    UINT8,
    batches,
    for_rows,
    place,
    random_bits,
    run,
)
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    REALS,
    assert_close,
    assert_same_bits,
    host,
    lognormal_lengths,
    offsets_of,
    put,
    random_values,
)

UFUNCS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}


def item_slices(lengths):
    return list(itertools.starmap(slice, itertools.pairwise(offsets_of(lengths))))


def assert_same_numbers(actual, expected):
    """The same bits, except that any NaN stands for any other."""
    actual, expected = host(actual), host(expected)
    with np.errstate(invalid="ignore"):
        missing = np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(actual), missing)
    assert_same_bits(actual[~missing], expected[~missing])


def check_arithmetic(device, values, per_item, lengths, op, reflected, misalign=False):
    operands = values, per_item.repeat(np.int64(lengths), axis=0)
    with np.errstate(all="ignore"):
        expected = UFUNCS[op](*operands[:: -1 if reflected else 1])
    inputs, options = (values, per_item, offsets_of(lengths)), {"op": op, "reflected": reflected}
    out = run("segment_arithmetic", device, inputs, values.shape, values.dtype, misalign, **options)
    assert_same_numbers(out, expected)


def random_operands(rng, lengths, features, dtype):
    return [random_values(rng, (int(n), features), dtype) for n in (sum(lengths), len(lengths))]


@for_rows(
    [
        (1, FLOAT16), (3, BFLOAT16), (6, FLOAT16), (128, BFLOAT16), (1, FLOAT32), (2, FLOAT32),
        (75, FLOAT32), (9_001, FLOAT32), (12_000, FLOAT32), (1, FLOAT64), (10, FLOAT64),
        (0, FLOAT32),
    ]
)  # fmt: skip
@EITHER_ALIGNMENT
def test_arithmetic_finds_the_item_of_each_row(device, features, dtype, misalign):
    rng = np.random.default_rng(6)
    for lengths in batches(rng, max(features, 1)):
        operands = random_operands(rng, lengths, features, dtype)
        check_arithmetic(device, *operands, lengths, "subtract", False, misalign)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", UFUNCS)
@pytest.mark.parametrize("reflected", [False, True])
def test_arithmetic_is_correctly_rounded(device, dtype, op, reflected):
    rng = np.random.default_rng(7)
    lengths = rng.integers(0, 9, 300)
    operands = random_operands(rng, lengths, 8, dtype)
    for a in operands:
        special = rng.random(a.shape) < 0.2
        a[special] = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 6e4, 1e-6], special.sum())
    check_arithmetic(device, *operands, lengths, op, reflected)


@for_rows([(1, FLOAT32), (3, BFLOAT16), (128, BFLOAT16)])
@EITHER_ALIGNMENT
def test_arithmetic_in_place(device, features, dtype, misalign):
    rng = np.random.default_rng(8)
    lengths = lognormal_lengths(rng, 4_000 // features, 9)
    values, per_item = random_operands(rng, lengths, features, dtype)
    x = place(values, device, misalign)
    others = put(per_item, device), put(offsets_of(lengths), device)
    kernels_for(x).segment_arithmetic(x, *others, x, op="subtract", reflected=False)
    assert_same_bits(x, values - per_item.repeat(lengths, axis=0))


def scan_dtype(dtype):
    return dtype if dtype in FLOATS else np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def scan(device, values, lengths, op, misalign=False):
    inputs, dtype = (values, offsets_of(lengths)), scan_dtype(values.dtype)
    return host(run("segment_scan", device, inputs, values.shape, dtype, misalign, op=op))


def running(ufunc, values, lengths):
    out = values.astype(np.float64 if values.dtype in FLOATS else scan_dtype(values.dtype))
    with np.errstate(all="ignore"):
        for item in item_slices(lengths):
            ufunc.accumulate(out[item], out=out[item])
    return out


def check_running_sums(device, values, lengths, misalign=False):
    # Rounding errors go with the largest sum so far.
    expected = running(np.add, values, lengths)
    scale = np.maximum(running(np.fmax, abs(expected), lengths), 1)
    assert_close(scan(device, values, lengths, "sum", misalign), expected, scale)


SCAN_ROWS = [
    (1, FLOAT32), (3, FLOAT32), (8, FLOAT32), (75, FLOAT32), (136, FLOAT32), (301, FLOAT32),
    (1, FLOAT16), (96, BFLOAT16), (255, FLOAT16), (1, FLOAT64), (20, FLOAT64),
    (1, np.dtype(bool)), (96, UINT8), (70, np.dtype(np.int16)), (3, np.dtype(np.int32)),
]  # fmt: skip


@for_rows([*SCAN_ROWS, (0, FLOAT32)])
def test_running_sums(device, features, dtype):
    rng = np.random.default_rng(9)
    for lengths in batches(rng, max(features // 3, 1)):
        values = random_values(rng, (int(sum(lengths)), features), dtype)
        check_running_sums(device, values, lengths)


@for_rows([(1, FLOAT32), (136, FLOAT32), (96, BFLOAT16), (96, UINT8)])
def test_running_sums_of_misaligned_values(device, features, dtype):
    rng = np.random.default_rng(10)
    for lengths in batches(rng, features):
        values = random_values(rng, (int(sum(lengths)), features), dtype)
        check_running_sums(device, values, lengths, misalign=True)


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_scans_of_every_dtype(device, dtype):
    """Products that are exact in any order: of odd integers, which wrap, or of signs and twos."""
    rng = np.random.default_rng(11)
    lengths = [3, 0, 20_000, 1, 700, 0]
    shape = (sum(lengths), 2)
    if dtype in FLOATS:
        values = (rng.choice([-1, 1], shape) * np.resize([2, 2, 0.5, 0.5], shape)).astype(dtype)
    elif dtype.kind == "b":
        values = rng.random(shape) > 1e-4
    else:
        values = random_bits(rng, shape, dtype) | 1
    check_running_sums(device, values, lengths)
    expected = running(np.multiply, values, lengths).astype(scan_dtype(dtype))
    assert_same_bits(scan(device, values, lengths, "prod"), expected)


def test_scans_carry_through_chains_of_any_length(device):
    """A GPU block takes 56 of these rows, and joins blocks by 8, 64 and 512."""
    rng = np.random.default_rng(12)
    lengths = [*range(50, 80), *(56 * blocks + 20 for blocks in (7, 8, 9, 17, 63, 64, 65, 650))]
    values = rng.integers(-9, 10, (sum(lengths), 64))
    expected = running(np.add, values, lengths)
    assert_same_bits(scan(device, values, lengths, "sum", misalign=True), expected)


@pytest.mark.parametrize("border", [7_168, 9_216, 14_336])
def test_scans_around_the_borders_of_tiles(device, border):
    for beyond in (-2, -1, 0, 1, 2):
        lengths = [border + beyond, 0, 2_048, 3]
        check_running_sums(device, np.ones((sum(lengths), 1), np.float32), lengths)


@pytest.mark.parametrize("op", ["sum", "prod"])
@pytest.mark.parametrize("features", [1, 8])
def test_scans_keep_nan_and_infinity_in_their_item(device, op, features):
    rng = np.random.default_rng(13)
    lengths = rng.permutation([1, 2, 5, 40, 300, 20_000 // features] * 4)
    values = np.ones((lengths.sum(), features), np.float32)
    for item, bad in zip(item_slices(lengths)[::2], itertools.cycle([np.nan, np.inf, 2.0**100])):
        values[rng.integers(item.start, item.stop), 0] = bad
    expected = running(np.add if op == "sum" else np.multiply, values, lengths)
    assert_same_numbers(scan(device, values, lengths, op), expected.astype(np.float32))


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_halves_keep_their_running_total_in_float32(device, dtype):
    expected = np.arange(1, 40_001, dtype=np.float32).astype(dtype)[:, None]
    assert_same_bits(scan(device, np.ones((40_000, 1), dtype), [40_000], "sum"), expected)


def check_bags(device, table, index, weights, lengths, mode, misalign=False):
    named = (index >= 0) & (index < len(table))
    rows = np.zeros((index.size, table.shape[1]))
    rows[named] = table[index[named]]
    expected, scale = np.zeros((2, len(lengths), table.shape[1]))
    with np.errstate(invalid="ignore"):
        if weights is not None:
            rows *= weights.astype(np.float64)[:, None]
        for b, item in enumerate(item_slices(lengths)):
            if item.stop > item.start:
                expected[b] = getattr(np, mode)(rows[item], axis=0)
                # Rounding errors go with the size that partial sums reach.
                size = np.sqrt(np.square(rows[item]).sum(axis=0))
                scale[b] = size / len(rows[item]) if mode == "mean" else size
    inputs = table, index, weights, offsets_of(lengths)
    out = run("embedding_bag", device, inputs, expected.shape, table.dtype, misalign, mode=mode)
    if mode == "max":
        assert_same_numbers(out, expected.astype(table.dtype))
    else:
        assert_close(out, expected, np.maximum(scale, 1e-3))


@pytest.mark.parametrize(
    ("features", "dtype", "mode", "weighted", "index_dtype", "misalign"),
    [
        (1, FLOAT32, "sum", True, np.int64, False),
        (3, FLOAT16, "max", False, np.int32, False),
        (16, FLOAT32, "mean", False, np.int32, False),
        (75, FLOAT32, "max", False, np.int64, False),
        (128, FLOAT32, "sum", False, np.int64, False),
        (128, FLOAT32, "mean", True, np.int32, True),
        (300, FLOAT32, "sum", True, np.int64, False),
        (64, BFLOAT16, "sum", True, np.int32, False),
        (384, FLOAT16, "mean", False, np.int64, False),
        (264, BFLOAT16, "max", False, np.int64, True),
        (10, FLOAT64, "mean", True, np.int64, False),
        (67, FLOAT64, "max", False, np.int32, False),
        (0, FLOAT32, "sum", False, np.int64, False),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_bags(device, features, dtype, mode, weighted, index_dtype, misalign):
    rng = np.random.default_rng(14)
    table = random_values(rng, (500, features), dtype)
    for lengths in batches(rng, max(features // 8, 4)):
        index = rng.integers(0, 500, int(sum(lengths))).astype(index_dtype)
        weights = random_values(rng, index.shape, dtype) if weighted else None
        check_bags(device, table, index, weights, lengths, mode, misalign)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_bags_take_an_index_out_of_range_for_zeros(device, mode, index_dtype):
    limits = np.iinfo(index_dtype)
    index = np.array([0, 5, -6, limits.max, limits.min, -5, 4, limits.max // 2 + 1], index_dtype)
    for table_rows in (5, 0):
        table = -1 - np.arange(table_rows * 128, dtype=np.float32).reshape(-1, 128)
        check_bags(device, table, index, None, [2, 1, 2, 0, 2, 1], mode)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_keep_nan_and_infinity_in_their_item(device, mode):
    rng = np.random.default_rng(15)
    table = random_values(rng, (50, 128), FLOAT32)
    table[0, ::2], table[1, ::3], table[2] = np.nan, np.inf, -np.inf
    lengths = rng.permutation([1, 2, 20, 100, 700] * 6)
    index = rng.integers(3, 50, lengths.sum())
    for item, bad in zip(item_slices(lengths)[::2], itertools.cycle(range(3))):
        index[rng.integers(item.start, item.stop)] = bad
    check_bags(device, table, index, None, lengths, mode)


def test_bags_around_the_borders_of_tiles(device):
    rng = np.random.default_rng(16)
    table = random_values(rng, (50, 128), FLOAT32)
    for length in (15, 16, 17, 63, 64, 65, 254, 255, 256, 257, 512, 256 * 70):
        lengths = [length, 0, 256, 1]
        check_bags(device, table, rng.integers(0, 50, sum(lengths)), None, lengths, "sum")
