"""The array API standard's running sums and products, which can start with the identity."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ragged._buffers.devices import device_of
from ragged._core.array import RaggedArray
from ragged._core.operands import into, unwrap
from ragged._core.public import public
from ragged._core.shape import check_independent, normalize_axis
from ragged._numpy.creation.filling import full
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.math.scans import cumprod, cumsum


@public(np.cumulative_sum, by_first=True)
def cumulative_sum(
    x: Any, *, axis: int | None = None, dtype: Any = None, out: Any = None,
    include_initial: bool = False,
) -> Any:  # fmt: skip
    """`cumsum`, with a 0 before each item if `include_initial`, as in `numpy.cumulative_sum`."""
    return into(out, _running(cumsum, x, axis, dtype, 0 if include_initial else None))


@public(np.cumulative_prod, by_first=True)
def cumulative_prod(
    x: Any, *, axis: int | None = None, dtype: Any = None, out: Any = None,
    include_initial: bool = False,
) -> Any:  # fmt: skip
    """`cumprod`, with a 1 before each item if `include_initial`, as in `numpy.cumulative_prod`."""
    return into(out, _running(cumprod, x, axis, dtype, 1 if include_initial else None))


def _running(scan: Callable[..., Any], x: Any, axis: Any, dtype: Any, initial: int | None) -> Any:
    x, values = unwrap(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"an array of {x.ndim} axes needs axis=; cumsum and cumprod flatten it")
    result = scan(x, axis, dtype)
    if initial is None:
        return result
    axis = normalize_axis(axis or 0, result.ndim)
    if axis == 0 and isinstance(result, RaggedArray):
        raise ValueError("include_initial along the batch would add an item of no known length")
    check_independent(result.shape, (axis,), "include an initial value along")
    thin = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
    return concatenate([full(thin, initial, result.dtype, device=device_of(values)), result], axis)
