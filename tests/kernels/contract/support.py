"""Inputs for a kernel that is called directly, on either device."""

import numpy as np
import pytest

from ragged._buffers.devices import kernels_for
from tests.support import (
    lognormal_lengths,
    put,
    random_lengths,
)

UINT8 = np.dtype(np.uint8)
EITHER_ALIGNMENT = pytest.mark.parametrize("misalign", [False, True], ids=["aligned", "misaligned"])


def for_rows(rows):
    return pytest.mark.parametrize(("features", "dtype"), rows, ids=str)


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
