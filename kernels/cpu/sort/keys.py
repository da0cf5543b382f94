"""What the sorts share. A key is bits to move, and an *order* (`ordering.py`) to compare."""

from collections.abc import Iterator

from ..common.codegen import Memory, Operand, Pointer, Vector, repeat
from ..common.staging import staged
from ..common.vectors import load_upto, stack_array, where


def key_memory(itemsize: int) -> Memory:
    """Every dtype is read as signed integers, which more processors can compare than unsigned."""
    return Memory(f"int{8 * itemsize}", "int64" if itemsize == 8 else "int32")


@staged
def load_orders(keys: Pointer, available: Operand, infinity: Operand, flip: Operand) -> Vector:
    """The orders of a vector of keys, from memory that ends after `available` of them."""
    bits = load_upto(keys, available)
    greatest = (1 << (8 * keys.itemsize - 1)) - 1
    size = bits & greatest
    of_float = where(size > infinity, greatest, where(bits < 0, 0 - size, size))
    orders: Vector = where(infinity != 0, of_float, bits) ^ flip
    return orders


@staged
def local_orders(keys: Pointer, count: int) -> Pointer:
    """Unwritten stack memory for the orders of `count` keys."""
    return stack_array(keys.memory.computed, count)


@staged
def local_places(keys: Pointer, count: int) -> Pointer:
    """Unwritten stack memory for `count` small numbers, which load as wide as orders do."""
    return stack_array(Memory("int32", keys.memory.computed), count)


@staged
def local_indices(count: int) -> Pointer:
    return stack_array("int64", count)


def unrolled(count: Operand) -> Iterator[Vector]:
    """Emit the body of a staged `for` as a loop over `range(count)`, four steps at a time.

    A loop of a few instructions runs at half speed on some processors if its count keeps changing.
    """
    with repeat(count >> 2) as step:
        yield from (4 * step + i for i in range(4))
    with repeat(count & 3) as step:
        yield (count & -4) + step
