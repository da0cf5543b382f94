"""Layer, RMS and L2 norms and their gradients. One compiled kernel serves all three kinds.

A layer norm measures each row from its *center*: its mean, rounded. Where the mean is large one
float cannot hold enough of it, so the pass that sums the squares also finds the *shift* from the
center to the mean. For the other kinds both are 0.
"""

from typing import NamedTuple

import numpy as np

from ..interface import Array, Norm
from .codegen import Memory, Operand, Pointer, Variable, Vector, coerce, repeat, when
from .compiler import Kernel, memory_of
from .folds import Fold
from .launch import launch, share_blocks
from .memory import allocate
from .reductions import segment_reduce
from .rowwise import Group, Span, by_row, fold_each, group_height, spans
from .staging import staged
from .target import LANES
from .vectors import fma, load_upto, maximum, splat, sqrt, store, where, whole_vectors

LAYER, RMS, L2 = range(3)
KINDS = {"layer": LAYER, "rms": RMS, "l2": L2}
# About how many rows add to one subtotal of the weight's and the bias's gradients.
BLOCK_ROWS = 64


def norm(
    x: Array, weight: Array | None, bias: Array | None, out: Array, *, kind: Norm, eps: float
) -> None:
    if out.size == 0:
        return
    rows, features = x.shape
    memory = memory_of(x.dtype)
    launch(
        _norm.variant(memory, memory, memory, memory, Memory(memory.computed, memory.computed)),
        2 * out.nbytes,
        *(x, rows, features, group_height(features), KINDS[kind], eps),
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
    subtotals = allocate((-(-rows // block) if summed else 0, 2 * padded), computed)
    launch(
        _norm_backward.variant(memory, memory, memory, memory, plain, plain),
        3 * x.nbytes,
        *(x, rows, features, height, block, KINDS[kind], eps),
        *(x if weight is None else weight, weight is not None, grad, d_x, subtotals, summed),
        scratch=padded * computed.itemsize,
    )
    if summed:
        totals, zero = allocate((1, 2 * padded), computed), np.zeros((), computed)
        blocks = np.array([0, len(subtotals)], np.int64)
        segment_reduce(subtotals, blocks, totals, op="sum", empty=zero, ddof=0)
        for result, total in zip((d_weight, d_bias), totals.reshape(2, padded), strict=True):
            if result is not None:
                with np.errstate(all="ignore"):  # A half may overflow.
                    result[...] = total[:features]


@staged
def _pad(row: Pointer, given: Operand, default: Operand, features: Operand, out: Pointer) -> None:
    """Copy a weight or a bias, or else repeat `default`, up to a whole number of vectors."""
    with repeat(whole_vectors(features) >> (LANES.bit_length() - 1)) as step:
        column = step * LANES
        (out + column).store(splat(default, out))
        with when(given):
            (out + column).store(load_upto(row + column, features - column))


def _sum(x: Pointer) -> Fold:
    return Fold("value", "sum", x.memory.computed)


def _centers(x: Pointer, group: Group, kind: Vector) -> Pointer:
    centers = Variable(splat(0, x))
    with when(kind == LAYER):
        (sums,) = fold_each(_sum(x), group, 1, lambda span: [span.load(x)])
        centers.set(sums / group.features)
    return by_row(centers.get())


class _Spread(NamedTuple):
    """Each has a lane per row."""

    shift: Vector
    scale: Vector
    """One over what a row is divided by."""
    pull: Vector
    """How the log of that divisor grows with the row: by `pull * scale * normalised row`."""


def _spread(
    sums: Vector, squares: Vector, features: Operand, kind: Vector, eps: Operand
) -> _Spread:
    """From the sums of a row's deviations from its center, and of their squares."""
    shift = where(kind == LAYER, sums / features, 0)
    variance = maximum(0, squares / features - shift * shift)
    root = sqrt(where(kind == L2, squares, variance + eps))
    scale = 1 / where(kind == L2, maximum(eps, root), root)
    one = coerce(1, root.element, LANES)
    return _Spread(shift, scale, where(kind == L2, where(root < eps, 0, one), one / features))


@staged
def _normalize(
    x: Pointer, rows: Operand, features: Operand, available: Operand, kind: Operand, eps: Operand,
    weight: Pointer, bias: Pointer, out: Pointer,
) -> None:  # fmt: skip
    group = Group(rows, features, available)
    centers = _centers(x, group, kind)

    def terms(span: Span) -> list[Vector]:
        span.prefetch(out, 0)
        deviation = span.load(x) - centers[span.row]
        return [deviation, deviation * deviation]

    sums, squares = fold_each(_sum(x), group, 2, terms)
    shifts, scales, _ = map(by_row, _spread(sums, squares, features, kind, eps))
    with repeat(rows) as row:
        center, shift, scale = centers[row], shifts[row], scales[row]
        for span in spans(group, row):
            span.prefetch(x, 1)
            normal = (span.load(x) - center - shift) * scale
            span.store(out, fma(normal, span.of(weight), span.of(bias)))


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
    group = Group(rows, features, available)
    centers = _centers(x, group, kind)

    def terms(span: Span) -> list[Vector]:
        span.prefetch(d_x, 0)
        deviation, d_normal = span.load(x) - centers[span.row], span.load(grad) * span.of(weight)
        return [deviation, deviation * deviation, d_normal, d_normal * deviation]

    sums, squares, d_sums, products = fold_each(_sum(x), group, 4, terms)
    spread = _spread(sums, squares, features, kind, eps)
    shifts, scales = by_row(spread.shift), by_row(spread.scale)
    # A row's result does not change along a constant, nor along itself: those parts are taken out.
    means = by_row(where(kind == LAYER, d_sums / features, 0))
    alongs = by_row((products - d_sums * spread.shift) * spread.scale * spread.pull)
    d_weight, d_bias = subtotals, subtotals + whole_vectors(features)
    with repeat(rows) as row:
        center, shift, scale = centers[row], shifts[row], scales[row]
        mean, along = means[row], alongs[row]
        for span in spans(group, row):
            span.prefetch(x, 1)
            span.prefetch(grad, 1)
            normal, d_out = (span.load(x) - center - shift) * scale, span.load(grad)
            span.store(d_x, fma(normal, along * -1, d_out * span.of(weight) - mean) * scale)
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
