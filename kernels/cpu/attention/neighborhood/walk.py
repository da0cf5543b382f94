"""The launch and the loops that neighborhood kernels share. A unit is one key head of one strip."""

from collections.abc import Callable
from typing import Any

from ....interface import NeighborhoodParams
from ...common.compiler import Compiled, helper
from ...common.launch import launch
from ..batch import own_items, own_units
from ..prefetch import Prefetcher, new_prefetcher
from .plan import Grids, plan
from .strip import Strip, find_strip, room_for, strip_count


def launch_strips(
    kernel: Compiled, params: NeighborhoodParams, workspace_size: Callable[[int, int], int],
    effort: int, *launches: tuple[Any, ...],
) -> None:  # fmt: skip
    """Launch `kernel` on each of some operands. Each takes `effort` times a forward pass."""
    q, _, v, offsets, sizes, _, windows = params
    grids, scores, halo = plan(offsets, sizes, windows)
    room, itemsize = room_for(halo, max(q.shape[2], v.shape[2])), max(q.itemsize, 4)
    cost = effort * scores * q.shape[1] * (q.shape[2] + v.shape[2]) * itemsize // 16
    for operands in launches:
        launch(kernel, cost, operands, grids, *room, scratch=workspace_size(*room) * itemsize)


def for_each_unit(step: Callable[[Any, Strip, int, Any, Prefetcher], None]) -> Callable[..., None]:
    """A helper that calls `step(operands, strip, kv_head, work, ahead)` on one part's units."""

    @helper
    def walk(
        operands: Any, grids: Grids, kv_heads: int, by_key: bool, work: Any, part: int, parts: int
    ) -> None:
        ahead = new_prefetcher()
        first_item, item_stop = own_items(grids.costs, grids.items, part, parts)
        for item in range(first_item, item_stop):
            units = strip_count(grids, item) * kv_heads
            first, stop = own_units(grids.costs, grids.items, item, units, part, parts)
            for index in range(first // kv_heads, (stop + kv_heads - 1) // kv_heads):
                strip, unit = find_strip(grids, item, index, by_key, work.tables), index * kv_heads
                for kv_head in range(max(first - unit, 0), min(stop - unit, kv_heads)):
                    step(operands, strip, kv_head, work, ahead)

    return walk
