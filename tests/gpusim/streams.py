"""Stream order. Work is done when it is issued; vector clocks tell whether it had to be.

Each stream numbers its work. A clock maps streams to the last of their work that is sure to have
finished: one for each stream, one for each recorded event, and one for the host.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from . import architectures, counts
from .faults import DeviceFault

# The kind of an access, as in global_memory.h. Coherent ones do not race with each other.
READ, WRITE, COHERENT = 0, 1, 2
_OFFSET_BITS = 40
_FIRST_BYTE = 2 ** (_OFFSET_BITS - 1) - 512
_DEVICES = range(architectures.DEVICE_COUNT)
_NON_BLOCKING = 1
_LEGACY_HANDLES, _PER_THREAD_HANDLE, _FIRST_HANDLE = (0, 1), 2, 16

# Its first address, the address past its end, and its kind.
Access = tuple[int, int, int]


@dataclass(eq=False)
class Stream:
    name: str
    handle: int
    device: int
    flags: int = 0
    priority: int = 0
    clock: dict["Stream", int] = field(default_factory=dict, repr=False)
    captured: "Graph | None" = field(default=None, repr=False)  # Only while it captures.

    def issue(self, work: "Work") -> None:
        """Does what a graph can hold, or keeps it for the graph that is being captured."""
        if self.captured is None:
            work(self)
        else:
            self.captured.append(work)

    def refuse_in_capture(self, what: str) -> None:
        if self.captured is not None:
            raise DeviceFault(f"capture: {what} while {self} captures a graph")

    def __str__(self) -> str:
        return f"{self.name} of device {self.device}"


Clock = dict[Stream, int]
Work = Callable[[Stream], None]
Graph = list[Work]


def _merge(clock: Clock, other: Clock) -> None:
    for stream, number in other.items():
        if number > clock.get(stream, 0):
            clock[stream] = number


class _PerThread(threading.local):
    def __init__(self) -> None:
        name = f"the default stream of {threading.current_thread().name}"
        self.streams = [Stream(name, _PER_THREAD_HANDLE, device) for device in _DEVICES]


class Streams:
    def __init__(self) -> None:
        self._legacy = [Stream("the legacy default stream", 0, device) for device in _DEVICES]
        self._per_thread = _PerThread()
        self._created: dict[int, Stream] = {}
        self._spare_handles: list[int] = []
        self._capturing: set[Stream] = set()
        self._host: Clock = {}
        # By device: the streams with work since it was last synchronised, and the blocking ones
        # with work since its legacy stream last had any.
        self._busy: list[set[Stream]] = [set() for _ in _DEVICES]
        self._ahead_of_legacy: list[set[Stream]] = [set() for _ in _DEVICES]
        # By allocation, stream and access: the number and the name of the last work that made it.
        self._history: defaultdict[int, defaultdict[Stream, dict[Access, tuple[int, str]]]]
        self._history = defaultdict(lambda: defaultdict(dict))
        self._lock = threading.RLock()

    def create(self, device: int, flags: int, priority: int) -> int:
        """Like the driver, hands out the handles of destroyed streams again."""
        with self._lock:
            spare = self._spare_handles
            handle = spare.pop() if spare else _FIRST_HANDLE + len(self._created)
            self._created[handle] = Stream(f"stream {handle}", handle, device, flags, priority)
        return handle

    def destroy(self, handle: int) -> None:
        """Does not wait for the stream's work."""
        with self._lock:
            if self._created.pop(handle, None) is None:
                raise DeviceFault(f"stream {handle} is destroyed twice, or was never created")
            self._spare_handles.append(handle)

    def find(self, handle: int, device: int) -> Stream:
        """`device` is the current one, which the default streams' handles refer to."""
        if handle in _LEGACY_HANDLES:
            return self._legacy[device]
        if handle == _PER_THREAD_HANDLE:
            return self._per_thread.streams[device]
        if handle not in self._created:
            raise DeviceFault(f"stream {handle} has been destroyed, or was never created")
        return self._created[handle]

    def find_for_launch(self, name: str, handle: int, device: int) -> Stream:
        stream = self.find(handle, device)
        if stream.device != device:
            raise DeviceFault(f"{name}: launched on device {device} but in {stream}")
        return stream

    def begin_capture(self, stream: Stream) -> None:
        stream.refuse_in_capture("a second capture")
        stream.captured = []
        self._capturing.add(stream)

    def end_capture(self, stream: Stream) -> Graph:
        graph, stream.captured = stream.captured, None
        if graph is None:
            raise DeviceFault(f"capture: {stream} has not begun one")
        self._capturing.remove(stream)
        return graph

    def _enqueue(self, stream: Stream) -> int:
        """Numbers new work. The legacy stream and the blocking ones wait for each other."""
        stream.refuse_in_capture("a wait or an event")
        legacy, ahead = self._legacy[stream.device], self._ahead_of_legacy[stream.device]
        if stream is legacy:
            for other in self._capturing:
                if other.device == stream.device and not other.flags & _NON_BLOCKING:
                    other.refuse_in_capture("work in the legacy stream")
            while ahead:
                _merge(legacy.clock, ahead.pop().clock)
        elif not stream.flags & _NON_BLOCKING:
            _merge(stream.clock, legacy.clock)
            ahead.add(stream)
        self._busy[stream.device].add(stream)
        number = stream.clock[stream] = stream.clock.get(stream, 0) + 1
        return number

    def record(self, stream: Stream) -> Clock:
        with self._lock:
            self._enqueue(stream)
            # What the host has seen finish precedes all later work anyway.
            stream.clock = {s: n for s, n in stream.clock.items() if n > self._host.get(s, 0)}
            return stream.clock.copy()

    def wait(self, stream: Stream, event: Clock) -> None:
        with self._lock:
            self._enqueue(stream)
            _merge(stream.clock, event)

    def synchronise(self, event: Clock) -> None:
        with self._lock:
            _merge(self._host, event)

    def synchronise_stream(self, stream: Stream) -> None:
        self.synchronise(self.record(stream))

    def synchronise_device(self, device: int) -> None:
        with self._lock:
            for stream in self._capturing:
                if stream.device == device:
                    stream.refuse_in_capture("a wait for the device")
            while self._busy[device]:
                _merge(self._host, self._busy[device].pop().clock)

    def run(self, name: str, stream: Stream, accesses: Iterable[Access]) -> None:
        """Enters work in a stream, and faults if another stream's might not have come first."""
        counts.record_stream(stream.device, stream.handle)
        with self._lock:
            work = self._enqueue(stream), name
            for access in accesses:
                history = self._history[access[0] >> _OFFSET_BITS]
                history[stream][access] = work
                if len(history) > 1:
                    self._check(name, stream, access, history)

    def _check(
        self,
        name: str,
        stream: Stream,
        access: Access,
        history: dict[Stream, dict[Access, tuple[int, str]]],
    ) -> None:
        start, stop, kind = access
        for other, earlier in history.items():
            finished = max(stream.clock.get(other, 0), self._host.get(other, 0))
            if finished >= other.clock[other]:
                continue
            for (begin, end, was), (number, culprit) in earlier.items():
                clash = (kind | was) & WRITE and not kind & was & COHERENT
                if clash and number > finished and begin < stop and start < end:
                    byte = max(start, begin) % 2**_OFFSET_BITS - _FIRST_BYTE
                    raise DeviceFault(
                        f"stream race: {name} in {stream} {'writes' if kind & WRITE else 'reads'} "
                        f"byte {byte} of an allocation, which {culprit} in {other} "
                        f"{'wrote' if was & WRITE else 'read'}, and nothing orders the two"
                    )

    def forget(self, address: int) -> None:
        """Of an allocation that is freed. That orders nothing, since a pool would not."""
        self._history.pop(address >> _OFFSET_BITS, None)
