"""Sort each item: short ones by ranks or tags, others by digits, the longest also by pivots."""

import numpy as np

from ...interface import Array
from ...ordering import Ordering, ordering_of
from ...threads import get_num_threads
from ..common.codegen import Pointer
from ..common.compiler import Bytes, Flag, Indices, Kernel, memory_of
from ..common.launch import PART_COST, launch, share_items
from ..common.vectors import cast_like
from ..copy.compress import CAN_SHUFFLE, shuffles_for
from .chunks import sort_long_item
from .digits import (
    BUCKETS,
    PASSES,
    PLAN_SIZE,
    SURVEY_SIZE,
    WIDTH,
    count_keys,
    make_plan,
    scatter_keys,
    take_survey,
)
from .keys import key_memory, local_indices
from .quicksort import MOST_LEVELS, quicksort_items
from .ranks import SHORT_ROWS, sort_short_items
from .tags import GAVE_UP, sort_by_tags

# The longest item whose radix sort is left to one thread.
MEDIUM_ROWS = 1 << 18
# For 64-bit keys, tags beat counting from this mean length on. A few items would not repay the
# time to compile them.
TAG_MEAN_ROWS, TAG_ITEMS = 24, 512
_ROW_COST = 64


def segment_sort(
    keys: Array, offsets: Array, out: Array, *, indices: bool, descending: bool
) -> None:
    if out.size == 0:
        return
    memory, ordering = key_memory(keys.itemsize), ordering_of(keys.dtype, descending)
    variant = (indices, memory, memory_of(out.dtype) if indices else memory)
    items = offsets.size - 1
    cost = _ROW_COST * keys.size + 8 * items
    arguments = (indices, keys, *ordering, offsets, items, out)
    longest = GAVE_UP
    if keys.itemsize == 8 and items >= TAG_ITEMS and keys.size >= TAG_MEAN_ROWS * items:
        longest = launch(sort_by_tags.variant(*variant), cost, *arguments)
    if longest == GAVE_UP:
        longest = launch(sort_short_items.variant(*variant), cost, *arguments)
    if longest == 0:
        return
    room, long_items = longest, []
    if longest > MEDIUM_ROWS:
        lengths = np.diff(offsets)
        long_items = np.flatnonzero(lengths > MEDIUM_ROWS).tolist()
        room = int(lengths.max(where=lengths <= MEDIUM_ROWS, initial=0))
    if room > SHORT_ROWS:
        scratch = room * (8 + 2 * keys.itemsize if indices else keys.itemsize)
        cost = min(cost, items * PART_COST)  # A part with no item would only hold scratch.
        launch(_sort_medium_items.variant(*variant), cost, *arguments, room, scratch=scratch)
    if long_items and not indices and _quicksort(keys, ordering, offsets, long_items, out):
        return
    for item in long_items:
        rows = slice(offsets[item], offsets[item + 1])
        sort_long_item(indices, keys[rows], ordering, out[rows])


def _quicksort(
    keys: Array, ordering: Ordering, offsets: Array, items: list[int], out: Array
) -> bool:
    """Whether it sorted them. An item takes one thread, so there must be work for most threads."""
    if keys.itemsize != 4 or not CAN_SHUFFLE:
        return False
    chosen = np.array(items, np.int64)
    lengths = offsets[chosen + 1] - offsets[chosen]
    rows, longest = int(lengths.sum()), int(lengths.max())
    if 3 * rows < 2 * longest * get_num_threads():
        return False
    arguments = keys, *ordering, offsets, chosen, len(items), shuffles_for(1), MOST_LEVELS, out
    cost = min(_ROW_COST * rows, len(items) * PART_COST)
    return not launch(quicksort_items.variant(), cost, *arguments, scratch=4 * longest)


@Kernel
def _sort_medium_items(
    indices: Flag, keys: Pointer, infinity: int, flip: int, offsets: Indices, items: int,
    out: Pointer, room: int, scratch: Bytes, part: int, parts: int,
) -> int:  # fmt: skip
    """Sort the items that are not short and have at most `room` rows."""
    survey, plan = local_indices(SURVEY_SIZE), local_indices(PLAN_SIZE)
    counts = local_indices(BUCKETS)
    spare_places = cast_like(scratch, offsets)
    spare_keys = cast_like(spare_places + (room if indices else 0), keys)
    first, stop = share_items(offsets, items, part, parts)
    for item in range(first, stop):
        start, rows = offsets[item], offsets[item + 1] - offsets[item]
        if rows <= SHORT_ROWS or rows > room:
            continue
        take_survey(keys + start, rows, infinity, flip, survey)
        make_plan(survey, rows, plan)
        # Passes take turns between two buffers, such that the last one writes to `out`.
        last_keys = spare_keys + room if indices else cast_like(out + start, keys)
        last_places = cast_like(out + start, offsets)
        source, places = keys + start, last_places
        for digit in range(plan[PASSES]):
            count_keys(source, rows, infinity, flip, plan, digit, counts)
            total = 0
            for bucket in range(1 << plan[WIDTH]):
                counts[bucket], total = total, total + counts[bucket]
            moved_keys, moved_places = spare_keys, spare_places
            if (plan[PASSES] - digit) & 1:
                moved_keys, moved_places = last_keys, last_places
            scatter_keys(
                indices, source, places, 0, rows, infinity, flip, plan, digit, counts,
                moved_keys, moved_places,
            )  # fmt: skip
            source, places = moved_keys, moved_places
    return 0
