"""Calls run in the current stream, and what the library caches is right in every other.

The simulator faults on any missing order. On a real GPU these tests check the results alone.
"""

import contextlib
import inspect
import pickle
import threading
import weakref

import cupy
import numpy as np
import pytest
from cupy.cuda import Device, MemoryPool, Stream, runtime

import ragged
from tests import gpusim
from tests.autodiff import backward_calls, calls
from tests.autodiff.calls.arguments import argument
from tests.autodiff.checker import joined, random_like
from tests.support import BFLOAT16, FLOAT32, put, random_array
from tests.support.operations import OPERATIONS, assert_same_result
from tests.support.producer import Handle, delay, late

pytestmark = pytest.mark.cuda

GPUS = [0, pytest.param(1, marks=pytest.mark.simulator)]
LENGTHS, SUMS = [2, 0, 3], [3, 0, 12]


def side():
    return Stream(non_blocking=True)


def settled_values():
    values = cupy.arange(1.0, 6.0)
    runtime.deviceSynchronize()
    return values


@contextlib.contextmanager
def only_in_a_side_stream(gpu=0):
    """Makes one current for a GPU, while GPU 0 stays the current device."""
    with Device(gpu), side() as stream, Device(0), gpusim.measure() as counts:
        yield
    assert counts.streams <= {(gpu, stream.ptr)}


def allocating_with(allocator):
    before = cupy.cuda.get_allocator()
    cupy.cuda.set_allocator(allocator)
    yield
    runtime.deviceSynchronize()
    cupy.cuda.set_allocator(before)


@pytest.fixture
def pooled():
    """Freed memory is reused at once, as it is on a real GPU."""
    yield from allocating_with(MemoryPool().malloc)


@pytest.fixture
def unpooled():
    """CuPy's pool takes a new stream with the handle of an unfinished one to be the same."""
    yield from allocating_with(None)


def overwrite_freed_memory():
    return [cupy.full(64, 10**6) for _ in range(16)]


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_stays_in_the_current_stream(name, gpu):
    x, _ = random_array(np.random.default_rng(0), [3, 0, 5], (2, 4), FLOAT32, "cpu")
    expected = OPERATIONS[name](x)
    with Device(gpu), side() as _other:  # Leaves offsets that no other stream is ordered after.
        ragged.empty(x.shape, device=f"cuda:{gpu}")
    with only_in_a_side_stream(gpu):
        found = OPERATIONS[name](x.to_device(f"cuda:{gpu}"))
        with Device(gpu):  # CuPy downloads in the stream of the current device.
            assert_same_result(found, expected, f"cuda:{gpu}")


def refusal(call):
    with pytest.raises((IndexError, ValueError)) as caught:
        call()
    return str(caught.value)


def written(x):
    x = x.copy()
    x[0] = 7
    x[:, :1] = [[[1.0] * 4] * 2]
    return x.tolist()


# These bring something to the host, which CuPy would do in the wrong stream for another device.
READING = {
    "tolist": lambda x: x.tolist(),
    "repr": lambda x: repr(x.astype(int)).partition("dtype")[0],
    "pickle": lambda x: pickle.dumps(x, 4),
    "pickle of bfloat16": lambda x: pickle.dumps(x.astype(BFLOAT16), 5),
    "allclose": lambda x: ragged.allclose(x, x * 2),
    "array_equal": lambda x: ragged.array_equal(x, x * 1),
    "in": lambda x: 7 in x,
    "assignment": written,
    "take": lambda x: refusal(lambda: ragged.take(x.values, x.positions() + 5)),
    "take_along_axis": lambda x: refusal(lambda: ragged.take_along_axis(x, x.argsort(1) + 1, 1)),
    "ragged index": lambda x: refusal(lambda: x[x.positions() + 1]),
    "dense index": lambda x: refusal(lambda: x[x.lengths]),
    "embedding_bag": lambda x: refusal(lambda: ragged.embedding_bag(x.values[0], x.positions())),
    "cross_entropy": lambda x: refusal(lambda: ragged.nn.cross_entropy(x[:, :, 0], x.positions())),
    "from_segment_ids": lambda x: refusal(
        lambda: ragged.from_segment_ids(x.values, x.positions().values, 2)
    ),
}


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("name", READING)
def test_results_and_checks_are_read_in_the_current_stream(name, gpu):
    x, _ = random_array(np.random.default_rng(0), [3, 0, 5], (2, 4), FLOAT32, "cpu")
    expected = READING[name](x)
    with only_in_a_side_stream(gpu):
        found = READING[name](x.to_device(f"cuda:{gpu}"))
    if isinstance(found, bytes):
        found, expected = (pickle.loads(data).tolist() for data in (found, expected))
    assert found == expected


def derivatives(call):
    rng = np.random.default_rng(0)
    args = [argument(rng, name, "cuda") for name in inspect.signature(call).parameters]
    out, pullback = ragged.vjp(call, *args)
    _, tangents = ragged.jvp(call, args, random_like(rng, args))
    return joined([tangents, pullback(random_like(rng, out))])


@pytest.mark.parametrize("name", calls.CALLS)
def test_every_derivative_stays_in_the_current_stream(name, monkeypatch):
    monkeypatch.setattr(ragged._buffers.devices, "_default", "cuda")
    for call in calls.CALLS[name]:
        expected = derivatives(call)
        with only_in_a_side_stream():
            np.testing.assert_array_equal(derivatives(call), expected)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("name", backward_calls.CALLS)
def test_every_backward_function_stays_in_the_current_stream(name, gpu):
    def gradients(names, options):
        rng = np.random.default_rng(0)
        with Device(gpu):
            args = backward_calls.arguments(rng, names, f"cuda:{gpu}")
            grad = random_like(rng, backward_calls.forward(name)(*args, **options))
        found = getattr(ragged.backward, name)(grad, *args, **options)
        with Device(gpu):
            return joined(found)

    for call in backward_calls.CALLS[name]:
        expected = gradients(*call)
        with only_in_a_side_stream(gpu):
            np.testing.assert_array_equal(gradients(*call), expected)


@pytest.mark.parametrize("first", [side, lambda: Stream.null], ids=["side", "default"])
def test_offsets_cached_by_one_stream_serve_another(first):
    values, a, b = settled_values(), first(), side()
    with a:
        delay()
        x = ragged.from_lengths(values, LENGTHS)
        nested = ragged.from_lengths(x, [1, 2])
        nested.sum(2), nested.sum((1, 2))  # Each uploads a level when it first needs it.
    with b, gpusim.measure() as counts:
        found = x.sum(1), x.offsets, x.lengths, nested.sum(2).values, nested.sum((1, 2))
    assert counts.waits == 0
    with b:
        assert [a.tolist() for a in found] == [SUMS, [0, 2, 2, 5], LENGTHS, SUMS, [3, 12]]


@pytest.mark.simulator
def test_each_stream_uploads_offsets_once():
    x, streams = ragged.from_lengths(settled_values(), LENGTHS), [Stream.null, side(), Stream.ptds]
    with gpusim.measure() as counts:
        for stream in streams * 3:
            with stream:
                x.sum(1)
            with Stream.from_external(Handle(stream.ptr)):
                x.sum(1)
    assert (counts.uploads, counts.waits) == (2, 0)


def test_offsets_may_be_dropped_while_another_stream_reads_them(pooled):
    values, a, b = settled_values(), side(), side()
    with a:
        x = ragged.from_lengths(values, LENGTHS)
    with b:
        b.wait_event(a.record())
        delay()
        sums = x.sum(1)
    del x
    with a:
        overwrite_freed_memory()
    with b:
        assert sums.tolist() == SUMS


def test_threads_have_default_streams_of_their_own(unpooled):
    def work():
        with Stream.ptds:
            delay()
            found.append(ragged.from_lengths(values, dim).sum(1))

    values, dim, found = settled_values(), ragged.Dim(LENGTHS), []
    for _ in range(3):  # A thread that has ended leaves its identity to the next.
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    work()
    runtime.deviceSynchronize()
    assert [sums.tolist() for sums in found] == [SUMS] * 4


def test_nothing_is_cached_in_memory_that_an_allocator_lends():
    def lend(size):
        lent.append(cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0))
        return lent[-1]

    values, builder, lent = settled_values(), ragged.Builder(), []
    with cupy.cuda.using_allocator(lend):
        x = ragged.from_lengths(values, LENGTHS)
        builder.extend(x)
        built = builder.array
        assert x.sum(1).data.ptr in [memory.ptr for memory in lent]
        assert cupy.cuda.get_allocator() is lend
    for memory in lent:
        memory.memset_async(0, memory.mem.size)
    assert x.sum(1).tolist() == built.sum(1).tolist() == builder.array.sum(1).tolist() == SUMS


def test_an_external_stream_may_be_destroyed_and_its_handle_reused(unpooled):
    values, dim, builder, found = settled_values(), ragged.Dim(LENGTHS), ragged.Builder(), []
    builder.extend(ragged.from_lengths(values, LENGTHS))
    runtime.deviceSynchronize()
    for _ in range(2):
        handle = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
        with Stream.from_external(Handle(handle)):
            delay()
            found += ragged.from_lengths(values, dim).sum(1), builder.array.sum(1)
        runtime.streamDestroy(handle)
    found += ragged.from_lengths(values, dim).sum(1), builder.array.sum(1)
    del dim, builder
    runtime.deviceSynchronize()
    assert [sums.tolist() for sums in found] == [SUMS] * 6


def test_an_array_keeps_no_stream_alive():
    with side() as stream:
        x = ragged.from_lengths(settled_values(), LENGTHS)
    alive = weakref.ref(stream)
    del stream
    assert alive() is None
    assert x.sum(1).tolist() == SUMS


@pytest.mark.simulator
def test_a_stream_that_records_a_graph_uploads_nothing(monkeypatch):
    x = ragged.from_lengths(settled_values(), LENGTHS)
    runtime.deviceSynchronize()
    monkeypatch.setattr(Stream, "is_capturing", lambda self: True)
    with side(), gpusim.measure() as counts:
        assert x.sum(1).tolist() == SUMS
    assert counts.uploads == 0


def test_a_builders_snapshots_need_no_order_among_themselves():
    builder, streams, found = ragged.Builder(device="cuda"), [side(), side(), Stream.null], []
    for count in range(1, 6):
        builder.append(put(np.ones(count), "cuda"))
        runtime.deviceSynchronize()
        for stream in streams:
            with stream:
                delay()
                x = builder.array
                found.append((count, x.sum(1)))
        with streams[0]:
            found.append((count, x.sum(1)))
        runtime.deviceSynchronize()
    for count, sums in found:
        assert sums.tolist() == list(range(1, count + 1))


@pytest.mark.parametrize("dtype", ["float32", "float64"], ids=["larger", "wider"])
def test_a_builder_may_move_its_values_in_another_stream(pooled, dtype):
    builder, a, b = ragged.Builder(), side(), side()
    with a:
        builder.append(cupy.ones(2, "float32"))
    with b:
        b.wait_event(a.record())
        delay()
        builder.append(cupy.ones(3, dtype))
    with a:
        overwrite_freed_memory()
    with b:
        assert builder.array.tolist() == [[1, 1], [1, 1, 1]]


def test_a_builder_lets_go_of_its_earlier_values():
    builder, a = ragged.Builder(), side()
    builder.append(cupy.ones(2))
    room = weakref.ref(builder.array.values.base)
    a.wait_event(Stream.null.record())
    with a:
        for _ in range(2):
            builder.append(cupy.ones(1))
            a.synchronize()
    assert room() is None


@pytest.mark.simulator
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("make", [side, lambda: Stream.null], ids=["side", "default"])
def test_a_move_between_gpus_is_in_order_on_both(make, step):
    with Device(1), make(), Device(0), make(), gpusim.measure() as counts:
        x = ragged.from_lengths(late(np.arange(1.0, 6.0).repeat(step))[::step], LENGTHS)
        before = counts.waits
        moved = x.to_device("cuda:1")
        x *= 0
        assert counts.waits == before
        assert moved.tolist() == [[1, 2], [], [3, 4, 5]]
