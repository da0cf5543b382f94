"""An elementwise `Formula` in one pass over its operands."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...host_memory import address_of
from ...interface import Array, Formula
from ..common.codegen import Memory, Operand, Pointer, Vector, coerce
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.elementary import exp
from ..common.launch import first_reaching, launch, share
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import load_upto, sqrt, store_upto, where

STEP = 2 * LANES  # Values that are computed at once.
_OF_NUMBERS: dict[str, Callable[..., Vector]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "negative": lambda x: x * -1, "square": lambda x: x * x,
    "absolute": lambda x: x.intrinsic("fabs"), "sqrt": sqrt, "exp_of_negative": exp,
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip
_OF_MASKS: dict[str, Callable[..., Vector]] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
}


class Batch(NamedTuple):
    addresses: Indices  # Of the operands.
    offsets: Indices
    items: int
    features: int


def evaluate_formula(
    formula: Formula, operands: Sequence[Array], offsets: Array, out: Array
) -> None:
    kernel = _evaluate.variant(formula, memory_of(out.dtype))
    launch(kernel, cost_of(operands) + out.nbytes, formula, batch_of(operands, offsets, out), out)


def batch_of(operands: Sequence[Array], offsets: Array, out: Array) -> tuple[Any, ...]:
    return np.array(list(map(address_of, operands))), offsets, len(offsets) - 1, out.shape[1]


def cost_of(operands: Sequence[Array]) -> int:
    return sum(a.nbytes for a in operands)


@staged
def pointers_to(formula: Formula, addresses: Pointer) -> tuple[Pointer, ...]:
    pointers = []
    for place, (_, dtype) in enumerate(formula.operands):
        memory = Memory("uint8", "uint8") if dtype == "bool" else Memory(dtype, formula.dtype)
        pointers.append(Pointer.at(addresses[place], memory))
    return tuple(pointers)


@staged
def varies_by_item(formula: Formula) -> Operand:
    return coerce(any(extent in ("item", "item_row") for extent, _ in formula.operands), "bool")


@staged
def _goes_by_rows(formula: Formula) -> Operand:
    return coerce(any(extent in ("row", "item_row") for extent, _ in formula.operands), "bool")


@staged
def at_row(
    formula: Formula, pointers: tuple[Pointer, ...], item: Operand, row: Operand, features: Operand
) -> tuple[Any, ...]:
    """For each operand, where its values start for that row, or its one number."""
    sources = []
    for pointer, (extent, _) in zip(pointers, formula.operands, strict=True):
        place = {"element": row, "row": row, "item": item, "item_row": item, "scalar": 0}[extent]
        is_run = extent in ("element", "item_row")
        sources.append(pointer + place * features if is_run else pointer[place])
    return tuple(sources)


@staged
def value_at(
    formula: Formula, sources: tuple[Any, ...], at: Operand, available: Operand,
    in_items: Operand, lanes: int,
) -> Vector:  # fmt: skip
    """The formula of `lanes` values, from `at` in the `sources` that `at_row` gave.

    So many are `available` in an operand by element, and `in_items` in one with a row to an item.
    """
    values: list[Vector] = []
    for source, (extent, dtype) in zip(sources, formula.operands, strict=True):
        if extent in ("element", "item_row"):
            x = load_upto(source + at, (available if extent == "element" else in_items) - at, lanes)
        else:
            x = coerce(source, source.element, lanes)
        values.append(x != 0 if dtype == "bool" else x)
    for name, *arguments in formula.steps:
        if name == "constant":
            values.append(coerce(float(arguments[0]), formula.dtype, lanes))
        elif name in _OF_MASKS:
            values.append(_OF_MASKS[name](*(values[place] for place in arguments)))
        elif name == "where":
            mask, *choices = (values[place] for place in arguments)
            values.append(where(mask, *(x.to(formula.dtype) for x in choices)))
        else:
            values.append(_OF_NUMBERS[name](*(values[at].to(formula.dtype) for at in arguments)))
    return values[-1]


@helper
def evaluate_rows(
    formula: Formula, batch: Batch, first: int, stop: int, out: Pointer, spare: int
) -> None:
    """Write those rows from `out` on, and perhaps junk to the `spare` elements after them.

    What spills past an item or a row, the next overwrites.
    """
    offsets, items, features = batch.offsets, batch.items, batch.features
    pointers, rows = pointers_to(formula, batch.addresses), offsets[items]
    item, row = 0, first
    if varies_by_item(formula):
        item = first_reaching(offsets + 1, items, 0, first + 1)
    while row < stop:
        end = stop
        if varies_by_item(formula):
            while offsets[item + 1] <= row:
                item += 1
            end = min(offsets[item + 1], stop)
        if _goes_by_rows(formula):
            end = row + 1
        target, room = out + (row - first) * features, (stop - row) * features + spare
        sources = at_row(formula, pointers, item, row, features)
        available, in_items = (rows - row) * features, (items - item) * features
        for done in range(0, (end - row) * features, STEP):
            value = value_at(formula, sources, done, available, in_items, STEP)
            store_upto(target + done, value, room - done)
        row = end


@Kernel
def _evaluate(formula: Formula, batch: Batch, out: Pointer, part: int, parts: int) -> int:
    first, stop = share(batch.offsets[batch.items], part, parts)
    evaluate_rows(formula, batch, first, stop, out + first * batch.features, 0)
    return 0
