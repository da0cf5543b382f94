"""The checks of compiled graphs: errors on the CPU, and device-side assertions on a GPU."""

import numpy as np
import pytest

from ragged._primitives import in_range, valid_offsets
from tests import gpusim
from tests.support import host, put

# A failed assertion would end a real GPU's work for the whole process.
failing = pytest.mark.parametrize(
    ("place", "error"),
    [
        ("cpu", (IndexError, ValueError)),
        pytest.param("cuda:0", gpusim.DeviceFault, marks=[pytest.mark.cuda, pytest.mark.simulator]),
    ],
)
RANGE = {"least": -3, "stop": 3, "message": "index {} is out of range for {} rows"}


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_numbers_in_range_pass_through(device, dtype):
    for numbers in ([], [-3, 2, -100] * 99):
        (out,) = in_range(put(np.array(numbers, dtype), device), ignored=-100, **RANGE)
        assert host(out).tolist() == numbers


@failing
@pytest.mark.parametrize("stray", [3, -4, -100, 2**32])
def test_a_number_out_of_range_fails(place, error, stray):
    with pytest.raises(error, match=r"index \S+ is out of range for"):
        in_range(put(np.array([0] * 300 + [stray]), place), ignored=None, **RANGE)


@failing
def test_no_number_is_in_an_empty_range(place, error):
    with pytest.raises(error, match="no rows"):
        in_range(put(np.array([0]), place), least=0, stop=0, ignored=None, message="no rows")


def test_valid_offsets_pass_through(device):
    for offsets in ([0], [0, 0], list(range(0, 600, 2))):
        given = put(np.array(offsets), device)
        for twin in (None, given.copy()):
            (out,) = valid_offsets(given, twin, rows=offsets[-1], longest=2)
            assert host(out).tolist() == offsets


@failing
@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        *[(wrong, "must rise") for wrong in ([0, 2, 900], [0, 1, 2], [1, 2, 3], [0, -1, 3], [0])],
        ([0, 0, 3], "is longer than"),
        ([0, 1, 3], "different lengths"),
    ],
)
def test_wrong_offsets_fail(place, error, offsets, message):
    twin = put(np.array([0, 2, 3]), place) if "different" in message else None
    longest = 2 if "longer" in message else 2**62
    with pytest.raises(error, match=message):
        valid_offsets(put(np.array(offsets), place), twin, rows=3, longest=longest)
