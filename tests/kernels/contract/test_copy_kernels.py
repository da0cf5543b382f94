"""`copy_runs`, `segment_shift` and `compress`, called directly and checked bit for bit."""

import itertools

import numpy as np
import pytest

from ragged._buffers.devices import kernels_for
from tests.kernels.contract.support import (
    EITHER_ALIGNMENT,
    UINT8,
    batches,
    for_rows,
    random_bits,
    run,
)
from tests.support import (
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    assert_same_bits,
    host,
    offsets_of,
    put,
)
from tests.support.reference import shifted

COMPLEX128 = np.dtype(np.complex128)
# Features and dtype: rows that move in units of every size, and rows wider than a block's share.
OPAQUE_ROWS = [
    (1, UINT8), (3, BFLOAT16), (1, FLOAT32), (75, FLOAT32), (3, FLOAT64), (1, COMPLEX128),
    (96, FLOAT32), (9_001, UINT8), (2_500, COMPLEX128),
]  # fmt: skip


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


@for_rows([(1, UINT8), (1, FLOAT32), (3, FLOAT64), (2_500, COMPLEX128), (0, FLOAT32)])
def test_shifts_and_rolls(device, features, dtype):
    rng = np.random.default_rng(6)
    for lengths in map(np.int64, batches(rng, max(features, 2))):
        offsets = offsets_of(lengths)
        values = random_bits(rng, (offsets[-1], features), dtype)
        own = rng.integers(-2 * lengths - 1, 2 * lengths + 2)
        own[::7], own[3::7] = -(2**63), 2**63 - 1
        fill = random_bits(rng, (1,), dtype).reshape(())
        for shifts, gap, reverse in [
            (own, fill, False), (own, None, True), (1, fill, True), (-2, None, False),
        ]:  # fmt: skip
            inputs, options = (values, offsets, shifts), {"fill": gap, "reverse": reverse}
            out = run("segment_shift", device, inputs, values.shape, dtype, **options)
            assert_same_bits(out, shifted(*inputs, **options))


def check_compress(device, values, keep, misalign=False):
    expected = values[keep.view(np.uint8) != 0]
    out = run("compress", device, (values, keep), expected.shape, values.dtype, misalign)
    assert_same_bits(out, expected)


@for_rows([*OPAQUE_ROWS, (0, FLOAT32)])
@EITHER_ALIGNMENT
def test_compress(device, features, dtype, misalign):
    rng = np.random.default_rng(2)
    for rows in (0, 1, 17, max(300_000 // max(features, 4), 40)):
        values = random_bits(rng, (rows, features), dtype)
        for share in (0, 0.01, 0.5, 1):
            check_compress(device, values, rng.random(rows) < share, misalign)
        check_compress(device, values, np.arange(rows) >= 0.9 * rows, misalign)


@EITHER_ALIGNMENT
def test_compress_around_the_borders_of_tiles(device, misalign):
    rng = np.random.default_rng(3)
    for border, beyond in itertools.product((16, 2_048, 65_536), (-1, 0, 1)):
        values = random_bits(rng, (border + beyond, 1), FLOAT32)
        keep = rng.random(len(values)) < 0.7
        keep[[0, -1]] = True
        check_compress(device, values, keep, misalign)


def test_compress_keeps_the_rows_of_any_nonzero_byte(device):
    rng = np.random.default_rng(4)
    keep = rng.permutation(np.r_[0:256, [0] * 256].repeat(9)).astype(np.uint8).view(bool)
    check_compress(device, random_bits(rng, (keep.size, 1), FLOAT32), keep)


def test_compress_a_long_and_sparse_mask(device):
    rng = np.random.default_rng(5)
    values = np.zeros((2**26 + 70_000, 1), np.uint8)
    values[[0, -1, *rng.integers(0, len(values), 99)], 0] = np.arange(1, 102)
    check_compress(device, values, values[:, 0].view(bool))


@pytest.mark.parametrize("out_rows", [0, 1, 2_500, 5_001, 12_000])
def test_compress_stays_inside_an_output_of_the_wrong_size(device, out_rows):
    values, keep = np.ones((10_000, 4), np.float32), np.arange(10_000) % 2 == 0
    fenced = put(np.zeros((out_rows + 10_000, 4), np.float32), device)
    kernels_for(fenced).compress(put(values, device), put(keep, device), fenced[:out_rows])
    assert not host(fenced)[out_rows:].any()
