"""Fold every item of a batch, cutting long items into chunks.

The kernel skips an item that is longer than `chunk_rows`. Such items are cut at multiples of that
length from their own start, the chunks are folded like items, and their totals are folded in turn.
So threads share a long item, its sum is a tree, and its bits depend on nothing but its values.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...host_memory import allocate
from ...interface import Array
from ..common.codegen import Memory, Pointer
from ..common.compiler import Compiled, Indices, Kernel, memory_of
from ..common.launch import launch, share_items
from ..common.vectors import fill
from .folds import RUN_AHEAD, Fold, chunk_rows, fold_rows
from .scalar_folds import fold_scalar_items
from .wide_sum import suits_wide_sum, sum_wide_rows


class Chunks(NamedTuple):
    items: Array
    """The items that were cut."""
    item_offsets: Array
    """Where the chunks of each of them begin, and after that the number of chunks."""
    owners: Array
    """For each chunk, its item's place in `items`."""
    positions: Array
    """For each chunk, its first row within its item."""
    starts: Array
    """For each chunk, its first row within the values."""
    offsets: Array
    """The running total of the chunks' lengths, from 0."""


def running_total(counts: Array) -> Array:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts)])


def cut(offsets: Array, longest: int, rows: int) -> Chunks:
    """Cut the items that are longer than `longest` into chunks of `rows`."""
    if len(offsets) == 2 and (length := int(offsets[1] - offsets[0])) > longest:
        # A reduction of a whole array would spend more time below than in its kernel.
        bounds = np.arange(0, length + rows, rows)
        bounds[-1], positions, owners = length, bounds[:-1], np.zeros(len(bounds) - 1, np.int64)
        ends = np.array([0, len(owners)])
        return Chunks(owners[:1], ends, owners, positions, positions + offsets[0], bounds)
    lengths = offsets[1:] - offsets[:-1]
    items = np.flatnonzero(lengths > longest)
    counts = -(-lengths[items] // rows)
    item_offsets = running_total(counts)
    owners = np.repeat(np.arange(len(items)), counts)
    positions = (np.arange(len(owners)) - item_offsets[owners]) * rows
    sizes = np.minimum(lengths[items][owners] - positions, rows)
    starts = offsets[items][owners] + positions
    return Chunks(items, item_offsets, owners, positions, starts, running_total(sizes))


def fold_items(
    fold: Fold,
    values: Array,
    reading: Memory,
    offsets: Array,
    pivots: Array | None,
    empty: Array | None,
    out: Array,
) -> None:
    """Fold `values` (N, F) into `out` (B, F), whose dtype must hold a partial total exactly.

    An item with no rows gets `empty`, or junk if that is None.
    """
    if launch_fold(fold, values, reading, offsets, offsets, pivots, empty, out):
        rows = chunk_rows(values.shape[1])
        chunks = cut(offsets, rows, rows)
        own_pivots = None if pivots is None else pivots[chunks.items]
        totals = allocate((len(chunks.items), out.shape[1]), out.dtype)
        fold_chunks(fold, values, reading, chunks, own_pivots, totals)
        out[chunks.items] = totals


def fold_chunks(
    fold: Fold, values: Array, reading: Memory, chunks: Chunks, pivots: Array | None, out: Array
) -> None:
    """Fold the items that were cut. `pivots` and `out` have a row for each of `chunks.items`."""
    partials = allocate((len(chunks.starts), out.shape[1]), out.dtype)
    fold_each_chunk(fold, values, reading, chunks, pivots, partials)
    if fold.term == "position":
        partials += chunks.positions[:, None]
    partial_memory = memory_of(partials.dtype, fold.element)
    join = fold._replace(term="value")
    fold_items(join, partials, partial_memory, chunks.item_offsets, None, None, out)


def fold_each_chunk(
    fold: Fold, values: Array, reading: Memory, chunks: Chunks, pivots: Array | None, out: Array
) -> None:
    """Fold chunks of at most `chunk_rows`. `out` has a row for each, and `pivots` for each item."""
    chunk_pivots = None if pivots is None else pivots[chunks.owners]
    launch_fold(fold, values, reading, chunks.starts, chunks.offsets, chunk_pivots, None, out)


_ZERO = np.zeros((), np.int64)


def launch_fold(
    fold: Fold,
    values: Array,
    reading: Memory,
    starts: Array,
    offsets: Array,
    pivots: Array | None,
    empty: Array | None,
    out: Array,
) -> int:
    """Returns 1 if it skipped an item of more than `chunk_rows`."""
    items, features = out.shape
    pivot_dtype = None if pivots is None else pivots.dtype
    kernel, most = _folder(fold, reading, features, pivot_dtype, out.dtype)
    return launch(
        kernel, values.nbytes + out.nbytes + 32 * items,
        fold, values, values.size, features, starts, offsets, items, most,
        values if pivots is None else pivots, _ZERO if empty is None else np.asarray(empty), out,
    )  # fmt: skip


@functools.lru_cache(maxsize=1024)
def _folder(
    fold: Fold, reading: Memory, features: int, pivots: np.dtype[Any] | None, out: np.dtype[Any]
) -> tuple[Compiled, int]:
    """The kernel, and the longest item that it takes. Uncached, this would slow small folds."""
    writing = memory_of(out, fold.element)
    pivot_memory = reading if pivots is None else memory_of(pivots, reading.computed)
    kernel = _fold_scalars if features == 1 else _fold_features
    if suits_wide_sum(fold, features):
        kernel = sum_wide_rows
    return kernel.variant(fold, reading, pivot_memory, writing, writing), chunk_rows(features)


@Kernel
def _fold_scalars(
    fold: Fold, values: Pointer, size: int, features: int,
    starts: Indices, offsets: Indices, items: int, longest: int,
    pivots: Pointer, empty: Pointer, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share_items(offsets, items, part, parts)
    return fold_scalar_items(
        fold, values, size, starts + first, offsets + first, stop - first, longest,
        pivots + first, empty[0], out + first,
    )  # fmt: skip


@Kernel
def _fold_features(
    fold: Fold, values: Pointer, size: int, features: int,
    starts: Indices, offsets: Indices, items: int, longest: int,
    pivots: Pointer, empty: Pointer, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share_items(offsets, items, part, parts)
    skipped = 0
    for item in range(first, stop):
        rows, at, row = offsets[item + 1] - offsets[item], starts[item] * features, item * features
        if rows > longest:
            skipped = 1
        elif rows > 0:
            room = stop * features - row  # Later items overwrite what spills into their rows.
            fold_rows(
                fold, values + at, rows, features, size - at, RUN_AHEAD, pivots + row, out + row,
                room, out,
            )  # fmt: skip
        else:
            fill(out + row, empty[0], features)
    return skipped
