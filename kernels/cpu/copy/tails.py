"""Pick scalars from each item by the tail of one table of places, as combinations do."""

import numpy as np

from ...interface import Array
from ..common.codegen import Pointer
from ..common.compiler import Indices, Int32s, Kernel
from ..common.launch import launch, share_rows
from ..common.staging import staged
from .moves import units_of

BURST = 8  # Scalars that are copied with no branch on their number.


def pick_tails(
    values: Array, offsets: Array, places: Array, out_offsets: Array, out: Array
) -> None:
    unit, _ = units_of(out[:, None])
    items, spare = len(offsets) - 1, np.full(BURST, -1)
    padded = np.concatenate([places, spare], dtype=np.int32, casting="same_kind")
    launch(
        _pick_tails.variant(unit, unit), 3 * out.nbytes + 32 * items,
        values, offsets, items, padded, len(places), out_offsets, out,
    )  # fmt: skip


@staged
def _pick_burst(target: Pointer, end: Pointer, places: Pointer) -> None:
    for at in range(BURST):
        target[at] = end[places[at]]


@Kernel
def _pick_tails(
    values: Pointer, offsets: Indices, items: int, places: Int32s, size: int, out_offsets: Indices,
    out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """What spills past the end of one item's results, the next overwrites."""
    item, row, stop = share_rows(out_offsets, items, part, parts)
    while row < stop:
        last = min(out_offsets[item + 1], stop)
        end, tail = values + offsets[item + 1], places + (size - out_offsets[item + 1])
        for at in range(row, last, BURST):
            if at + BURST <= stop:
                _pick_burst(out + at, end, tail + at)
            else:
                for rest in range(at, last):
                    out[rest] = end[tail[rest]]
        row, item = last, item + 1
    return 0
