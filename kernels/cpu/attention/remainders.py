"""What the rounding of a large lse has lost.

Weights are remade as `exp((score - lse) - remainder)`. Without the remainder, eight scores of -1e9
would each online_softmax 1, since -1e9 + log(8) rounds to -1e9.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...interface import Array

COARSE = 256  # Up to this size, the rounding of a float32 lse moves a weight by under 8e-6.


def remainders_of(lse: Array, attend: Callable[..., None], params: Any) -> Array:
    """0 wherever the lse is fine as it is, so that no query changes the bits of another.

    If some lse is coarse, the forward kernel `attend` runs again on `params`. Its `out` is not
    needed, so one feature of the keys stands in for the values.
    """
    sizes = np.abs(lse)
    is_coarse = (sizes > COARSE) & (sizes < np.inf)
    if not is_coarse.any():
        return np.zeros(lse.shape, lse.dtype)
    out, remainders = np.empty_like(params.q[..., :1], order="C"), lse.copy()
    attend(params._replace(v=params.k[..., :1]), out, remainders, refine=True)
    return np.where(is_coarse, remainders, 0)
