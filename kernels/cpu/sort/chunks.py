"""A radix sort of one long item, whose *chunks* are shared among threads in every step."""

import numpy as np

from ...host_memory import allocate
from ...interface import Array
from ...ordering import Ordering
from ..common.codegen import Pointer
from ..common.compiler import Flag, Indices, Kernel, helper
from ..common.launch import launch, share
from .digits import (
    PASSES,
    PLAN_SIZE,
    SURVEY_SIZE,
    WIDTH,
    count_keys,
    make_plan,
    scatter_keys,
    take_survey,
)
from .keys import key_memory

_LEAST_CHUNK_ROWS = 1 << 16
_MOST_CHUNKS = 64
_ROW_COST = 16
_INDEX = np.dtype(np.int64)
# What joins the chunks' surveys, entry by entry.
_JOINS = (np.minimum, np.maximum, np.bitwise_and, np.bitwise_or)


def sort_long_item(indices: bool, keys: Array, ordering: Ordering, out: Array) -> None:
    rows, memory = keys.size, key_memory(keys.itemsize)
    chunks = min(rows // _LEAST_CHUNK_ROWS, _MOST_CHUNKS)
    cost, item = _ROW_COST * rows, (rows, chunks, *ordering)

    surveys, plan = np.empty((chunks, SURVEY_SIZE), _INDEX), np.empty(PLAN_SIZE, _INDEX)
    launch(_survey_chunks.variant(memory), cost, keys, *item, surveys)
    survey = np.array([join.reduce(entry) for join, entry in zip(_JOINS, surveys.T, strict=True)])
    _make_plan.variant()(survey, rows, plan)

    # Passes take turns between two buffers, such that the last one writes to `out`.
    passes = int(plan[PASSES])
    spare_keys = allocate((rows,), keys.dtype) if passes > 1 else out
    last_keys = allocate((rows,), keys.dtype) if indices and passes > 2 else out
    spare_places = allocate((rows,), _INDEX) if indices and passes > 1 else out
    places, counts = out, np.empty((chunks, 1 << plan[WIDTH]), _INDEX)
    for digit in range(passes):
        launch(_count_chunks.variant(memory), cost, keys, *item, plan, digit, counts)
        # Within a bucket, each chunk's rows follow those of the chunks before it.
        totals = counts.sum(axis=0)
        next_rows = counts.cumsum(axis=0) - counts + (totals.cumsum() - totals)
        moved = (last_keys, out) if (passes - digit) % 2 else (spare_keys, spare_places)
        scatter = _scatter_chunks.variant(indices, memory, memory)
        launch(scatter, cost, indices, keys, places, *item, plan, digit, next_rows, *moved)
        keys, places = moved


@helper
def _rows_of(chunk: int, rows: int, chunks: int) -> tuple[int, int]:
    return rows * chunk // chunks, rows * (chunk + 1) // chunks


@Kernel
def _survey_chunks(
    keys: Pointer, rows: int, chunks: int, infinity: int, flip: int, surveys: Indices,
    part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(chunks, part, parts)
    for chunk in range(first, stop):
        begin, end = _rows_of(chunk, rows, chunks)
        take_survey(keys + begin, end - begin, infinity, flip, surveys + chunk * SURVEY_SIZE)
    return 0


@Kernel
def _make_plan(survey: Indices, rows: int, plan: Indices) -> int:
    make_plan(survey, rows, plan)
    return 0


@Kernel
def _count_chunks(
    keys: Pointer, rows: int, chunks: int, infinity: int, flip: int, plan: Indices, digit: int,
    counts: Indices, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(chunks, part, parts)
    for chunk in range(first, stop):
        begin, end = _rows_of(chunk, rows, chunks)
        own_counts = counts + (chunk << plan[WIDTH])
        count_keys(keys + begin, end - begin, infinity, flip, plan, digit, own_counts)
    return 0


@Kernel
def _scatter_chunks(
    indices: Flag, keys: Pointer, places: Indices, rows: int, chunks: int, infinity: int, flip: int,
    plan: Indices, digit: int, next_rows: Indices, moved_keys: Pointer, moved_places: Indices,
    part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(chunks, part, parts)
    for chunk in range(first, stop):
        begin, end = _rows_of(chunk, rows, chunks)
        scatter_keys(
            indices, keys, places, begin, end, infinity, flip, plan, digit,
            next_rows + (chunk << plan[WIDTH]), moved_keys, moved_places,
        )  # fmt: skip
    return 0
