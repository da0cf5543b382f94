"""What operations cost, in what can be counted: launches, waits and bytes allocated."""

import cupy
import numpy as np
import pytest

import ragged
from tests import gpusim
from tests.support import FLOAT32, peak_bytes, random_array
from tests.support.operations import OPERATIONS, PER_ITEM, WAITING


@pytest.mark.simulator
@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - PER_ITEM))
def test_launches_do_not_depend_on_the_batch_size(name):
    found = []
    for repeats in (20, 100):
        lengths = [3, 0, 5, 2, 9] * repeats
        x, _ = random_array(np.random.default_rng(0), lengths, (2, 4), FLOAT32, "cuda")
        with gpusim.measure() as counts:
            OPERATIONS[name](x)
        found.append((counts.launches, counts.waits))
    assert found[0] == found[1]
    assert (counts.waits > 0) == (name in WAITING)


@pytest.mark.parametrize("features", [1, 32])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "power", "remainder"])
def test_an_operand_per_item_needs_no_full_size_temporary(device, name, dtype, features):
    size = 2**20 if device == "cpu" else 2**15
    x = ragged.ones(
        (4, ragged.Dim(np.array([1, 0, 5, 2]) * size // 8 // features), features), dtype
    )
    per_item, ufunc = ragged.ones((4, 1, features), dtype), getattr(np, name)
    result = ufunc(x, per_item)
    assert peak_bytes(device, lambda: ufunc(x, per_item)) < 1.1 * result.nbytes
    assert peak_bytes(device, lambda: ufunc(per_item, x)) < 1.1 * result.nbytes
    assert peak_bytes(device, lambda: ufunc(result, per_item, out=result)) < 0.3 * result.nbytes


def test_assigning_to_a_few_items_does_not_number_them_all():
    x = ragged.zeros((10**5, ragged.Dim([9] * 10**5)), device="cpu")
    assert peak_bytes("cpu", lambda: x.__setitem__(([0, 7], [1, 2]), 1)) < 10**5


def test_embedding_bag_makes_no_gathered_copy(device):
    table, index = ragged.ones((50, 256), FLOAT32), ragged.zeros((2, ragged.Dim([900, 100])), int)
    assert peak_bytes(device, lambda: ragged.embedding_bag(table, index)) < 1000 * 256 * 4 / 10


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.not_quick
def test_memory_grows_in_proportion_to_the_data(name, monkeypatch):
    # Each further thread that larger work brings in holds a fixed amount of scratch.
    monkeypatch.setattr(ragged.kernels.threads, "_requested", 1)
    # NumPy's own results are copied unless they happen to be aligned. Let none be, at any size.
    monkeypatch.setattr(ragged._buffers.allocation, "address_of", lambda a: 1)

    def peak(repeats):
        lengths = [3, 0, 5, 2, 9] * repeats
        x, _ = random_array(np.random.default_rng(0), lengths, (2, 4), FLOAT32, "cpu")
        return peak_bytes("cpu", lambda: OPERATIONS[name](x))

    assert peak(1000) <= 12 * peak(100)
    assert peak(4000) <= 12 * peak(400)


@pytest.mark.cuda
@pytest.mark.simulator
def test_offsets_on_the_device_are_waited_for_once():
    values, offsets = cupy.ones((5, 1, 32), FLOAT32), cupy.asarray([0, 2, 5], np.int32)
    with gpusim.measure() as counts:
        x = ragged.from_offsets(values, offsets)
        for _ in range(100):
            ragged.attention(x, x, x)
            assert x.max_length == 3
    assert counts.waits == 1
