"""Copy evenly spaced runs of rows: slices, repeats, reversals and transposes."""

from typing import NamedTuple

import numpy as np

from ...interface import Array
from ..common.codegen import SCALAR, Operand, Pointer, Vector, coerce
from ..common.compiler import Indices, Kernel, helper
from ..common.launch import launch, share_rows
from ..common.staging import staged
from ..common.vectors import lane_numbers, narrow, store_upto, transpose
from .moves import MOVE, copy_spilling, move_size, units_of

SQUARE = 8  # The side of the squares that columns of scalars are transposed in.
BURST = 8  # Spaced scalars that are copied with no branch on the run's length.


class Known(NamedTuple):
    """What is compiled in. A short run takes so few instructions that a test of these shows."""

    step: int | None
    width: int | None


def copy_runs(
    values: Array, offsets: Array, starts: Array | None, steps: Array | int, out: Array
) -> None:
    if out.size == 0:
        return
    items, steps = len(offsets) - 1, np.asarray(steps, np.int64)
    step = int(steps) if steps.ndim == 0 else None
    unit, width = units_of(out)
    if width == 1:
        known = Known(step if step in (1, 0, -1) else None, 1)
    else:
        known = Known(step if step == 1 else None, None)
    launch(
        _copy_runs.variant(known, unit, unit),
        2 * out.nbytes + 32 * items,
        *(known, values, len(values) * width, width, offsets, items),
        *(offsets if starts is None else starts, starts is not None, steps, steps.ndim, out),
    )


@staged
def _step(known: Known, given: Pointer) -> Operand:
    return given[0] if known.step is None else coerce(known.step, "int64")


@staged
def _width(known: Known, width: Operand) -> Operand:
    return coerce(known.width or width, "int64")


@staged
def _has_scalars(known: Known) -> Vector:
    return coerce(known.width == 1, "bool")


@staged
def _move_repeated(target: Pointer, source: Pointer, room: Operand) -> None:
    store_upto(target, coerce(source[0], source.memory.computed, MOVE // source.itemsize), room)


@staged
def _move_reversed(target: Pointer, source: Pointer, room: Operand) -> None:
    """Move the elements that end with the one at `source`."""
    lanes = MOVE // source.itemsize
    store_upto(target, (source - (lanes - 1)).load(lanes).shuffle(reversed(range(lanes))), room)


@staged
def _copy_burst(target: Pointer, source: Pointer, step: Operand) -> None:
    for place in range(BURST):
        target[place] = source[step * place]


@helper
def _copy_scalars(
    target: Pointer, values: Pointer, size: int, source: int, step: int, count: int, room: int
) -> None:
    """Copy at least `count` scalars, and at least one. Each way copies several if it safely can."""
    done, move = 0, move_size(values)
    while True:
        at = source + done * step
        if step == 0:
            _move_repeated(target + done, values + at, room - done)
            done += move
        elif step == -1 and at >= move - 1:
            _move_reversed(target + done, values + at, room - done)
            done += move
        elif (abs(step) < size) & (0 <= at + (BURST - 1) * step < size) & (done + BURST <= room):
            _copy_burst(target + done, values + at, step)
            done += BURST
        else:
            target[done] = values[at]
            done += 1
        if done >= count:
            return


@staged
def _are_columns(
    offsets: Pointer, starts: Pointer, has_starts: Operand, steps: Pointer, step_stride: Operand
) -> Vector:
    """Whether SQUARE runs have one length and one step, and start side by side."""
    lengths = (offsets + 1).load(SQUARE) - offsets.load(SQUARE)
    adjacent = starts.load(SQUARE) == lane_numbers(SQUARE) + starts[0]
    fits = (lengths == offsets[1] - offsets[0]) & (adjacent | (has_starts == 0))
    result = narrow(lambda x, y: x & y, fits, SCALAR)
    for run in range(1, SQUARE):
        result = result & (steps[step_stride * run] == steps[0])
    return result


@staged
def _transpose_square(target: Pointer, count: Operand, source: Pointer, step: Operand) -> None:
    rows = [(source + step * row).load(SQUARE) for row in range(SQUARE)]
    for number, column in enumerate(transpose(rows)):
        (target + count * number).store(column)


@Kernel
def _copy_runs(
    known: Known, values: Pointer, size: int, row_size: int, offsets: Indices, items: int,
    starts: Indices, has_starts: bool, steps: Indices, step_stride: int, out: Pointer,
    part: int, parts: int,
) -> int:  # fmt: skip
    """`skipped` counts the rows of the first item that earlier parts copy."""
    width = _width(known, row_size)
    item, row, stop = share_rows(offsets, items, part, parts)
    skipped = row - offsets[item]
    while row < stop:
        count = min(offsets[item + 1], stop) - row
        own_step = steps + item * step_stride
        step = _step(known, own_step)
        source = ((starts[item] if has_starts else item) + skipped * step) * width
        # An empty item moves junk from the first row, which is quicker than a branch to skip it.
        source = source if count else 0
        target, room = out + row * width, (stop - row) * width
        if step == 1:
            copy_spilling(target, values + source, count * width, size - source, room)
        elif not _has_scalars(known):
            for done in range(count):
                at, to = source + done * step * width, done * width
                copy_spilling(target + to, values + at, width, size - at, room - to)
        elif (
            min(step, count, items - item) >= SQUARE
            and count * SQUARE <= room
            and skipped == 0
            and _are_columns(offsets + item, starts + item, has_starts, own_step, step_stride)
        ):
            for done in range(0, count, SQUARE):
                top = min(done, count - SQUARE)  # The last square may overlap the one before.
                _transpose_square(target + top, count, values + (source + top * step), step)
            item += SQUARE - 1
            count *= SQUARE
        else:
            _copy_scalars(target, values, size, source, step, count, room)
        item, row, skipped = item + 1, row + count, 0
    return 0
