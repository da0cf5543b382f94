"""Indices past 2**31, and more items than the 65,535 rows of a CUDA grid."""

import cupy
import numpy as np
import pytest

import ragged
from tests.conftest import SIMULATED
from tests.support import (
    FLOAT32,
    assert_close,
    assert_same_bits,
    host,
    put,
    random_values,
    reference,
)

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
