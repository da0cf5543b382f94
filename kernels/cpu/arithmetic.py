"""Arithmetic between each row and a row that belongs to its item.

`out` may be `values`, so nothing here spills past the end of a row or an item.
"""

from typing import NamedTuple

from ..interface import Arithmetic, Array
from .codegen import Memory, Operand, Pointer, Vector
from .compiler import Indices, Kernel, helper, memory_of
from .folds import WINDOW
from .launch import launch, share_rows
from .staging import staged
from .target import LANES
from .vectors import load, load_upto, splat, stack_array, store, store_upto

# Narrow rows have their operands spread out this many at a time, in the first-level cache.
SPREAD = 512
# Narrow rows that are spread with no branch on the item's length.
SPREAD_ROWS = 8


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
    element = like.memory.computed
    return stack_array(Memory(element, element), SPREAD + max(WINDOW, SPREAD_ROWS * LANES))


@staged
def _store_rows(target: Pointer, row: Vector, features: Operand) -> None:
    for number in range(SPREAD_ROWS):
        (target + number * features).store(row)


@helper
def _spread(source: Pointer, available: int, features: int, target: Pointer, size: int) -> None:
    """Fill at least `size` elements with copies of one row."""
    done = 0
    if features == 1:
        window = splat(source[0], target, WINDOW)
        while True:
            store(target + done, window)
            done += WINDOW
            if done >= size:
                return
    row = load_upto(source, available)
    while True:
        _store_rows(target + done, row, features)
        done += SPREAD_ROWS * features
        if done >= size:
            return


@Kernel
def _apply_to_narrow_rows(
    operation: Operation, values: Pointer, per_item: Pointer, offsets: Indices, items: int,
    features: int, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Lay the operands out like the values, so that vectors are full however short the items."""
    operands = _spread_buffer(values)
    item, first, stop = share_rows(offsets, items, part, parts)
    batch = SPREAD // features & -LANES
    for start in range(first, stop, batch):
        row, batch_stop = start, min(start + batch, stop)
        while True:
            item_stop = min(offsets[item + 1], batch_stop)
            source, available = per_item + item * features, (items - item) * features
            target = operands + (row - start) * features
            _spread(source, available, features, target, (item_stop - row) * features)
            if item_stop == batch_stop:
                break
            row = item_stop
            item += 1
        at, size = start * features, (batch_stop - start) * features
        for done in range(0, size, LANES):
            x = load_upto(values + (at + done), size - done)
            store_upto(out + (at + done), _apply(operation, x, load(operands + done)), size - done)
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
