"""Scans and bags stay accurate, and products stay in range, however long an item is."""

import numpy as np
import pytest

from ragged.kernels.cpu import api as cpu


def scan(values, op):
    out = np.empty_like(values)
    cpu.segment_scan(values, np.array([0, len(values)]), out, op=op)
    return out


@pytest.mark.parametrize("features", [1, 3, 20])
def test_a_float32_running_sum_is_rounded_only_once(features):
    values = np.random.default_rng(0).random((3_000_000 // features, features), np.float32)
    exact = values.cumsum(axis=0, dtype=np.float64)
    assert (abs(scan(values, "sum") - exact) <= 1.001 * 2.0**-24 * exact).all()


@pytest.mark.parametrize("rows", [5, 2_000_000])
def test_a_running_product_stays_zero_however_large_the_later_factors(rows):
    values = np.full((rows, 1), 1e200)
    values[1] = 0
    assert not scan(values, "prod")[1:].any()


@pytest.mark.parametrize("features", [1, 3])
def test_a_running_sum_of_negative_zeros_keeps_their_sign(features):
    assert np.signbit(scan(np.full((40, features), -0.0, np.float32), "sum")).all()


def reduced(values, offsets, op, dtype):
    out = np.empty((len(offsets) - 1, values.shape[1]), dtype)
    cpu.segment_reduce(values, np.array(offsets), out, op=op, empty=np.array(-1, dtype), ddof=0)
    return out[:, 0].tolist()


def test_the_products_of_chunks_are_joined_in_rounds(monkeypatch):
    monkeypatch.setattr("ragged.kernels.cpu.segment.scaled_products._MOST_MANTISSAS", 2)
    values = np.repeat(np.float32([2.0**100, 2.0**-100, 3]), [400_000, 400_000, 4])[:, None]
    assert reduced(values, [0, 800_003, 800_003, 800_004], "prod", np.float32) == [27, -1, 3]


def test_the_first_maximum_or_nan_of_long_series():
    values = np.zeros((3_000_000, 1), np.float32)
    values[[700_001, 700_002, 900_000, 1_000_009]], values[[2_500_000, 2_999_990]] = 1, np.nan
    offsets = [0, 1_000_000, 1_000_000, 2_999_995, 3_000_000]
    assert reduced(values, offsets, "argmax", np.int64) == [700_001, -1, 1_500_000, 0]


@pytest.mark.parametrize("rows", [4096, 2_000_000])
def test_the_error_of_a_bag_does_not_grow_with_its_length(rows):
    table, out = np.full((1, 8), 0.1, np.float32), np.empty((1, 8), np.float32)
    cpu.embedding_bag(table, np.zeros(rows, np.int32), None, np.array([0, rows]), out, mode="mean")
    np.testing.assert_allclose(out, table, rtol=2e-6)
