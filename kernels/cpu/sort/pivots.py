"""One round of a quicksort of int32, in whole vectors. A range must have at least LANES rows."""

from ..common.codegen import Operand, Pointer, Variable, Vector, coerce
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    bits_of,
    count_bits,
    load,
    maximum,
    minimum,
    permute,
    quotient,
    store,
    sum_lanes,
)
from ..copy.compress import SHUFFLE
from .bitonic import sorted_registers
from .keys import unrolled


@staged
def next_random(random: Operand) -> Operand:
    return random * 6364136223846793005 + 1442695040888963407


@staged
def sorted_lanes(orders: Vector) -> Vector:
    return sorted_registers([orders])[0]


@staged
def pick_pivot(orders: Pointer, rows: Operand, random: Operand) -> Operand:
    """The middle one of the lanes' medians, of a vector from each third of the range."""
    third = (rows - LANES) * 21 >> 6
    a, b, c = (
        load(orders + (i * third + ((random >> 16 * (i + 1) & 0xFFFF) * third >> 16)))
        for i in range(3)
    )
    medians = sorted_lanes(maximum(minimum(a, b), minimum(maximum(a, b), c)))
    return sum_lanes(medians.shuffle([LANES // 2])).to("int64")


@staged
def partition(
    source: Pointer, rows: Operand, limit: Operand, shuffles: Pointer, target: Pointer
) -> Operand:
    """Move the orders up to `limit` to the front of `target`, and the rest to its back. Count them.

    Each vector is shuffled so, and stored at both ends of the gap between the sides. The odd rows
    go first: the gap is then whole vectors, so the two stores lie apart or else coincide.
    """
    front = Variable(coerce(0, "int64"))

    def deal(x: Vector, bits: Operand, gap: Operand, counted: Operand) -> None:
        dealt = permute(x, (shuffles + bits * SHUFFLE).load(SHUFFLE).to("int32"))
        store(target + front.get(), dealt)
        store(target + front.get() + (gap - SHUFFLE), dealt)
        front.set(front.get() + count_bits(counted))

    odd, x = rows & SHUFFLE - 1, load(source, SHUFFLE)
    bits, others = bits_of(x <= limit), coerce(-1, "int64") << odd & (1 << SHUFFLE) - 1
    # The lanes after the odd rows end up between the two sides.
    deal(x, bits | others, rows, bits & (others ^ -1))
    for vector in unrolled(quotient(rows, SHUFFLE)):
        at = odd + vector * SHUFFLE
        x = load(source + at, SHUFFLE)
        bits = bits_of(x <= limit)
        deal(x, bits, rows - at, bits)
    return front.get()
