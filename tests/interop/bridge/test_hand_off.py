"""`to_numpy`, `to_cupy`, `to_torch` and `to_jax`: when memory is shared, and for how long."""

import gc
import weakref

import numpy as np
import pytest

import ragged
from ragged.interop import cu_seqlens, to_arrow, to_cupy, to_jax, to_numpy, to_torch
from tests.support import ALL_DTYPES, address, assert_same_bits, random_values

pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture(params=["torch", "jax"])
def hand_off(request):
    pytest.importorskip(request.param)
    return getattr(ragged.interop, f"to_{request.param}")


def aligned(dtype, rows=6):
    values = random_values(np.random.default_rng(0), (rows, 4), dtype)
    return ragged.from_lengths(
        ragged.take(values, np.arange(rows)), [rows // 3, 0, rows - rows // 3]
    )


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_every_dtype_goes_there_and_back_with_no_copy(hand_off, dtype):
    x = aligned(dtype)
    with pytest.importorskip("jax").enable_x64():
        theirs = hand_off(x, copy=False)
        back, apart = to_numpy(theirs, copy=False), to_numpy(hand_off(x, copy=True))
        assert to_numpy(hand_off(aligned(dtype, 0), copy=False)).shape == aligned(dtype, 0).shape
    assert (back.shape, address(back.values)) == (x.shape, address(x.values))
    assert not np.shares_memory(apart.values, x.values)
    assert not np.shares_memory(to_numpy(theirs, copy=True).values, x.values)
    assert_same_bits(back.values, x.values)
    assert_same_bits(apart.values, x.values)
    assert hand_off(theirs) is theirs


def read_only(a):
    a = a[:]
    a.flags.writeable = False
    return a


def off_by_a_byte(a):
    shifted = np.ndarray(a.shape, a.dtype, np.empty(a.nbytes + 1, np.uint8), 1)
    shifted[...] = a
    return shifted


@pytest.mark.parametrize(
    ("change", "for_torch", "for_jax"),
    [
        (lambda a: a[:, 1:3], None, "contiguous"),
        (lambda a: np.asfortranarray(a), None, "contiguous"),
        (lambda a: a[1:], None, "multiple of 64"),
        (lambda a: a[::-1], "negative strides", "contiguous"),
        (read_only, "read-only", "read-only"),
        (lambda a: np.broadcast_to(a[0], a.shape), "read-only", "contiguous"),
        (off_by_a_byte, "not aligned", "multiple of 64"),
        (lambda a: a.astype(np.float64), None, "jax_enable_x64"),
    ],
)
def test_awkward_buffers_are_copied_or_refused(hand_off, change, for_torch, for_jax):
    values = change(aligned(np.float32).values)
    x = ragged.from_lengths(values, [2, len(values) - 2])
    theirs = hand_off(x)
    assert theirs.tolist() == x.tolist()
    np.testing.assert_allclose(to_numpy(theirs.sum(1)), x.sum(1), rtol=1e-6)
    if cause := for_torch if hand_off is to_torch else for_jax:
        assert not np.shares_memory(to_numpy(theirs).values, values)
        with pytest.raises(ValueError, match=f"copy=False.*{cause}"):
            hand_off(x, copy=False)
    else:
        assert address(to_numpy(hand_off(x, copy=False)).values) == address(values)


def test_64_bit_integers_never_wrap_in_jax():
    pytest.importorskip("jax")
    assert to_jax(ragged.array([[2**31 - 1], [-(2**31)]])).tolist() == [[2**31 - 1], [-(2**31)]]
    for number, dtype in [(2**31, np.int64), (-(2**31) - 1, np.int64), (2**32, np.uint64)]:
        with pytest.raises(OverflowError, match=f"{number} does not fit.*jax_enable_x64"):
            to_jax(ragged.array([[0, number]], dtype))


def test_the_owner_lives_exactly_as_long_as_its_views(hand_off):
    x = aligned(np.float32)
    owner, expected = weakref.ref(x.values.base), x.tolist()
    back = to_numpy(hand_off(x, copy=False))
    del x
    gc.collect()
    assert owner() is not None and back.tolist() == expected
    del back
    hand_off(aligned(np.float32))  # JAX lets go of Python's objects in its next call.
    gc.collect()
    assert owner() is None


def test_between_the_frameworks_and_on_to_arrow():
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("jax")
    pytest.importorskip("pyarrow")
    x = to_torch(aligned(np.float32))
    x.values.requires_grad_()
    theirs = to_jax(x, copy=False)
    assert theirs.values.unsafe_buffer_pointer() == x.values.data_ptr()
    assert to_arrow(theirs).to_pylist() == to_arrow(x).to_pylist() == x.tolist()
    again = to_torch(theirs)  # JAX's memory must not change, so torch gets a copy.
    assert torch.equal(again.values, x.values) and again.values.data_ptr() != x.values.data_ptr()
    assert to_torch(x, copy=True).values.grad_fn is not None


@pytest.mark.cuda
def test_to_and_from_a_gpu():
    x = aligned(np.float32)
    there = to_cupy(x)
    assert there.device == "cuda:0" and to_numpy(there).tolist() == x.tolist()
    assert address(to_cupy(there, copy=False).values) == address(there.values)
    assert address(to_cupy(there, copy=True).values) != address(there.values)
    for call in (lambda: to_cupy(x, copy=False), lambda: to_numpy(there, copy=False)):
        with pytest.raises(ValueError, match=r"copy=False.*they are on c"):
            call()


def test_traced_arrays_are_not_handed_off(hand_off):
    with pytest.raises(TypeError, match="gradient would be lost"):
        ragged.vjp(hand_off, aligned(np.float32))


def test_cu_seqlens(hand_off):
    x = aligned(np.float32)
    for each in (x, hand_off(x), hand_off(x[..., None].swapaxes(1, 2))):
        offsets, longest = cu_seqlens(each)
        assert type(offsets) is type(each.values) and type(longest) is int
        assert (offsets.tolist(), to_numpy(offsets).dtype, longest) == ([0, 2, 2, 6], np.int32, 4)
    with pytest.raises(ValueError, match="one ragged axis"):
        cu_seqlens(x @ x.mT)
