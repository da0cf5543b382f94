"""Shift or roll the rows of each item. The kernel sees only bytes, so it has one variant."""

import numpy as np

from ...interface import Array
from ..common.compiler import Bytes, Indices, Kernel, helper
from ..common.launch import launch, share_rows
from ..common.vectors import load, store_upto
from .moves import MOVE, copy_spilling


def segment_shift(
    values: Array, offsets: Array, shifts: Array | int, out: Array, *, fill: Array | None,
    reverse: bool,
) -> None:  # fmt: skip
    if out.size == 0:
        return
    items, shifts = len(offsets) - 1, np.asarray(shifts, np.int64)
    pattern = np.full(MOVE // out.itemsize, 0 if fill is None else fill, out.dtype)
    launch(
        _shift.variant(),
        2 * out.nbytes + 32 * items,
        *(values, out.shape[1] * out.itemsize, offsets, items),
        *(shifts, shifts.ndim, reverse, fill is None, pattern, out),
    )


@helper
def _reduced(shift: int, length: int, wraps: bool) -> int:
    """The shift within [-length, length] that has the same effect. Few need the slow division."""
    if wraps and length > 0 and not -length <= shift <= length:
        return shift % length
    return max(-length, min(shift, length))


@helper
def _fill_spilling(target: Bytes, pattern: Bytes, count: int, room: int) -> None:
    filler = load(pattern, MOVE)
    for done in range(0, count, MOVE):
        store_upto(target + done, filler, room - done)


@Kernel
def _shift(
    values: Bytes, width: int, offsets: Indices, items: int, shifts: Indices, shift_stride: int,
    reverse: bool, wraps: bool, pattern: Bytes, out: Bytes, part: int, parts: int,
) -> int:  # fmt: skip
    """An item's last `heads` rows go to its front, and the others follow them from `seam` on."""
    item, row, stop = share_rows(offsets, items, part, parts)
    size, at, limit = offsets[items] * width, row * width, stop * width
    while at < limit:
        length = offsets[item + 1] - offsets[item]
        by = _reduced(shifts[item * shift_stride], length, wraps)
        by = -by if reverse else by
        heads = by + length if by < 0 else by
        end = min(offsets[item + 1] * width, limit)
        seam = max(at, min((offsets[item] + heads) * width, end))
        if at < seam:
            if wraps or by < 0:
                source = at + (length - heads) * width
                copy_spilling(out + at, values + source, seam - at, size - source, limit - at)
            else:
                _fill_spilling(out + at, pattern, seam - at, limit - at)
        if seam < end:
            if wraps or by >= 0:
                source = seam - heads * width
                copy_spilling(out + seam, values + source, end - seam, size - source, limit - seam)
            else:
                _fill_spilling(out + seam, pattern, end - seam, limit - seam)
        item, at = item + 1, end
    return 0
