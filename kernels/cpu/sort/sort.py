"""Sort each item: short ones by ranks or tags, and others by digits, pivots or counts."""

import numpy as np

from ...interface import Array
from ...ordering import ordering_of
from ...threads import get_num_threads
from ..common.codegen import Pointer
from ..common.compiler import Bytes, Flag, Indices, Kernel, memory_of
from ..common.launch import PART_COST, launch, share_items
from ..common.vectors import cast_like
from ..copy.compress import CAN_SHUFFLE, shuffles_for
from ..segment.split import running_total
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
from .few_keys import seem_few, sort_few_keys
from .keys import key_memory, local_indices
from .quicksort import MOST_LEVELS, SQUARE, quicksort_items
from .ranks import SHORT_ROWS, sort_short_items
from .tags import GAVE_UP, TAGGED_ROWS, sort_by_tags
from .with_numpy import sort_with_numpy, suits_numpy

# The longest item whose radix sort is left to one thread.
MEDIUM_ROWS = 1 << 18
# For 64-bit keys, tags beat counting from this mean length on. A few items would not repay the
# time to compile them.
TAG_MEAN_ROWS, TAG_ITEMS = 24, 512
# From so many keys on, the methods that give no places repay the time to compile them.
LARGE_ROWS = 1 << 16
# A quicksort beats counting on items that fill over half of its smallest network.
QUICK_ROWS = SQUARE // 2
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
    is_large = not indices and keys.size >= max(LARGE_ROWS, QUICK_ROWS * items)
    longest, most = GAVE_UP, TAGGED_ROWS  # Items of at most `most` rows come first.
    if keys.itemsize == 8 and items >= TAG_ITEMS and keys.size >= TAG_MEAN_ROWS * items:
        longest = launch(sort_by_tags.variant(*variant), cost, *arguments, shuffles_for(1))
    if longest == GAVE_UP:
        most = QUICK_ROWS if is_large and _can_quicksort(keys) else SHORT_ROWS
        longest = launch(sort_short_items.variant(*variant), cost, *arguments, most)
    if longest == 0:
        return
    if is_large or (longest > MEDIUM_ROWS and not indices):
        chosen = np.flatnonzero(np.diff(offsets) > most)
        if _sort_without_digits(keys, offsets, chosen, longest, out, descending):
            return
        if most < SHORT_ROWS:
            most = SHORT_ROWS
            launch(sort_short_items.variant(*variant), cost, *arguments, most)
    room, long_items = longest, []
    if longest > MEDIUM_ROWS:
        lengths = np.diff(offsets)
        long_items = np.flatnonzero(lengths > MEDIUM_ROWS).tolist()
        room = int(lengths.max(where=lengths <= MEDIUM_ROWS, initial=0))
    if room > most:
        scratch = room * (8 + 2 * keys.itemsize if indices else keys.itemsize)
        cost = min(cost, items * PART_COST)  # A part with no item would only hold scratch.
        launch(_sort_medium_items.variant(*variant), cost, *arguments, most, room, scratch=scratch)
    for item in long_items:
        rows = slice(offsets[item], offsets[item + 1])
        sort_long_item(indices, keys[rows], ordering, out[rows])


def _can_quicksort(keys: Array) -> bool:
    return keys.itemsize == 4 and CAN_SHUFFLE


def _totals(offsets: Array, chosen: Array) -> Array:
    return running_total(offsets[chosen + 1] - offsets[chosen])


def _sort_without_digits(
    keys: Array, offsets: Array, chosen: Array, longest: int, out: Array, descending: bool
) -> bool:
    """Whether it sorted the keys of all `chosen` items. Each of those takes one thread."""
    ordering, totals = ordering_of(keys.dtype, descending), _totals(offsets, chosen)
    if longest > SHORT_ROWS and seem_few(keys):
        chosen = sort_few_keys(keys, ordering, offsets, chosen, totals, out)
        if chosen.size == 0:
            return True
        totals = _totals(offsets, chosen)
    rows = int(totals[-1])
    if longest > MEDIUM_ROWS and 3 * rows < 2 * longest * get_num_threads():
        return False  # Most threads would idle, where a radix sort could use them.
    if suits_numpy(keys, rows, chosen.size):
        sort_with_numpy(keys, offsets, chosen, out, descending)
        return True
    if not _can_quicksort(keys):
        return False
    arguments = keys, *ordering, offsets, chosen, totals, chosen.size, shuffles_for(1), MOST_LEVELS
    cost = min(_ROW_COST * rows, chosen.size * PART_COST)
    return not launch(quicksort_items.variant(), cost, *arguments, out, scratch=4 * longest)


@Kernel
def _sort_medium_items(
    indices: Flag, keys: Pointer, infinity: int, flip: int, offsets: Indices, items: int,
    out: Pointer, done: int, room: int, scratch: Bytes, part: int, parts: int,
) -> int:  # fmt: skip
    """Sort the items of more than `done` rows, and at most `room`."""
    survey, plan = local_indices(SURVEY_SIZE), local_indices(PLAN_SIZE)
    counts = local_indices(BUCKETS)
    spare_places = cast_like(scratch, offsets)
    spare_keys = cast_like(spare_places + (room if indices else 0), keys)
    first, stop = share_items(offsets, items, part, parts)
    for item in range(first, stop):
        start, rows = offsets[item], offsets[item + 1] - offsets[item]
        if rows <= done or rows > room:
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
