"""The step of each scan, which takes a running result `h` through one row."""

import functools
import math
from typing import Literal, NamedTuple

import numpy as np

from ...interface import Recurrence
from ..common.codegen import Operand, Pointer, Vector, is_float
from ..common.staging import staged
from ..common.vectors import fma, load_upto, maximum, minimum, splat, where


class Step(NamedTuple):
    op: Recurrence | Literal["sum", "prod"]
    element: str
    """The type of the running result."""


@functools.cache
def identity(step: Step) -> float:
    """What stands before the first row. Adding 0.0 would change -0.0, and adding -0.0 nothing."""
    if step.op in ("sum", "prod"):
        return -0.0 if step.op == "sum" else 1.0
    if step.op not in ("maximum", "minimum"):
        return int(~np.zeros((), step.element)) if step.op == "bitwise_and" else 0
    if is_float(step.element):
        return -math.inf if step.op == "maximum" else math.inf
    limits = np.iinfo(step.element)
    return limits.min if step.op == "maximum" else limits.max


def may_regroup(step: Step) -> bool:
    """A product of floats may overflow if it is regrouped, even where a zero has come before."""
    return step.op not in ("affine", "prod") or not is_float(step.element)


@staged
def advance(step: Step, h: Vector, a: Vector, b: Vector) -> Vector:
    match step.op:
        case "affine":
            return fma(h, a, b)
        case "sum" | "prod":
            return h + b if step.op == "sum" else h * b
        case "maximum" | "minimum":
            best = maximum(b, h) if step.op == "maximum" else minimum(b, h)
            return where(b != b, b, best) if is_float(step.element) else best
    return h & b if step.op == "bitwise_and" else h | b if step.op == "bitwise_or" else h ^ b


@staged
def factors_at(
    step: Step, a: Pointer, spread: bool, at: Operand, column: Operand, size: Operand
) -> Vector:
    """A vector of the row that starts `at`. If `spread`, the row's one factor fills it."""
    if step.op != "affine":
        return splat(1, a)
    return splat(a[at], a) if spread else load_upto(a + at + column, size - at - column)
