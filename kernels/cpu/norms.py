"""Layer, RMS and L2 norms and their gradients. One compiled kernel serves all three kinds.

Each group of rows is read once for its sums, and once more to write its results.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..host_memory import allocate
from ..interface import Array, Norm
from .codegen import SCALAR, Memory, Operand, Pointer, Variable, Vector, coerce, repeat, when
from .compiler import Kernel, memory_of
from .folds import RUN_AHEAD, Fold
from .launch import launch, share_blocks
from .rowwise import GROUP_VALUES, Group, Span, by_row, fold_each, group_height, spans
from .staging import staged
from .target import LANES
from .vectors import (
    first_lanes,
    fma,
    load,
    load_upto,
    maximum,
    narrow,
    splat,
    sqrt,
    store,
    store_upto,
    where,
    whole_vectors,
)

LAYER, RMS, L2 = range(3)
KINDS = {"layer": LAYER, "rms": RMS, "l2": L2}
# About how many rows add to one subtotal of the weight's and the bias's gradients.
BLOCK_ROWS = 64
# An input this large comes from main memory, which is kept busiest if `norm` reads and writes in
# short turns: groups of so many values.
STREAMED_BYTES, STREAMED_GROUP = 8 << 20, 512


def norm(
    x: Array, weight: Array | None, bias: Array | None, out: Array, *, kind: Norm, eps: float
) -> None:
    if out.size == 0:
        return
    rows, features = x.shape
    memory = memory_of(x.dtype)
    height = group_height(features, STREAMED_GROUP if x.nbytes >= STREAMED_BYTES else GROUP_VALUES)
    launch(
        _norm.variant(memory, memory, memory, memory, Memory(memory.computed, memory.computed)),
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
    memory = memory_of(x.dtype)
    plain, computed = Memory(memory.computed, memory.computed), np.dtype(memory.computed)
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
    with repeat(whole_vectors(features) >> (LANES.bit_length() - 1)) as step:
        column = step * LANES
        (out + column).store(splat(default, out))
        with when(given):
            (out + column).store(load_upto(row + column, features - column))


class _Statistics(NamedTuple):
    """Each has a lane per row. A row is normalised to `(x - center - shift) * scale`."""

    center: Vector
    shift: Vector
    """A layer norm's mean is `center + shift`: one float cannot hold enough of a large one."""
    scale: Vector
    pull: Vector
    """The gradient of the divisor is the normalised row times this."""

    def normalizer(self, x: Pointer) -> Callable[[Span], Vector]:
        offset = self.shift * self.scale * -1
        centers, scales, offsets = map(by_row, (self.center, self.scale, offset))
        return lambda at: fma(at.load(x) - centers[at.row], scales[at.row], offsets[at.row])


def _measure(
    x: Pointer, group: Group, kind: Operand, eps: Operand, count: int,
    terms: Callable[[Span, Vector], list[Vector]],
) -> tuple[_Statistics, list[Vector]]:  # fmt: skip
    """Also sum `count` more `terms` along each row, which are given its deviations from center.

    Centers start at 0. If a layer norm's mean proves so far from that, next to the spread, that
    the variance would cancel, it becomes its row's center and the group is summed again.
    """

    def all_terms(span: Span) -> list[Vector]:
        deviation = span.load(x) - centers[span.row]
        return [deviation, deviation * deviation, *terms(span, deviation)]

    zeros, per_feature = splat(0, x), 1 / splat(group.features, x)
    centers, totals = by_row(zeros), [Variable(zeros) for _ in range(2 + count)]
    again = Variable(coerce(True, "bool"))
    with repeat(2) as attempt, when(again.get()):
        sums = fold_each(Fold("value", "sum", zeros.element), group, len(totals), all_terms)
        for total, lanes in zip(totals, sums, strict=True):
            total.set(lanes)
        mean = sums[0] * per_feature
        far = first_lanes(group.rows) & (4 * mean * sums[0] >= sums[1])
        again.set((kind == LAYER) & (attempt == 0) & narrow(operator.or_, far, SCALAR))
        with when(again.get()):
            centers.store(where(far, mean, 0))

    deviations, squares, *others = (total.get() for total in totals)
    shift = where(kind == LAYER, deviations * per_feature, 0)
    variance = maximum(0, squares * per_feature - shift * shift)
    root = sqrt(where(kind == L2, squares, variance + eps))
    scale = 1 / where(kind == L2, maximum(eps, root), root)
    pull = where(kind == L2, where(root < eps, zeros, 1), per_feature)
    return _Statistics(load(centers), shift, scale, pull), others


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
    normalized, scales = found.normalizer(x), by_row(found.scale)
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
            for column in range(0, width, LANES):
                store(own + column, splat(0, own))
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
