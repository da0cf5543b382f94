"""A bitonic network that orders up to 128 int32 *tags* in registers, with no branch on them."""

from ..common.codegen import SCALAR, Operand, Pointer, Vector, call, coerce, constant
from ..common.compiler import Int32s, helper
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import first_lanes, load, maximum, minimum, narrow, store, where

NETWORK_ROWS = 128
LAST_TAG = (1 << 31) - 1


def _exchange(registers: list[Vector], mask: int) -> list[Vector]:
    """Put the lesser of tags i and `i ^ mask` first. The low bits of i choose the register.

    So the most frequent steps, which have the shortest masks, need no shuffle.
    """
    lane_mask, register_mask = divmod(mask, len(registers))
    top = 1 << lane_mask.bit_length() >> 1
    results = []
    for index, own in enumerate(registers):
        other = registers[index ^ register_mask].shuffle(i ^ lane_mask for i in range(LANES))
        if lane_mask:
            picks = (lane + LANES * bool(lane & top) for lane in range(LANES))
            results.append(minimum(own, other).shuffle(picks, maximum(own, other)))
        else:
            results.append((minimum if index < index ^ register_mask else maximum)(own, other))
    return results


def sorted_registers(registers: list[Vector]) -> list[Vector]:
    """Of `count` registers, rank r ends up in lane `r // count` of register `r % count`."""
    for level in range(1, (len(registers) * LANES).bit_length()):
        for mask in ((1 << level) - 1, *(1 << step for step in reversed(range(level - 1)))):
            registers = _exchange(registers, mask)
    return registers


@staged
def _run_network(tags: Pointer, rows: Operand, size: int) -> None:
    count = size // LANES
    registers = [load(tags + at) for at in range(0, size, LANES)]
    for at in range(count // 2 if size > 16 else 0, count):  # A smaller network takes fewer rows.
        registers[at] = where(first_lanes(rows - at * LANES), registers[at], LAST_TAG)
    for at, register in enumerate(sorted_registers(registers)):
        store(tags + at * LANES, register)


@helper
def order_tags(tags: Int32s, rows: int) -> int:
    """Order 1 to NETWORK_ROWS tags, in room for that many. Return the `depth` for `tag_at`."""
    if rows <= 16:
        _run_network(tags, rows, 16)
    elif rows <= 32:
        _run_network(tags, rows, 32)
    elif rows <= 64:
        _run_network(tags, rows, 64)
    else:
        _run_network(tags, rows, NETWORK_ROWS)
    return bit_length(((rows - 1) | 15) // LANES)  # type: ignore[no-any-return]


@helper
def tag_at(tags: Int32s, depth: int, rank: int) -> int:
    return tags[(rank & ((1 << depth) - 1)) * LANES + (rank >> depth)]  # type: ignore[no-any-return]


@staged
def tags_of(orders: Vector, least: Operand, shift: Operand, bits: Operand, at: Operand) -> Operand:
    leading = ((orders - least) >> shift).to("int32")
    return leading << bits | constant("int32", range(LANES)) + at


@staged
def or_first(orders: Vector, rows: Operand, first: Operand) -> Vector:
    """The lanes past `rows` become `first`, which changes no extreme."""
    return where(first_lanes(rows), orders, first)


@staged
def extreme(orders: Vector, is_greatest: int) -> Operand:
    return narrow(maximum if is_greatest else minimum, orders, SCALAR).to("int64")


@staged
def bit_length(number: Operand) -> Operand:
    zeros = call("llvm.ctlz.i64", number.ir.type, number.ir, coerce(0, "bool").ir)
    return 64 - Vector("int64", SCALAR, zeros)
