"""The steps of a radix sort, which is stable and takes the lowest digit first.

A *survey* of the orders leads to a *plan*: a base to subtract from them, and the digits of what is
left. Bits in which no two keys differ belong to no digit. Each digit then takes a pass, which
counts the keys that have each of its values and scatters them.
"""

import operator
from collections.abc import Callable

from ..common.codegen import SCALAR, Operand, Pointer, Vector, coerce
from ..common.compiler import Flag, Indices, helper
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import lane_numbers, lowest_bit, maximum, minimum, narrow, store
from .keys import load_orders, local_indices, local_places, unrolled

# The entries of a survey: the extreme orders, and the bits that are set in all orders and in any.
LEAST, GREATEST, IN_ALL, IN_ANY, SURVEY_SIZE = range(5)
# The entries of a plan. The last is the first of a list, with each digit's lowest bit.
BASE, WIDTH, PASSES, SHIFTS = range(4)
NARROW_DIGIT, WIDE_DIGIT = 8, 11
PLAN_SIZE = SHIFTS + 64 // NARROW_DIGIT
BUCKETS = 1 << WIDE_DIGIT
# Fewer rows than this do not repay clearing and summing the buckets of a wide digit.
WIDE_DIGIT_ROWS = 2 * BUCKETS
# Digits are worked out in vectors, for so many keys at a time.
BLOCK = 256


_JOINS: list[Callable[[Vector, Vector], Vector]] = [minimum, maximum, operator.and_, operator.or_]


@staged
def _join(entry: int, x: Vector, y: Vector) -> Vector:
    return _JOINS[entry](x, y)


@staged
def _record(survey: Pointer, *vectors: Vector) -> None:
    for entry, vector in enumerate(vectors):
        survey[entry] = narrow(_JOINS[entry], vector, SCALAR)


@helper
def take_survey(keys: Pointer, rows: int, infinity: int, flip: int, survey: Indices) -> None:
    """There must be at least LANES rows."""
    least = greatest = in_all = in_any = load_orders(keys + (rows - LANES), LANES, infinity, flip)
    for at in range(0, rows - LANES, LANES):
        orders = load_orders(keys + at, LANES, infinity, flip)
        least, greatest = _join(LEAST, least, orders), _join(GREATEST, greatest, orders)
        in_all, in_any = _join(IN_ALL, in_all, orders), _join(IN_ANY, in_any, orders)
    _record(survey, least, greatest, in_all, in_any)


@staged
def _above_lowest_digit(bits: Operand, width: Operand) -> Operand:
    return bits & (0 - ((bits & (0 - bits)) << width))


@helper
def _digits_to_cover(bits: int, width: int) -> int:
    digits = 0
    while bits:
        bits = _above_lowest_digit(bits, width)
        digits += 1
    return digits


@helper
def make_plan(survey: Indices, rows: int, plan: Indices) -> None:
    # Keys that are all equal still need one pass, which fills the result.
    varying = (survey[IN_ALL] ^ survey[IN_ANY]) or 1
    width = WIDE_DIGIT if rows >= WIDE_DIGIT_ROWS else NARROW_DIGIT
    # The bits that may vary once the least order is subtracted, as it must be if signs differ.
    in_range = (survey[GREATEST] - survey[LEAST]) | 1
    for doubling in range(6):
        in_range |= in_range >> (1 << doubling)
    in_range &= -(varying & -varying)
    base = 0
    if varying < 0 or _digits_to_cover(in_range, width) < _digits_to_cover(varying, width):
        base, varying = survey[LEAST], in_range
    passes = _digits_to_cover(varying, width)
    while width > 1 and _digits_to_cover(varying, width - 1) == passes:
        width -= 1
    plan[BASE], plan[WIDTH], plan[PASSES] = base, width, passes
    for digit in range(passes):
        plan[SHIFTS + digit] = lowest_bit(varying)
        varying = _above_lowest_digit(varying, width)


@staged
def _digit_of(orders: Vector, base: Operand, shift: Operand, width: Operand) -> Operand:
    return (orders - base) >> shift & ((coerce(1, "int64") << width) - 1)


@helper
def _find_digits(
    keys: Pointer, rows: int, infinity: int, flip: int, plan: Indices, digit: int, found: Pointer
) -> None:
    base, shift, width = plan[BASE], plan[SHIFTS + digit], plan[WIDTH]
    for at in range(0, rows, LANES):
        orders = load_orders(keys + at, rows - at, infinity, flip)
        store(found + at, _digit_of(orders, base, shift, width))


@staged
def _tally(counts: Pointer, buckets: Pointer, size: Operand) -> None:
    for at in unrolled(size):
        counts[buckets[at]] += 1


@staged
def _claim_rows(next_rows: Pointer, buckets: Pointer, size: Operand, targets: Pointer) -> None:
    for at in unrolled(size):
        bucket = buckets[at]
        row = next_rows[bucket]
        targets[at], next_rows[bucket] = row, row + 1


@staged
def _move(values: Pointer, size: Operand, targets: Pointer, moved: Pointer) -> None:
    for at in unrolled(size):
        moved[targets[at]] = values[at]


@helper
def count_keys(
    keys: Pointer, rows: int, infinity: int, flip: int, plan: Indices, digit: int, counts: Indices
) -> None:
    """Count the keys that have each value of the digit."""
    for bucket in range(1 << plan[WIDTH]):
        counts[bucket] = 0
    buckets = local_places(keys, BLOCK)
    for start in range(0, rows, BLOCK):
        size = min(rows - start, BLOCK)
        _find_digits(keys + start, size, infinity, flip, plan, digit, buckets)
        _tally(counts, buckets, size)


@helper
def scatter_keys(
    indices: Flag, keys: Pointer, places: Indices, first: int, stop: int, infinity: int, flip: int,
    plan: Indices, digit: int, next_rows: Indices, moved_keys: Pointer, moved_places: Indices,
) -> None:  # fmt: skip
    """Move each of an item's rows from `first` to `stop` to the next row of its bucket.

    With `indices` places move too. The first pass reads no places, and the last writes no keys.
    """
    is_first, is_last = digit == 0, digit == plan[PASSES] - 1
    buckets = local_places(keys, BLOCK)
    numbers, targets = local_indices(BLOCK), local_indices(BLOCK)
    for start in range(first, stop, BLOCK):
        size, own_keys, own_places = min(stop - start, BLOCK), keys + start, places + start
        _find_digits(own_keys, size, infinity, flip, plan, digit, buckets)
        if indices and is_first:
            own_places = numbers
            for at in range(0, size, LANES):
                store(numbers + at, lane_numbers(LANES) + (start + at))
        # These are separate loops, or each load from `next_rows` could wait for the last store.
        _claim_rows(next_rows, buckets, size, targets)
        if indices:
            _move(own_places, size, targets, moved_places)
        if not (indices and is_last):
            _move(own_keys, size, targets, moved_keys)
