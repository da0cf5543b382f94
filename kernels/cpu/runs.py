"""Copy evenly spaced runs of rows: slices, repeats, reversals and transposes."""

import numpy as np

from ..interface import Array
from .codegen import Operand, Pointer, coerce
from .compiler import Indices, Kernel, helper
from .launch import launch, share_rows
from .moves import MOVE, copy_spilling, move_size, units_of
from .staging import staged
from .vectors import store_upto


def copy_runs(
    values: Array, offsets: Array, starts: Array | None, steps: Array | int, out: Array
) -> None:
    if out.size == 0:
        return
    unit, width = units_of(out)
    items = len(offsets) - 1
    launch(
        _copy_runs.variant(unit, unit),
        2 * out.nbytes + 32 * items,
        *(values, len(values) * width, width, offsets, items),
        *(offsets if starts is None else starts, starts is not None),
        *(np.asarray(steps, np.int64), np.ndim(steps), out),
    )


@staged
def _move_repeated(target: Pointer, source: Pointer, room: Operand) -> None:
    store_upto(target, coerce(source[0], source.memory.computed, MOVE // source.itemsize), room)


@staged
def _move_reversed(target: Pointer, source: Pointer, room: Operand) -> None:
    """Move the elements that end with the one at `source`."""
    lanes = MOVE // source.itemsize
    store_upto(target, (source - (lanes - 1)).load(lanes).shuffle(reversed(range(lanes))), room)


@helper
def _copy_scalars(
    target: Pointer, values: Pointer, source: int, step: int, count: int, room: int
) -> None:
    done, move = 0, move_size(values)
    if step == 0:
        while True:
            _move_repeated(target + done, values + source, room - done)
            done += move
            if done >= count:
                return
    if step == -1:
        while source - done >= move - 1:
            _move_reversed(target + done, values + (source - done), room - done)
            done += move
            if done >= count:
                return
    while done < count:
        target[done] = values[source + done * step]
        done += 1


@Kernel
def _copy_runs(
    values: Pointer, size: int, width: int, offsets: Indices, items: int,
    starts: Indices, has_starts: bool, steps: Indices, step_stride: int, out: Pointer,
    part: int, parts: int,
) -> int:  # fmt: skip
    item, row, stop = share_rows(offsets, items, part, parts)
    while row < stop:
        count, step = min(offsets[item + 1], stop) - row, steps[item * step_stride]
        source = (starts[item] if has_starts else item) + (row - offsets[item]) * step
        # An empty item moves junk from the first row, which is quicker than a branch to skip it.
        source = source * width if count else 0
        target, room = out + row * width, (stop - row) * width
        if step == 1:
            copy_spilling(target, values + source, count * width, size - source, room)
        elif width == 1:
            _copy_scalars(target, values, source, step, count, room)
        else:
            for done in range(0, count * width, width):
                at = source + done * step
                copy_spilling(target + done, values + at, width, size - at, room - done)
        row += count
        item += 1
    return 0
