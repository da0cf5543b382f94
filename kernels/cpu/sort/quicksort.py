"""A quicksort in whole vectors, for items of 32-bit keys whose places are not wanted.

It sorts the orders, and turns them back into keys. Only zeros and NaNs are equal with different
bits, so those alone are then put back in their first order, which makes the sort stable.
"""

from ..common.codegen import Operand, Pointer, Variable, Vector, coerce, constant
from ..common.compiler import Bytes, Indices, Int32s, Kernel, helper
from ..common.launch import share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    bits_of,
    each_vector,
    fill,
    first_lanes,
    load,
    load_upto,
    local_int32s,
    lowest_bit,
    minimum,
    store,
    store_upto,
    sum_lanes,
    transpose,
    where,
)
from ..copy.compress import WORD
from .bitonic import LAST_TAG, sorted_registers
from .keys import load_orders, local_indices
from .pivots import next_random, partition, pick_pivot, sorted_lanes

SQUARE = LANES * LANES
LEAF_ROWS = 2 * SQUARE  # What the network takes.
MOST_LEVELS = 96
_SIGN = -(1 << 31)
# The entries of a range that waits. The least and the greatest are bounds on its orders.
_START, _STOP, _LEAST, _GREATEST, _LEVEL, _RANGE_SIZE = range(6)
_STACK_SIZE = _RANGE_SIZE * MOST_LEVELS


@staged
def _keys_of(orders: Vector, infinity: Operand, flip: Operand) -> Vector:
    """Undo `load_orders`, but for the sign of a zero and the bits of a NaN."""
    x = orders ^ flip
    return where(x < where(infinity != 0, coerce(0, "int32"), _SIGN), _SIGN - x, x)


@staged
def _run_network(
    orders: Pointer, rows: Operand, infinity: Operand, flip: Operand, out: Pointer, size: int
) -> None:
    """Sort LANES to `size` orders into keys. A vector that would pass their end moves back."""
    starts = range(0, size, LANES)
    moved = [minimum(rows - LANES, at) for at in starts]
    registers, lanes = [load(orders + at) for at in moved], constant("int32", range(LANES))
    for i in range(LANES if size > SQUARE else 1, len(starts)):
        registers[i] = where(lanes >= starts[i] - moved[i], registers[i], LAST_TAG)
    registers, keys = sorted_registers(registers), local_int32s(size)
    for first in range(0, len(starts), LANES):
        for lane, x in enumerate(transpose(registers[first : first + LANES])):
            store(keys + (lane * len(starts) + first), _keys_of(x, infinity, flip))
    for at in moved:
        store(out + at, load(keys + at))


@helper
def _sort_leaf(orders: Int32s, rows: int, infinity: int, flip: int, out: Int32s) -> None:
    if rows > SQUARE:
        _run_network(orders, rows, infinity, flip, out, LEAF_ROWS)
    elif rows >= LANES:
        _run_network(orders, rows, infinity, flip, out, SQUARE)
    else:
        few = local_int32s(LANES)
        for row in range(LANES):
            few[row] = orders[row] if row < rows else LAST_TAG
        store_upto(out, _keys_of(sorted_lanes(load(few)), infinity, flip), rows)


@helper
def _sort_orders(
    out: Int32s, spare: Int32s, rows: int, infinity: int, flip: int, shuffles: Bytes, levels: int
) -> bool:
    """Turn the orders in `out` into sorted keys, unless that takes more than so many `levels`."""
    stack, waiting, random = local_indices(_STACK_SIZE), 0, rows
    start, stop, least, greatest, level = 0, rows, _SIGN, LAST_TAG, 0
    while True:
        # Levels take turns between the two buffers.
        source, target = (spare, out) if level & 1 else (out, spare)
        if least == greatest:
            _fill_keys(out + start, least, stop - start, infinity, flip)
        elif stop - start <= LEAF_ROWS:
            _sort_leaf(source + start, stop - start, infinity, flip, out + start)
        elif level == levels:
            return False
        else:
            random = next_random(random)
            # Keys that equal the pivot go to the back, until they are the least of their range.
            limit = max(pick_pivot(source + start, stop - start, random) - 1, least)
            cut = start + partition(source + start, stop - start, limit, shuffles, target + start)
            back, level = stack + waiting * _RANGE_SIZE, level + 1
            back[_START], back[_STOP], back[_LEVEL] = cut, stop, level
            back[_LEAST], back[_GREATEST] = limit + 1, greatest
            stop, greatest, waiting = cut, limit, waiting + 1
            continue
        if waiting == 0:
            return True
        waiting -= 1
        back = stack + waiting * _RANGE_SIZE
        start, stop, level = back[_START], back[_STOP], back[_LEVEL]
        least, greatest = back[_LEAST], back[_GREATEST]


@staged
def _fill_keys(
    out: Pointer, order: Operand, rows: Operand, infinity: Operand, flip: Operand
) -> None:
    fill(out, _keys_of(coerce(order, "int32"), infinity, flip), rows)


@staged
def _write_orders(
    keys: Pointer, rows: Operand, infinity: Operand, flip: Operand, out: Pointer
) -> Operand:
    """Returns whether any key is other than its order gives back. There are at least LANES."""
    lost = Variable(coerce(0, "int32", LANES))
    for next_row in each_vector(rows):
        at = minimum(next_row, rows - LANES)
        orders = load_orders(keys + at, LANES, infinity, flip)
        lost.set(lost.get() | _keys_of(orders, infinity, flip) ^ load(keys + at))
        store(out + at, orders)
    return bits_of(lost.get() != 0) != 0


@staged
def _sizes_within(keys: Pointer, available: Operand, least: Operand, greatest: Operand) -> Operand:
    """A bit for each of up to WORD floats whose bits, without the sign, are in that range."""
    sizes = load_upto(keys, available, WORD) & LAST_TAG
    exists = first_lanes(minimum(available, WORD), WORD)
    return bits_of((sizes >= least) & (sizes <= greatest) & exists)


@helper
def _restore(
    keys: Int32s, rows: int, infinity: int, flip: int, least: int, greatest: int, out: Int32s
) -> None:
    """Write the floats of those sizes, which share the order of `greatest`, over their run."""
    row, high = 0, rows
    while row < high:
        middle = (row + high) >> 1
        if _order_of(out + middle, infinity, flip) < greatest ^ flip:
            row = middle + 1
        else:
            high = middle
    for first in range(0, rows, WORD):
        bits = _sizes_within(keys + first, rows - first, least, greatest)
        while bits:
            out[row] = keys[first + lowest_bit(bits)]
            row, bits = row + 1, bits & (bits - 1)


@staged
def _order_of(key: Pointer, infinity: Operand, flip: Operand) -> Operand:
    return sum_lanes(load_orders(key, 1, infinity, flip).shuffle([0]))


@Kernel
def quicksort_items(
    keys: Int32s, infinity: int, flip: int, offsets: Indices, chosen: Indices, totals: Indices,
    count: int, shuffles: Bytes, levels: int, out: Int32s, spare: Int32s, part: int, parts: int,
) -> int:  # fmt: skip
    """Sort the `chosen` items, which have `totals` for offsets. Returns 1 if it gave up on any."""
    first, stop = share_items(totals, count, part, parts)
    for place in range(first, stop):
        start = offsets[chosen[place]]
        rows, own_keys, own_out = offsets[chosen[place] + 1] - start, keys + start, out + start
        lost_bits = _write_orders(own_keys, rows, infinity, flip, own_out)
        if not _sort_orders(own_out, spare, rows, infinity, flip, shuffles, levels):
            return 1
        for is_nan in range(2 * lost_bits):  # The zeros, and then the NaNs.
            least, greatest = is_nan * (infinity + 1), is_nan * LAST_TAG
            _restore(own_keys, rows, infinity, flip, least, greatest, own_out)
    return 0
