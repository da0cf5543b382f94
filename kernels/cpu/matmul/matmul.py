"""Grouped matrix products.

The unit of work is one block of one group's result in one head. A dense result may have too few of
those to share among threads. There a long k is cut into splits (split-K), and a second
launch adds up their partial sums.
"""

from typing import Any, NamedTuple

import numpy as np

from ...host_memory import allocate
from ...interface import Array, Matrices
from ...matrices import Lines, Product, Side, describe, partial_slots, split_bits
from ...threads import get_num_threads
from ..common.codegen import Pointer
from ..common.compiler import Indices, Kernel, helper, memories_of
from ..common.launch import PARTS_PER_THREAD, first_reaching, launch, share
from ..common.target import LANES
from ..common.tiles import PANEL, PANEL_TILE
from .block import (
    COLUMN_BLOCK,
    ROW_BLOCK,
    WHOLE,
    WORKSPACE,
    Block,
    View,
    copy_block,
    even_blocks,
    moved,
    multiply_block,
)
from .thin import THIN_COLUMNS, THIN_ROWS, Thin, multiply_if_thin, thin_workspace

# A thin product has matrices of at least this side, and at most this k, which bounds its scratch.
THIN_SIDE, THIN_DEPTH = 64, 1 << 15
CACHE_BYTES = 8 << 20
SMALL_MATRIX = 128 * 128  # Below so many elements, cached rows are quicker packed than in place.
SHORTEST_SPLIT, MOST_SPLITS = 2048, 256
UNCUT = 62  # The log2 of a split that is longer than any k.
RAGGED = -1  # In place of a side's size.
NO_INDICES = np.zeros(1, np.int64)


def grouped_matmul(
    a: Matrices, b: Matrices, out: Matrices, m: Array | int, k: Array | int, n: Array | int, *,
    groups: int, totals: tuple[int, int, int],
) -> None:  # fmt: skip
    if groups and out.values.size:
        product = describe(a, b, out, (m, k, n), totals)
        _multiply(product.transposed() if _is_better_transposed(product) else product, groups)


def _is_better_transposed(product: Product) -> bool:
    """A tile reads rows of `b` as vectors. A thin result does not repay transposing an operand."""
    a, b, _, m, _, n = product
    if 0 < m.size < LANES // 2 and not b.are_rows and n.total > m.total:
        return True
    return 0 < n.size < LANES and not a.are_rows and m.total > n.total


def _is_thin(product: Product, groups: int) -> bool:
    """Whether the mean group has few rows for a sizable matrix, and all lines are contiguous."""
    a, b, out, m, k, n = product
    is_contiguous = a.are_rows and out.are_rows and a.step == b.step == out.step == 1
    is_sizable = min(k.size, n.size) >= THIN_SIDE and k.size <= THIN_DEPTH
    packs_quickly = b.are_rows and k.size * n.size < SMALL_MATRIX and b.values.nbytes <= CACHE_BYTES
    return is_contiguous and is_sizable and not packs_quickly and m.total <= THIN_ROWS * groups


def _multiply(product: Product, groups: int) -> None:
    a, b, out, m, k, n = product
    heads, (memory, plain) = out.values.shape[1], memories_of(out.values.dtype)
    sum_type, sides = np.dtype(plain.stored), (_sizes(m), _sizes(k), _sizes(n))
    result = _layout(out, m, n)
    bits, partials = UNCUT, NO_INDICES
    if product.is_dense:
        blocks = heads * -(-m.size // ROW_BLOCK) * -(-n.size // COLUMN_BLOCK)
        bits = split_bits(k, blocks, shortest=SHORTEST_SPLIT, units=MOST_SPLITS)
        if slots := partial_slots(k, bits):
            partials = allocate((slots, heads, m.size, n.size), sum_type)
    costs = np.empty(groups + 1, np.int64)
    cost = _estimate.variant()(*sides, groups, costs)
    thin, widest, workspace = None, COLUMN_BLOCK, WORKSPACE
    if partials is NO_INDICES and _is_thin(product, groups):
        thin = b.are_rows, b.values.nbytes > CACHE_BYTES
        workspace = max(WORKSPACE, thin_workspace(k.size))
        # Wide blocks read longer runs of memory, but too few of them would leave threads idle.
        if b.are_rows and min(groups, m.total) * heads >= PARTS_PER_THREAD * get_num_threads():
            widest = THIN_COLUMNS
    any_was_cut = launch(
        _multiply_blocks.variant(memory, memory, memory, thin is not None, plain, plain),
        cost * heads * sum_type.itemsize,
        *(_layout(a, m, k), _layout(b, k, n), result, *sides, costs, groups, heads, bits),
        *(thin, widest, partials),
        scratch=workspace * sum_type.itemsize,
    )
    if any_was_cut:
        arguments = result, sides[1], m.size, n.size, groups, heads, bits, partials
        launch(_combine_splits.variant(memory, plain), partials.nbytes // 2, *arguments)


class Sizes(NamedTuple):
    offsets: Indices
    size: int


class Layout(NamedTuple):
    """`Lines` as kernels take it."""

    values: Pointer
    starts: Indices
    has_starts: bool
    are_rows: bool
    both_ragged: bool
    strides: tuple[int, int, int, int]


def _sizes(side: Side) -> tuple[Array, int]:
    return (side.offsets, RAGGED) if side.is_ragged else (NO_INDICES, side.size)


def _layout(lines: Lines, rows: Side, columns: Side) -> tuple[Any, ...]:
    starts = (NO_INDICES, False) if lines.starts is None else (lines.starts, True)
    both_ragged = rows.is_ragged and columns.is_ragged
    return lines.values, *starts, lines.are_rows, both_ragged, lines.strides


@helper
def _start(side: Sizes, group: int) -> int:
    start: int = side.offsets[group] if side.size == RAGGED else group * side.size
    return start


@helper
def _size(side: Sizes, group: int) -> int:
    return _start(side, group + 1) - _start(side, group)


@helper
def _matrix(layout: Layout, group: int, head: int, rows: int, columns: int) -> View:
    start_stride, head_stride, stride, step = layout.strides
    start = layout.starts[group] if layout.has_starts else group
    corner = layout.values + (start * start_stride + head * head_stride)
    if layout.both_ragged:
        stride *= columns if layout.are_rows else rows
    return View(corner, stride, step) if layout.are_rows else View(corner, step, stride)


@Kernel
def _estimate(m: Sizes, k: Sizes, n: Sizes, groups: int, costs: Indices) -> int:
    """Total up the groups' costs, in elements moved. Only a group without results costs 0."""
    costs[0] = 0
    for group in range(groups):
        rows, columns = _size(m, group), _size(n, group)
        work = (rows + 8) * (_size(k, group) + 8) * (columns + 8)
        costs[group + 1] = costs[group] + (work // 16 if rows and columns else 0)
    total: int = costs[groups]
    return total


@Kernel
def _multiply_blocks(
    left: Layout, right: Layout, result: Layout, m: Sizes, k: Sizes, n: Sizes, costs: Indices,
    groups: int, heads: int, bits: int, thin: Thin | None, widest: int, partials: Pointer,
    scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Returns 1 if it left any partial sums. A thin block has up to `widest` columns."""
    any_was_cut = 0
    # A group's cost is divided evenly among its units, and a part takes those that begin in its
    # share of the total. Costs are multiplied by `heads`, so that every unit's is at least 1.
    share_start, share_stop = share(costs[groups] * heads, part, parts)
    group = max(first_reaching(costs, groups, 0, share_start // heads + 1) - 1, 0) - 1
    unit = unit_stop = rows = depth = columns = height = width = down = across = splits = 0
    # Each block is multiplied a round after it is found, so that the next can be prefetched.
    nowhere = View(left.values, unit, unit)
    block = nothing = Block(nowhere, nowhere, nowhere, rows, depth, columns, unit)
    while True:
        while unit >= unit_stop and group + 1 < groups and costs[group + 1] * heads < share_stop:
            group += 1
            cost, position = costs[group + 1] - costs[group], costs[group] * heads
            if cost == 0:
                continue
            rows, depth, columns = _size(m, group), _size(k, group), _size(n, group)
            height, down = even_blocks(rows, ROW_BLOCK, PANEL_TILE)
            most_columns = COLUMN_BLOCK if rows > THIN_ROWS else widest
            width, across = even_blocks(columns, most_columns, PANEL)
            splits = (max(depth - 1, 0) >> bits) + 1
            unit, unit_stop = 0, splits * down * heads * across
            if position < share_start or position + cost * heads > share_stop:
                unit_cost = cost * heads // unit_stop
                unit = max(share_start - position + unit_cost - 1, 0) // unit_cost
                unit_stop = min((share_stop - position - 1) // unit_cost + 1, unit_stop)

        following = nothing
        if unit < unit_stop:
            split, head, row, column = 0, unit, 0, 0
            if splits * down * across > 1:  # Tiny groups would spend their time on dividing.
                rest, column = unit // across, unit % across * width
                rest, head = rest // heads, rest % heads
                split, row = rest // down, rest % down * height
            first = split << bits
            a = _matrix(left, group, head, rows, depth)
            b = _matrix(right, group, head, depth, columns)
            out = _matrix(result, group, head, rows, columns)
            slot = (_start(k, group) >> (bits - 1)) + split
            following = Block(
                moved(a, row, first), moved(b, first, column), moved(out, row, column),
                min(height, rows - row), min(depth - first, 1 << bits),
                min(width, columns - column),
                ((slot * heads + head) * rows + row) * columns + column if splits > 1 else WHOLE,
            )  # fmt: skip
            unit += 1

        if block.rows and not multiply_if_thin(thin, block, following, scratch):
            sums = multiply_block(block, following, scratch)
            if block.partial != WHOLE:
                target = View(partials + block.partial, n.size, 1)
                copy_block(sums, target, block.rows, block.columns)
                any_was_cut = 1
        if following.rows == 0:
            return any_was_cut
        block = following


@Kernel
def _combine_splits(
    result: Layout, k: Sizes, rows: int, columns: int, groups: int, heads: int, bits: int,
    partials: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Add each group's later splits to its first, in order. Parts divide the rows of all heads."""
    first_line, line_stop = share(heads * rows, part, parts)
    size = heads * rows * columns
    for group in range(groups):
        later_splits = (_size(k, group) - 1) >> bits
        if later_splits <= 0:
            continue
        sums = partials + (_start(k, group) >> (bits - 1)) * size
        for split in range(1, later_splits + 1):
            for element in range(first_line * columns, line_stop * columns):
                sums[element] += sums[split * size + element]
        for line in range(first_line, line_stop):
            head, row = line // rows, line % rows
            out = _matrix(result, group, head, rows, columns)
            copy_block(View(sums + line * columns, 0, 1), moved(out, row, 0), 1, columns)
    return 0
