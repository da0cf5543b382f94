"""From which length an item leaves the kernel that suits its batch's mean, for a launch of its own.

The answers follow from the totals alone. So an item meets the same kernel, and gets the same bits,
whether or not the host knows the lengths. They are powers of two, to match the host's bound.
"""

import math

from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.attention.tiling import LONG, forward_variant, length_class_of
from ragged.kernels.cuda.common.launch import next_power_of_two
from ragged.kernels.interface import ANY_LENGTH

# The lengths from which each kernel is the faster one, and the narrowest window that suits either.
_WGMMA_CROSSOVER, _LARGE_TILES_CROSSOVER, _NARROWEST_WINDOW = 256, 512, 256
# Work is counted as pairs of a query and a key, times the features of all heads.
_WORK_THAT_REPAYS_A_LAUNCH, _WORK_THAT_HIDES_A_LAUNCH = 2**29, 2**33
# A shorter item takes as long as if each query had so many keys, since memory bounds its speed.
_LEAST_KEYS_CHARGED = 128

NONE_SHORTER = LONG  # No answer is less, so tiny calls need not ask.
_NEVER = ANY_LENGTH + 1


def least_for_wgmma(problem: Problem) -> int:
    return _least(problem, _WGMMA_CROSSOVER)


def least_for_large_tiles(problem: Problem) -> int:
    """Only the smallest tiles are much slower on a long item. Some wide heads have no others."""
    if length_class_of(min(problem.struct.query_total, problem.key_total), problem) > 0:
        return _NEVER
    if forward_variant(problem.traits, 0) == forward_variant(problem.traits, 2):
        return _NEVER
    return _least(problem, _LARGE_TILES_CROSSOVER)


def _least(problem: Problem, crossover: int) -> int:
    """A launch takes time too. Unless a large batch hides that, a single item must repay it."""
    s = problem.struct
    if min(s.left, s.right) >= 0 and s.left + 1 + s.right < _NARROWEST_WINDOW:
        return _NEVER
    features = max(s.heads, 1) * problem.traits.head
    keys = max(problem.key_total // s.items, _LEAST_KEYS_CHARGED)
    if s.query_total * keys * features >= _WORK_THAT_HIDES_A_LAUNCH:
        return crossover
    return max(crossover, next_power_of_two(math.isqrt(_WORK_THAT_REPAYS_A_LAUNCH // features)))
