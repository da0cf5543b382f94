"""The loop that neighborhood attention's kernels share. A unit is one key head of one strip."""

from collections.abc import Callable
from typing import Any

from ...common.compiler import helper
from ..batch import own_items, own_units
from ..prefetch import Lookahead, new_lookahead
from .plan import Grids
from .strip import Strip, find_strip, strip_count


def for_each_unit(step: Callable[[Any, Strip, int, Any, Lookahead], None]) -> Callable[..., None]:
    """A helper that calls `step(operands, strip, kv_head, work, ahead)` on one part's units."""

    @helper
    def walk(
        operands: Any, grids: Grids, kv_heads: int, by_key: bool, work: Any, part: int, parts: int
    ) -> None:
        ahead = new_lookahead()
        first_item, item_stop = own_items(grids.costs, grids.items, part, parts)
        for item in range(first_item, item_stop):
            units = strip_count(grids, item) * kv_heads
            first, stop = own_units(grids.costs, grids.items, item, units, part, parts)
            for index in range(first // kv_heads, (stop + kv_heads - 1) // kv_heads):
                strip, unit = find_strip(grids, item, index, by_key, work.tables), index * kv_heads
                for kv_head in range(max(first - unit, 0), min(stop - unit, kv_heads)):
                    step(operands, strip, kv_head, work, ahead)

    return walk
