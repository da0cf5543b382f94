"""From which length an item leaves the kernel that suits its batch's mean, for a launch of its own.

The answers follow from the totals alone. So an item meets the same kernel, and gets the same bits,
whether or not the host knows the lengths.
"""

from ragged.kernels.cuda.attention.forward import num_splits
from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.attention.tiling import length_class_of
from ragged.kernels.interface import ANY_LENGTH

NONE_SHORTER = 1024
_NEVER = ANY_LENGTH + 1


def least_for_large_tiles(problem: Problem) -> int:
    if length_class_of(problem.struct.query_total, problem) > 0 or num_splits(problem) > 1:
        return _NEVER
    return NONE_SHORTER
