"""The mean of each series without its NaNs, with the sum and the count from one read."""

import math

from ..common.codegen import Operand, Pointer, Vector
from ..common.compiler import Indices, Kernel
from ..common.launch import share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    bits_of,
    count_bits,
    lane_numbers,
    load_upto,
    prefetch_soon,
    splat,
    sum_lanes,
    where,
)
from .folds import CHUNK_VALUES, RUN_AHEAD, RUN_BLOCK


@staged
def _is_number(x: Vector, rows: Operand) -> Operand:
    return (x == x) & (lane_numbers(LANES) < rows)


@Kernel
def nanmean_series(
    values: Pointer, offsets: Indices, items: int, empty: float, out: Pointer, part: int, parts: int
) -> int:
    """Return 1 on meeting an item that threads should share, and else 0."""
    first, stop = share_items(offsets, items, part, parts)
    for item in range(first, stop):
        start, end = offsets[item], offsets[item + 1]
        if end - start > CHUNK_VALUES:
            return 1
        total, count = 0.0, 0
        for block in range(start, end, RUN_BLOCK):
            sums = splat(0, values)
            for at in range(block, min(block + RUN_BLOCK, end), LANES):
                prefetch_soon(values + at + RUN_AHEAD, LANES)
                x = load_upto(values + at, offsets[items] - at)
                is_number = _is_number(x, end - at)
                sums += where(is_number, x, 0)
                count += count_bits(bits_of(is_number))
            total += sum_lanes(sums)
        out[item] = total / count if count else math.nan if start < end else empty
    return 0
