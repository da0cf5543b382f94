"""From which length an item leaves the kernel that suits its batch's mean, for a launch of its own.

The answers follow from the totals alone. So an item meets the same kernel, and gets the same bits,
whether or not the host knows the lengths. All are powers of two, to match the host's bound.
"""

import math

from ragged.kernels.cuda.attention.forward import num_splits
from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.attention.tiling import length_class_of
from ragged.kernels.cuda.common.launch import next_power_of_two
from ragged.kernels.interface import ANY_LENGTH

NONE_SHORTER, NEVER = 128, ANY_LENGTH + 1
# Work is counted as pairs of a query and a key, times the features of all heads.
_WORK_THAT_REPAYS_A_LAUNCH, _WORK_THAT_HIDES_A_LAUNCH = 2**29, 2**33
# A shorter item takes as long as if each query had so many keys, since memory bounds its speed.
_LEAST_KEYS_CHARGED = 128


def least_for_wgmma(problem: Problem) -> int:
    return _least(problem, 256)


def least_for_large_tiles(problem: Problem) -> int:
    rows = min(problem.struct.query_total, problem.key_total)
    return _least(problem, 256) if length_class_of(rows, problem) == 0 else NEVER


def _least(problem: Problem, crossover: int) -> int:
    """From `crossover` on, the kernel for long items is the faster one. But its launch takes time
    too. Unless the batch is so large that this does not show, one item must be able to repay it."""
    s = problem.struct
    if (min(s.left, s.right) >= 0 and s.left + s.right < crossover) or num_splits(problem) > 1:
        return NEVER
    features = max(s.heads, 1) * problem.traits.head
    keys = max(problem.key_total // s.items, _LEAST_KEYS_CHARGED)
    if s.query_total * keys * features >= _WORK_THAT_HIDES_A_LAUNCH:
        return crossover
    return max(crossover, next_power_of_two(math.isqrt(_WORK_THAT_REPAYS_A_LAUNCH // features)))
