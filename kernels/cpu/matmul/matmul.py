"""Grouped matrix products.

The unit of work is one block of one group's result in one head. A dense result may have too few of
those to share among threads, so there a long k is cut into pieces, which a second pass adds up.
"""

from typing import NamedTuple

import numpy as np

from ...host_memory import allocate
from ...interface import Array, Matrices
from ...matrices import Lines, Product, Side, describe, partial_slots, piece_bits
from ..common.codegen import Memory, Pointer
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.launch import first_reaching, launch, share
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

SHORTEST_PIECE, MOST_PIECES = 2048, 256
UNCUT = 62  # The log2 of a piece that is longer than any k.
RAGGED = -1  # In place of a side's size.
NO_INDICES = np.zeros(1, np.int64)
# The places in a `layout`, which has such a run for each of a, b and the result.
HAS_STARTS, ARE_ROWS, BOTH_RAGGED, START_STRIDE, HEAD_STRIDE, LINE_STRIDE, STEP, FIELDS = range(8)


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


def _multiply(product: Product, groups: int) -> None:
    a, b, out, m, k, n = product
    heads, memory = out.values.shape[1], memory_of(out.values.dtype)
    plain, sum_type = Memory(memory.computed, memory.computed), np.dtype(memory.computed)
    sides = (*_side(m), *_side(k), *_side(n))
    layout = np.array(
        (
            *_fields(a, m.is_ragged and k.is_ragged),
            *_fields(b, k.is_ragged and n.is_ragged),
            *_fields(out, m.is_ragged and n.is_ragged),
        ),
        np.int64,
    )
    bits, partials = UNCUT, NO_INDICES
    if product.is_dense:
        blocks = heads * -(-m.size // ROW_BLOCK) * -(-n.size // COLUMN_BLOCK)
        bits = piece_bits(k, blocks, shortest=SHORTEST_PIECE, units=MOST_PIECES)
        if slots := partial_slots(k, bits):
            partials = allocate((slots, heads, m.size, n.size), sum_type)
    costs = np.empty(groups + 1, np.int64)
    cost = _estimate.variant()(*sides, groups, costs)
    any_was_cut = launch(
        _multiply_blocks.variant(memory, memory, memory, plain, plain),
        cost * heads * sum_type.itemsize,
        *(a.values, _starts(a), b.values, _starts(b), out.values, _starts(out), layout),
        *(*sides, costs, groups, heads, bits, partials),
        scratch=WORKSPACE * sum_type.itemsize,
    )
    if any_was_cut:
        launch(
            _join_pieces.variant(memory, plain),
            partials.nbytes // 2,
            *(out.values, _starts(out), layout, *_side(k), m.size, n.size),
            *(groups, heads, bits, partials),
        )


def _fields(lines: Lines, both_ragged: bool) -> tuple[int, ...]:
    return lines.starts is not None, lines.are_rows, both_ragged, *lines.strides


def _side(side: Side) -> tuple[Array, int]:
    return (side.offsets, RAGGED) if side.is_ragged else (NO_INDICES, side.size)


def _starts(lines: Lines) -> Array:
    return NO_INDICES if lines.starts is None else lines.starts


class Sizes(NamedTuple):
    offsets: Indices
    size: int


@helper
def _start(side: Sizes, group: int) -> int:
    start: int = side.offsets[group] if side.size == RAGGED else group * side.size
    return start


@helper
def _size(side: Sizes, group: int) -> int:
    return _start(side, group + 1) - _start(side, group)


@helper
def _matrix(
    values: Pointer, starts: Indices, layout: Indices, group: int, head: int, rows: int,
    columns: int,
) -> View:  # fmt: skip
    start = starts[group] if layout[HAS_STARTS] else group
    corner = values + (start * layout[START_STRIDE] + head * layout[HEAD_STRIDE])
    stride = layout[LINE_STRIDE]
    if layout[BOTH_RAGGED]:
        stride *= columns if layout[ARE_ROWS] else rows
    if layout[ARE_ROWS]:
        return View(corner, stride, layout[STEP])
    return View(corner, layout[STEP], stride)


@Kernel
def _estimate(
    m_offsets: Indices, m: int, k_offsets: Indices, k: int, n_offsets: Indices, n: int,
    groups: int, costs: Indices,
) -> int:  # fmt: skip
    """Total up the groups' costs, in elements moved. Only a group without results costs 0."""
    costs[0] = 0
    for group in range(groups):
        rows, columns = _size(Sizes(m_offsets, m), group), _size(Sizes(n_offsets, n), group)
        work = (rows + 8) * (_size(Sizes(k_offsets, k), group) + 8) * (columns + 8)
        costs[group + 1] = costs[group] + (work // 16 if rows and columns else 0)
    total: int = costs[groups]
    return total


@Kernel
def _multiply_blocks(
    a_values: Pointer, a_starts: Indices, b_values: Pointer, b_starts: Indices,
    out_values: Pointer, out_starts: Indices, layout: Indices,
    m_offsets: Indices, m: int, k_offsets: Indices, k: int, n_offsets: Indices, n: int,
    costs: Indices, groups: int, heads: int, bits: int, partials: Pointer,
    scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Returns 1 if it left any partial sums."""
    any_was_cut = 0
    # A group's cost is divided evenly among its units, and a part takes those that begin in its
    # share of the total. Costs are multiplied by `heads`, so that every unit's is at least 1.
    share_start, share_stop = share(costs[groups] * heads, part, parts)
    group = max(first_reaching(costs, groups, 0, share_start // heads + 1) - 1, 0) - 1
    unit = unit_stop = rows = depth = columns = height = width = down = across = pieces = 0
    # Each block is multiplied a round after it is found, so that the next can be prefetched.
    nowhere = View(a_values, unit, unit)
    block = nothing = Block(nowhere, nowhere, nowhere, rows, depth, columns, unit)
    while True:
        while unit >= unit_stop and group + 1 < groups and costs[group + 1] * heads < share_stop:
            group += 1
            cost, position = costs[group + 1] - costs[group], costs[group] * heads
            if cost == 0:
                continue
            rows, columns = _size(Sizes(m_offsets, m), group), _size(Sizes(n_offsets, n), group)
            depth = _size(Sizes(k_offsets, k), group)
            height, down = even_blocks(rows, ROW_BLOCK, PANEL_TILE)
            width, across = even_blocks(columns, COLUMN_BLOCK, PANEL)
            pieces = (max(depth - 1, 0) >> bits) + 1
            unit, unit_stop = 0, pieces * down * heads * across
            if position < share_start or position + cost * heads > share_stop:
                unit_cost = cost * heads // unit_stop
                unit = max(share_start - position + unit_cost - 1, 0) // unit_cost
                unit_stop = min((share_stop - position - 1) // unit_cost + 1, unit_stop)

        following = nothing
        if unit < unit_stop:
            piece, head, row, column = 0, unit, 0, 0
            if pieces * down * across > 1:  # Tiny groups would spend their time on dividing.
                rest, column = unit // across, unit % across * width
                rest, head = rest // heads, rest % heads
                piece, row = rest // down, rest % down * height
            first = piece << bits
            a = _matrix(a_values, a_starts, layout, group, head, rows, depth)
            b = _matrix(b_values, b_starts, layout + FIELDS, group, head, depth, columns)
            out = _matrix(out_values, out_starts, layout + 2 * FIELDS, group, head, rows, columns)
            slot = (_start(Sizes(k_offsets, k), group) >> (bits - 1)) + piece
            following = Block(
                moved(a, row, first), moved(b, first, column), moved(out, row, column),
                min(height, rows - row), min(depth - first, 1 << bits),
                min(width, columns - column),
                ((slot * heads + head) * rows + row) * columns + column if pieces > 1 else WHOLE,
            )  # fmt: skip
            unit += 1

        if block.rows:
            sums = multiply_block(block, following, scratch)
            if block.partial != WHOLE:
                copy_block(sums, View(partials + block.partial, n, 1), block.rows, block.columns)
                any_was_cut = 1
        if following.rows == 0:
            return any_was_cut
        block = following


@Kernel
def _join_pieces(
    out_values: Pointer, out_starts: Indices, layout: Indices, k_offsets: Indices, k: int,
    rows: int, columns: int, groups: int, heads: int, bits: int, partials: Pointer,
    part: int, parts: int,
) -> int:  # fmt: skip
    """Add each group's later pieces to its first, in order. Parts divide the rows of all heads."""
    first_line, line_stop = share(heads * rows, part, parts)
    size = heads * rows * columns
    for group in range(groups):
        later_pieces = (_size(Sizes(k_offsets, k), group) - 1) >> bits
        if later_pieces <= 0:
            continue
        sums = partials + (_start(Sizes(k_offsets, k), group) >> (bits - 1)) * size
        for piece in range(1, later_pieces + 1):
            for element in range(first_line * columns, line_stop * columns):
                sums[element] += sums[piece * size + element]
        for line in range(first_line, line_stop):
            head, row = line // rows, line % rows
            out = _matrix(out_values, out_starts, layout + 2 * FIELDS, group, head, rows, columns)
            copy_block(View(sums + line * columns, 0, 1), moved(out, row, 0), 1, columns)
    return 0
