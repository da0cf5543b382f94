"""Results are aligned, and large ones are zeroed by the system rather than written."""

import numpy as np
import pytest

from ragged.kernels import cpu
from ragged.kernels.cpu.memory import MAPPED_SIZE

FLOAT32 = np.dtype(np.float32)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (5, 7), (2, MAPPED_SIZE // 8 + 1)])
def test_empty_is_aligned_and_writable(shape):
    for _ in range(8):
        array = cpu.empty(shape, FLOAT32, None)
        assert (array.shape, array.dtype) == (shape, FLOAT32)
        assert array.flags.c_contiguous and array.flags.writeable
        assert array.size == 0 or array.ctypes.data % 64 == 0


def test_too_much_memory_is_a_memory_error():
    with pytest.raises(MemoryError):
        cpu.empty((1 << 58,), FLOAT32, None)


@pytest.mark.parametrize("fill", [0.0, -0.0, 2.0])
@pytest.mark.parametrize("spare_items", [0, 1])
def test_large_padding_replaces_what_the_result_held_and_nothing_else(fill, spare_items):
    width = MAPPED_SIZE // 8
    whole = cpu.empty((2 + spare_items, width, 1), FLOAT32, None)
    whole[...] = 9
    values = np.array([[1], [2], [3]], FLOAT32)
    cpu.pad(values, np.array([0, 2, 3]), whole[:2], fill=np.array(fill, FLOAT32), left=False)
    expected = np.full_like(whole, fill)
    expected[0, :2], expected[1, :1], expected[2:] = values[:2], values[2:], 9
    assert np.array_equal(whole.view(np.uint32), expected.view(np.uint32))
