"""Fold every item of a batch, cutting long items into pieces.

The kernel skips an item that is longer than `piece_rows`. Such items are cut at multiples of that
length from their own start, the pieces are folded like items, and their totals are folded in turn.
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
from ..common.target import LANES
from ..common.vectors import splat, store_upto
from .folds import RUN_AHEAD, Fold, fold_rows, fold_scalar_items, piece_rows


class Pieces(NamedTuple):
    items: Array
    """The items that were cut."""
    item_offsets: Array
    """Where the pieces of each of them begin, and after that the number of pieces."""
    owners: Array
    """For each piece, its item's place in `items`."""
    positions: Array
    """For each piece, its first row within its item."""
    starts: Array
    """For each piece, its first row within the values."""
    offsets: Array
    """The running total of the pieces' lengths, from 0."""


def _running_total(counts: Array) -> Array:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts)])


def cut(offsets: Array, longest: int, rows: int) -> Pieces:
    """Cut the items that are longer than `longest` into pieces of `rows`."""
    lengths = offsets[1:] - offsets[:-1]
    items = np.flatnonzero(lengths > longest)
    counts = -(-lengths[items] // rows)
    item_offsets = _running_total(counts)
    owners = np.repeat(np.arange(len(items)), counts)
    positions = (np.arange(len(owners)) - item_offsets[owners]) * rows
    sizes = np.minimum(lengths[items][owners] - positions, rows)
    starts = offsets[items][owners] + positions
    return Pieces(items, item_offsets, owners, positions, starts, _running_total(sizes))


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
        rows = piece_rows(values.shape[1])
        pieces = cut(offsets, rows, rows)
        own_pivots = None if pivots is None else pivots[pieces.items]
        totals = allocate((len(pieces.items), out.shape[1]), out.dtype)
        fold_pieces(fold, values, reading, pieces, own_pivots, totals)
        out[pieces.items] = totals


def fold_pieces(
    fold: Fold, values: Array, reading: Memory, pieces: Pieces, pivots: Array | None, out: Array
) -> None:
    """Fold the items that were cut. `pivots` and `out` have a row for each of `pieces.items`."""
    partials = allocate((len(pieces.starts), out.shape[1]), out.dtype)
    fold_each_piece(fold, values, reading, pieces, pivots, partials)
    if fold.term == "position":
        partials += pieces.positions[:, None]
    partial_memory = memory_of(partials.dtype, fold.element)
    join = fold._replace(term="value")
    fold_items(join, partials, partial_memory, pieces.item_offsets, None, None, out)


def fold_each_piece(
    fold: Fold, values: Array, reading: Memory, pieces: Pieces, pivots: Array | None, out: Array
) -> None:
    """Fold pieces of at most `piece_rows`. `out` has a row for each, and `pivots` for each item."""
    piece_pivots = None if pivots is None else pivots[pieces.owners]
    launch_fold(fold, values, reading, pieces.starts, pieces.offsets, piece_pivots, None, out)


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
    longest: int | None = None,
) -> int:
    """Returns 1 if it skipped an item of more rows than `longest`, by default `piece_rows`."""
    items, features = out.shape
    pivot_dtype = None if pivots is None else pivots.dtype
    kernel, most = _folder(fold, reading, features, pivot_dtype, out.dtype)
    return launch(
        kernel, values.nbytes + out.nbytes + 32 * items,
        fold, values, values.size, features, starts, offsets, items, longest or most,
        values if pivots is None else pivots, _ZERO if empty is None else np.asarray(empty), out,
    )  # fmt: skip


@functools.lru_cache(maxsize=1024)
def _folder(
    fold: Fold, reading: Memory, features: int, pivots: np.dtype[Any] | None, out: np.dtype[Any]
) -> tuple[Compiled, int]:
    """The kernel, and the longest item that it takes. Choosing outlasts a small fold."""
    writing = memory_of(out, fold.element)
    pivot_memory = reading if pivots is None else memory_of(pivots, reading.computed)
    kernel = _fold_scalars if features == 1 else _fold_features
    return kernel.variant(fold, reading, pivot_memory, writing, writing), piece_rows(features)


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
            for column in range(0, features, LANES):
                store_upto(out + (row + column), splat(empty[0], out), features - column)
    return skipped
