"""Large arrays and long items take quicker ways on the host. Those must give NumPy's results."""

import ml_dtypes
import numpy as np
import pytest

import ragged
from tests import gpusim

SIZE = 200_000
LENGTHS = [5000, 0, 1, 9000, 2, 0]


def long_items(*features, dtype=np.float32, lengths=LENGTHS):
    values = np.random.default_rng(0).standard_normal((sum(lengths), *features)).astype(dtype)
    return ragged.from_lengths(values, lengths)


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


def assert_items(actual, expected):
    assert isinstance(actual, ragged.RaggedArray)
    for item, wanted in zip(actual, expected, strict=True):
        assert_same_bits(item, wanted)


@pytest.mark.parametrize(
    "dtype", [bool, np.uint8, np.float16, ml_dtypes.bfloat16, np.float32, np.complex64, complex]
)
def test_where_moves_bits(dtype):
    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    noise = rng.integers(0, 2 if dtype is bool else 256, (2, SIZE // 4, 4 * size), np.uint8)
    a, b = noise.view(dtype)
    mask = rng.random(a.shape) < 0.5
    mask[:17_000], mask[-17_000:] = True, False
    odd_bytes = (mask * np.uint8(6)).view(bool)
    zero = np.dtype(dtype).type(-0.0)
    for condition in mask, mask[:, :1], mask[20_000], odd_bytes, mask * 2.0:
        for pair in (a, b), (a, 0), (a, zero), (1, b), (a[:1], b), (a[::-1], b[:, :1]):
            assert_same_bits(ragged.where(condition, *pair), np.where(condition, *pair))


def test_where_promotes_as_numpy_does():
    mask, numbers = np.arange(SIZE) % 3 == 0, np.arange(SIZE, dtype=np.int16)
    for pair in (numbers, 0.5), (numbers, numbers.astype(np.float32)), (1, 2.5), (mask, numbers):
        assert_same_bits(ragged.where(mask, *pair), np.where(mask, *pair))


@pytest.mark.parametrize("features", [(), (40,)])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, axis: np.diff(x, axis=axis),
        lambda x, axis: np.diff(x > 0, 2, axis=axis),
        lambda x, axis: np.concatenate(
            [x, x.astype(float), x[(*[slice(None)] * axis, slice(3))]], axis
        ),
        lambda x, axis: np.insert(x, 0, 7, axis),
        lambda x, axis: np.sort(x, axis),
        lambda x, axis: np.clip(x, -1, 0.5),
        lambda x, axis: x**2 + abs(x) ** 0.5,
    ],
)
def test_long_items_are_as_numpys(call, features):
    x = long_items(*features)
    assert_items(call(x, 1), [call(item, 0) for item in x])


@pytest.mark.parametrize("features", [(), (40,)])
@pytest.mark.parametrize(("function", "empty"), [(np.nanmin, np.inf), (np.nanmax, -np.inf)])
def test_extremes_of_long_items_skip_nan(function, empty, features):
    x = long_items(*features)
    x.values[::3], x[2] = np.nan, np.nan
    special = {0: empty, 1: np.nan}
    expected = [np.full(features, special[len(a)]) if len(a) < 2 else function(a, 0) for a in x]
    np.testing.assert_array_equal(function(x, 1), expected)


@pytest.mark.parametrize("features", [(), (41,)])
def test_extremes_of_long_items_skip_signalling_nan(features):
    x = long_items(*features, lengths=[3000] * 20)
    expected = np.nanmax(x, 1), np.nanmin(x, 1)
    x = np.pad(x, {1: (0, 20)}, constant_values=np.nan)
    for place, item in enumerate(x):
        item[-1 - place :][:1].view(np.uint32)[...] = 0x7F8007A2
    np.testing.assert_array_equal((np.nanmax(x, 1), np.nanmin(x, 1)), expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_a_root_does_not_depend_on_the_size(dtype):
    x = ragged.from_lengths(np.resize(np.array([-np.inf, -0.0], dtype), SIZE), [2, SIZE - 2])
    with np.errstate(invalid="ignore"):
        assert_same_bits((x[:1] ** 0.5)[0], (x**0.5)[0])


@pytest.mark.parametrize("rows", [np.s_[1:], np.s_[-4::-2], np.s_[:0]])
def test_writing_to_slices_of_long_items(rows):
    x = long_items(2)
    for value in 3, np.arange(12).reshape(6, 1, 2), -x[:, rows]:
        items = [item.copy() for item in x]
        for item, new in zip(items, [value] * 6 if np.ndim(value) == 0 else value, strict=True):
            item[rows] = new
        x[:, rows] = value
        assert_items(x, items)


def test_long_items_may_be_written_from_one_another():
    x = long_items(lengths=[5000, 5000])
    expected = [item[::-1].copy() for item in x]
    x[:, ::-1] = x
    assert_items(x, expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_gradients_do_not_depend_on_the_size(dtype):
    gradient = ragged.grad(lambda x: (abs(x) + np.maximum(x, 0)).sum())
    x = long_items(dtype=dtype, lengths=[100, SIZE])
    x.values[::7] = 0
    assert_same_bits(gradient(x)[0], gradient(x[:1])[0])


@pytest.mark.simulator
@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.delete(x, -1, 1),
        lambda x: np.insert(x, 1, 7, 1),
        lambda x: np.tile(x, 2),
        lambda x: np.diff(x, axis=1),
        lambda x: np.concatenate([x, x], 1),
    ],
)
def test_long_items_on_a_gpu_cost_no_wait_and_no_launch_each(call):
    launches = []
    for items in 2, 4:
        x = long_items(lengths=[5000] * items)
        on_gpu = x.to_device("cuda")
        with gpusim.measure() as counts:
            result = call(on_gpu)
        assert counts.waits == 0
        assert_items(result.to_device("cpu"), call(x))
        launches.append(counts.launches)
    assert launches[0] == launches[1]


def test_joining_batches_of_many_items():
    rng = np.random.default_rng(0)
    lengths = [rng.integers(2, 5, 3000), np.zeros(0, int), rng.integers(1, 9, 2000)]
    dim = ragged.concatenate([ragged.arange(n, device="cpu") for n in lengths]).shape[1]
    expected = ragged.Dim(np.concatenate(lengths))
    assert (dim, dim.min, dim.max) == (expected, 1, 8)
    assert_same_bits(dim.offsets, expected.offsets)
    assert not (dim.offsets.flags.writeable or dim.lengths.flags.writeable)


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(20_003, 8), (3001, 67), (67, 3001), (7, 20_003)])
def test_a_copy_of_a_transpose_moves_bits(dtype, shape):
    noise = np.random.default_rng(0).bytes(shape[0] * shape[1] * np.dtype(dtype).itemsize)
    values = np.frombuffer(noise, dtype).reshape(shape).T
    found = ragged.from_lengths(values, [len(values)]).copy().values
    assert found.flags.c_contiguous
    assert_same_bits(found, values)


def test_zeros_in_recycled_memory():
    for fill in 1.0, 0.0, -0.0, 0.0:
        assert_same_bits(ragged.full(SIZE, fill, device="cpu"), np.full(SIZE, fill))
