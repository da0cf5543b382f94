import gc
import weakref

import cupy
import numpy as np
import pytest

import ragged
from tests.support import (
    ALL_DTYPES,
    BFLOAT16,
    FLOAT32,
    address,
    assert_same_items,
    put,
    random_values,
)


class Producer:
    """Offers an array through DLPack and nothing else."""

    def __init__(self, a):
        self.__dlpack__, self.__dlpack_device__ = a.__dlpack__, a.__dlpack_device__


class OldProducer(Producer):
    """From before DLPack 1.0, whose capsules have another layout."""

    def __init__(self, a):
        super().__init__(a)
        self.__dlpack__ = lambda stream=None: a.__dlpack__(stream=stream)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


@pytest.mark.cuda
@pytest.mark.parametrize("kind", [Producer, OldProducer])
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_cupy(kind, dtype):
    a = random_values(np.random.default_rng(0), (5, 2), dtype)
    values, offsets = put(a, "cuda"), put(np.int32([0, 2, 2, 5]), "cuda")
    x = ragged.from_dlpack(kind(values), kind(offsets))
    assert (x.device, address(x.values)) == ("cuda:0", address(values))
    assert_same_items(x, [a[:2], a[2:2], a[2:]])


@pytest.mark.not_quick
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_torch(torch, dtype):
    a = random_values(np.random.default_rng(0), (5, 2), dtype)
    values = torch.from_numpy(a.view(np.uint8)).view(getattr(torch, dtype.name))
    for producer in (values, OldProducer(values)):
        x = ragged.from_dlpack(producer, torch.tensor([0, 2, 2, 5], dtype=torch.int32))
        assert address(x.values) == values.data_ptr()
        assert_same_items(x, [a[:2], a[2:2], a[2:]])
    assert values.dtype == getattr(torch, dtype.name)


@pytest.mark.not_quick
def test_strided_and_empty_tensors(torch):
    a = torch.arange(12, dtype=torch.bfloat16).reshape(3, 4)
    for view in (a.T, a[:, 1::2], a[1].expand(3, 4), a[:0], a[:, :0], torch.empty(0, 4)):
        x = ragged.from_dlpack(view, [0, 0, len(view)])
        assert x.tolist() == [[], view.tolist()]
        assert x.sum(axis=1)[1].tolist() == view.sum(0).tolist()


@pytest.mark.not_quick
def test_writes_reach_the_tensor(torch):
    values = torch.zeros(3)
    x = ragged.from_dlpack(values, [1, 3])
    x += 1
    assert values.tolist() == [0, 1, 1]


@pytest.mark.not_quick
@pytest.mark.parametrize("dtype", ["bool", "int32", "float16", "bfloat16", "float32"])
def test_jax(jax, dtype):
    values = jax.numpy.array([1, 0, 1], dtype)
    x = ragged.from_dlpack(values, jax.numpy.array([0, 2, 3]))
    assert (x.dtype, address(x.values)) == (values.dtype, values.unsafe_buffer_pointer())
    assert x.max(axis=1).tolist() == [1, 1]
    with pytest.raises(ValueError, match="read-only"):
        x *= x


@pytest.mark.parametrize("rows", [0, 3])
def test_the_owner_lives_as_long_as_its_views(device, rows):
    values = put(np.arange(rows), device)
    owner = weakref.ref(values)
    view = ragged.from_dlpack(Producer(values), [0, 0, rows])[1:, :, None]
    del values
    gc.collect()
    assert owner() is not None
    assert view.tolist() == [[[n] for n in range(rows)]]
    del view
    gc.collect()
    assert owner() is None


@pytest.mark.not_quick
def test_no_gradient_is_dropped_in_silence(torch):
    tensor = torch.ones(3)
    with pytest.raises(TypeError, match=r"torch\.Tensor.*from_dlpack"):
        ragged.Builder().append(tensor)
    with pytest.raises(TypeError, match=r"Producer.*from_dlpack"):
        ragged.from_lengths(Producer(tensor), [3])
    with pytest.raises(BufferError, match="detach"):
        ragged.from_dlpack(tensor.requires_grad_(), [0, 3])


@pytest.mark.not_quick
def test_lengths_and_masks_may_come_from_any_library(torch, device):
    padded = put(np.array([[1, 2], [3, 4]]), device)
    assert ragged.from_padded(padded, torch.tensor([2, 1])).tolist() == [[1, 2], [3]]
    assert ragged.from_padded(padded, mask=torch.eye(2).bool()).tolist() == [[1], [4]]


def test_what_is_not_a_producer():
    with pytest.raises(TypeError, match="list does not offer"):
        ragged.from_dlpack([1, 2], [0, 2])
    with pytest.raises(BufferError, match=r"x\.values and x\.offsets"):
        np.from_dlpack(ragged.array([[1]], device="cpu"))


@pytest.mark.not_quick
def test_bfloat16_through_dlpack(device):
    values = put(np.array([1.5, 2], BFLOAT16), device)
    if device == "cpu":  # NumPy cannot export it.
        values = pytest.importorskip("torch").tensor([1.5, 2]).bfloat16()
    assert ragged.from_dlpack(Producer(values), [0, 2]).sum(1).tolist() == [3.5]


def test_strided_dlpack_imports(device):
    a = put(np.arange(6), device)
    assert ragged.from_dlpack(Producer(a.reshape(2, 3).T), [0, 3])[0, 0, 1] == 3
    x = ragged.from_dlpack(Producer(a[4::-1]), [0, 2, 5])
    assert (x.tolist(), x.sum(1).tolist()) == ([[4, 3], [2, 1, 0]], [7, 3])


@pytest.mark.cuda
def test_a_dlpack_producer_is_told_which_stream_must_wait():
    values, streams = cupy.ones(3, FLOAT32), []

    def export(stream=None, **options):
        streams.append(stream)
        return values.__dlpack__(stream=stream, **options)

    producer = Producer(values)
    producer.__dlpack__ = export
    ragged.from_dlpack(producer, [0, 3])
    values.device.synchronize()  # CuPy's own export orders only the stream that is current.
    with cupy.cuda.Stream(non_blocking=True) as side:
        assert ragged.from_dlpack(producer, [0, 3]).sum() == 3
    assert streams == [1, side.ptr]  # DLPack calls the default stream 1, never 0.
