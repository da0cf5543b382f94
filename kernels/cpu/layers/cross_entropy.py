"""Cross-entropy, which never stores the softmax. Ignored rows cost next to nothing."""

import math

from ...interface import Array
from ..common.codegen import Operand, Pointer, Vector, repeat, when
from ..common.compiler import Indices, Kernel, memory_of
from ..common.elementary import exp, log
from ..common.launch import launch, share, share_blocks
from ..common.staging import staged
from ..common.vectors import splat, where
from ..segment.folds import Fold
from .rowwise import Group, Span, by_row, fold_each, group_height, spans


def cross_entropy(
    logits: Array, targets: Array, loss: Array, moments: Array, *, ignore_index: int
) -> None:
    rows, classes = logits.shape
    memory, plain = memory_of(logits.dtype), memory_of(loss.dtype)
    launch(
        _cross_entropy.variant(memory, plain, plain),
        8 * logits.size,
        *(logits, rows, classes, group_height(classes), targets, ignore_index, loss, moments),
    )


def cross_entropy_backward(
    logits: Array, targets: Array, moments: Array, grad: Array, out: Array, *, ignore_index: int
) -> None:
    memory, plain = memory_of(logits.dtype), memory_of(moments.dtype)
    launch(
        _cross_entropy_backward.variant(memory, plain, plain, memory),
        8 * logits.size,
        *(logits, *logits.shape, targets, ignore_index, moments, grad, out),
    )


def _is_class(target: Vector, classes: Operand) -> Operand:
    return (target >= 0) & (target < classes)


@staged
def _losses(
    logits: Pointer, rows: Operand, classes: Operand, available: Operand, targets: Indices,
    ignore_index: Operand, loss: Pointer, moments: Pointer,
) -> None:  # fmt: skip
    group, element = Group(rows, classes, available), logits.memory.computed

    def counts(row: Vector) -> Operand:
        return targets[row] != ignore_index

    def exponentials(span: Span) -> list[Vector]:
        span.prefetch(logits + rows * classes)
        return [exp(span.load(logits) - maxima[span.row])]

    highest, total = Fold("value", "fast_max", element), Fold("value", "sum", element)
    maxima = by_row(*fold_each(highest, group, 1, lambda span: [span.load(logits)], counts))
    log_sums = by_row(log(*fold_each(total, group, 1, exponentials, counts)))
    with repeat(rows) as row:
        target, row_max, log_sum = targets[row], maxima[row], log_sums[row]
        exists = _is_class(target, classes)
        chosen = where(exists, logits[row * classes + where(exists, target, 0)], math.nan)
        loss[row] = where(counts(row), log_sum - (chosen - row_max), 0)
        moments[2 * row] = where(counts(row), row_max, 0)
        moments[2 * row + 1] = where(counts(row), log_sum, 0)


@Kernel
def _cross_entropy(
    logits: Pointer, rows: int, classes: int, height: int, targets: Indices, ignore_index: int,
    loss: Pointer, moments: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share_blocks(rows, height, part, parts)
    for row in range(first, stop, height):
        _losses(
            logits + row * classes, min(height, stop - row), classes, (rows - row) * classes,
            targets + row, ignore_index, loss + row, moments + 2 * row,
        )  # fmt: skip
    return 0


@staged
def _row_gradient(
    logits: Pointer, classes: Operand, available: Operand, target: Operand, moments: Pointer,
    grad: Operand, out: Pointer,
) -> None:  # fmt: skip
    row_max, exists = moments[0], _is_class(target, classes)
    factor = where(exists, grad * exp(moments[1] * -1), math.nan)
    for span in spans(Group(1, classes, available)):
        span.store(out, exp(span.load(logits) - row_max) * factor)
    with when(exists):
        out[target] = exp(logits[target] - row_max) * factor - grad


@staged
def _clear_row(classes: Operand, available: Operand, out: Pointer) -> None:
    for span in spans(Group(1, classes, available)):
        span.store(out, splat(0, out, span.lanes))


@Kernel
def _cross_entropy_backward(
    logits: Pointer, rows: int, classes: int, targets: Indices, ignore_index: int,
    moments: Pointer, grad: Pointer, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(rows, part, parts)
    for row in range(first, stop):
        start, available = row * classes, (stop - row) * classes
        if targets[row] == ignore_index:
            _clear_row(classes, available, out + start)
        else:
            _row_gradient(
                logits + start, classes, available, targets[row], moments + 2 * row, grad[row],
                out + start,
            )  # fmt: skip
    return 0
