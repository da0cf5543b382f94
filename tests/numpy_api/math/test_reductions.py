import itertools

import cupy
import numpy as np
import pytest

import ragged
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOATS,
    REALS,
    REDUCTIONS,
    assert_close,
    assert_items_close,
    assert_same_bits,
    device_name,
    host,
    pack,
    put,
    random_array,
    random_lengths,
    random_values,
    reference,
)
from tests.support.covering import covering, has_turn

FEATURES = [(), (1,), (2,), (3,), (8,), (12,), (33,), (64,), (5, 8), (200,), (259,)]


def result_dtype(op, dtype):
    if op in ("any", "all"):
        return np.dtype(bool)
    if op in ("count_nonzero", "argmin", "argmax"):
        return np.dtype(np.int64)
    if op in ("min", "max") or dtype in FLOATS:
        return dtype
    if op in ("sum", "prod"):
        return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    return np.dtype(np.float64)


def values_for(op, rng, shape, dtype):
    values = random_values(rng, shape, dtype)
    if op == "prod" and dtype in FLOATS:  # Powers of two multiply exactly, in any order.
        values = np.where(rng.random(shape) < 3 / max(shape[0], 1), 2.0, -1.0).astype(dtype)
    if op in ("any", "all", "count_nonzero"):
        values[rng.random(shape) < rng.choice([0.002, 0.5, 0.998])] = 0
    return values


def check_over_ragged_axis(op, x, items, **options):
    result = getattr(ragged, op)(x, axis=1, **options)
    assert result.dtype == result_dtype(op, x.dtype)
    assert device_name(result) == x.device
    expected = np.stack([reference.reduce(op, item, 0, **options) for item in items])
    # A sum's rounding error follows the size of its partial sums, not of the result.
    sizes = np.sqrt([len(item) for item in items]).reshape(-1, *[1] * (expected.ndim - 1))
    assert_close(result, expected, np.maximum(sizes, 1) if op == "sum" else 1)


def covers_reductions(op, dtype):
    """The two of a pair read a number with the same code, so between them they meet every dtype."""
    for pair in [("var", "std"), ("any", "all"), ("argmin", "argmax")]:
        if op in pair:
            return has_turn(dtype, pair.index(op) + dtype.itemsize.bit_length())
    return True


@covering(covers_reductions, op=REDUCTIONS, dtype=REALS)
def test_every_reduction_and_dtype(device, op, dtype):
    rng = np.random.default_rng([REDUCTIONS.index(op), REALS.index(dtype)])
    features = FEATURES[rng.integers(len(FEATURES))]
    lengths = [*random_lengths(rng), 70_000 // int(np.prod(features)), 0]
    values = values_for(op, rng, (sum(lengths), *features), dtype)
    check_over_ragged_axis(op, *pack(values, lengths, device, misalign=rng.random() < 0.3))


@pytest.mark.parametrize("features", FEATURES, ids=str)
@pytest.mark.parametrize("op", ["sum", "var", "argmax"])
def test_every_width_with_items_that_cross_tiles(device, op, features):
    rng = np.random.default_rng(FEATURES.index(features))
    longest = 30_000 // int(np.prod(features)) + 300
    lengths = np.concatenate([random_lengths(rng, 6, longest), random_lengths(rng, 300, 12)])
    for misalign in (False, True):
        check_over_ragged_axis(op, *random_array(rng, lengths, features, FLOAT32, device, misalign))


@pytest.mark.parametrize("op", ["sum", "std", "logsumexp", "argmin"])
@pytest.mark.parametrize(("features", "rows"), [((), 200_000), ((40,), 6_000)])
def test_several_huge_items_among_tiny_ones(device, op, features, rows):
    rng = np.random.default_rng(5)
    lengths = [1, rows, 0, 2, rows + 77, rows // 30]
    check_over_ragged_axis(op, *random_array(rng, lengths, features, FLOAT32, device))


@pytest.mark.parametrize("length", [255, 256, 257, 512, 513])
def test_borders_that_fall_on_and_beside_a_tile_edge(device, length):
    lengths = [length, 0, length - 1, 1, 0, 0, 2 * length, 0]
    x, items = random_array(np.random.default_rng(length), lengths, (32,), np.int32, device)
    check_over_ragged_axis("sum", x, items)


def test_long_runs_of_empty_items(device):
    lengths = np.zeros(40_000, int)
    lengths[[7, 20_000]] = 3, 9_000
    x = ragged.from_lengths(put(np.ones(9_003, np.float32), device), lengths)
    assert_close(x.sum(axis=1), lengths)


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("ragged_axis", [1, 2])
def test_every_choice_of_axes(device, op, ragged_axis):
    rng = np.random.default_rng(3)
    lengths = [3, 0, 5, 1]
    x, items = pack(values_for(op, rng, (9, 2, 4), FLOAT32), lengths, device)
    whole = np.concatenate(items).swapaxes(0, ragged_axis - 1)
    x, items = x.swapaxes(1, ragged_axis), [item.swapaxes(0, ragged_axis - 1) for item in items]
    for count, keepdims in itertools.product(
        [1] if op.startswith("arg") else [1, 2, 3], [False, True]
    ):
        for axes in itertools.combinations([1, 2, 3], count):
            inner = axes[0] - 1 if count == 1 else tuple(axis - 1 for axis in axes)
            result = getattr(ragged, op)(x, axes[0] - 4 if count == 1 else axes, keepdims=keepdims)
            expected = [reference.reduce(op, item, inner, keepdims) for item in items]
            if ragged_axis not in axes:
                assert any(size is x.shape[ragged_axis] for size in result.shape)
                assert_items_close(result, expected)
                continue
            assert_close(result, np.stack(expected))
            if not op.startswith("arg"):
                total = reference.reduce(op, whole, inner, keepdims)
                result = getattr(ragged, op)(x, (*axes, 0), keepdims=keepdims)
                assert_close(result, total[None] if keepdims else total)
    if ragged_axis == 1 or not op.startswith("arg"):
        assert_close(getattr(ragged, op)(x), reference.reduce(op, whole, None))


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), ()], ids=str)
def test_dense_input(device, axis):
    a = random_values(np.random.default_rng(0), (3, 4, 5), FLOAT32)
    assert_close(ragged.mean(put(a, device), axis), reference.reduce("mean", a, axis))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_nan_and_infinity_stay_in_their_item(device, op):
    nan, inf = np.nan, np.inf
    short = [
        [1, nan, 3, nan],
        [2],
        [inf, 1],
        [-inf, -inf],
        [inf, -inf],
        [inf, inf],
        [4, 5],
        [-inf, 2],
    ]
    long = [np.full(9_000, fill) for fill in (1.0, -inf, 1.0)]
    long[0][[100, 8_900]], long[1][8_999], long[2][5] = nan, -1, inf
    items = [np.array(item, np.float32) for item in [*short, *long, [7]]]
    check_over_ragged_axis(op, ragged.array(items, device=device), items)


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
def test_subnormals_compare_as_numbers(device, dtype):
    items = [np.array(item).astype(dtype) for item in ([1e-39, 3e-39, 0], [0, -1e-39], [0, -0.0])]
    x = ragged.array(items, device=device)
    assert host(x.argmax(axis=1)).tolist() == [1, 0, 0]
    assert host(ragged.count_nonzero(x, axis=1)).tolist() == [2, 1, 0]
    assert_same_bits(x.max(axis=1)[:1], items[0][1:2])


def test_integers_are_exact_and_wrap_at_64_bits(device):
    big = 2**62 + 1
    x = ragged.array([[big, 1, -big], [big, big], [2**63 - 1, 2**63 - 2]])
    assert host(x.sum(axis=1)).tolist() == [1, 2 * big - 2**64, -3]
    assert host(x.argmin(axis=1)).tolist() == [2, 0, 1]
    assert host(ragged.array([[2**64 - 1, 1]], np.uint64).max(axis=1)).tolist() == [2**64 - 1]
    assert host(ragged.array([[127] * 300], np.int8).sum(axis=1)).tolist() == [127 * 300]


@pytest.mark.parametrize("features", [(), (32,)])
def test_variance_under_a_large_mean(device, features):
    rng = np.random.default_rng(0)
    values = (1e4 + rng.standard_normal((10_107, *features))).astype(np.float32)
    check_over_ragged_axis("var", *pack(values, [7, 100, 10_000], device))


@pytest.mark.parametrize("ddof", [1, 2, 0.5])
def test_ddof(device, ddof):
    x, items = random_array(np.random.default_rng(0), [0, 1, 2, 9], (), FLOAT32, device)
    check_over_ragged_axis("var", x, items, ddof=ddof)


def test_long_sums_do_not_drift(device):
    x = ragged.from_lengths(put(np.full(1_000_000, 0.1, np.float32), device), [1_000_000])
    assert_close(x.sum(axis=1), [1_000_000 * float(np.float32(0.1))])


def test_the_same_input_gives_the_same_bits(device):
    x, _ = random_array(np.random.default_rng(0), [5, 9_000, 300], (24,), FLOAT32, device)
    assert_same_bits(x.sum(axis=1), x.sum(axis=1))


def test_empty_replaces_only_empty_items(device):
    x = ragged.array([[-np.inf], [], [2.0]])
    assert host(x.max(axis=1, empty=-1)).tolist() == [-np.inf, -1, 2]
    assert host(x.argmax(axis=1, empty=9)).tolist() == [0, 9, 0]
    assert host(x.any(axis=1, empty=True)).tolist() == [True] * 3
    assert host(x[1:2].mean(empty=0.5)) == 0.5


@pytest.mark.parametrize(
    ("dtype", "empty"),
    [
        (np.int32, np.nan),
        (np.int32, 0.5),
        (np.uint8, -1),
        (np.int8, 200),
        (FLOAT16, 1e9),
        (bool, 2),
    ],
)
def test_an_empty_value_that_the_dtype_cannot_hold(device, dtype, empty):
    with pytest.raises(ValueError, match="does not fit"):
        ragged.array([[1], []], dtype).max(axis=1, empty=empty)


def test_dtype_sets_the_result(device):
    x = ragged.array([[60_000.0, 60_000.0], []], FLOAT16)
    assert_same_bits(x.sum(axis=1, dtype=np.float32), np.array([120_000, 0], np.float32))
    assert ragged.array([[1, 2]]).sum(axis=1, dtype=np.int16).dtype == np.int16


def test_numpy_functions_reach_the_reductions(device):
    x = ragged.array([[1, 2], [], [5]])
    assert host(np.sum(x, axis=1)).tolist() == [3, 0, 5]
    assert int(np.max(x)) == 5
    assert float(np.median(x)) == 2
    with pytest.raises(TypeError, match="polyfit is not supported"):
        np.polyfit(x, x, 1)


@pytest.mark.parametrize("op", [op for op in REDUCTIONS if op != "logsumexp"])
def test_every_route_to_a_reduction(device, op):
    x, _ = random_array(np.random.default_rng(0), [3, 0, 2], (), FLOAT32, device)
    expected = getattr(ragged, op)(x, axis=1)
    assert_same_bits(getattr(np, op)(x, 1), expected)
    if op != "count_nonzero":
        assert_same_bits(getattr(x, op)(1), expected)
    if device != "cpu" and op not in ("any", "all"):  # CuPy refuses all but its own arrays there.
        assert_same_bits(getattr(pytest.importorskip("cupy"), op)(x, 1), expected)


def test_methods_keep_numpys_positional_order(device):
    x = ragged.array([[1, 3], [5]])
    assert_same_bits(np.sum(x, 1, np.float32, None, True), np.float32([[4], [5]]))
    assert_close(x.var(1, None, None, 1), [2, np.nan])
    assert_same_bits(np.amax(x, 1, None, True), np.array([[3], [5]]))
    with pytest.raises(TypeError, match=r"multiple values for argument .dtype."):
        x.sum(1, np.float32, dtype=np.float32)
    with pytest.raises(TypeError, match="takes no dtype"):
        x.argmax(1, dtype=np.float32)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, FLOAT32])
def test_sums_and_products_in_a_dtype_are_numpys(device, dtype):
    x, items = pack(np.array([100, 100, 3, 0, 2]), [3, 0, 2], device)
    for op in (np.sum, np.prod):
        assert_same_bits(op(x, 1, dtype), np.array([op(item, 0, dtype) for item in items]))
    assert x.sum(1, dtype, empty=1)[1] == 1


def test_a_total_is_what_the_array_library_would_give(device):
    x = ragged.array([[1, 3], [5]])
    assert type(x.sum()) is type(ragged.take(x.values, 0)) is type(x.values.sum())


def test_bad_requests(device):
    x = ragged.array([[[1.0]], []])
    with pytest.raises(np.exceptions.AxisError):
        x.sum(axis=3)
    with pytest.raises(ValueError, match="repeated"):
        x.sum(axis=(1, -2))
    with pytest.raises(TypeError, match="one axis"):
        x.argmax(axis=(1, 2))
    with pytest.raises(TypeError, match="complex"):
        x.astype(np.complex64).sum()
    with pytest.raises(TypeError, match="complex"):
        x.astype(np.complex64).sum(dtype=np.float32)
    with pytest.raises(TypeError, match="floating"):
        x.mean(dtype=np.int32)


@pytest.mark.parametrize("pieces", [2, 8, 9, 17, 64, 65, 73])
@pytest.mark.parametrize(("op", "dtype"), [("sum", np.int32), ("max", np.int8)])
def test_items_of_any_number_of_pieces(device, op, dtype, pieces):
    """The GPU joins pieces eight at a time. Every row counts, and the peak is in the last piece."""
    rows = (pieces - 1) * (256 if op == "sum" else 1024) + 9
    values = random_values(np.random.default_rng(pieces), (2 * rows, 32), dtype)
    values[[rows - 1, -1]] = 99
    check_over_ragged_axis(op, *pack(values, [rows, rows], device))


def test_a_variance_too_large_for_the_dtype_is_not_nan(device):
    x = ragged.array([[3e30, 5e29, 7], [1, 3]], np.float32)
    huge, small = host(x.std(axis=1))
    assert huge in (pytest.approx(1.3123346e30), np.inf)  # Its square overflows, as in NumPy.
    assert small == 1


def test_values_that_start_between_elements(device):
    raw = np.concatenate([np.zeros(1, np.uint8), np.arange(10, dtype=np.float32).view(np.uint8)])
    x = ragged.from_lengths(put(raw, device)[1:].view(np.float32), [4, 6])
    if device == "cpu":
        assert x.sum(axis=1).tolist() == [6, 39]
    else:
        with pytest.raises(ValueError, match="multiple of 4 bytes"):
            x.sum(axis=1)


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("lengths", [[0, 2, 1], [2, 0, 1], [2, 1, 0], [2, 0, 1, 0]], ids=str)
def test_an_empty_item_first_inside_or_last(device, op, lengths):
    x, items = pack(np.float32([4, 9, 1]), lengths, device)
    assert_close(getattr(ragged, op)(x, 1), [reference.reduce(op, item, 0) for item in items])


def test_what_empty_items_reduce_to(device):
    assert ragged.array([[4, 9], [1], []]).argmax(1).tolist() == [1, 0, -1]
    assert ragged.array([[3, 4], [], [9], []]).sum(1).tolist() == [7, 0, 9, 0]
    assert_close(ragged.array([[2, 4], [], [6], []]).mean(1), [3, np.nan, 6, np.nan])
    assert ragged.array([[], []]).sum(1).tolist() == [0, 0]
    for _ in range(2):  # A failed launch may show only in the next call.
        assert ragged.array([[], [], []]).max(1).tolist() == [-np.inf] * 3


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("lengths", [[], [0, 0, 0], [2, 0, 1]], ids=str)
@pytest.mark.parametrize("features", [(), (0,), (3, 0)], ids=str)
def test_reducing_no_elements(device, op, lengths, features):
    x, items = pack(np.ones((sum(lengths), *features), FLOAT32), lengths, device)
    function = getattr(ragged, op)
    expected = np.reshape([reference.reduce(op, a, 0) for a in items], (len(items), *features))
    assert_close(function(x, 1), expected)
    assert_close(function(x), reference.reduce(op, host(x.values), None))
    if features:
        assert_items_close(function(x, -1), [reference.reduce(op, a, -1) for a in items])


def test_items_of_minus_infinity(device):
    x = ragged.array([[-np.inf, -np.inf], [2]], FLOAT32)
    assert ragged.logsumexp(x, 1).tolist() == x.max(1).tolist() == [-np.inf, 2]
    assert x.argmax(1).tolist() == [0, 0]


@pytest.mark.parametrize("length", [31, 32, 33, 255, 256, 257, 1023, 1024, 1025, 4097])
def test_one_peak_at_every_place_of_a_negative_item(device, length):
    places = np.arange(length)
    if length > 1025:  # Every place beside a multiple of 32 keeps the square affordable.
        places = places[np.isin(places % 32, (31, 0, 1))]
    values = np.full((places.size, length), -5, FLOAT32)
    values[np.arange(places.size), places] = -2
    x = ragged.from_dense(put(values, device))
    assert_same_bits(x.max(1), np.full(places.size, -2, FLOAT32))
    assert_same_bits(x.argmax(1), places)


@pytest.mark.parametrize(("dtype", "total"), [(FLOAT16, 5000), (BFLOAT16, 4992)], ids=str)
def test_halves_accumulate_in_float32(device, dtype, total):
    x = ragged.array([[1] * 5000, [1000] * 100], dtype)
    assert x.mean(1).tolist() == [1, 1000]
    assert x[:1].sum(1).tolist() == [total]


def test_the_sum_of_a_broadcast_scalar(device):
    xp = np if device == "cpu" else cupy
    x = ragged.from_lengths(xp.broadcast_to(xp.asarray(2), (600,)), [100, 500])
    assert x.sum(1).tolist() == [200, 1000]


@pytest.mark.parametrize("op", REDUCTIONS)
def test_keepdims_keeps_the_ragged_axis_as_1(device, op):
    x = ragged.from_lengths(put(np.ones((4, 1), FLOAT32), device), [2, 1, 1])
    assert getattr(ragged, op)(x, 1, keepdims=True).shape == (3, 1, 1)
