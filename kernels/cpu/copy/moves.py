"""Short copies with no branch on their size, for the kernels that move rows bit for bit.

A *move* is MOVE bytes, however few are wanted. Kernels write in order, so what spills past the end
of one copy is overwritten by the next.
"""

from ...interface import Array
from ..common.codegen import Memory, Operand, Pointer, coerce
from ..common.compiler import helper
from ..common.staging import staged
from ..common.vectors import copy, load_upto, store_upto

BYTE = Memory("uint8", "uint8")
MOVE = 64  # bytes
# From this many moves on, the system's `memcpy` is quicker than a loop.
MANY_MOVES = 16


def units_of(rows: Array) -> tuple[Memory, int]:
    """The unit to move (N, F) `rows` in, and how many make a row: one integer, or else bytes."""
    size = rows.shape[1] * rows.itemsize
    element = f"uint{8 * size}"
    return (Memory(element, element), 1) if size in (2, 4, 8) else (BYTE, size)


@staged
def move_size(like: Pointer) -> Operand:
    """The elements in one move."""
    return coerce(MOVE // like.itemsize, "int64")


@staged
def _move(target: Pointer, source: Pointer, available: Operand, room: Operand) -> None:
    store_upto(target, load_upto(source, available, MOVE // source.itemsize), room)


@helper
def copy_spilling(target: Pointer, source: Pointer, count: int, available: int, room: int) -> None:
    """Copy at least `count` elements. `available` may be read, and `room` may be written."""
    _move(target, source, available, room)
    done = move_size(source)
    if count > done:
        if count >= MANY_MOVES * done:
            copy(target + done, source + done, count - done)
            return
        while done < count:
            _move(target + done, source + done, available - done, room - done)
            done += move_size(source)
