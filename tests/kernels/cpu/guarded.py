"""Seeded arrays between guard pages, and the comparison of results, for the checks of `sweep`."""

import ctypes
import math
import mmap
from unittest import mock

import ml_dtypes
import numpy as np

from ragged.kernels.cpu.common import launch

FEATURES = [1, 1, 2, 3, 7, 8, 16, 33, 64, 77, 130]
libc = ctypes.CDLL(None)


def guarded(rng, array, *, writable=False):
    """Copy `array` to memory that ends, or now and then starts, at a guard page."""
    array = np.asarray(array)
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    pages = mmap.mmap(-1, size + 2 * page)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    start = page if rng.random() < 0.25 else page + size - array.nbytes
    result = np.ndarray(array.shape, array.dtype, pages, start)
    result[...] = array
    result.flags.writeable = writable
    inside = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    for first, length, protection in ((0, size + 2 * page, 0), (page, size, inside)):
        status = libc.mprotect(
            ctypes.c_void_p(address + first), ctypes.c_size_t(length), protection
        )
        assert status == 0
    return result


def output(rng, shape, dtype):
    junk = np.full(math.prod(shape) * np.dtype(dtype).itemsize, 0x7B, np.uint8)
    return guarded(rng, junk.view(dtype).reshape(shape), writable=True)


def scratch_of_nan(rng):
    """A context in which the kernels' scratch memory is guarded, and starts as NaN."""
    # How often this is drawn from depends on the threads, and must not change the test's inputs.
    (rng,) = rng.spawn(1)

    def scratch_bytes(size):
        return guarded(rng, np.full(size, 0xFF, np.uint8), writable=True)

    return mock.patch.object(launch, "scratch_bytes", scratch_bytes)


def is_float(dtype):
    return "float" in dtype.name


def random_offsets(rng, *, scale=20, long_item=0):
    lengths = rng.lognormal(np.log(scale), 1.0, rng.integers(1, 40)).astype(np.int64)
    lengths[rng.random(len(lengths)) < 0.2] = 0
    if long_item:
        lengths[rng.integers(len(lengths), size=2)] = [long_item, long_item // 2 + 1]
    return guarded(rng, np.concatenate([[0], np.cumsum(lengths)]))


def batches(rng):
    """Offsets and feature counts, ending with items long enough to be cut into pieces."""
    for features in FEATURES:
        yield random_offsets(rng, scale=rng.choice([3, 30])), features
    for long_item, features in ((300_001, 1), (9_001, 3), (4_100, 70)):
        yield random_offsets(rng, long_item=long_item), features


def random_values(rng, shape, dtype, *, special=False):
    if dtype.kind == "b":
        return guarded(rng, rng.random(shape) < rng.choice([0.05, 0.95]))
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        return guarded(rng, rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    values = rng.normal(0, 2, shape)
    if special and values.size:
        values.flat[rng.integers(values.size, size=4)] = [np.nan, np.inf, -np.inf, 0]
    return guarded(rng, values.astype(dtype))


def assert_close(actual, expected, *, ulps, scale=0.0):
    """Allow `ulps` of the computing type, relative to `scale` too, and one rounding of a half."""
    limits = ml_dtypes.finfo(actual.dtype)
    error = ulps * float(np.finfo(np.float64 if actual.itemsize == 8 else np.float32).eps)
    rounding = float(limits.eps) / 2 if actual.itemsize == 2 else 0
    floor = float(limits.smallest_subnormal if actual.dtype == np.float16 else 4 * limits.tiny)
    expected = np.where(np.isinf(expected.astype(actual.dtype)), expected * np.inf, expected)
    actual = actual.astype(np.float64)
    allowed = (error + rounding) * np.abs(expected) + error * scale + floor
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    wrong = ~same & ~(np.isfinite(expected) & (np.abs(actual - expected) <= allowed))
    assert not wrong.any(), (np.argwhere(wrong)[:3], actual[wrong][:3], expected[wrong][:3])


def column_sums(x):
    """NumPy sums pairwise only along a contiguous axis."""
    return np.ascontiguousarray(x.T).sum(axis=-1).T
