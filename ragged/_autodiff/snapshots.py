"""Keep an array that a caller may go on to write to, until a backward pass reads it.

A write may come through any alias, even another library's, so no flag or counter can see it. Only
the elements tell: either they are copied, or their fingerprint is taken and later compared.
"""

import math
from collections.abc import Iterator

import numpy as np

from ragged._buffers.allocation import empty_like
from ragged._buffers.devices import device_guard, kernels_for, namespace
from ragged._buffers.dtypes import INT64, is_float
from ragged._buffers.memory import is_private, looks_constant
from ragged.kernels.interface import FINGERPRINT_BYTES, Array

# Larger arrays of floats are most likely weights, which must not take memory twice.
_LARGEST_COPIED = 4 * 2**20
# What is read-only will hardly change, so it is copied only where that is quicker than a check.
_LARGEST_READ_ONLY_COPIED = 64 * 2**10
# Elements with gaps between them are packed for their fingerprint, in up to this many chunks.
_CHUNKS, _MIN_CHUNK = 16, 256 * 2**10


class Snapshot:
    """An array as it is now. `check` fails if `values` no longer holds that."""

    __slots__ = ("_fingerprints", "copied_bytes", "values")

    def __init__(self, a: Array, room: float = math.inf) -> None:
        """A copy may take up to `room` bytes."""
        self.values, self.copied_bytes = a, 0
        self._fingerprints: list[Array] = []
        if is_private(a):
            return
        if (size := _without_repeats(a).nbytes) <= min(room, _largest_copied(a)):
            self.values, self.copied_bytes = compact_copy(a), size
        else:
            with device_guard(a):
                self._fingerprints = list(map(_fingerprint, _packed_chunks(a)))

    def check(self) -> None:
        """On a GPU this does not wait, and a failure is a device-side assertion."""
        if not self._fingerprints:
            return
        a, expected = self.values, iter(self._fingerprints)
        try:
            with device_guard(a):
                for chunk in _packed_chunks(a):
                    kernels_for(a).check_fingerprint(chunk, next(expected))
                    del chunk  # Before the next one is made.
        except RuntimeError as error:
            error.add_note(f"The array was read as {a.dtype} of shape {a.shape}.")
            raise


def compact_copy(a: Array) -> Array:
    """A copy whose axes lie in the same order, and which stores no more of a broadcast than `a`."""
    xp, stored = namespace(a), _without_repeats(a)
    with device_guard(a):
        copy = empty_like(stored) if type(a) is np.ndarray else xp.empty_like(stored)
        xp.copyto(copy, stored)  # A plain memcpy where it can be; CuPy's `copy` compiles a kernel.
    return copy if copy.shape == a.shape else xp.broadcast_to(copy, a.shape)


def _without_repeats(a: Array) -> Array:
    return a if all(a.strides) else a[tuple(slice(None if step else 1) for step in a.strides)]


def _largest_copied(a: Array) -> float:
    if looks_constant(a):
        return _LARGEST_READ_ONLY_COPIED
    return _LARGEST_COPIED if is_float(a.dtype) else math.inf


def _packed_chunks(a: Array) -> Iterator[Array]:
    """The stored elements, in the order of memory. What lies between them may change freely."""
    a = _without_repeats(a)
    if not a.flags.c_contiguous:
        a = a.transpose(sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis])))
        a = a[tuple(slice(None, None, -1 if step < 0 else 1) for step in a.strides)]
    if a.flags.c_contiguous:
        yield a
        return
    a = a.swapaxes(0, next((axis for axis, size in enumerate(a.shape) if size >= _CHUNKS), 0))
    step = math.ceil(len(a) / min(_CHUNKS, a.nbytes / _MIN_CHUNK))
    for start in range(0, len(a), step):
        yield a[start : start + step].copy(order="C")


def _fingerprint(a: Array) -> Array:
    kernels = kernels_for(a)
    out = kernels.empty((-(-a.nbytes // FINGERPRINT_BYTES),), INT64, a)
    kernels.fingerprint(a, out)
    return out
