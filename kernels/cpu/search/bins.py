"""Weighted counts, added in place."""

from ...host_memory import allocate
from ...interface import Array
from ..common.codegen import Memory, Pointer
from ..common.compiler import Indices, Kernel

_DOUBLES = Memory("float64", "float64")


def sum_by_bin(index: Array, terms: Array, out: Array) -> None:
    (pairs := allocate((len(out), 2), out.dtype)).fill(0)
    kernel = _sum_by_bin.variant(_DOUBLES, _DOUBLES, _DOUBLES)
    kernel(index, terms, len(index), pairs, out, len(out))


@Kernel
def _sum_by_bin(
    index: Indices, terms: Pointer, count: int, pairs: Pointer, out: Pointer, bins: int
) -> int:
    """Each bin has a pair: its sum, and the sum of the rounding errors, by Knuth's two-sum."""
    for row in range(count):
        pair, term = pairs + 2 * index[row], terms[row]
        before = pair[0]
        total = before + term
        added = total - before
        pair[0] = total
        pair[1] = pair[1] + ((before - (total - added)) + (term - added))
    for at in range(bins):
        total, error = pairs[2 * at], pairs[2 * at + 1]
        if error - error == 0:  # It is NaN beside an infinite sum, which must stay.
            total += error
        out[at] = total
    return 0
