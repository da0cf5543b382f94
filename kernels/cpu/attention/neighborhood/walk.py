"""The launch and the loops that neighborhood kernels share. A unit is one key head of one strip."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ....interface import NeighborhoodParams
from ...common.codegen import Pointer
from ...common.compiler import Compiled, helper
from ...common.launch import launch, own_items, own_units
from ...common.staging import staged
from ...common.tiles import rows_from
from ..prefetch import Prefetcher, new_prefetcher
from .plan import Grids, plan
from .strip import Strip, find_strip, gather, halo_seen, room_for, strip_count


class Layout(NamedTuple):
    """`NeighborhoodParams` as kernels take it, but for the tensors."""

    grids: Grids
    kv_heads: int
    room: tuple[int, int]


def launch_strips(
    kernel: Compiled, params: NeighborhoodParams, workspace_size: Callable[[int, int], int],
    effort: int, *launches: tuple[Any, ...],
) -> None:  # fmt: skip
    """Launch `kernel` on each of some operands. Each takes `effort` times a forward pass."""
    q, k, v, offsets, sizes, _, windows = params
    grids, scores, halo = plan(offsets, sizes, windows)
    room, itemsize = room_for(halo, max(q.shape[2], v.shape[2])), max(q.itemsize, 4)
    cost = effort * scores * q.shape[1] * (q.shape[2] + v.shape[2]) * itemsize // 16
    layout = grids, k.shape[1], room
    for operands in launches:
        launch(kernel, cost, operands, layout, scratch=workspace_size(*room) * itemsize)


def for_each_unit(lay_out: Callable[..., Any], step: Callable[..., None]) -> Callable[..., int]:
    """A kernel's body, which calls `step(a, strip, kv_head, work, ahead)` on one part's units."""

    @helper
    def walk(a: Any, layout: Layout, by_key: bool, scratch: Pointer, part: int, parts: int) -> int:
        grids, kv_heads, (room, width) = layout
        work, ahead = lay_out(scratch, room, width), new_prefetcher()
        first_item, item_stop = own_items(grids.costs, grids.items, part, parts)
        for item in range(first_item, item_stop):
            units = strip_count(grids, item) * kv_heads
            first, stop = own_units(grids.costs, grids.items, item, units, part, parts)
            for index in range(first // kv_heads, (stop + kv_heads - 1) // kv_heads):
                strip, unit = find_strip(grids, item, index, by_key, work.tables), index * kv_heads
                for kv_head in range(max(first - unit, 0), min(stop - unit, kv_heads)):
                    step(a, strip, kv_head, work, ahead)
        return 0

    return walk


def for_each_patch(by_key: Callable[[Any], Any], step: Callable[..., None]) -> Callable[..., None]:
    """A step of `for_each_unit`, which calls `step` on each patch of queries and each GQA head.

    `by_key` picks the operands with a row for each key. Those rows are packed into `work.halo` as
    they come into view.
    """
    sources = staged(by_key)

    @helper
    def walk(a: Any, strip: Strip, kv_head: int, work: Any, ahead: Prefetcher) -> None:
        group, packed = a.q.heads // a.k.heads, 0
        for query in range(0, strip.own.size, strip.patch):
            count = min(strip.patch, strip.own.size - query)
            _, stop = halo_seen(strip, query, count)
            for index, source in enumerate(sources(a)):
                target = rows_from(work.halo[index], packed)
                gather(source, kv_head, strip.halo, packed, stop - packed, target)
            packed = stop
            for head in range(kv_head * group, (kv_head + 1) * group):
                step(a, strip, query, count, head, work, ahead)

    return walk
