"""Find the order and the tie (`sweeps.py`) of the key that has a given rank.

This is quickselect in whole vectors. For a long item a sample first gives a *bracket*: two orders
that are all but sure to have the answer between them, as in Floyd and Rivest's algorithm. Pivots
and samples are pseudo-random. They decide how long a search takes, and never what it finds.
"""

import math

from ..common.codegen import SCALAR, Operand, Pointer, Vector
from ..common.compiler import Bytes, helper
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    as_plain,
    cast_like,
    first_lanes,
    load,
    local_array,
    maximum,
    minimum,
    narrow,
    splat,
    store,
    where,
)
from .sweeps import count_around, greatest_order, sift, sift_few

# So few orders are ranked by counting, with no branch.
FEW = 16
# The spare room that orders need after them.
SLACK = max(FEW, LANES)
SAMPLED_ROWS = 2048
MOST_SAMPLES = 4096
# For a rank among the first 1 / _SPARSE of an item, as in `topk`, a branch on each vector pays.
_SPARSE = 128
_ENDLESS = 1 << 62


@staged
def as_orders(scratch: Pointer, keys: Pointer) -> Pointer:
    return as_plain(cast_like(scratch, keys))


@staged
def _padded(orders: Pointer, count: Operand) -> Vector:
    own = where(first_lanes(count, FEW), load(orders, FEW), greatest_order(orders))
    store(orders.opaque(), own)  # Or LLVM would store under a mask, which is slow on AMD.
    return own


@staged
def _count_lesser(orders: Pointer, own: Vector) -> Vector:
    less = splat(0, orders, FEW)
    for other in range(FEW):
        less = less + (own > orders[other]).to(own.element)
    return less


@staged
def _greatest_within(x: Vector, less: Vector, rank: Operand, least: Operand) -> Operand:
    return narrow(maximum, where(less <= rank, x, least), SCALAR).to("int64")


@staged
def _median(a: Operand, b: Operand, c: Operand) -> Operand:
    return maximum(minimum(a, b), minimum(maximum(a, b), c)).to("int64")


@staged
def _scattered(step: Operand, count: Operand) -> Operand:
    """A number below `count`. Successive steps spread evenly, by the golden ratio."""
    return (step * 0x9E3779B9 & 0xFFFFFFFF) * minimum(count, 1 << 31) >> 32


@helper
def order_at(orders: Pointer, count: int, rank: int, shuffles: Bytes) -> tuple[int, int]:
    """The order and the tie of a rank. `orders` are overwritten, and need SLACK."""
    greatest, step = greatest_order(orders), count
    while count > FEW:
        a, b = orders[_scattered(step, count)], orders[_scattered(step + 1, count)]
        pivot, step = _median(a, b, orders[_scattered(step + 2, count)]), step + 3
        less, equal = count_around(orders, count, _ENDLESS, 0, 0, pivot)
        if less <= rank < less + equal:
            return pivot, rank - less
        low, high = (~greatest, pivot - 1) if rank < less else (pivot + 1, greatest)
        less, count = sift(orders, count, _ENDLESS, 0, 0, low, high, shuffles, orders)
        rank -= less
    own = _padded(orders, count)
    lesser = _count_lesser(orders, own)
    order = _greatest_within(own, lesser, rank, ~greatest)
    return order, rank - _greatest_within(lesser, lesser, rank, 0)


@helper
def bracket(
    keys: Pointer, rows: int, infinity: int, flip: int, rank: int, shuffles: Bytes, orders: Pointer
) -> tuple[int, int]:
    """Of at least SAMPLED_ROWS keys. `orders` is scratch for as many."""
    samples = min(int(math.sqrt(rows)) * 4, MOST_SAMPLES)
    sample, stride = local_array(keys, MOST_SAMPLES), rows // samples
    for at in range(samples):
        sample[at] = keys[at * rows // samples + _scattered(at, stride)]
    centre = rank / rows * samples
    margin = 3 * math.sqrt(centre * (1 - rank / rows)) + 3  # Three standard deviations, and more.
    least, greatest = ~greatest_order(keys), greatest_order(keys)
    low, high = least, greatest
    for side in range(2):
        bound = int(centre + (margin if side else -margin))
        if 0 <= bound < samples:
            sift(sample, samples, MOST_SAMPLES, infinity, flip, least, greatest, shuffles, orders)
            order, _ = order_at(orders, samples, bound, shuffles)
            low, high = (low, order) if side else (order, high)
    return low, high


@helper
def select(
    keys: Pointer, rows: int, available: int, infinity: int, flip: int, rank: int, shuffles: Bytes,
    orders: Pointer,
) -> tuple[int, int]:  # fmt: skip
    """The order and the tie of a rank. `orders` is scratch for `rows` and SLACK."""
    least, greatest = ~greatest_order(keys), greatest_order(keys)
    low, high = least, greatest
    if rows >= SAMPLED_ROWS:
        low, high = bracket(keys, rows, infinity, flip, rank, shuffles, orders)
    while True:
        if low == least and high != greatest and rank < rows // _SPARSE:
            less, count = 0, sift_few(keys, rows, available, infinity, flip, high, shuffles, orders)
        else:
            less, count = sift(keys, rows, available, infinity, flip, low, high, shuffles, orders)
        if less <= rank < less + count:
            return order_at(orders, count, rank - less, shuffles)
        low, high = least, greatest
