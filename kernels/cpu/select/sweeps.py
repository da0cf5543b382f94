"""Sweeps through keys, a vector at a time, which compare their orders (`ordering.py`) with one.

Each takes `rows` keys from memory that ends after `available`. A key's *tie* is how many earlier
keys of its item have its order. So an order and a tie name one key, as a stable sort would.
"""

import functools

from ..common.codegen import Operand, Pointer, Vector, builder, coerce, llvm_type
from ..common.compiler import Bytes, Indices, helper
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    bits_of,
    count_bits,
    first_lanes,
    lowest_bit,
    minimum,
    narrow,
    permute,
    prefetch_soon,
    viewed_as,
    where,
)
from ..copy.compress import SHUFFLE
from ..sort.keys import load_orders

_BLOCK = 4 * LANES
_AHEAD = 512  # How many keys ahead to prefetch.


@staged
def greatest_order(keys: Pointer) -> Operand:
    return coerce((1 << (63 if keys.itemsize == 8 else 31)) - 1, "int64")


@staged
def nan_order(keys: Pointer) -> Operand:
    return coerce((1 << (8 * keys.itemsize - 1)) - 1, "int64")


@staged
def _present(rows: Operand) -> Operand:
    """A bit for each lane that holds one of `rows`."""
    return (coerce(1, "int64") << minimum(rows, LANES)) - 1


@staged
def _pack(target: Pointer, orders: Vector, bits: Operand, shuffles: Pointer) -> None:
    """Store the lanes that `bits` names, and then junk up to a whole vector."""
    words = target.itemsize // 4
    rows = min(SHUFFLE // words, LANES)
    for row in range(0, LANES, rows):
        pattern, lanes = bits >> row & (1 << rows) - 1, rows * words
        part = builder().bitcast(
            orders.shuffle(range(row, row + rows)).ir, llvm_type("int32", lanes)
        )
        picks = (shuffles + pattern * SHUFFLE).load(lanes).to("int32")
        viewed_as(target, "int32").store(permute(Vector("int32", lanes, part), picks))
        target += count_bits(pattern)


@staged
def _least_lane(orders: Vector) -> Operand:
    return narrow(minimum, orders, 0).to("int64")


@staged
def _lesser_if_above(least: Vector, orders: Vector, bound: Operand, rows: Operand) -> Vector:
    return where(
        (orders > bound) & first_lanes(minimum(rows, LANES)), minimum(least, orders), least
    )


@helper
def count_around(
    keys: Pointer, rows: int, available: int, infinity: int, flip: int, order: int
) -> tuple[int, int]:
    """How many keys are less than `order`, and how many equal."""
    less = equal = 0
    for at in range(0, rows, LANES):
        orders = load_orders(keys + at, available - at, infinity, flip)
        present = _present(rows - at)
        less += count_bits(bits_of(orders < order) & present)
        equal += count_bits(bits_of(orders == order) & present)
    return less, equal


@helper
def sift(
    keys: Pointer, rows: int, available: int, infinity: int, flip: int, low: int, high: int,
    shuffles: Bytes, kept: Pointer,
) -> tuple[int, int]:  # fmt: skip
    """Keep the orders from `low` to `high`. Return how many are less, and how many are kept.

    `kept` needs a vector of spare room, and may be `keys` itself if those are orders.
    """
    less = count = 0
    for at in range(0, rows, LANES):
        orders = load_orders(keys + at, available - at, infinity, flip)
        present = _present(rows - at)
        below = bits_of(orders < low) & present
        bits = present & ~(below | bits_of(orders > high))
        _pack(kept + count, orders, bits, shuffles)
        less += count_bits(below)
        count += count_bits(bits)
    return less, count


@staged
def _reaches(keys: Pointer, infinity: Operand, flip: Operand, bound: Operand) -> Operand:
    orders = [load_orders(keys + at, LANES, infinity, flip) for at in range(0, _BLOCK, LANES)]
    return bits_of(functools.reduce(minimum, orders) <= bound)


@helper
def _skip_greater(keys: Pointer, at: int, stop: int, infinity: int, flip: int, bound: int) -> int:
    """Step over whole blocks of keys that are all greater than `bound`."""
    while at + _BLOCK <= stop and not _reaches(keys + at, infinity, flip, bound):
        prefetch_soon(keys + at + _AHEAD, _BLOCK)
        at += _BLOCK
    return at


@helper
def sift_few(
    keys: Pointer, rows: int, available: int, infinity: int, flip: int, high: int, shuffles: Bytes,
    kept: Pointer,
) -> int:  # fmt: skip
    """`sift` with no lower bound, for when most vectors hold nothing to keep. Return the count."""
    count, at = 0, 0
    while at < rows:
        at = _skip_greater(keys, at, rows, infinity, flip, high)
        for _ in range(_BLOCK // LANES):
            orders = load_orders(keys + at, available - at, infinity, flip)
            bits = bits_of(orders <= high) & _present(max(rows - at, 0))
            _pack(kept + count, orders, bits, shuffles)
            count, at = count + count_bits(bits), at + LANES
    return count


@helper
def find_tie(
    keys: Pointer, rows: int, available: int, infinity: int, flip: int, order: int, tie: int
) -> int:
    """The place of a key, or -1 if there is none."""
    for at in range(0, rows, LANES):
        orders = load_orders(keys + at, available - at, infinity, flip)
        bits = bits_of(orders == order) & _present(rows - at)
        if tie < count_bits(bits):
            while tie:
                bits, tie = bits & (bits - 1), tie - 1
            return at + lowest_bit(bits)  # type: ignore[no-any-return]
        tie -= count_bits(bits)
    return -1


@staged
def _greatest_orders(keys: Pointer) -> Vector:
    return coerce(greatest_order(keys), keys.memory.computed, LANES)


@helper
def least_above(
    keys: Pointer, rows: int, available: int, infinity: int, flip: int, order: int
) -> int:
    least = _greatest_orders(keys)
    for at in range(0, rows, LANES):
        orders = load_orders(keys + at, available - at, infinity, flip)
        least = _lesser_if_above(least, orders, order, rows - at)
    return _least_lane(least)  # type: ignore[no-any-return]


@helper
def deal(
    keys: Pointer, first: int, stop: int, available: int, infinity: int, flip: int, order: int,
    tie: int, rank: int, less: int, ties: int, is_whole: bool, out: Indices,
) -> None:  # fmt: skip
    """Write places `first` to `stop` of an item on their side of the pivot, which has `rank`.

    Of the earlier keys, `less` are less than the pivot and `ties` have its order. Unless
    `is_whole`, `out` ends with the pivot.
    """
    front = less + min(ties, tie)
    back = rank + first - front + (ties <= tie)
    following = first
    while following < stop:
        at = following if is_whole else _skip_greater(keys, following, stop, infinity, flip, order)
        orders = load_orders(keys + at, available - at, infinity, flip)
        present, following = _present(stop - at), at + LANES
        ahead, equal = bits_of(orders < order) & present, bits_of(orders == order) & present
        pivot = 0
        while equal and ties <= tie:
            if ties < tie:
                ahead |= equal & -equal
            else:
                pivot, out[rank] = equal & -equal, at + lowest_bit(equal)
            equal, ties = equal & (equal - 1), ties + 1
        if is_whole and not pivot:  # One loop, with no branch on a key.
            for lane in range(min(stop - at, LANES)):
                is_ahead = ahead >> lane & 1
                out[back + ((front - back) & -is_ahead)] = at + lane
                front, back = front + is_ahead, back + 1 - is_ahead
            continue
        behind = present & ~(ahead | pivot) if is_whole else 0
        while ahead:
            out[front] = at + lowest_bit(ahead)
            ahead, front = ahead & (ahead - 1), front + 1
        while behind:
            out[back] = at + lowest_bit(behind)
            behind, back = behind & (behind - 1), back + 1
