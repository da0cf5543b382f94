"""Layer, RMS and L2 norms and their gradients. One compiled kernel serves all three kinds.

Each group of rows is read once for its sums, and once more to write its results.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...host_memory import allocate
from ...interface import Array, Norm
from ..common.codegen import (
    SCALAR,
    Memory,
    Operand,
    Pointer,
    Variable,
    Vector,
    coerce,
    repeat,
    when,
)
from ..common.compiler import Kernel, memories_of
from ..common.launch import launch, share_blocks
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    each_vector,
    fill,
    first_lanes,
    fma,
    load,
    load_upto,
    maximum,
    narrow,
    splat,
    sqrt,
    store_upto,
    where,
    whole_vectors,
)
from ..segment.folds import RUN_AHEAD, Fold
from .rowwise import GROUP_VALUES, Group, Span, by_row, fold_each, group_height, spans

LAYER, RMS, L2 = range(3)
KINDS = {"layer": LAYER, "rms": RMS, "l2": L2}
# About how many rows add to one subtotal of the weight's and the bias's gradients.
BLOCK_ROWS = 64
# An input this large comes from main memory. That is quickest if reads and writes alternate often,
# so its groups have only this many values.
STREAMED_BYTES, STREAMED_GROUP = 8 << 20, 512
# The most passes over a group: the first, one with a new unit, and two with a new center. It takes
# both of those to find the exact center of a row whose elements are all equal.
_ATTEMPTS = 4
# For each dtype: the unit for tiny rows (huge rows take its inverse), and the least sum of squares
# that is safe from underflow.
_RANGES = {"float32": (2.0**90, 2.0**-100), "float64": (2.0**600, 2.0**-900)}


def norm(
    x: Array, weight: Array | None, bias: Array | None, out: Array, *, kind: Norm, eps: float
) -> None:
    if out.size == 0:
        return
    rows, features = x.shape
    memory, plain = memories_of(x.dtype)
    height = group_height(features, STREAMED_GROUP if x.nbytes >= STREAMED_BYTES else GROUP_VALUES)
    launch(
        _norm.variant(memory, memory, memory, memory, plain),
        2 * out.nbytes,
        *(x, rows, features, height, KINDS[kind], eps),
        *(x if weight is None else weight, weight is not None),
        *(x if bias is None else bias, bias is not None, out),
        scratch=2 * whole_vectors(features) * max(x.itemsize, 4),
    )


def norm_backward(
    x: Array, weight: Array | None, grad: Array, d_x: Array, d_weight: Array | None,
    d_bias: Array | None, *, kind: Norm, eps: float,
) -> None:  # fmt: skip
    rows, features = x.shape
    if features == 0:
        return
    memory, plain = memories_of(x.dtype)
    computed = np.dtype(memory.computed)
    height, padded = group_height(features), whole_vectors(features)
    summed = d_weight is not None or d_bias is not None
    block = BLOCK_ROWS // height * height if summed else height
    subtotals = allocate((-(-rows // block) if summed else 0, 2, padded), computed)
    launch(
        _norm_backward.variant(memory, memory, memory, memory, plain, plain),
        3 * x.nbytes,
        *(x, rows, features, height, block, KINDS[kind], eps),
        *(x if weight is None else weight, weight is not None, grad, d_x, subtotals, summed),
        scratch=padded * computed.itemsize,
    )
    for place, result in enumerate((d_weight, d_bias)):
        if result is not None:
            launch(
                _add_blocks.variant(Memory(memory.computed, "float64"), memory),
                subtotals.nbytes,
                *(subtotals[:, place], len(subtotals), features, result),
            )


@staged
def _pad(row: Pointer, given: Operand, default: Operand, features: Operand, out: Pointer) -> None:
    """Copy a weight or a bias, or else repeat `default`, up to a whole number of vectors."""
    for column in each_vector(features):
        (out + column).store(splat(default, out))
        with when(given):
            (out + column).store(load_upto(row + column, features - column))


class _Statistics(NamedTuple):
    """Each has a lane per row. A row is normalised to `(x * unit - center - shift) * scale`."""

    unit: Vector
    """1, or a power of two that brings the row's squares within range."""
    center: Vector
    shift: Vector
    """A layer norm's mean is `center + shift`: one float cannot hold enough of a large one."""
    scale: Vector
    pull: Vector
    """The gradient of the divisor is the normalised row times this."""

    def normalizer(self, x: Pointer) -> Callable[[Span], Vector]:
        offset = self.shift * self.scale * -1
        units, origins, scales, offsets = map(
            by_row, (self.unit, self.center * -1, self.scale, offset)
        )

        def normalized(span: Span) -> Vector:
            deviation = fma(span.load(x), units[span.row], origins[span.row])
            return fma(deviation, scales[span.row], offsets[span.row])

        return normalized


def _measure(
    x: Pointer, group: Group, kind: Operand, eps: Operand, count: int,
    terms: Callable[[Span, Vector], list[Vector]],
) -> tuple[_Statistics, list[Vector]]:  # fmt: skip
    """Also sum `count` more `terms` along each row, which are given its deviations from center.

    The group is summed again if a row needs it. A row whose squares overflow, or underflow where
    `eps` does not hide that, gets a unit. A layer norm's center starts at 0, and moves to the mean
    if that proves so far off, next to the spread, that the variance would cancel.
    """

    def all_terms(span: Span) -> list[Vector]:
        deviation = fma(span.load(x), units[span.row], origins[span.row])
        return [deviation, deviation * deviation, *terms(span, deviation)]

    def lanes_of(condition: Vector) -> Vector:
        return coerce(condition, "bool", LANES)

    zeros, per_feature = splat(0, x), 1 / splat(group.features, x)
    units, origins = by_row(zeros + 1), by_row(zeros * -1)  # Adding -0.0 changes nothing.
    totals, again = [Variable(zeros) for _ in range(2 + count)], Variable(coerce(True, "bool"))
    large_unit, few_squares = _RANGES[zeros.element]
    is_bare = where(kind == L2, eps * eps, eps) < few_squares
    with repeat(_ATTEMPTS) as attempt, when(again.get()):
        sums = fold_each(Fold("value", "sum", zeros.element), group, len(totals), all_terms)
        for total, lanes in zip(totals, sums, strict=True):
            total.set(lanes)
        mean = sums[0] * per_feature
        is_first = lanes_of(attempt == 0)
        too_large = is_first & ((sums[1] == math.inf) | (sums[1] != sums[1]))
        too_small = is_first & lanes_of(is_bare) & (sums[1] < few_squares)
        far = lanes_of(kind == LAYER) & (4 * mean * sums[0] > sums[1])
        wanted = first_lanes(group.rows) & (too_large | too_small | far)
        again.set((attempt < _ATTEMPTS - 1) & narrow(operator.or_, wanted, SCALAR))
        with when(again.get()):
            unit = where(too_large, 1 / large_unit, where(too_small, large_unit, load(units)))
            moved = where(far, load(origins) - mean, load(origins))
            origins.store(where(too_large | too_small, load(origins), moved))
            units.store(unit)

    deviations, squares, *others = (total.get() for total in totals)
    shift = where(kind == LAYER, deviations * per_feature, 0)
    variance = maximum(0, squares * per_feature - shift * shift)
    unit = load(units)
    root = sqrt(where(kind == L2, squares, variance + unit * eps * unit))
    least = unit * where(kind == L2, eps, sqrt(eps))  # Its square may have underflowed.
    scale = 1 / maximum(least, root)
    pull = where(kind == L2, where(root < least, zeros, 1), per_feature)
    return _Statistics(unit, load(origins) * -1, shift, scale, pull), others


@staged
def _normalize(
    x: Pointer, rows: Operand, features: Operand, available: Operand, kind: Operand, eps: Operand,
    weight: Pointer, bias: Pointer, out: Pointer,
) -> None:  # fmt: skip
    def terms(span: Span, deviation: Vector) -> list[Vector]:
        span.prefetch(x + RUN_AHEAD)
        span.prefetch(out)
        return []

    group = Group(rows, features, available)
    found, _ = _measure(x, group, kind, eps, 0, terms)
    normalized = found.normalizer(x)
    for span in spans(group):
        span.store(out, fma(normalized(span), span.of(weight), span.of(bias)))


@Kernel
def _norm(
    x: Pointer, rows: int, features: int, height: int, kind: int, eps: float,
    weight: Pointer, weighted: bool, bias: Pointer, biased: bool, out: Pointer, scratch: Pointer,
    part: int, parts: int,
) -> int:  # fmt: skip
    weights, biases = scratch, scratch + whole_vectors(features)
    _pad(weight, weighted, 1.0, features, weights)
    _pad(bias, biased, -0.0, features, biases)
    first, stop = share_blocks(rows, height, part, parts)
    for row in range(first, stop, height):
        start, left = row * features, stop - row
        _normalize(
            x + start, min(height, left), features, left * features, kind, eps, weights, biases,
            out + start,
        )  # fmt: skip
    return 0


@staged
def _differentiate(
    x: Pointer, rows: Operand, features: Operand, available: Operand, kind: Operand, eps: Operand,
    weight: Pointer, grad: Pointer, d_x: Pointer, subtotals: Pointer, summed: Operand,
) -> None:  # fmt: skip
    """If `summed`, also add to `subtotals`: a padded row for the weight, then one for the bias."""

    def terms(span: Span, deviation: Vector) -> list[Vector]:
        span.prefetch(d_x)
        d_normal = span.load(grad) * span.of(weight)
        return [d_normal, d_normal * deviation]

    group = Group(rows, features, available)
    found, (d_sums, products) = _measure(x, group, kind, eps, 2, terms)
    normalized, scales = found.normalizer(x), by_row(found.scale * found.unit)
    # A row's result does not change along a constant, nor along itself: those parts are taken out.
    means = by_row(where(kind == LAYER, d_sums / features, 0))
    alongs = by_row((d_sums * found.shift - products) * found.scale * found.pull)
    d_weight, d_bias = subtotals, subtotals + whole_vectors(features)
    for span in spans(group, 2 * LANES):  # Wider ones would not fit the registers.
        span.prefetch(x + rows * features)
        span.prefetch(grad + rows * features)
        normal, d_out = normalized(span), span.load(grad)
        d_centered = d_out * span.of(weight) - means[span.row]
        span.store(d_x, fma(normal, alongs[span.row], d_centered) * scales[span.row])
        with when(summed):
            (d_weight + span.column).store(fma(d_out, normal, span.of(d_weight)))
            (d_bias + span.column).store(d_out + span.of(d_bias))


@Kernel
def _norm_backward(
    x: Pointer, rows: int, features: int, height: int, block: int, kind: int, eps: float,
    weight: Pointer, weighted: bool, grad: Pointer, d_x: Pointer, subtotals: Pointer, summed: bool,
    weights: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    _pad(weight, weighted, 1.0, features, weights)
    width = 2 * whole_vectors(features)
    first, stop = share_blocks(rows, block, part, parts)
    for row in range(first, stop, height):
        own = subtotals + row // block * width
        if summed and row % block == 0:
            fill(own, 0, width)
        start, left = row * features, stop - row
        _differentiate(
            x + start, min(height, left), features, left * features, kind, eps, weights,
            grad + start, d_x + start, own, summed,
        )  # fmt: skip
    return 0


@Kernel
def _add_blocks(
    subtotals: Pointer, blocks: int, features: int, out: Pointer, part: int, parts: int
) -> int:
    stride = 2 * whole_vectors(features)
    first, stop = share_blocks(features, LANES, part, parts)
    for column in range(first, stop, LANES):
        total = splat(0, subtotals)
        for block in range(blocks):
            total += load(subtotals + (block * stride + column))
        store_upto(out + column, total, features - column)
    return 0
