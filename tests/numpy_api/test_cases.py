"""Small inputs on which other ragged libraries have gone wrong."""

import cupy
import numpy as np
import pytest

import ragged
from tests import gpusim
from tests.conftest import SIMULATED
from tests.core.test_dlpack import Producer
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    REDUCTIONS,
    assert_close,
    assert_items_close,
    assert_same_bits,
    device_name,
    host,
    pack,
    put,
    random_array,
    random_values,
    reference,
    refused,
)
from tests.support.operations import OPERATIONS, assert_same_result

# Empty items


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


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("items", [0, 3])
def test_every_operation_on_a_batch_with_no_rows(device, name, items):
    operation = OPERATIONS[name]
    x = ragged.from_lengths(put(np.ones((0, 2, 4), FLOAT32), device), [0] * items)
    full = operation(ragged.from_lengths(np.ones((15, 2, 4), FLOAT32), [5] * 3))
    result = operation(x)
    assert_same_result(result, operation(x.to_device("cpu")), device)
    assert (result.ndim, result.dtype) == (full.ndim, full.dtype)
    if isinstance(full, ragged.RaggedArray):
        assert result.size == 0
    else:  # Only an identity or a fill can be left.
        assert np.unique(host(result)).size <= 1


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_on_rows_with_no_features(device, name):
    x = ragged.from_lengths(put(np.ones((3, 2, 0), FLOAT32), device), [2, 0, 1])
    if "attention" in name or name == "lse":
        with pytest.raises(ValueError, match="must be 1 to 256"):
            OPERATIONS[name](x)
    elif name == "cross_entropy":
        with pytest.raises(ValueError, match="no classes"):
            OPERATIONS[name](x)
    else:
        assert_same_result(OPERATIONS[name](x), OPERATIONS[name](x.to_device("cpu")), device)


def test_a_product_over_no_features_is_the_bias(device):
    x = ragged.from_lengths(put(np.ones((2, 0), FLOAT32), device), [2])
    weight, bias = put(np.ones((2, 0), FLOAT32), device), put(np.float32([3, 4]), device)
    assert ragged.nn.linear(x, weight, bias).tolist() == [[[3, 4], [3, 4]]]


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
def test_attention_where_no_item_has_two_queries(device, dtype):
    rng = np.random.default_rng(0)
    q = random_array(rng, [1, 0, 0, 1, 0], (4, 32), dtype, device)
    k, v = (random_array(rng, [2, 0, 0, 6, 0], (2, 32), dtype, device) for _ in "kv")
    expected = [reference.attention(*item)[0] for item in zip(q[1], k[1], v[1], strict=True)]
    assert_items_close(ragged.attention(q[0], k[0], v[0]), expected)


# Offsets


def test_rows_outside_the_offsets_play_no_part(device):
    assert ragged.from_offsets([10, 11, 20, 30, 31], [2, 3, 5]).tolist() == [[20], [30, 31]]
    x = ragged.from_offsets([1, 2, 4, 50], [0, 1, 3])
    assert (x.max(1).tolist(), x.mean(1).tolist()) == ([1, 4], [1, 3])
    assert ragged.from_offsets(range(6), [2, 3, 5]).sum() == 9


def test_a_gap_between_two_items_is_left_out(device):
    padded = [[1, 2, 3], [4, 5, 6]]
    assert ragged.from_padded(padded, [3, 1], side="left").tolist() == [[1, 2, 3], [6]]
    assert ragged.from_padded(padded, mask=[[1, 1, 1], [0, 0, 1]]).tolist() == [[1, 2, 3], [6]]


def test_the_first_bad_offset_is_named(device):
    with refused(ValueError, "position 2"):
        ragged.from_offsets(range(10), put([0, 7, 3, 99], device))


# Infinities and extremes


def test_items_of_minus_infinity(device):
    x = ragged.array([[-np.inf, -np.inf], [2]], FLOAT32)
    assert ragged.logsumexp(x, 1).tolist() == x.max(1).tolist() == [-np.inf, 2]
    assert x.argmax(1).tolist() == [0, 0]


def test_softmax_of_huge_magnitudes(device):
    x = ragged.array([[1000, 1000], [-1000, -1000]], FLOAT32)
    assert ragged.softmax(x, 1).tolist() == [[0.5, 0.5]] * 2


def test_an_item_with_no_keys_gives_zeros(device):
    q = ragged.from_lengths(put(np.ones((6, 1, 32), FLOAT32), device), [3, 3])
    k = ragged.from_lengths(q.values[:3], [3, 0])
    out, lse = ragged.attention(q, k, k, return_lse=True)
    assert_items_close(out, [np.ones((3, 1, 32)), np.zeros((3, 1, 32))])
    assert lse[1].tolist() == [[-np.inf]] * 3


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


# Dtypes


@pytest.mark.parametrize(("dtype", "total"), [(FLOAT16, 5000), (BFLOAT16, 4992)], ids=str)
def test_halves_accumulate_in_float32(device, dtype, total):
    x = ragged.array([[1] * 5000, [1000] * 100], dtype)
    assert x.mean(1).tolist() == [1, 1000]
    assert x[:1].sum(1).tolist() == [total]


def test_bfloat16_through_dlpack(device):
    values = put(np.array([1.5, 2], BFLOAT16), device)
    if device == "cpu":  # NumPy cannot export it.
        values = pytest.importorskip("torch").tensor([1.5, 2]).bfloat16()
    assert ragged.from_dlpack(Producer(values), [0, 2]).sum(1).tolist() == [3.5]


def test_the_dtype_of_lists_with_no_numbers(device):
    assert ragged.array([[], []]).dtype == np.float64
    assert ragged.array([[1], []]).dtype == np.int64


@pytest.mark.parametrize(
    ("dtype", "fill"), [("i8", 2**53 + 1), ("i8", -(2**63)), ("u8", 2**64 - 1)]
)
def test_a_fill_that_float64_cannot_hold(device, dtype, fill):
    x = ragged.array([[[1]], []], dtype)
    assert x.to_padded(fill).tolist() == [[[1]], [[fill]]]
    assert x.to_padded(fill, shape=(2, 1, 2)).tolist() == [[[1, fill]], [[fill, fill]]]
    assert x.max(1, empty=fill).tolist() == [[1], [fill]]


# Strides and shapes


def test_strided_dlpack_imports(device):
    a = put(np.arange(6), device)
    assert ragged.from_dlpack(Producer(a.reshape(2, 3).T), [0, 3])[0, 0, 1] == 3
    x = ragged.from_dlpack(Producer(a[4::-1]), [0, 2, 5])
    assert (x.tolist(), x.sum(1).tolist()) == ([[4, 3], [2, 1, 0]], [7, 3])


def test_the_sum_of_a_broadcast_scalar(device):
    xp = np if device == "cpu" else cupy
    x = ragged.from_lengths(xp.broadcast_to(xp.asarray(2), (600,)), [100, 500])
    assert x.sum(1).tolist() == [200, 1000]


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("layout", ["broadcast", "reversed", "gapped", "column-major"])
def test_every_operation_honours_strides(device, name, layout):
    xp = np if device == "cpu" else cupy
    a = put(random_values(np.random.default_rng(0), (8, 2, 8), FLOAT32), device)
    values = {
        "broadcast": xp.broadcast_to(a[0, :, :1], (8, 2, 4)),
        "reversed": a[::-1, ::-1, :3:-1],
        "gapped": a[:, :, 1:5],
        "column-major": a.reshape(8, 2, 8)[:4].T,
    }[layout]
    x = ragged.from_lengths(values, [3, 0, 5])
    packed = x.with_values(np.ascontiguousarray(host(values)))
    assert_same_result(OPERATIONS[name](x), OPERATIONS[name](packed), device)


def test_values_that_are_read_only_and_unaligned():
    a = random_values(np.random.default_rng(0), (8, 2, 4), FLOAT32)
    values = np.frombuffer(b"\0" + a.tobytes(), FLOAT32, offset=1).reshape(a.shape)
    x = ragged.from_lengths(values, [3, 0, 5])
    for operation in OPERATIONS.values():
        assert_same_result(operation(x), operation(x.with_values(a)), "cpu")


@pytest.mark.parametrize("op", REDUCTIONS)
def test_keepdims_keeps_the_ragged_axis_as_1(device, op):
    x = ragged.from_lengths(put(np.ones((4, 1), FLOAT32), device), [2, 1, 1])
    assert getattr(ragged, op)(x, 1, keepdims=True).shape == (3, 1, 1)


def test_equal_lengths_in_different_objects_match(device):
    assert (ragged.array([[1, 2], [3]]) + ragged.array([[1, 2], [3]])).tolist() == [[2, 4], [6]]


# Limits

# The padded array has 4100 * 1024 * 512 elements, and the last four items lie past 2**31.
HUGE = (4100, 1024, 512)


def short_items_of_bytes(device):
    values = np.random.default_rng(0).integers(1, 256, (HUGE[0], 1, HUGE[2]), np.uint8)
    return ragged.from_dense(put(values, device)), values


def test_padding_to_more_than_2_to_the_31_elements(device):
    if device != "cpu" and SIMULATED:
        pytest.skip("too slow to simulate; the next test reads at such indices instead")
    x, values = short_items_of_bytes(device)
    padded = x.to_padded(7, shape=HUGE, side="left")
    assert_same_bits(padded[:, -1:], values)
    assert (host(padded[-5:, :-1]) == 7).all()
    assert_same_bits(ragged.from_padded(padded, x.shape[1], side="left").values, x.values)


def test_reading_past_2_to_the_31_elements(device):
    # Memory that nothing touches costs nothing, so only the real rows are written.
    x, values = short_items_of_bytes(device)
    padded = (np if device == "cpu" else cupy).empty(HUGE, np.uint8)
    padded[-8:, :1] = put(values[-8:], device)
    lengths = np.arange(HUGE[0]) >= HUGE[0] - 8
    assert_same_bits(ragged.from_padded(padded, lengths.astype(int)).values, x[-8:].values)
    last_rows = np.int32(np.flatnonzero(lengths) * HUGE[1])
    assert_same_bits(ragged.take(padded.reshape(-1, HUGE[2]), last_rows), x[-8:].values)
    assert ragged.take(padded.reshape(-1), int(last_rows[-1]) * HUGE[2]) == values[-1, 0, 0]


@pytest.mark.parametrize(("items", "heads"), [(65_535, 1), (65_536, 1), (70_000, 1), (9_000, 8)])
def test_more_items_than_a_grid_has_rows(device, items, heads):
    a = random_values(np.random.default_rng(items), (items, 4, heads), FLOAT32)
    x = ragged.from_dense(put(a, device))
    assert_close(x.sum(1), reference.reduce("sum", a, 1))
    assert_close(ragged.softmax(x, 1).values, reference.softmax(a, 1).reshape(-1, heads))
    assert_same_bits(x.to_padded(), a)
    assert_same_bits(ragged.from_padded(put(a, device)).values, x.values)
    assert_same_bits(x.segment_ids().values, np.arange(items).repeat(4))


@pytest.mark.parametrize(("items", "heads"), [(65_535, 1), (65_536, 1), (70_000, 1), (9_000, 8)])
def test_attention_over_more_items_than_a_grid_has_rows(device, items, heads):
    # The simulator can afford the whole grid only if most of its items are empty.
    lengths = np.full(items, 4)
    if device != "cpu" and SIMULATED:
        lengths[8:-8] = 0
    shape = (np.count_nonzero(lengths), 4, heads, 8)
    a = np.random.default_rng(items).uniform(-1, 1, shape).astype(FLOAT16)
    x = ragged.from_lengths(put(a.reshape(-1, heads, 8), device), lengths)
    rows = reference.widen(a).swapaxes(1, 2)
    expected = reference.softmax(rows @ rows.mT / np.sqrt(8), -1) @ rows
    assert_close(ragged.attention(x, x, x).values, expected.swapaxes(1, 2).reshape(-1, heads, 8))


# The runtime


@pytest.mark.cuda
@pytest.mark.simulator
def test_offsets_on_the_device_are_waited_for_once():
    values, offsets = cupy.ones((5, 1, 32), FLOAT32), cupy.asarray([0, 2, 5], np.int32)
    with gpusim.measure() as counts:
        x = ragged.from_offsets(values, offsets)
        for _ in range(100):
            ragged.attention(x, x, x)
            assert x.max_length == 3
    assert counts.waits == 1


@pytest.mark.cuda
def test_a_dlpack_producer_is_told_which_stream_must_wait():
    values, streams = cupy.ones(3, FLOAT32), []

    def export(stream=None, **options):
        streams.append(stream)
        return values.__dlpack__(stream=stream, **options)

    producer = Producer(values)
    producer.__dlpack__ = export
    ragged.from_dlpack(producer, [0, 3])
    values.device.synchronize()  # CuPy's own export orders only the stream that is current.
    with cupy.cuda.Stream(non_blocking=True) as side:
        assert ragged.from_dlpack(producer, [0, 3]).sum() == 3
    assert streams == [1, side.ptr]  # DLPack calls the default stream 1, never 0.


@pytest.mark.cuda
@pytest.mark.simulator
def test_a_kernel_used_on_one_gpu_works_on_the_next():
    for device in ("cuda:0", "cuda:1"):
        total = ragged.array([[1, 2], [3]], device=device).sum(1)
        assert (total.tolist(), device_name(total)) == ([3, 3], device)


# Attention


def test_a_lone_causal_query_sees_every_key(device):
    q, k = (ragged.array([np.zeros((n, 1, 1), FLOAT32)], device=device) for n in (1, 3))
    v = k.with_values(put(np.float32([10, 20, 30]).reshape(3, 1, 1), device))
    assert_close(ragged.attention(q, k, v, causal=True).values, [[[20]]])
    assert_close(ragged.attention(q, k, v, causal="top_left").values, [[[10]]])


def test_items_shorter_than_the_window(device):
    x, items = random_array(np.random.default_rng(0), [0, 1, 4, 9], (1, 32), FLOAT32, device)
    expected = [reference.attention(a, a, a, window=(2, 2))[0] for a in items]
    assert_items_close(ragged.attention(x, x, x, window=(2, 2)), expected)
