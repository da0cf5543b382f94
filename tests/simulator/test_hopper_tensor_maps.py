"""Tensor maps and the bulk copies that use them against NumPy, on a real Hopper too."""

import math

import cupy
import numpy as np
import pytest

from tests.gpusim import DeviceFault

from .hopper_support import ON_HOPPER, encode, run, tensor_map

pytestmark = ON_HOPPER

INVALID_VALUE = 1
PARAMETERS = "const __grid_constant__ Map map, const int* corner, uint4* image, int chunks"
TILE = """
    __shared__ __align__(1024) uint4 tile[1024];
    __shared__ u64 barrier;"""
LOAD = """
    if (t == 0) init(&barrier, 1);
    __syncthreads();
    if (t == 0) {
        PTX("prefetch.tensormap [%0];" :: "l"(&map));
        arrive_expecting(&barrier, 16 * chunks);
        PTX("cp.async.bulk.tensor.RANKd" LOADED "[%6], [%0, {AXES}], [%7];"
            :: "l"(&map), CORNER, "r"(at(tile)), "r"(at(&barrier)));
    }
    wait(&barrier, 0);
    for (int i = t; i < chunks; i += 128) image[i] = tile[i];"""
STORE = """
    for (int i = t; i < chunks; i += 128) tile[i] = image[i];
    fence_proxy(), __syncthreads();
    if (t == 0) {
        PTX("cp.async.bulk.tensor.RANKd" STORED "[%0, {AXES}], [%6];"
            :: "l"(&map), CORNER, "r"(at(tile)));
        commit_stores(), await_stores();
    }"""


def copy(direction, made, corner, image):
    """Moves the box at `corner` to or from shared memory, which `image` mirrors."""
    rank = len(corner)
    body = (
        direction.replace("RANK", str(rank))
        .replace("AXES", ", ".join(f"%{axis + 1}" for axis in range(rank)))
        .replace("CORNER", ", ".join(f'"r"(corner[{axis % rank}])' for axis in range(5)))
    )
    arguments = made, cupy.asarray(np.int32(corner[::-1])), image, np.int32(image.nbytes // 16)
    run(TILE + body, *arguments, parameters=PARAMETERS)
    return image.get()


def numbered(shape, dtype="u2"):
    return (1 + np.arange(math.prod(shape)) % 251).astype(dtype).reshape(shape)


def swizzled(box, width):
    """It undoes itself."""
    chunks = np.arange(box.nbytes // 16)
    return box.reshape(len(chunks), -1)[chunks ^ (chunks // 8 % (width // 16))].reshape(box.shape)


def overlap(shape, box, corner):
    """The part of the array that the box covers, as slices of the array and of the box."""
    ends = [(max(c, 0), min(c + b, n), c) for n, b, c in zip(shape, box, corner, strict=True)]
    return tuple(slice(a, b) for a, b, _ in ends), tuple(slice(a - c, b - c) for a, b, c in ends)


BOXES = {
    "rank 1": ("u4", (100,), (32,), (80,), 16),
    "no swizzle": ("u2", (20, 40), (16, 24), (9, 24), 16),
    "swizzle of 32": ("u1", (20, 48), (16, 32), (9, 32), 32),
    "swizzle of 64": ("u8", (20, 12), (16, 8), (9, 6), 64),
    "swizzle of 128": ("u2", (20, 96), (16, 64), (9, 64), 128),
    "tiny array": ("u2", (1, 8), (64, 64), (0, 0), 128),
    "rank 5": ("u2", (3, 2, 3, 5, 64), (2, 1, 2, 8, 64), (2, 1, 1, 2, 0), 128),
}
BEFORE_THE_START = {"negative corner": ("u2", (20, 96), (16, 64), (-3, -16), 128)}


@pytest.mark.parametrize("case", BOXES | BEFORE_THE_START)
def test_a_load_gives_its_box_swizzled_and_zeros_outside_the_array(case):
    dtype, shape, box, corner, width = (BOXES | BEFORE_THE_START)[case]
    values, expected = numbered(shape, dtype), np.zeros(box, dtype)
    in_array, in_box = overlap(shape, box, corner)
    expected[in_box] = values[in_array]
    array = cupy.asarray(values)
    image = copy(LOAD, tensor_map(array, box, width), corner, cupy.empty(box, dtype))
    np.testing.assert_array_equal(swizzled(image, width), expected)


@pytest.mark.parametrize("case", BOXES)
def test_a_store_skips_what_is_outside_the_array(case):
    dtype, shape, box, corner, width = BOXES[case]
    values, expected = numbered(box, dtype), np.zeros(shape, dtype)
    in_array, in_box = overlap(shape, box, corner)
    expected[in_array] = values[in_box]
    array = cupy.zeros(shape, dtype)
    copy(STORE, tensor_map(array, box, width), corner, cupy.asarray(swizzled(values, width)))
    np.testing.assert_array_equal(array.get(), expected)


def test_a_load_stops_at_the_end_of_a_row_within_a_chunk():
    values = numbered((4, 16))
    array = cupy.asarray(values)
    image = copy(LOAD, tensor_map(array[:, :11], (4, 16)), (0, 0), cupy.empty((4, 16), "u2"))
    np.testing.assert_array_equal(image, values * (np.arange(16) < 11))


@pytest.mark.simulator
def test_a_store_faults_if_a_row_ends_within_a_chunk():
    """A device would overwrite the rest of the 16 bytes."""
    values, array = numbered((4, 16)), cupy.zeros((4, 16), "u2")
    with pytest.raises(DeviceFault, match="all 16 bytes"):
        copy(STORE, tensor_map(array[:, :11], (4, 16)), (0, 0), cupy.asarray(values))


@pytest.mark.parametrize(
    ("rows", "first", "count"), [(1, 0, 1), (90, 0, 64), (90, 7, 5), (90, 60, 30), (2000, 1999, 1)]
)
def test_a_map_with_two_axes_of_rows_stops_at_any_row(rows, first, count):
    """They are a span, and the row at which it ends. A third takes a span off, by wrapping."""
    span = 2**30

    def ragged_map(array):
        pitch = array.strides[0]
        extents, strides = (span + 1, rows + 1, span, 64), (2**34 - pitch, pitch, pitch, 2)
        status, made = encode(array.data.ptr, extents, strides, (1, 1, 64, 64), 128)
        assert status == 0
        return made

    values, corner = numbered((rows, 64)), (span, first + count, span - count, 0)
    item = np.s_[first : first + count]
    source, target = cupy.asarray(values), cupy.zeros((rows, 64), "u2")
    image = copy(LOAD, ragged_map(source), corner, cupy.empty((64, 64), "u2"))
    np.testing.assert_array_equal(
        swizzled(image, 128), np.pad(values[item], ((0, 64 - count), (0, 0)))
    )

    tile, expected = numbered((64, 64)), np.zeros_like(values)
    expected[item] = tile[:count]
    copy(STORE, ragged_map(target), corner, cupy.asarray(swizzled(tile, 128)))
    np.testing.assert_array_equal(target.get(), expected)


REFUSED = {
    "misaligned array": {"address": 8},
    "misaligned map": {"misalign": 8},
    "empty axis": {"extents": (0, 64)},
    "axis over 2^32": {"extents": (2**32 + 1, 64)},
    "stride that is no multiple of 16": {"strides": (136, 2)},
    "stride of 2^40": {"strides": (2**40, 2)},
    "empty box": {"box": (0, 64)},
    "box over 256": {"box": (257, 64)},
    "row of the box that is no multiple of 16 bytes": {"box": (8, 60)},
    "box wider than its swizzle": {"width": 64},
    "rank 6": {"extents": (1,) * 5 + (64,), "strides": (128,) * 5 + (2,), "box": (1,) * 5 + (64,)},
}


@pytest.mark.parametrize("case", REFUSED)
def test_the_encoder_refuses(case):
    array = cupy.empty((8, 64), "u2")

    def status(address=0, extents=(8, 64), strides=(128, 2), box=(8, 64), width=128, misalign=0):
        return encode(array.data.ptr + address, extents, strides, box, width, misalign)[0]

    assert (status(), status(**REFUSED[case])) == (0, INVALID_VALUE)
