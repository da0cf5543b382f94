"""How both devices' sorts turn a key's bits into an integer that compares as the key should.

The key is read as a signed integer. A float's sign and magnitude then become two's complement,
which joins the two zeros, and every NaN becomes the greatest integer. Last, the result is XORed
with `flip`. Both numbers are run-time arguments, so one kernel serves all dtypes of a size.
"""

import functools
from typing import Any, NamedTuple

import numpy as np


class Ordering(NamedTuple):
    infinity: int
    """The bits of +inf, or 0 if the keys are no floats."""
    flip: int


@functools.cache
def ordering_of(dtype: np.dtype[Any], descending: bool) -> Ordering:
    is_float = dtype.kind not in "biu"
    infinity = int(np.array(np.inf, dtype).view(f"i{dtype.itemsize}")) if is_float else 0
    flip = -(1 << (8 * dtype.itemsize - 1)) if dtype.kind in "bu" else 0
    return Ordering(infinity, ~flip if descending else flip)
