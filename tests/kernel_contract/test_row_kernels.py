"""`copy_runs`, `compress`, `segment_arithmetic`, `segment_scan` and `embedding_bag`, called
directly and compared with a NumPy loop over the items."""

import itertools

import numpy as np
import pytest

from ragged._devices import kernels_for
from tests.support import (
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    assert_same_bits,
    lognormal_lengths,
    put,
    random_lengths,
)

UINT8, COMPLEX128 = np.dtype(np.uint8), np.dtype(np.complex128)
# Features and dtype: rows that move in units of every size, and rows wider than a block's share.
OPAQUE_ROWS = [
    (1, UINT8), (3, BFLOAT16), (1, FLOAT32), (75, FLOAT32), (3, FLOAT64), (1, COMPLEX128),
    (96, FLOAT32), (9_001, UINT8), (2_500, COMPLEX128),
]  # fmt: skip
EITHER_ALIGNMENT = pytest.mark.parametrize("misalign", [False, True], ids=["aligned", "misaligned"])


def for_rows(rows):
    return pytest.mark.parametrize(("features", "dtype"), rows, ids=str)


def offsets_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def item_slices(lengths):
    return list(itertools.starmap(slice, itertools.pairwise(offsets_of(lengths))))


def batches(rng, features):
    """Lengths of every kind. The larger batches fill several blocks, however wide a row is."""
    rows = max(40_000 // features, 6)
    yield from ([], [0], [0, 0, 0], [1], [0, rows, 0, 1, rows // 3, 0])
    yield random_lengths(rng, longest=min(rows, 40))
    yield lognormal_lengths(rng, rows // 150 + 1, min(rows, 150))
    yield rng.integers(0, 4, rows // 4)
    yield [2, *[0] * min(rows, 9_000), 3]


def random_bits(rng, shape, dtype):
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)


def place(a, device, misalign=False):
    """A copy on the device; if `misalign`, aligned to one element and no further."""
    if a is None or isinstance(a, int):
        return a
    shifted = np.concatenate([np.zeros(int(misalign), a.dtype), a.ravel()])
    return put(shifted, device)[int(misalign) :].reshape(a.shape)


def run(name, device, inputs, shape, dtype, misalign=False, **options):
    inputs = [place(a, device, misalign) for a in inputs]
    kernels = kernels_for(inputs[0])
    out = kernels.empty(shape, np.dtype(dtype), inputs[0])
    if isinstance(out, np.ndarray):  # The GPU tests catch unwritten memory in their own ways.
        out.reshape(-1).view(np.uint8)[:] = 0xA5
    getattr(kernels, name)(*inputs, out, **options)
    return out


def check_runs(device, values, lengths, starts, steps, misalign=False):
    lengths = np.asarray(lengths, np.int64)
    firsts = np.arange(lengths.size) if starts is None else starts
    runs = zip(firsts, np.broadcast_to(steps, lengths.shape), lengths, strict=True)
    rows = [first + step * np.arange(length) for first, step, length in runs]
    expected = values[np.concatenate([np.zeros(0, np.int64), *rows])]
    inputs = values, offsets_of(lengths), starts, steps
    out = run("copy_runs", device, inputs, expected.shape, values.dtype, misalign)
    assert_same_bits(out, expected)


@for_rows(OPAQUE_ROWS)
@EITHER_ALIGNMENT
def test_runs_with_their_own_starts_and_steps(device, features, dtype, misalign):
    rng = np.random.default_rng(0)
    for lengths in map(np.int64, batches(rng, features)):
        rows = 2 * lengths.max(initial=0) + 3
        steps = rng.integers(-2, 3, lengths.size)
        reach = steps * np.maximum(lengths - 1, 0)
        starts = rng.integers(np.maximum(-reach, 0), rows - np.maximum(reach, 0))
        starts[lengths == 0], steps[lengths == 0] = 2**62, -(2**61)
        values = random_bits(rng, (rows, features), dtype)
        check_runs(device, values, lengths, starts, steps, misalign)


@for_rows(OPAQUE_ROWS)
def test_runs_with_one_step(device, features, dtype):
    rng = np.random.default_rng(1)
    for lengths in map(np.int64, batches(rng, features)):
        offsets = offsets_of(lengths)
        values = random_bits(rng, (offsets[-1] + lengths.size, features), dtype)
        check_runs(device, values, lengths, rng.permutation(lengths.size), 1)
        check_runs(device, values, lengths, offsets[1:] - 1, -1)
        check_runs(device, values, lengths, None, 0)


def test_runs_with_steps_and_no_starts(device):
    values = np.arange(40, dtype=np.float32).reshape(20, 2)
    check_runs(device, values, [4, 0, 3, 1], None, np.array([5, 99, -1, 2**62]))


def test_runs_of_no_features(device):
    check_runs(device, np.zeros((5, 0), np.float32), [2, 3], np.array([3, 0]), 1)
