"""Which pages of a KVCache belong to which request. All of this is on the host.

A page has one number for all layers. So the first layer of a step takes the pages that the others
will need, and one page table serves them all.
"""

from array import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ragged.kernels.interface import Array


class Request:
    """`slot` is its place in each layer's lengths. `cuts` counts the times that it lost rows."""

    __slots__ = ("cuts", "pages", "slot")

    def __init__(self) -> None:
        self.pages, self.slot, self.cuts = array("i"), -1, 0


class Epoch:
    """A time in which requests only gain pages, so that each page table made in it stays right."""

    is_over = False


class Needs(NamedTuple):
    """What some writes need: copies of shared pages, and new pages at the ends of requests."""

    copies: list[tuple[Request, int]]  # The request, and the entry of its pages.
    additions: list[tuple[Request, int]]  # The request, and how many.

    @property
    def pages(self) -> int:
        return len(self.copies) + sum(count for _, count in self.additions)


class PageAllocator:
    """Each page is either in `free`, or in as many requests as `users` says."""

    def __init__(self, page_size: int) -> None:
        self.page_size, self.epoch = page_size, Epoch()
        self.users: list[int] = []
        self.free: list[int] = []

    def pages_for(self, rows: int) -> int:
        return -(-rows // self.page_size)

    def grow(self, pages: int) -> None:
        self.free[:0] = reversed(range(len(self.users), pages))  # The lowest go first, in order.
        self.users += [0] * (pages - len(self.users))

    def needs(self, writes: Mapping[Request, tuple[int, int]]) -> Needs:
        """For writing to each request's rows from a start to a stop. Nothing changes yet."""
        needs = Needs([], [])
        leaving: dict[int, int] = {}  # The last user of a page keeps it, and needs no copy.
        for request, (start, stop) in writes.items():
            if start == stop:
                continue
            has, wants = len(request.pages), self.pages_for(stop)
            for entry in range(start // self.page_size, min(has, wants)):
                page = request.pages[entry]
                if self.users[page] - leaving.get(page, 0) > 1:
                    leaving[page] = leaving.get(page, 0) + 1
                    needs.copies.append((request, entry))
            if wants > has:
                needs.additions.append((request, wants - has))
        return needs

    def moves(self, needs: Needs) -> tuple[list[int], list[int]]:
        """The pages to copy before `grant`, and the free pages that it will put in their place."""
        sources = [request.pages[entry] for request, entry in needs.copies]
        return sources, self.free[: -len(sources) - 1 : -1]

    def grant(self, needs: Needs) -> None:
        if needs.copies:
            self._end_epoch()
        for request, entry in needs.copies:
            self.users[request.pages[entry]] -= 1
            request.pages[entry] = self._take()
        for request, count in needs.additions:
            request.pages.extend(self._take() for _ in range(count))

    def share(self, request: Request, new: Request) -> None:
        new.pages = request.pages[:]
        for page in new.pages:
            self.users[page] += 1

    def cut(self, request: Request, rows: int) -> None:
        """Give up the pages that come after so many rows."""
        self._end_epoch()
        request.cuts += 1
        kept = self.pages_for(rows)
        for page in reversed(request.pages[kept:]):
            self.users[page] -= 1
            if not self.users[page]:
                self.free.append(page)
        del request.pages[kept:]

    def _take(self) -> int:
        page = self.free.pop()
        self.users[page] = 1
        return page

    def _end_epoch(self) -> None:
        self.epoch.is_over, self.epoch = True, Epoch()


def page_table(requests: Sequence[Request]) -> Array:
    width = max((len(request.pages) for request in requests), default=0)
    table = np.zeros((len(requests), max(width, 1)), np.int32)
    for item, request in enumerate(requests):
        table[item, : len(request.pages)] = request.pages
    return table
