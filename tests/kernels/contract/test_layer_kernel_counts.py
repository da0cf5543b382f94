"""What the CUDA kernels of `test_layer_kernels.py` cost, in the simulator's counts."""

import functools
from unittest import mock

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda import api as cuda
from ragged.kernels.cuda.layers import norm_backward as norms
from tests import gpusim
from tests.support import BFLOAT16, FLOAT32

pytestmark = [pytest.mark.cuda, pytest.mark.simulator]

# Rows, width, dtype.
MATRICES = {
    "narrow": (2_048, 64, FLOAT32),
    "halves": (256, 768, BFLOAT16),
    "a block to a row": (64, 4_096, FLOAT32),
}


class Batch:
    """Each operation returns the arrays that it must read or write, once each."""

    def __init__(self, rows, width, dtype):
        values = np.random.default_rng(0).standard_normal((rows, width)).astype(dtype)
        self.x, self.grad = cupy.asarray(values), cupy.asarray(values)
        self.out = cupy.empty_like(self.x)
        self.flat = self.x.ravel(), self.grad.ravel(), self.out.ravel()
        self.targets = cupy.asarray(np.arange(rows) % width)
        self.loss = cupy.asarray(np.ones(rows, np.float32))
        self.moments = cupy.asarray(np.ones((rows, 2), np.float32))

    def norm(self):
        """With no weights: the simulator has no cache, and would count them for each row."""
        cuda.norm(self.x, None, None, self.out, kind="layer", eps=1e-5)
        return self.x, self.out

    def norm_backward(self):
        """As on a GPU so small that these rows are a large batch."""
        sums = cupy.empty((2, self.x.shape[1]), self.x.dtype)
        with mock.patch.object(norms, "_MULTIPROCESSORS", 0):
            cuda.norm_backward(
                self.x, self.x[0], self.grad, self.out, sums[0], sums[1], kind="layer", eps=1e-5
            )
        return self.x, self.x[0], self.grad, self.out, sums

    def activation(self):
        cuda.activation(*self.flat[::2], kind="gelu")
        return self.x, self.out

    def activation_backward(self):
        cuda.activation_backward(*self.flat, kind="gelu")
        return self.flat

    def dropout(self):
        cuda.dropout(*self.flat[::2], threshold=2**30, scale=4 / 3, seed=1)
        return self.x, self.out

    def rotary(self, interleaved=False, depth=64):
        x, out = (a.reshape(len(a), -1, depth) for a in (self.x, self.out))
        cuda.rotary(x, self.targets, out, base=1e4, interleaved=interleaved, inverse=False)
        return x, self.targets, out

    def interleaved_rotary(self):
        return self.rotary(interleaved=True)

    def cross_entropy(self):
        arrays = self.x, self.targets, self.loss, self.moments
        cuda.cross_entropy(*arrays, ignore_index=-1)
        return arrays

    def cross_entropy_backward(self):
        arrays = self.x, self.targets, self.moments, self.loss, self.out
        cuda.cross_entropy_backward(*arrays, ignore_index=-1)
        return arrays


LAUNCHES = {
    "norm": 1, "norm_backward": 2, "activation": 1, "activation_backward": 1, "dropout": 1,
    "rotary": 1, "interleaved_rotary": 1, "cross_entropy": 1, "cross_entropy_backward": 1,
}  # fmt: skip
EVERY_OPERATION = pytest.mark.parametrize("operation", LAUNCHES)
EVERY_MATRIX = pytest.mark.parametrize("name", MATRICES)


def measure(work):
    """The counts, and the bytes that must be moved."""
    with gpusim.measure() as counts:
        arrays = work()
    return counts, sum(a.nbytes for a in arrays)


@functools.cache
def measured(operation, *matrix):
    return measure(getattr(Batch(*matrix), operation))


@EVERY_OPERATION
@EVERY_MATRIX
def test_nothing_waits_or_uploads_and_the_launches_are_fixed(operation, name):
    counts, _ = measured(operation, *MATRICES[name])
    assert (counts.waits, counts.uploads, counts.launches) == (0, 0, LAUNCHES[operation])


@EVERY_OPERATION
@EVERY_MATRIX
def test_each_input_is_read_once_and_16_bytes_at_a_time(operation, name):
    counts, needed = measured(operation, *MATRICES[name])
    # With no cache, each of a row's own scalars costs a sector: a target, a logit, three results.
    scalars = 5 * 32 * MATRICES[name][0] if "cross_entropy" in operation else 0
    assert needed <= counts.global_bytes <= 1.05 * needed + scalars
    assert 16 * counts.global_accesses[16] >= 0.9 * needed


@EVERY_OPERATION
@EVERY_MATRIX
def test_there_are_few_bank_conflicts(operation, name):
    counts, _ = measured(operation, *MATRICES[name])
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts


@pytest.mark.parametrize("operation", ["cross_entropy", "cross_entropy_backward"])
def test_an_odd_vocabulary_is_read_once_and_16_bytes_at_a_time(operation):
    counts, needed = measured(operation, 8, 50_257, BFLOAT16)
    assert 1 <= counts.global_bytes / needed <= 1.05
    assert 16 * counts.global_accesses[16] >= 0.99 * needed


def test_ignored_rows_are_not_read():
    batch = Batch(*MATRICES["a block to a row"])
    batch.targets[:] = -1
    assert measure(batch.cross_entropy)[0].global_bytes <= 0.05 * batch.x.nbytes
    assert measure(batch.cross_entropy_backward)[0].global_bytes <= 1.05 * batch.out.nbytes


def test_rows_too_wide_for_registers_are_read_twice():
    counts, needed = measured("norm", 8, 40_000, FLOAT32)
    assert counts.global_bytes / needed <= 1.55
    # The first reading takes the weights again for each row, which a cache would hold.
    counts, needed = measured("norm_backward", 16, 40_000, FLOAT32)
    assert counts.launches == 3
    assert counts.global_bytes / needed <= 2.1


def test_heads_share_their_sines_and_cosines():
    one, many = (measured("rotary", 1_024 // heads, 64 * heads, FLOAT32)[0] for heads in (1, 32))
    assert many.instructions <= 0.7 * one.instructions
