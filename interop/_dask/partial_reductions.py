"""A reduction over all partitions: a small summary of each, and how the summaries combine."""

import math
from typing import Any, NamedTuple

import numpy as np

import ragged
from ragged._buffers.dtypes import FLOAT64, DType, floating, is_float
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import as_plain, layout_of, values_of
from ragged._core.shape import normalize_axes, values_axis
from ragged.interop._bridge.hand_off import to_numpy

_BLOCK = 2**21  # Elements.


class Summary(NamedTuple):
    size: int  # How many elements are behind each entry of the result.
    value: Any  # In float64 if it is a float. For `var` and `std` it is the mean.
    squares: Any  # The sum of squared deviations, for those two.
    dtype: DType  # That of the result.


def summarize(op: str, axis: Any, x: Any) -> list[Summary]:
    """One for each block of rows, so that their copies in float64 stay small."""
    x = as_plain(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axes(axis, x.ndim)
    kept = [size for place, size in enumerate(x.shape) if place not in axes]
    if isinstance(x, RaggedArray) and Dim in map(type, kept):
        raise ValueError(f"reducing axis 0 of partitions of {x.shape} needs every ragged axis")
    values, ragged_axes = values_of(x), layout_of(x).axes
    axes = tuple(values_axis(a, ragged_axes) if a else 0 for a in axes if a not in ragged_axes)
    step = max(_BLOCK * len(values) // max(values.size, 1), 1)
    starts = range(0, len(values) if values.size else 1, step)
    return [_summary(op, values[start : start + step], axes) for start in starts]


def _summary(op: str, x: Any, axes: tuple[int, ...]) -> Summary:
    count, dtype = math.prod(x.shape[axis] for axis in axes), x.dtype
    if op in ("mean", "var", "std", "logsumexp") or (op in ("sum", "prod") and is_float(dtype)):
        x, dtype = x.astype(FLOAT64, copy=False), floating(dtype)
        value = _reduced("mean" if op in ("var", "std") else op, x, axes)
        squares = _reduced("var", x, axes) * count if op in ("var", "std") else None
        return Summary(count, value, squares, dtype)
    value = _reduced(op, x, axes)
    return Summary(count, value, None, value.dtype)


def _reduced(op: str, x: Any, axes: tuple[int, ...]) -> Any:
    return to_numpy(getattr(ragged, op)(x, axes))


def combine(op: str, summaries: list[Summary], ddof: float = 0) -> Any:
    summaries = [each for each in summaries if each.size] or summaries[:1]
    if len({each.value.shape for each in summaries}) > 1:
        shapes = sorted({each.value.shape for each in summaries})
        raise ValueError(f"the partitions' results have different shapes: {shapes}")
    dtype = np.result_type(*(each.dtype for each in summaries))
    values = np.stack([each.value for each in summaries])
    with np.errstate(all="ignore"):
        if op in ("mean", "var", "std"):
            counts = np.reshape([each.size for each in summaries], (-1, *[1] * (values.ndim - 1)))
            result = (values * counts).sum(0) / counts.sum()
        else:
            result = getattr(ragged, "sum" if op == "count_nonzero" else op)(values, 0)
        if op in ("var", "std"):
            squares = sum(each.squares for each in summaries)
            squares = squares + (counts * (values - result) ** 2).sum(0)
            result = (squares / max(counts.sum() - ddof, 0)) ** (0.5 if op == "std" else 1)
        return np.asarray(result).astype(dtype)[()]
