"""Split a kernel's work into parts, and run them on the thread pool.

A kernel's last two parameters are `part` and `parts`. The parts divide units of work whose results
do not depend on one another, so the split cannot change a bit.
"""

import threading
from typing import Any

from ...host_memory import scratch_bytes
from ...interface import Array
from ...threads import get_num_threads, run_parts
from .compiler import Compiled, Indices, helper

# Costs are in bytes of memory traffic, or work that takes as long. Waking a thread takes some tens
# of microseconds, so a part should take about a hundred.
PART_COST = 1 << 20
# Spare parts let the other threads make up for a slow one, or for a poor estimate.
PARTS_PER_THREAD = 4
# All but one thread idle during the last part, so long work is cut finer. Each part takes the GIL
# for some microseconds, which limits their number.
FINE_PARTS, FINE_COST = 48, 4 * PART_COST


def launch(kernel: Compiled, cost: int, *arguments: Any, scratch: int = 0) -> int:
    """Run all parts of `kernel`, and return the greatest of their results.

    With `scratch`, each thread gets that many bytes of its own as one more argument.
    """
    if cost < 2 * PART_COST or (threads := get_num_threads()) == 1:
        if scratch:
            return kernel(*arguments, scratch_bytes(scratch), 0, 1)
        return kernel(*arguments, 0, 1)
    parts = min(cost // PART_COST, threads * PARTS_PER_THREAD)
    parts = max(parts, min(cost // FINE_COST, FINE_PARTS))
    workspaces: dict[int, list[Array]] = {}

    def run_part(part: int) -> int:
        if (thread := threading.get_ident()) not in workspaces:
            workspaces[thread] = [scratch_bytes(scratch)] if scratch else []
        return kernel(*arguments, *workspaces[thread], part, parts)

    return max(run_parts(run_part, parts))


@helper
def share(total: int, part: int, parts: int) -> tuple[int, int]:
    """The start and stop of this part's even share of `range(total)`."""
    size = (total + parts - 1) // parts
    return min(part * size, total), min((part + 1) * size, total)


@helper
def share_blocks(total: int, block: int, part: int, parts: int) -> tuple[int, int]:
    """`share`, cut only at multiples of `block`."""
    first, stop = share((total + block - 1) // block, part, parts)
    return first * block, min(stop * block, total)


@helper
def first_reaching(offsets: Indices, items: int, item_cost: int, target: int) -> int:
    """The first `item` with `offsets[item] + item * item_cost >= target`, or else `items`."""
    low, high = 0, items
    while low < high:
        middle = (low + high) >> 1
        if offsets[middle] + middle * item_cost < target:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def share_items(offsets: Indices, items: int, part: int, parts: int) -> tuple[int, int]:
    """This part's range of whole items, balanced by rows. An item costs one row more."""
    start, stop = share(offsets[items] + items, part, parts)
    return first_reaching(offsets, items, 1, start), first_reaching(offsets, items, 1, stop)


@helper
def share_rows(offsets: Indices, items: int, part: int, parts: int) -> tuple[int, int, int]:
    """This part's first item, and its range of rows, which may begin and end inside an item."""
    start, stop = share(offsets[items] + items, part, parts)
    first = first_reaching(offsets, items + 1, 1, start + 1) - 1
    last = first_reaching(offsets, items + 1, 1, stop + 1) - 1
    return first, start - first, stop - last


@helper
def own_items(costs: Indices, items: int, part: int, parts: int) -> tuple[int, int]:
    """The range of items that overlap this part's even share of the total cost."""
    start, stop = share(costs[items], part, parts)
    return first_reaching(costs + 1, items, 0, start + 1), first_reaching(costs, items, 0, stop)


@helper
def own_units(
    costs: Indices, items: int, item: int, units: int, part: int, parts: int
) -> tuple[int, int]:
    """This part's range of an item's units, among which the item's cost is divided evenly."""
    start, stop = share(costs[items], part, parts)
    before, cost = costs[item], costs[item + 1] - costs[item]
    if cost == 0:
        return 0, 0
    return (
        int(max(start - before, 0) / cost * units + 0.5),
        int(min(stop - before, cost) / cost * units + 0.5),
    )
