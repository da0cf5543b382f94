"""Correlation and convolution, item by item. Each lane sums one result, in 64 bits."""

from typing import NamedTuple

from ...interface import Array
from ..common.codegen import Operand, Pointer, Vector
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.launch import launch, share_rows
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import lane_numbers, load, local_array, splat, store, store_upto, where

BLOCK = 2 * LANES  # Results that are summed together: four registers hide the latency of a sum.


class Items(NamedTuple):
    x_offsets: Indices
    tap_offsets: Indices
    tap_stride: int  # 0 if all items have the first one's taps, or else 1.
    offsets: Indices
    lags: Indices
    items: int


def segment_correlate(
    x: Array, taps: Array, x_offsets: Array, tap_offsets: Array | None, offsets: Array,
    lags: Array, out: Array, *, step: int,
) -> None:  # fmt: skip
    if out.size == 0:
        return
    memory, shared = memory_of(x.dtype, "int64" if x.dtype.kind == "i" else "float64"), False
    if tap_offsets is None:
        shared, tap_offsets = True, offsets[:2].copy()
        tap_offsets[1] = taps.size
    items = (x_offsets, tap_offsets, int(not shared), offsets, lags, lags.size)
    cost = out.size * (8 + min(x.size, taps.size if shared else taps.size // lags.size))
    launch(_correlate.variant(memory, memory, memory), cost, x, taps, items, step, out)


@staged
def _inside(terms: Vector, place: Operand, length: Operand) -> Vector:
    """0 in the lanes outside the item. Masking the product keeps NaN and infinities out too."""
    places = (lane_numbers(BLOCK) + place).view("uint64")
    return where(places < length.view("uint64"), terms, 0)


@helper
def _taps_that_meet(place: int, places: int, length: int, count: int, step: int) -> tuple[int, int]:
    """The range of taps that meet a value of the item, for any of `places` results."""
    low = 1 - place - places if step > 0 else place - length + 1
    return max(low, 0), min(low + length + places - 1, count)


@Kernel
def _correlate(
    x: Pointer, taps: Pointer, batch: Items, step: int, out: Pointer, part: int, parts: int
) -> int:
    """What spills past the end of one item's results, the next overwrites."""
    item, row, stop = share_rows(batch.offsets, batch.items, part, parts)
    size, edge = batch.x_offsets[batch.items], local_array(x, BLOCK)
    while row < stop:
        end = min(batch.offsets[item + 1], stop)
        start, own = batch.x_offsets[item], item * batch.tap_stride
        length, first_tap = batch.x_offsets[item + 1] - start, batch.tap_offsets[own]
        count = batch.tap_offsets[own + 1] - first_tap
        for at in range(row, end, BLOCK):
            place, total = at - batch.offsets[item] + batch.lags[item], splat(0, x, BLOCK)
            low, high = _taps_that_meet(place, BLOCK, length, count, step)
            near, far = place + step * low, place + step * (high - 1)
            if min(near, far) >= 0 and max(near, far) + BLOCK <= length:
                for k in range(low, high):
                    total += load(x + (start + place + step * k), BLOCK) * taps[first_tap + k]
            else:
                for k in range(low, high):
                    here = place + step * k
                    source = x + (start + here)
                    if start + here < 0 or start + here + BLOCK > size:
                        store(edge, splat(0, x, BLOCK))
                        for lane in range(max(-here, 0), min(length - here, BLOCK)):
                            edge[lane] = source[lane]
                        source = edge
                    total += _inside(load(source, BLOCK) * taps[first_tap + k], here, length)
            store_upto(out + at, total, stop - at)
        row, item = max(row, end), item + 1
    return 0
