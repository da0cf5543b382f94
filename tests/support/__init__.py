"""Seeded inputs, and comparisons with the reference."""

import contextlib
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import ragged
from ragged.kernels import host_memory
from tests import gpusim

FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
REALS = [np.dtype(bool), *INTEGERS, *FLOATS]
ALL_DTYPES = [*REALS, np.dtype(np.complex64), np.dtype(np.complex128)]
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = FLOATS
# On a GPU, halves take the tensor cores and float32 does not.
BOTH_PATHS = pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
REDUCTIONS = [
    "sum", "prod", "mean", "var", "std", "min", "max",
    "any", "all", "count_nonzero", "logsumexp", "argmin", "argmax",
]  # fmt: skip
# Halves: one unit in the last place. The others: a few dozen, for sums and exponentials.
TOLERANCE = {FLOAT16: 2.0**-10, BFLOAT16: 2.0**-7, FLOAT32: 4e-6, FLOAT64: 1e-13}
SEEDS = pytest.mark.parametrize("seed", range(25))


def put(a, device):
    if device == "cpu":
        return np.asarray(a)
    import cupy

    with cupy.cuda.Device(int(device.partition(":")[2] or 0)):
        return cupy.asarray(a)


def host(a):
    if isinstance(a, ragged.RaggedArray):
        return [host(item) for item in a.to_device("cpu")]
    return a.get() if hasattr(a, "get") else np.asarray(a)


def device_name(a):
    if isinstance(a, ragged.RaggedArray):
        return a.device
    return f"cuda:{a.device.id}" if hasattr(a, "get") else "cpu"


def lognormal_lengths(rng, items, mean):
    sigma = 0.8
    return np.maximum(rng.lognormal(np.log(mean) - sigma**2 / 2, sigma, items).round(), 1).astype(
        int
    )


def random_lengths(rng, most_items=9, longest=40):
    """Empty items anywhere, and at times one far longer than the rest."""
    lengths = rng.integers(0, longest // 3 + 2, rng.integers(1, most_items + 1))
    lengths[rng.random(lengths.size) < 0.25] = 0
    if rng.random() < 0.6:
        lengths[rng.integers(lengths.size)] = rng.integers(longest // 2, longest + 1)
    return lengths


def offsets_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        return rng.integers(0 if dtype.kind == "u" else -9, 10, shape).astype(dtype)
    if dtype.kind == "c":
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)
    return rng.standard_normal(shape).astype(dtype)


def pack(values, lengths, device, misalign=False):
    """A ragged array on the device, and the same items on the host."""
    on_device = put(values, device)
    if misalign:  # Aligned to one element and no further, as a slice may be.
        shifted = np.concatenate([np.zeros(1, values.dtype), values.ravel()])
        on_device = put(shifted, device)[1:].reshape(values.shape)
    items = np.split(values, np.cumsum(lengths)[:-1]) if len(lengths) else []
    return ragged.from_lengths(on_device, lengths), items


def random_array(rng, lengths, features, dtype, device, misalign=False):
    values = random_values(rng, (int(np.sum(lengths)), *features), dtype)
    return pack(values, lengths, device, misalign)


def random_layout(rng, device, dtype=FLOAT32):
    """A small array with its ragged axis anywhere and at times odd strides, and its items."""
    features = tuple(rng.integers(1, 4, rng.integers(0, 4)).tolist())
    lengths = random_lengths(rng, 5, 7)
    values = random_values(rng, (2 * lengths.sum(), *features), dtype)
    rows = [slice(lengths.sum()), slice(None, None, 2), slice(None, None, -2)][rng.integers(3)]
    axis = int(rng.integers(1, len(features) + 2))
    dim = ragged.Dim(lengths)
    shape = (lengths.size, *features[: axis - 1], dim, *features[axis - 1 :])
    items = np.split(values[rows], dim.offsets[1:-1])
    x = ragged.RaggedArray(put(values, device)[rows], shape)
    return x, [np.moveaxis(item, 0, axis - 1) for item in items]


def ragged_axis(x):
    return next(axis for axis, size in enumerate(x.shape) if isinstance(size, ragged.Dim))


def address(a):
    return a.data.ptr if hasattr(a, "get") else a.ctypes.data


def shares_memory(a, b):
    """Whether two dense arrays of one library lie in the same allocation."""
    return a.data.mem is b.data.mem if hasattr(a, "get") else np.may_share_memory(a, b)


def peak_bytes(device, call):
    """The most that `call` holds at once."""
    call()
    if device == "cpu":
        vars(host_memory._scratch).clear()  # So that the scratch of kernels counts.
        tracemalloc.start()
        call()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak
    import cupy

    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), gpusim.allow_unwritten_reads():
        call()
    return pool.total_bytes()


@contextlib.contextmanager
def refused(error, message):
    """`pytest.raises`; on the simulator, also that no kernel ran first."""
    with gpusim.measure() as counts, pytest.raises(error, match=message):
        yield
    assert counts.launches == 0


def assert_equal(actual, expected):
    """NumPy's assertion, for arrays of one shape. It is slow, so it sees only those that differ."""
    if not (actual == expected).all():
        np.testing.assert_array_equal(actual, expected)


def assert_close(actual, expected, scale=1.0):
    """Exact for integers. For floats, within TOLERANCE of the larger of `expected` and `scale`."""
    actual, expected = host(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype not in TOLERANCE:
        assert_equal(actual, expected)
        return
    tolerance = TOLERANCE[actual.dtype]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    assert_equal(actual[~finite], expected[~finite])
    bound = tolerance * np.maximum(abs(expected), scale)[finite]
    error = abs(actual[finite] - expected[finite])
    assert (error <= bound).all(), f"{np.max(error / bound):.3g} times the tolerance"


def assert_items_close(actual, expected, scale=1.0):
    assert isinstance(actual, ragged.RaggedArray)
    for got, wanted in zip(host(actual), expected, strict=True):
        assert_close(got, wanted, scale)


def assert_same_bits(actual, expected):
    actual, expected = host(actual), host(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


def assert_same_items(actual, expected):
    for got, wanted in zip(host(actual), expected, strict=True):
        assert_same_bits(got, wanted)


def assert_view(view, x, items):
    assert view.size == 0 or shares_memory(view.values, x.values)
    assert_same_items(view, items)
    assert ragged.RaggedArray(view.values, view.shape).ndim == view.ndim
