"""The weights of averages, covariances and quantiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of
from ragged._buffers.dtypes import INT64, require_real
from ragged._core.array import RaggedArray
from ragged._core.operands import cast, is_abstract, on_device, primal, rewrap, unwrap, values_of
from ragged._core.shape import normalize_axes
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.manipulation.rearranging import transpose
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.reducing import Axes


def weights_for(x: Any, weights: Any, axis: Axes) -> Any:
    """`weights` in the shape of `x`. They have its axes, or else only those of `axis`.

    Ragged weights always have the batch, so `(B, L*)` serves axis 1 of `(B, L*, D)`.
    """
    device = device_of(values_of(x))
    weights = on_device(unwrap(weights, "weights", device)[0], device)
    require_real(weights.dtype, "weighting")
    if weights.ndim != x.ndim:
        axes: Sequence[int] = () if axis is None else normalize_axes(axis, x.ndim)
        if isinstance(weights, RaggedArray) and 0 not in axes:
            axes = (0, *axes)
        if axis is None or weights.ndim != len(axes):
            raise ValueError(
                f"weights of shape {weights.shape} have neither the axes of {x.shape} nor those "
                f"of axis={axis}"
            )
        weights = transpose(weights, np.argsort(axes).tolist())
        weights = weights[tuple(slice(None) if a in axes else None for a in range(x.ndim))]
    return fitted(weights, x.shape)


def checked(weights: Any) -> Any:
    """`weights`, which must be finite and not negative. Eagerly, this waits for a GPU."""
    message, values = "weights must be finite and not negative", values_of(primal(weights))
    with device_guard(values):
        is_wrong = ~(run(np.isfinite, (values,)) & (values >= 0))
        if not is_abstract(values):
            if is_wrong.any():
                raise ValueError(message)
            return weights
        flags = cast(is_wrong, INT64).reshape(-1)
        (zeros,) = _primitives.in_range(flags, least=0, stop=1, ignored=None, message=message)
        return rewrap(weights, values_of(weights) + cast(zeros, values.dtype).reshape(values.shape))
