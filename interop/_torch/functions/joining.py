"""Joins and splits. Along a ragged axis they work within each item."""

from typing import Any

import torch

import ragged
from ragged._core.dim import Dim
from ragged.interop._torch.functions.common import at, axis_of, in_dtype, reads_lengths, rule_for


def promoted(arrays: Any) -> list[Any]:
    """All in one dtype, by torch's promotion and not NumPy's."""
    dtype = arrays[0].dtype
    for a in arrays:
        dtype = torch.promote_types(dtype, a.dtype)
    return [in_dtype(a, dtype) for a in arrays]


@rule_for(torch.cat, torch.concat, torch.concatenate)
def cat(function: Any, tensors: Any, dim: int = 0) -> Any:
    return ragged.concatenate(promoted(tensors), dim)


@rule_for(torch.stack)
def stack(function: Any, tensors: Any, dim: int = 0) -> Any:
    return ragged.stack(promoted(tensors), dim)


@rule_for(torch.unbind)
def unbind(function: Any, input: Any, dim: int = 0) -> Any:
    return tuple(ragged.unstack(input, axis=dim))


def _cut(x: Any, axis: int, bounds: list[Any]) -> tuple[Any, ...]:
    return tuple([x[at(axis, slice(bounds[n], bounds[n + 1]))] for n in range(len(bounds) - 1)])


@reads_lengths
def _longest(dim: Dim) -> int:
    return dim.max


@reads_lengths
def _is_always(dim: Dim, length: int) -> bool:
    return bool((dim.lengths == length).all())


@rule_for(torch.split)
def split(function: Any, tensor: Any, split_size_or_sections: Any, dim: int = 0) -> Any:
    """There are as many parts as the longest item needs. A shorter one is empty in the last."""
    if isinstance(step := split_size_or_sections, (list, tuple)):
        return split_with_sizes(function, tensor, step, dim)
    if step < 1:
        raise ValueError(f"parts must have a size of at least 1, not {step}")
    size = tensor.shape[axis := axis_of(dim, tensor.ndim)]
    longest = _longest(size) if isinstance(size, Dim) else size
    return _cut(tensor, axis, [n * step for n in range(max(-(-longest // step), 1) + 1)])


@rule_for(torch.split_with_sizes)
def split_with_sizes(function: Any, input: Any, split_sizes: Any, dim: int = 0) -> Any:
    size, bounds = input.shape[axis := axis_of(dim, input.ndim)], [0]
    for each in split_sizes:
        bounds.append(bounds[-1] + each)
    fits = _is_always(size, bounds[-1]) if isinstance(size, Dim) else size == bounds[-1]
    if not fits or any(each < 0 for each in split_sizes):
        raise ValueError(
            f"sizes {split_sizes} do not add up to axis {axis} of {input.shape}; "
            "torch.tensor_split cuts at indices, and gives the last part the rest"
        )
    return _cut(input, axis, bounds)


@rule_for(torch.chunk)
def chunk(function: Any, input: Any, chunks: int, dim: int = 0) -> Any:
    """A ragged axis always gives `chunks` parts. An item that has fewer is empty in the last."""
    if chunks < 1:
        raise ValueError(f"chunks must be at least 1, not {chunks}")
    size = input.shape[axis := axis_of(dim, input.ndim)]
    if isinstance(size, Dim):
        return _chunks_of_items(input, axis, chunks)
    if size == 0:
        return _cut(input, axis, [0] * (chunks + 1))
    return split(function, input, -(-size // chunks), axis)


@reads_lengths
def _chunks_of_items(x: Any, axis: int, chunks: int) -> Any:
    if x.shape[axis].depth:
        raise ValueError(f"the lengths of axis {axis} vary within items; use torch.split")
    steps = -(-x.shape[axis].lengths // chunks)
    return _cut(x, axis, [n * steps for n in range(chunks + 1)])


@rule_for(torch.tensor_split)
def tensor_split(
    function: Any, input: Any, indices_or_sections: Any = None, dim: int = 0, *,
    indices: Any = None, sections: Any = None,
) -> Any:  # fmt: skip
    cuts = next(a for a in (indices_or_sections, indices, sections) if a is not None)
    return tuple(ragged.array_split(input, cuts.tolist() if torch.is_tensor(cuts) else cuts, dim))
