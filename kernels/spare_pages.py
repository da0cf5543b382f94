"""The mappings of freed results, kept for a short while to hold later ones."""

import _thread
import bisect
import contextlib
import functools
import mmap
import operator
import os
import queue
import sys
import time
from pathlib import Path

from .cgroups import memory_limits

if sys.platform == "linux":
    import resource

DEFAULT_SPARE_MB = 512
MOST_MAPPINGS = 1024  # This bounds the time of each step on the list.
IDLE_SECONDS = 5.0
_capacity, _freed_at = operator.attrgetter("capacity"), operator.attrgetter("freed_at")


class Mapping(mmap.mmap):
    """Anonymous pages, with room for `capacity` bytes at the address `start`."""

    __slots__ = ("capacity", "freed_at", "is_huge", "start")
    capacity: int
    freed_at: float
    is_huge: bool
    start: int

    def advise(self, advice: str) -> bool:
        try:
            self.madvise(getattr(mmap, advice))
        except (AttributeError, OSError):
            return False
        return True


class Spares:
    """Mappings that no array uses, smallest first, and the latest first among equals.

    A finalizer may call `keep` on any thread, even in the middle of another call, so a lock could
    deadlock. Instead each step on the list is atomic, and whoever removes a mapping owns it.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.mappings: list[Mapping] = []
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._reaper = _thread.allocate_lock()  # Held by the thread that releases idle mappings.

    def release_all(self) -> None:
        """And see the reaper out, since Python warns of a fork beside any thread."""
        self.mappings.clear()
        if self._reaper.locked():
            self._wake_ups.put(None)
            if self._reaper.acquire(timeout=0.1):  # Another thread's spare may keep it going.
                self._reaper.release()

    @functools.cached_property
    def limit(self) -> int:
        text = os.environ.get("RAGGED_SPARE_MB", "").strip() or str(DEFAULT_SPARE_MB)
        if not text.isdecimal():
            raise ValueError(f"RAGGED_SPARE_MB must be an integer of at least 0, not {text!r}")
        return int(text) << 20

    @functools.cached_property
    def firmly_held(self) -> int:
        """Past this much the system may take spare pages back, which slows their reuse."""
        return min([os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, *memory_limits()]) // 32

    def is_usable(self) -> bool:
        """Where mappings count against a limit, a spare one could fail anybody's allocation."""
        if sys.platform == "linux" and not _mappings_are_limited():
            return True
        self.mappings.clear()
        return False

    def take(self, size: int) -> Mapping | None:
        """The smallest mapping for `size` to twice that, or else the largest above half of it."""
        if not self.limit:
            return None
        place = bisect.bisect_left(self.mappings, size, key=_capacity)
        for pages in self.mappings[place : place + 2]:
            if size <= pages.capacity <= 2 * size and self._remove(pages):
                return pages
        for pages in self.mappings[max(place - 1, 0) : place]:
            if size < 2 * pages.capacity and self._remove(pages):
                return pages
        return None

    def keep(self, pages: Mapping) -> None:
        if len(pages) > self.limit or not self.is_usable():
            return
        held = sum(map(len, self.mappings)) + len(pages)
        if (pages.is_huge or held > self.firmly_held) and not pages.advise("MADV_FREE"):
            return
        pages.freed_at = time.monotonic()
        bisect.insort_left(self.mappings, pages, key=_capacity)
        while held > self.limit or len(self.mappings) > MOST_MAPPINGS:
            self._remove(min(self.mappings, key=_freed_at, default=pages))
            held = sum(map(len, self.mappings))
        if not self._reaper.locked():
            self._start_reaper()

    def _remove(self, pages: Mapping) -> bool:
        try:
            self.mappings.remove(pages)
        except ValueError:
            return False
        return True

    def _start_reaper(self) -> None:
        if self._reaper.acquire(blocking=False):
            try:  # `threading` would wait for locks, which a finalizer's caller may hold.
                _thread.start_new_thread(self._reap, ())
            except RuntimeError:  # At the system's thread limit, or the interpreter's exit.
                self._reaper.release()

    def _reap(self) -> None:
        """It ends with the last spare. It waits before it looks, since a loop of calls has no
        spare while each call runs, and would otherwise start a thread for each."""
        while True:
            with contextlib.suppress(queue.Empty):
                self._wake_ups.get(timeout=IDLE_SECONDS / 5)
            self._release_idle()
            if not self.mappings:
                break
        self._reaper.release()
        if self.mappings:  # One came just before the release.
            self._start_reaper()

    def _release_idle(self) -> None:
        for pages in self.mappings[:]:
            if time.monotonic() - pages.freed_at > IDLE_SECONDS:
                self._remove(pages)


def _mappings_are_limited() -> bool:
    return (
        resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
        or resource.getrlimit(resource.RLIMIT_DATA)[0] != resource.RLIM_INFINITY
        or _never_overcommits()
    )


@functools.cache
def _never_overcommits() -> bool:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2"
    return False
