"""Reductions, with torch's defaults and dtypes."""

from typing import Any

import torch

import ragged
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged.interop._torch.functions.common import (
    around,
    autocast_to_float32,
    axes_of,
    axis_in_values,
    axis_of,
    in_dtype,
    is_float,
    is_regular,
    require_floats,
    rule_for,
    without,
)
from ragged.interop._torch.functions.pointwise import pointwise

_OURS: dict[str, Any] = {
    "sum": ragged.sum, "nansum": ragged.nansum, "prod": ragged.prod, "mean": ragged.mean,
    "nanmean": ragged.nanmean, "amax": ragged.max, "amin": ragged.min, "all": ragged.all,
    "any": ragged.any, "argmax": ragged.argmax, "argmin": ragged.argmin, "var": ragged.var,
    "std": ragged.std,
}  # fmt: skip


def is_for_torch(x: RaggedArray, dim: Any) -> bool:
    """Whether torch can reduce the values: along regular axes alone, or all of them."""
    axes = axes_of(dim, x.ndim)
    return len(axes) == x.ndim or all(is_regular(x, axis) for axis in axes)


def by_torch(function: Any, x: RaggedArray, dim: Any, keepdim: bool, **options: Any) -> Any:
    """Torch's own reduction of the values, if it `is_for_torch`."""
    axes = axes_of(dim, x.ndim)
    if len(axes) == x.ndim:
        result = function(x.values.reshape(-1), dim=0, **options)
        return _each(lambda a: a.reshape([1] * x.ndim), result) if keepdim else result
    dims = [axis_in_values(x, axis) for axis in axes]
    result = function(x.values, dim=dims if len(dims) > 1 else dims[0], keepdim=True, **options)
    return _each(lambda a: around(x, a) if keepdim else without(around(x, a), axes), result)


def _each(function: Any, result: Any) -> Any:
    is_several = isinstance(result, tuple)
    return type(result)([function(a) for a in result]) if is_several else function(result)


def _ours(function: Any, x: RaggedArray, dim: Any, keepdim: bool, **options: Any) -> Any:
    axes = axes_of(dim, x.ndim)
    axis = axes[0] if len(axes) == 1 else tuple(axes)
    return _OURS[f"{function.__name__}"](x, axis, keepdims=keepdim, **options)


@rule_for(torch.sum, torch.nansum, torch.prod, torch.mean, torch.nanmean)
def total(
    function: Any, input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    if is_for_torch(input, dim):
        return by_torch(function, input, dim, keepdim, dtype=dtype)
    name, x = f"{function.__name__}", in_dtype(input, dtype)
    if name.endswith("mean"):
        require_floats(function, x)
    elif dtype is None and name != "nansum":
        x = autocast_to_float32(x, ("cuda", "cpu") if name == "prod" else ("cuda",))
    return in_dtype(_ours(function, x, dim, keepdim), dtype)


@rule_for(torch.amax, torch.amin)
def extreme(function: Any, input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return (by_torch if is_for_torch(input, dim) else _ours)(function, input, dim, keepdim)


@rule_for(torch.aminmax)
def aminmax(function: Any, input: Any, *, dim: Any = None, keepdim: bool = False) -> Any:
    both = [extreme(each, input, dim, keepdim) for each in (torch.amin, torch.amax)]
    return torch.return_types.aminmax(both)


@rule_for(torch.all, torch.any)
def truth(function: Any, input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, (list, tuple)) and not dim:  # For these two, that is no axis at all.
        return around(input, function(input.values, dim=dim))
    result = extreme(function, input, dim, keepdim)
    return in_dtype(result, torch.uint8 if input.dtype == torch.uint8 else None)


@rule_for(torch.argmax, torch.argmin)
def place_of_extreme(function: Any, input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if dim is None:  # The values need not lie in the order of the elements.
        return _OURS[f"{function.__name__}"](input, keepdims=keepdim)
    return extreme(function, input, dim, keepdim)


@rule_for(torch.max, torch.min)
def max_or_min(function: Any, input: Any, *args: Any, **options: Any) -> Any:
    if "other" in options or (args and isinstance(args[0], (RaggedArray, torch.Tensor))):
        return pointwise(function, input, *args, **options)
    if not args and not options:
        return function(input.values)
    return _extreme_and_place(function, input, *args, **options)


def _extreme_and_place(function: Any, x: RaggedArray, dim: int, keepdim: bool = False) -> Any:
    axis, is_max = axis_of(dim, x.ndim), f"{function.__name__}" == "max"
    if is_regular(x, axis):
        return by_torch(function, x, axis, keepdim)
    find, reduce = (ragged.argmax, ragged.max) if is_max else (ragged.argmin, ragged.min)
    places = find(x, axis, keepdims=True)
    # Of ties, only the one that the index names gets the gradient.
    values = reduce(x, axis, keepdims=keepdim, where=is_at(x, axis, places))
    kind = torch.return_types.max if is_max else torch.return_types.min
    return kind([values, places if keepdim else ragged.squeeze(places, axis)])


def positions_along(x: RaggedArray, axis: int) -> Any:
    """Each row's index along the batch or a ragged axis, in a shape that broadcasts to `x`."""
    places = x.positions(axis) if axis else x.segment_ids()
    return places[tuple([None if is_regular(x, n) else slice(None) for n in range(x.ndim)])]


def is_at(x: RaggedArray, axis: int, places: Any) -> Any:
    """A mask of the elements at `places`, which has size 1 along the axis."""
    if any(isinstance(size, Dim) and size.depth >= axis for size in x.shape):
        raise ValueError(
            "along the batch, or an outer axis of nested lists, this takes no ragged array; "
            "torch.amax, torch.argmax and ragged's own functions go position by position there"
        )
    return positions_along(x, axis) == places


@rule_for(torch.count_nonzero)
def count_nonzero(function: Any, input: Any, dim: Any = None) -> Any:
    return ragged.count_nonzero(input, tuple(axes_of(dim, input.ndim)))


@rule_for(torch.var, torch.std, torch.var_mean, torch.std_mean)
def spread(
    function: Any, input: Any, dim: Any = None, unbiased: bool | None = None,
    keepdim: bool = False, *, correction: float | None = None,
) -> Any:  # fmt: skip
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    if is_for_torch(input, dim):
        return by_torch(function, input, dim, keepdim, correction=correction)
    require_floats(function, input)
    name = f"{function.__name__}"
    alone = torch.var if name.startswith("var") else torch.std
    result = _ours(alone, input, dim, keepdim, ddof=correction)
    return (result, _ours(torch.mean, input, dim, keepdim)) if name.endswith("mean") else result


@rule_for(torch.logsumexp, torch.special.logsumexp)
def logsumexp(function: Any, input: Any, dim: Any, keepdim: bool = False) -> Any:
    if is_for_torch(input, dim):
        return by_torch(function, input, dim, keepdim)
    x = autocast_to_float32(input if is_float(input) else input * 1.0)
    return ragged.logsumexp(x, tuple(axes_of(dim, x.ndim)), keepdims=keepdim)


@rule_for(torch.linalg.vector_norm)
def vector_norm(
    function: Any, x: Any, ord: float = 2, dim: Any = None, keepdim: bool = False, *,
    dtype: Any = None,
) -> Any:  # fmt: skip
    if is_for_torch(x, dim):
        return by_torch(torch.linalg.vector_norm, x, dim, keepdim, ord=ord, dtype=dtype)
    require_floats(function, x)
    x = autocast_to_float32(x) if dtype is None else in_dtype(x, dtype)
    return ragged.linalg.vector_norm(x, axis=tuple(axes_of(dim, x.ndim)), keepdims=keepdim, ord=ord)


@rule_for(torch.norm)
def norm(
    function: Any, input: Any, p: Any = "fro", dim: Any = None, keepdim: bool = False,
    out: None = None, dtype: Any = None,
) -> Any:  # fmt: skip
    if p == "nuc":
        raise ValueError("for nuclear norms write [torch.norm(item, 'nuc') for item in x]")
    return vector_norm(function, input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


@rule_for(torch.linalg.norm)
def linalg_norm(
    function: Any, input: Any, ord: Any = None, dim: Any = None, keepdim: bool = False, *,
    dtype: Any = None,
) -> Any:  # fmt: skip
    require_floats(function, input)
    if ord is None or (len(axes_of(dim, input.ndim)) == 1 and not isinstance(ord, str)):
        return vector_norm(function, input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)
    x = autocast_to_float32(input) if dtype is None else in_dtype(input, dtype)
    return ragged.linalg.norm(x, ord, dim, keepdim)
