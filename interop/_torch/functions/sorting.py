"""Sorts, and the elements of a given rank. As in torch, NaN is the greatest."""

import math
from typing import Any

import torch

import ragged
from ragged._buffers.boundary import bridged
from ragged._core.array import RaggedArray
from ragged._numpy.manipulation.axes import make_regular
from ragged._numpy.sorting.sort import stable_sort
from ragged.interop._torch.functions.common import (
    around,
    at,
    autocast_to_float32,
    axis_in_values,
    axis_of,
    is_float,
    is_regular,
    reads_lengths,
    require_floats,
    require_ragged,
    rule_for,
)
from ragged.interop._torch.functions.reductions import by_torch, is_at


@bridged
def _order(x: RaggedArray, axis: int, descending: bool) -> Any:
    return stable_sort(x, axis, True, descending)


@bridged
def _regular(x: RaggedArray, axis: int, size: int) -> Any:
    return make_regular(x, axis, size)


@rule_for(torch.argsort)
def argsort(
    function: Any, input: Any, dim: int = -1, descending: bool = False, *, stable: Any = False
) -> Any:
    """A stable sort is right whatever `stable` is."""
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        dim = axis_in_values(input, axis)
        return around(input, input.values.argsort(dim=dim, descending=descending, stable=True))
    return _order(input.detach(), axis, descending)


@rule_for(torch.sort)
def sort(
    function: Any, input: Any, dim: int = -1, descending: bool = False, *, stable: Any = False
) -> Any:
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        dim = axis_in_values(input, axis)
        return around(input, function(input.values, dim=dim, descending=descending, stable=stable))
    order = _order(input.detach(), axis, descending)
    return torch.return_types.sort([ragged.take_along_axis(input, order, axis, check=False), order])


@rule_for(torch.topk)
def topk(
    function: Any, input: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    """The axis comes out regular, of size k. Sorted results are right whatever `sorted` is."""
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        dim = axis_in_values(input, axis)
        return around(input, function(input.values, k, dim, largest, sorted))
    require_length(function, input, axis, k, "ragged.topk gives a short item as many as it has")
    if largest:
        both = list(ragged.topk(input, k, axis))
    else:
        both = [a[at(axis, slice(k))] for a in sort(torch.sort, input, axis)]
    return torch.return_types.topk([_regular(a, axis, k) for a in both])


@reads_lengths
def require_length(function: Any, x: RaggedArray, axis: int, length: int, advice: str) -> None:
    if axis == 0:
        raise ValueError(f"torch's {function.__name__} works within items, not along the batch")
    lengths = x.shape[axis].lengths
    if length < 0 or (lengths.size and lengths.min() < length):
        raise ValueError(
            f"torch's {function.__name__} needs {length} entries along axis {axis} of {x.shape}; "
            + advice
        )


@rule_for(torch.kthvalue)
def kthvalue(function: Any, input: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        return by_torch(function, input, axis, keepdim, k=k)
    if k < 1:
        raise ValueError(f"k counts from 1, and cannot be {k}")
    require_length(function, input, axis, k, "leave the short items out, as with x[x.lengths >= k]")
    return torch.return_types.kthvalue(_of_rank(input, axis, k - 1, keepdim))


@rule_for(torch.median, torch.nanmedian)
def median(function: Any, input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the two middle elements."""
    if dim is None:
        return function(input.values)
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        return by_torch(function, input, axis, keepdim)
    is_number = input == input
    numbers = ragged.count_nonzero(is_number, axis, keepdims=True)
    rank = torch.clamp_min(numbers - 1, 0) // 2
    if f"{function.__name__}" == "nanmedian":
        return torch.return_types.nanmedian(_of_rank(input, axis, rank, keepdim))
    rank = torch.where(ragged.all(is_number, axis, keepdims=True), rank, numbers)  # The first NaN.
    return torch.return_types.median(_of_rank(input, axis, rank, keepdim))


def _of_rank(x: RaggedArray, axis: int, rank: Any, keepdim: bool) -> list[Any]:
    """The elements that a sort puts at `rank`, and their indices. An empty item's index is -1."""
    has_rank = is_at(x, axis, rank)
    order = _order(x.detach(), axis, False)
    places = ragged.max(order, axis, keepdims=True, where=has_rank, empty=-1)
    empty = math.nan if is_float(x) else 0
    values = ragged.max(x, axis, keepdims=keepdim, where=is_at(x, axis, places), empty=empty)
    return [values, places if keepdim else ragged.squeeze(places, axis)]


@rule_for(torch.quantile, torch.nanquantile)
def quantile(
    function: Any, input: Any, q: Any, dim: int | None = None, keepdim: bool = False, *,
    interpolation: str = "linear",
) -> Any:  # fmt: skip
    require_ragged(function, input, q)
    require_floats(function, input)
    if interpolation not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise ValueError(f"torch has no interpolation {interpolation!r}")
    ours = ragged.quantile if f"{function.__name__}" == "quantile" else ragged.nanquantile
    x = autocast_to_float32(input, ("cpu",))
    return ours(x, q, dim, method=interpolation, keepdims=keepdim)


@rule_for(torch.searchsorted)
def searchsorted(
    function: Any, sorted_sequence: Any, input: Any, *, out_int32: bool = False,
    right: bool = False, side: Any = None, sorter: Any = None,
) -> Any:  # fmt: skip
    if right and side == "left":
        raise ValueError("right=True contradicts side='left'")
    side = side or ("right" if right else "left")
    places = ragged.searchsorted(sorted_sequence, input, side, sorter)
    return places.to(torch.int32) if out_int32 else places
