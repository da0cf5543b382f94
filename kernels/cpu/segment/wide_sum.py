"""Sums of rows that fill all or half of the registers, on AMD's Zen with AVX2.

Such rows are read in exact memory order, where that processor's prefetcher beats any hints of ours.
Sums are taken in the order of `fold_rows`, and have the same bits.
"""

from ..common.codegen import Operand, Pointer, Variable, repeat, when
from ..common.compiler import Indices, Kernel, helper
from ..common.launch import share_items
from ..common.staging import staged
from ..common.target import LANES, MACHINE
from ..common.vectors import fill, load, local_array, splat, store
from .folds import ROW_BLOCK, Fold, rows_at_a_time

IS_ZEN = MACHINE[1].startswith("znver") and LANES == 8
HALF_ROW, FULL_ROW = 64, 128


def suits_wide_sum(fold: Fold, features: int) -> bool:
    return IS_ZEN and fold == ("value", "sum", "float32") and features in (HALF_ROW, FULL_ROW)


@staged
def _add_rows(values: Pointer, rows: Operand, features: int, fresh: Operand, out: Pointer) -> None:
    totals = {column: Variable(splat(0, out)) for column in range(0, features, LANES)}
    with repeat(rows, hot=True) as row:
        for column, total in totals.items():
            total.set(total.get() + load(values + row * features + column))
    with when(fresh == 0):
        for column, total in totals.items():
            total.set(load(out + column) + total.get())
    for column, total in totals.items():
        store(out + column, total.get())


@helper
def _sum_block(values: Pointer, rows: int, features: int, totals: Pointer) -> None:
    step = rows_at_a_time(features)
    for first in range(0, rows, step):
        corner, count = values + first * features, min(step, rows - first)
        if features == HALF_ROW:
            _add_rows(corner, count, HALF_ROW, first == 0, totals)
        else:
            _add_rows(corner, count, FULL_ROW, first == 0, totals)


@Kernel
def sum_wide_rows(
    fold: Fold, values: Pointer, size: int, features: int,
    starts: Indices, offsets: Indices, items: int, longest: int,
    pivots: Pointer, empty: Pointer, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Takes and returns what the other folds of a batch do."""
    first, stop = share_items(offsets, items, part, parts)
    spare, skipped = local_array(out, FULL_ROW), 0
    for item in range(first, stop):
        rows, totals = offsets[item + 1] - offsets[item], out + item * features
        if rows > longest:
            skipped = 1
            continue
        if rows == 0:
            fill(totals, empty[0], features)
        for block in range(0, rows, ROW_BLOCK):
            corner = values + (starts[item] + block) * features
            _sum_block(corner, min(rows - block, ROW_BLOCK), features, spare if block else totals)
            for column in range(0, features if block else 0, LANES):
                store(totals + column, load(totals + column) + load(spare + column))
    return skipped
