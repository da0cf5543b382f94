"""What the rounding of a large lse has lost.

Weights are remade as `exp((score - lse) - remainder)`. Without the remainder, eight scores of -1e9
would each weigh 1, since -1e9 + log(8) rounds to -1e9.
"""

from collections.abc import Callable

import numpy as np

from ...interface import Array

COARSE = 256  # Up to this size, the rounding of a float32 lse moves a weight by under 8e-6.


def remainders_of(lse: Array, attend_again: Callable[[Array], None]) -> Array:
    """0 wherever the lse is fine as it is, so that no query changes the bits of another.

    `attend_again` is a forward pass with `refine`. It runs only if some lse is coarse.
    """
    sizes = np.abs(lse)
    is_coarse = (sizes > COARSE) & (sizes < np.inf)
    if not is_coarse.any():
        return np.zeros(lse.shape, lse.dtype)
    attend_again(remainders := lse.copy())
    return np.where(is_coarse, remainders, 0)
