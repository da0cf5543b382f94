"""Programs that lack an order between streams fault, and the same programs with one do not."""

import threading

import cupy
import numpy as np
import pytest
from cupy.cuda import Device, Event, Stream, runtime

from tests.gpusim import DeviceFault, measure
from tests.simulator.support import integers, needs_architecture, run

pytestmark = pytest.mark.simulator


def side():
    return Stream(non_blocking=True)


def settled():
    x = cupy.ones((8, 8), "float32")
    runtime.deviceSynchronize()
    return x


def pinned(like):
    memory = cupy.cuda.alloc_pinned_memory(like.nbytes)
    return np.frombuffer(memory, like.dtype, like.size).reshape(like.shape)


def race(message="stream race"):
    return pytest.raises(DeviceFault, match=message)


# By the name that a fault gives them. None makes the host wait.
READS = {
    "cupy_add": lambda x: x + 1,
    "a copy on the device": lambda x: cupy.empty_like(x).data.copy_from_async(x.data, x.nbytes),
    "a copy to the host": lambda x: x.get(out=pinned(x), blocking=False),
    "cublas_gemm": lambda x: x @ x,
}
WRITES = {
    "cupy_fill": lambda x: x.fill(2),
    "a memset": lambda x: x.data.memset_async(0, x.nbytes),
    "a copy from the host": lambda x: x.set(pinned(x)),
    "a copy on the device": lambda x: x.data.copy_from_async(
        (y := cupy.ones_like(x)).data, y.nbytes
    ),
    "cublas_gemm": lambda x: cupy.matmul(cupy.ones_like(x), cupy.ones_like(x), out=x),
}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    ("earlier", "did", "later", "does"),
    [
        *((name, "wrote", "cupy_add", "reads") for name in WRITES),
        *(("cupy_fill", "wrote", name, "reads") for name in READS),
        *((name, "read", "a memset", "writes") for name in READS),
        *(("a memset", "wrote", name, "writes") for name in WRITES),
    ],
)
def test_every_kind_of_work_is_checked_and_named(earlier, did, later, does, ordered):
    first = (WRITES if did == "wrote" else READS)[earlier]
    second = (WRITES if does == "writes" else READS)[later]
    x, a, b = settled(), side(), side()
    with a:
        first(x)
    with b:
        if ordered:
            b.wait_event(a.record())
            second(x)
            return
        with race(
            rf"stream race: {later}\w* in stream {b.ptr} of device 0 {does} byte 0 .* "
            rf"{earlier}\w* in stream {a.ptr} of device 0 {did},"
        ):
            second(x)


def polled(subject):
    while not subject.done:
        pass


def through_a_third(a, b):
    third = side()
    third.wait_event(a.record())
    b.wait_event(third.record())


def on_the_other_device(action):
    with Device(1):
        action()


def rerecorded(a, b):
    event = a.record()
    b.wait_event(side().record(event))


ORDERS = {
    "event": lambda a, b: b.wait_event(a.record()),
    "two events": through_a_third,
    "stream synchronisation": lambda a, b: a.synchronize(),
    "event synchronisation": lambda a, b: a.record().synchronize(),
    "device synchronisation": lambda a, b: runtime.deviceSynchronize(),
    "polling the stream": lambda a, b: polled(a),
    "polling an event": lambda a, b: polled(a.record()),
    "a download": lambda a, b: cupy.ones(1).get(),
}
NO_ORDERS = {
    "nothing": lambda a, b: None,
    "the wrong way": lambda a, b: a.wait_event(b.record()),
    "an event never recorded": lambda a, b: b.wait_event(Event()),
    "an event recorded again": rerecorded,
    "another stream": lambda a, b: (b.synchronize(), Stream.null.synchronize()),
    "another device": lambda a, b: on_the_other_device(runtime.deviceSynchronize),
    "uploads, whose events CuPy polls": lambda a, b: [cupy.asarray(np.ones(9)) for _ in range(3)],
    "a download that does not block": lambda a, b: READS["a copy to the host"](cupy.ones(1)),
    "freeing": lambda a, b: cupy.ones(1),
}


@pytest.mark.parametrize("name", ORDERS | NO_ORDERS)
def test_what_orders_two_streams(name):
    x, a, b = settled(), side(), side()
    with a:
        x.fill(2)
        (ORDERS | NO_ORDERS)[name](a, b)
    with b:
        if name in ORDERS:
            assert x.sum() == 128
        else:
            with race():
                x.sum()


def test_an_event_covers_only_the_work_before_it():
    x, y, a, b = settled(), settled(), side(), side()
    with a:
        x.fill(2)
        event = a.record()
        y.fill(2)
    with b:
        b.wait_event(event)
        x + 1
        with race():
            y + 1


KINDS = {
    "legacy": lambda: Stream.null,
    "per thread": lambda: Stream.ptds,
    "blocking": Stream,
    "non-blocking": side,
}


@pytest.mark.parametrize("reader", KINDS)
@pytest.mark.parametrize("writer", KINDS)
def test_only_the_legacy_stream_and_blocking_ones_wait_for_each_other(writer, reader):
    x, a, b = settled(), KINDS[writer](), KINDS[reader]()
    with a:
        x.fill(2)
    with b:
        if a is b or ("legacy" in (writer, reader) and "non-blocking" not in (writer, reader)):
            assert x.sum() == 128
        else:
            with race():
                x.sum()


def test_legacy_work_orders_the_blocking_streams_around_it():
    x, a, b = settled(), Stream(), Stream()
    with a:
        x.fill(2)
    cupy.ones(1)
    with b:
        assert x.sum() == 128


def test_each_thread_has_its_own_default_stream():
    def write():
        with Stream.ptds:
            x.fill(2)

    x, thread = settled(), threading.Thread(target=write, name="writer")
    thread.start()
    thread.join()
    with Stream.ptds, race("default stream of MainThread .* default stream of writer"):
        x.sum()


def test_synchronous_copies_are_in_the_legacy_stream():
    x, y, a = settled(), settled(), side()
    buffer = np.zeros((8, 8), "float32")
    with Stream():
        x.fill(2)
    x.data.copy_to_host(buffer.ctypes.data, x.nbytes)
    with a:
        x.fill(3)
    with race("a copy to the host in the legacy default stream"):
        x.data.copy_to_host(buffer.ctypes.data, x.nbytes)
    # These may return before they have written the device's memory.
    for write in (
        lambda: y.data.copy_from_host(buffer.ctypes.data, y.nbytes),
        lambda: y.data.copy_from_device(settled().data, y.nbytes),
        lambda: y.data.memset(0, y.nbytes),
    ):
        runtime.deviceSynchronize()
        write()
        with a, race():
            y + 1


def test_shared_reads_separate_bytes_and_atomics_do_not_race():
    x, total, a, b = integers(64), integers(1), side(), side()
    runtime.deviceSynchronize()
    for stream, half in ((a, x[:32]), (b, x[32:])):
        with stream:
            run("data[t] += 1;", half)
            run("atomicAdd(data, 1);", total)
    with a, race("byte 128 "):
        x[31:33] + 1
    with a, race():
        total + 1
    runtime.deviceSynchronize()
    for stream in (a, b):
        with stream:
            x + 1


@pytest.mark.parametrize(
    "body",
    [
        "out[t] = data[31 - t];",
        "out[t] = (t % 2 ? other : data)[t + 1 - t % 2];",
        "__shared__ int s[32]; s[t] = 1; __syncwarp(); out[t] = *(t == 31 ? data + t : s + t);",
        pytest.param(
            """__shared__ int s[32];
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.wait_all;"
                :: "r"(shared_address(s + t)), "l"(data + t) : "memory");
            out[t] = s[t];""",
            marks=needs_architecture(80),
        ),
    ],
    ids=["descending", "two allocations", "generic", "cp.async"],
)
def test_a_kernel_touches_just_what_its_lanes_do(body):
    data, other, out = integers(33), integers(32), integers(32)
    runtime.deviceSynchronize()
    run(body, data, other, out, parameters="int* data, int* other, int* out")
    with side():
        data[32:].fill(1)
        with race("byte 124 .* probe"):
            data[31:].fill(1)


def test_a_pool_that_reuses_what_another_stream_reads():
    a, b = side(), side()
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc), a:
        x = integers(8)
        with b:
            b.wait_event(a.record())
            x + 1
        del x
        with race("writes .* read"):
            integers(8)


def test_a_destroyed_streams_work_goes_on_and_its_handle_returns():
    x = settled()
    with side() as stream:
        x.fill(2)
    handle = stream.ptr
    del stream
    with race(f"stream {handle} has been destroyed"):
        runtime.streamSynchronize(handle)
    with side() as stream, race():
        assert stream.ptr == handle
        x + 1


def test_streams_and_events_belong_to_a_device():
    class Foreign:
        def __cuda_stream__(self):
            return 0, stream.ptr

    stream, event = side(), Event()
    with Device(1):
        x = settled()
        with Stream.from_external(Foreign()):
            for launch in (lambda: x + 1, lambda: x @ x):
                with race(f"launched on device 1 but in stream {stream.ptr} of device 0"):
                    launch()
        with race("an event of device 0 is recorded in the legacy default stream of device 1"):
            event.record()


def test_the_streams_that_get_work_are_counted():
    with measure() as counts:
        cupy.ones(1)
        with Device(1), side() as stream:
            cupy.zeros(1)
        side().synchronize()
    assert counts.streams == {(0, 0), (1, stream.ptr)}


@pytest.mark.parametrize("ordered", [False, True])
def test_the_legacy_streams_of_two_devices_are_apart(ordered):
    x = cupy.ones(4)
    written = Stream.null.record()
    with Device(1):
        if ordered:
            Stream.null.wait_event(written)
            assert x.copy().sum() == 4
        else:
            with race("stream of device 1 reads .* stream of device 0 wrote"):
                x.copy()
