"""Whatever values we allocate on the host, JAX can share: they start at a multiple of 64 bytes."""

import itertools

import numpy as np
import pytest

import ragged
from ragged._buffers import allocation
from ragged._buffers.memory import owner_of
from tests.support import BFLOAT16
from tests.support.operations import OPERATIONS

pytestmark = pytest.mark.usefixtures("on_the_cpu")

MORE = {
    "lists": lambda x: ragged.array(x.tolist()),
    "lists as halves": lambda x: ragged.array(x.tolist(), np.float16),
    "zeros": lambda x: ragged.zeros(x.shape),
    "full": lambda x: ragged.full(x.shape, x),
    "arange of int32": lambda x: ragged.arange(x.lengths, dtype=np.int32),
    "two results": lambda x: divmod(x, 2)[1],
    "transposed": lambda x: x.mT + 1,
    "round": np.round,
    "isclose": lambda x: np.isclose(x, 1),
    "clip to nothing": ragged.clip,
    "product of halves": lambda x: x.astype(np.float16) @ np.ones((4, 2), np.float16),
    "product of integers": lambda x: x.astype(np.int32) @ np.ones((4, 2), np.int32),
    "sum of halves": lambda x: x.astype(np.float16).sum((1, 3)),
    "builder": lambda x: (builder := ragged.Builder(), builder.extend(x), builder.array)[-1],
    "gradient": ragged.grad(lambda x: np.sin(x).sum()),
    "tangent": lambda x: ragged.jvp(np.sin, (x,), (x,))[1],
    "backward": lambda x: ragged.backward.multiply(x, x, x)[0],
}
# Offsets belong to a Dim, and `deepcopy` is NumPy's own of the values.
NOT_OURS = {"offsets", "lengths", "deepcopy"}


def values_of(a):
    return a.values if isinstance(a, ragged.RaggedArray) else a


def batch(rows):
    values = np.random.default_rng(0).standard_normal((rows + 3, 2, 4), np.float32)
    return ragged.from_lengths(values, [rows, 0, 3])


@pytest.mark.parametrize("name", sorted((OPERATIONS | MORE).keys() - NOT_OURS))
def test_new_values_are_aligned(name):
    x = batch(5)
    results = [values_of((OPERATIONS | MORE)[name](x)) for _ in range(12)]  # Not by luck, then.
    new = [a for a in results if a.ndim and owner_of(a) is not owner_of(x.values)]
    assert [a.ctypes.data % 64 for a in new] == [0] * len(new)


def test_loaded_and_downloaded_values_are_aligned(device, tmp_path):
    ragged.save(tmp_path / "x", x := batch(5).to_device(device))
    arrays = [ragged.load(tmp_path / "x", device="cpu") for _ in range(12)]
    arrays += [x.copy().to_device("cpu") for _ in range(12)]
    assert not any(a.values.ctypes.data % 64 for a in arrays)


def test_jax_shares_what_array_made():
    pytest.importorskip("jax")
    for x in [ragged.array([[1.0] * n, [2.0]], np.float32) for n in range(1, 9)]:
        shared = ragged.interop.to_jax(x, copy=False)
        assert shared.values.unsafe_buffer_pointer() == x.values.ctypes.data


def assert_as_numpy(found, expected):
    np.testing.assert_array_equal(found.astype(float), expected.astype(float), strict=True)
    assert (found.dtype, found.strides) == (expected.dtype, expected.strides)


def test_results_have_numpys_dtypes_and_strides():
    cube = np.arange(1, 25).reshape(2, 3, 4)
    arrays = [cube.astype(t).transpose(1, 2, 0) for t in (np.uint8, np.int64, "f4", BFLOAT16)]
    others = [*arrays, 3, 2.5, True, np.float64(2), np.array(2, np.int16), np.ones((4, 1), "f4")]
    for a, b in itertools.product([*arrays, arrays[2].copy()], others):
        for ufunc in (np.add, np.divide, np.less):
            assert_as_numpy(allocation.call_ufunc(ufunc, a, b), ufunc(a, b))
    for a in arrays:
        assert_as_numpy(allocation.astype(a[::-1], np.dtype("f8")), a[::-1].astype("f8"))


@pytest.mark.parametrize("shape", [(70_001,), (1, 70_001), (3, 70_001), (701, 101)])
def test_a_large_where_is_numpys(shape):
    a = np.random.default_rng(0).standard_normal(shape, np.float32)
    for b in (0, a[-1], a[:1] * 2, -a.astype(np.float64)):
        assert_as_numpy(found := ragged.where(a > 0, a, b), np.where(a > 0, a, b))
        assert found.ctypes.data % 64 == 0
