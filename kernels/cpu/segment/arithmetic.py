"""Arithmetic between each row and a row that belongs to its item.

`out` may be `values`, so nothing here spills past the end of a row or an item.
"""

from typing import NamedTuple

from ...interface import Arithmetic, Array
from ..common.codegen import Operand, Pointer, Vector
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.launch import launch, share_rows
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import load, load_upto, prefetch, splat, stack_array, store, store_upto

# Narrow rows have their operands spread out this many at a time, in the first-level cache.
SPREAD = 512
# How many scalars, or rows, are spread with no branch on the item's length.
SPREAD_SCALARS = 32
SPREAD_ROWS = 8
STEP = 2 * LANES  # Values of narrow rows that are computed at once.


class Operation(NamedTuple):
    name: Arithmetic
    reflected: bool


def segment_arithmetic(
    values: Array, per_item: Array, offsets: Array, out: Array, *, op: Arithmetic, reflected: bool
) -> None:
    if out.size == 0:
        return
    memory = memory_of(values.dtype)
    operation = Operation(op, reflected and op in ("subtract", "divide"))
    items, features = per_item.shape
    kernel = _apply_to_narrow_rows if features < LANES else _apply_to_wide_rows
    launch(
        kernel.variant(operation, memory, memory, memory),
        2 * out.nbytes + per_item.nbytes + 16 * items,
        *(operation, values, per_item, offsets, items, features, out),
    )


@staged
def _apply(operation: Operation, x: Vector, operand: Vector) -> Operand:
    """float32 has over twice the digits of a half, so rounding to both is as good as once."""
    left, right = (operand, x) if operation.reflected else (x, operand)
    match operation.name:
        case "add":
            return left + right
        case "subtract":
            return left - right
        case "multiply":
            return left * right
        case "divide":
            return left / right


@staged
def _spread_buffer(like: Pointer) -> Pointer:
    return stack_array(like.memory.computed, SPREAD + max(SPREAD_SCALARS, SPREAD_ROWS * LANES))


@staged
def _store_rows(target: Pointer, row: Vector, features: Operand) -> None:
    for number in range(SPREAD_ROWS):
        (target + number * features).store(row)


@helper
def _spread(
    per_item: Pointer, offsets: Indices, item: int, start: int, stop: int, operands: Pointer,
    items: int, features: int,
) -> int:  # fmt: skip
    """Give each row from `start` to `stop` its operand. Returns the item that this ends in."""
    row = start
    while True:
        if features == 1:
            store(operands + (row - start), splat(per_item[item], operands, SPREAD_SCALARS))
            row += SPREAD_SCALARS
        else:
            own = load_upto(per_item + item * features, (items - item) * features)
            _store_rows(operands + (row - start) * features, own, features)
            row += SPREAD_ROWS
        item_stop = min(offsets[item + 1], stop)
        if row >= item_stop:
            if item_stop == stop:
                return item
            item, row = item + 1, item_stop


@Kernel
def _apply_to_narrow_rows(
    operation: Operation, values: Pointer, per_item: Pointer, offsets: Indices, items: int,
    features: int, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Lay the operands out like the values, so that vectors are full however short the items."""
    operands = _spread_buffer(values)
    item, first, last = share_rows(offsets, items, part, parts)
    batch = SPREAD // features & -STEP
    for start in range(first, last, batch):
        stop = min(start + batch, last)
        if features == 1:  # Each call is inlined, and loses the other's branch.
            item = _spread(per_item, offsets, item, start, stop, operands, items, 1)
        else:
            item = _spread(per_item, offsets, item, start, stop, operands, items, features)
        at, size = start * features, (stop - start) * features
        for done in range(0, size, STEP):
            # Memory would otherwise be idle while the next operands are spread.
            prefetch(values + (at + done + SPREAD), STEP)
            prefetch(out + (at + done + SPREAD), STEP)
            x = load_upto(values + (at + done), size - done, STEP)
            result = _apply(operation, x, load(operands + done, STEP))
            store_upto(out + (at + done), result, size - done)
    return 0


@Kernel
def _apply_to_wide_rows(
    operation: Operation, values: Pointer, per_item: Pointer, offsets: Indices, items: int,
    features: int, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """A row's last vector may overlap the one before, so it is computed before that is stored."""
    item, row, stop = share_rows(offsets, items, part, parts)
    last = features - LANES
    while row < stop:
        operands, item_stop = per_item + item * features, min(offsets[item + 1], stop)
        while row < item_stop:
            source, target = values + row * features, out + row * features
            ending = _apply(operation, load(source + last), load(operands + last))
            for column in range(0, last, LANES):
                x = load(source + column)
                store(target + column, _apply(operation, x, load(operands + column)))
            store(target + last, ending)
            row += 1
        item += 1
    return 0
