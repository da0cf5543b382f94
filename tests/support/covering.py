"""Products of parameters that run whole on the CPU, and in part on CUDA.

A CPU kernel is compiled once for a dtype. A CUDA kernel is compiled again for each width, alignment
and option, so a whole product would compile the same choices many times over.
"""

import itertools

import numpy as np
import pytest

from tests.support import BFLOAT16, FLOAT16, INTEGERS

_HALVES = FLOAT16, BFLOAT16


def covering(on_cuda, **axes):
    """Parametrizes `device` and each of `axes`. CUDA gets the cases that `on_cuda` accepts."""
    cases = []
    for values in itertools.product(*axes.values()):
        name = "-".join(map(str, values))
        cases.append(pytest.param("cpu", *values, id=f"cpu-{name}"))
        if on_cuda(**dict(zip(axes, values, strict=True))):
            cases.append(pytest.param("cuda", *values, id=f"cuda-{name}", marks=pytest.mark.cuda))
    return pytest.mark.parametrize(["device", *axes], cases, indirect=["device"])


def has_turn(dtype, step):
    """Lets the two halves take turns, and the two integers of each size. Any other always has one.

    Such twins get the same tiles and addresses, and differ only in how one number is handled.
    """
    if dtype in _HALVES:
        return dtype == _HALVES[step % 2]
    return dtype not in INTEGERS or np.dtype(dtype).kind == "iu"[step % 2]
