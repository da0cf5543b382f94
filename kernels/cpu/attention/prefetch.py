"""Fetch the rows that attention will need next, while it computes on others.

Packing reads rows in bursts, and would wait for memory each time. A burst of prefetches waits just
as long. So a kernel only queues the rows that it will need, and the next product prefetches a few
of them before each of its tiles. A prefetch is only a hint, and may point anywhere.

Rows are queued just before their use. Those of one head often lie a power of two apart, and then
only a few hundred fit in the second-level cache.
"""

from typing import NamedTuple, TypeAlias

from llvmlite import ir

from ..common.codegen import SCALAR, Memory, Operand, Pointer, Vector, builder
from ..common.compiler import Indices, helper
from ..common.staging import staged
from ..common.vectors import CACHE_LINE, prefetch_soon, stack_array

# A prefetcher holds these numbers, and then a queue of runs of rows.
PACE, ROWS_LEFT, FIRST_RUN, RUN_STOP, RUNS = range(5)
ADDRESS, STRIDE, LINES, ROWS, RUN_SIZE = range(5)
MOST_RUNS = 32  # Enough for a block of keys and of values that lie in pages of 16.
BURST = 4 * CACHE_LINE  # Asked for in one step of a loop.
Prefetcher: TypeAlias = Indices


class Heads(NamedTuple):
    """An array of (rows, heads, dim), with a contiguous last axis."""

    start: Pointer
    row_stride: int
    head_stride: int
    heads: int
    dim: int


@helper
def locate(array: Heads, row: int, head: int) -> Pointer:
    return array.start + (row * array.row_stride + head * array.head_stride)


@staged
def new_prefetcher() -> Prefetcher:
    ahead = stack_array("int64", RUNS + MOST_RUNS * RUN_SIZE)
    ahead[ROWS_LEFT] = ahead[PACE] = ahead[FIRST_RUN] = ahead[RUN_STOP] = 0
    return ahead


@staged
def address_of(pointer: Pointer) -> Operand:
    return Vector("int64", SCALAR, builder().ptrtoint(pointer.ir, ir.IntType(64)))


@staged
def prefetch_at(address: Operand, size: int) -> None:
    byte = builder().inttoptr(address.ir, ir.IntType(8).as_pointer())
    prefetch_soon(Pointer(Memory("uint8", "uint8"), byte), size)


@helper
def enqueue(ahead: Prefetcher, array: Heads, row: int, head: int, rows: int) -> None:
    """Queue one head of some rows. A queue that is full is stale, and starts afresh."""
    if rows <= 0:
        return
    if ahead[ROWS_LEFT] == 0 or ahead[RUN_STOP] == RUNS + MOST_RUNS * RUN_SIZE:
        ahead[ROWS_LEFT], ahead[FIRST_RUN], ahead[RUN_STOP] = 0, RUNS, RUNS
    run, first = ahead + ahead[RUN_STOP], locate(array, row, head)
    start = address_of(first) & -CACHE_LINE
    run[ADDRESS], run[STRIDE] = start, address_of(first + array.row_stride) - address_of(first)
    run[LINES], run[ROWS] = (address_of(first + array.dim) - start - 1) // CACHE_LINE + 1, rows
    ahead[RUN_STOP] += RUN_SIZE
    ahead[ROWS_LEFT] += rows


@helper
def set_pace(ahead: Prefetcher, tiles: int) -> None:
    """Spread all that is queued over so many tiles."""
    ahead[PACE] = ahead[ROWS_LEFT] // max(tiles, 1) + 1


@helper
def fetch_next(ahead: Prefetcher) -> None:
    count = min(ahead[PACE], ahead[ROWS_LEFT])
    while count > 0:
        run = ahead + ahead[FIRST_RUN]
        rows, address, stride, lines = min(count, run[ROWS]), run[ADDRESS], run[STRIDE], run[LINES]
        for _ in range(rows):
            line, stop = address, address + lines * CACHE_LINE
            while line + BURST <= stop:
                prefetch_at(line, BURST)
                line += BURST
            while line < stop:
                prefetch_at(line, CACHE_LINE)
                line += CACHE_LINE
            address += stride
        run[ADDRESS], run[ROWS] = address, run[ROWS] - rows
        if run[ROWS] == 0:
            ahead[FIRST_RUN] += RUN_SIZE
        ahead[ROWS_LEFT] -= rows
        count -= rows
