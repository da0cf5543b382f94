"""DLPack in both directions, against a library that has a stream of its own."""

import gc
import weakref

import cupy
import numpy as np
import pytest
from cupy.cuda import Device, Stream

import ragged
from tests.gpusim import DeviceFault
from tests.support import address, device_name
from tests.support.producer import LEGACY, Consumer, Producer, late

pytestmark = pytest.mark.cuda

VALUES, OFFSETS, SUMS = np.arange(1.0, 6.0), np.array([0, 2, 2, 5]), [3, 0, 12]
STREAMS = {
    "default": lambda: Stream.null,
    "per thread": lambda: Stream.ptds,
    "blocking": Stream,
    "side": lambda: Stream(non_blocking=True),
}
GPUS = [0, pytest.param(1, marks=pytest.mark.simulator)]


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("ours", STREAMS)
@pytest.mark.parametrize("theirs", ["default", "side"])
def test_an_import_waits_for_a_slow_producer(theirs, ours, gpu):
    with Device(gpu):
        stream, their_stream = STREAMS[ours](), STREAMS[theirs]()
    # The offsets come first and from another stream, so that waiting for them hides nothing.
    offsets = Producer(OFFSETS, device=gpu)
    values = Producer(VALUES, device=gpu, stream=their_stream)
    with Device(gpu), stream, Device(0):
        x = ragged.from_dlpack(values, offsets)
        sums = x.sum(1)
        with Device(gpu):
            assert sums.tolist() == SUMS
    assert (x.device, address(x.values)) == (f"cuda:{gpu}", address(values.memory))
    named = LEGACY if ours in ("default", "per thread") else stream.ptr
    assert values.asked == offsets.asked == [named]


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("ours", STREAMS)
@pytest.mark.parametrize("theirs", ["default", "side"])
def test_a_consumer_waits_for_a_slow_export(theirs, ours, gpu):
    with Device(gpu):
        consumer = Consumer(device=gpu, stream=STREAMS[theirs]())
        with STREAMS[ours]():
            x = ragged.from_offsets(late(VALUES), OFFSETS).cumsum(1)
            assert consumer.read(x.values).tolist() == [1, 3, 3, 7, 12]
            assert consumer.read(x.offsets).tolist() == OFFSETS.tolist()


@pytest.mark.simulator
@pytest.mark.parametrize(("theirs", "ours"), [("side", "default"), ("default", "side")])
def test_without_the_order_these_would_fail(theirs, ours):
    with STREAMS[ours]():
        careless = Producer(VALUES, stream=STREAMS[theirs](), orders=False)
        x = ragged.from_dlpack(careless, OFFSETS)
        with pytest.raises(DeviceFault, match="stream race"):
            x.sum(1)
        x = ragged.from_offsets(late(VALUES), OFFSETS).cumsum(1)
        with pytest.raises(DeviceFault, match="stream race"):
            Consumer(stream=STREAMS[theirs](), orders=False).read(x.values)


@pytest.mark.simulator
def test_the_same_call_on_one_gpu_and_then_another():
    for gpu in (0, 1, 0):
        values, offsets = Producer(VALUES, device=gpu), Producer(OFFSETS, device=1 - gpu)
        sums = ragged.from_dlpack(values, offsets).sum(1)
        assert (device_name(sums), Device().id) == (f"cuda:{gpu}", 0)
        assert Consumer(device=gpu).read(sums).tolist() == SUMS


@pytest.mark.parametrize("ours", STREAMS)
@pytest.mark.parametrize("shape", [(3, 2), (0, 2), (3, 0)], ids=str)
def test_an_import_keeps_its_owner_as_long_as_its_views(shape, ours):
    values, offsets = Producer(np.ones(shape)), Producer(np.array([0, 0, shape[0]]))
    assert (address(values.memory) == 0) == (0 in shape)
    owners = weakref.ref(values.memory), weakref.ref(offsets.memory)
    with STREAMS[ours]():
        view = ragged.from_dlpack(values, offsets)[1:, :, None]
        del values, offsets
        assert [owner() is None for owner in owners] == [False, True]
        assert view.tolist() == [np.ones(shape)[:, None].tolist()]
    del view
    assert owners[0]() is None


@pytest.mark.parametrize("rows", [0, 3])
def test_an_export_keeps_the_values_as_long_as_the_consumer_does(rows):
    x = ragged.from_lengths(cupy.ones(rows), [rows]) * 2
    owner, consumer = weakref.ref(x.values), Consumer(stream=Stream.null)
    view = consumer.take(x.values)
    x.values.__dlpack__()  # A capsule that nobody takes.
    del x
    assert owner() is not None
    assert view.tolist() == [2] * rows
    del view
    assert owner() is None


def test_a_refused_import_releases_its_owner():
    values = Producer(VALUES)
    owner = weakref.ref(values.memory)
    with pytest.raises(ValueError, match="outside the 5 rows"):
        ragged.from_dlpack(values, [0, 9])
    del values
    gc.collect()
    assert owner() is None
