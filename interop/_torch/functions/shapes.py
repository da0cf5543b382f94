"""Functions that add, remove or reorder axes, or that pick elements by their place."""

import math
from typing import Any

import torch
import torch.nn.functional as F

import ragged
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import values_of
from ragged.interop._torch.bridge import fitted_to
from ragged.interop._torch.functions.common import (
    around,
    at,
    autocast_to_float32,
    axes_of,
    axis_in_values,
    axis_of,
    has_shape_of,
    is_regular,
    require_ragged,
    rule_for,
    without,
)
from ragged.interop._torch.functions.sorting import require_length

_PADDING = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@rule_for(torch.unsqueeze)
def unsqueeze(function: Any, input: Any, dim: int) -> Any:
    return ragged.expand_dims(input, dim)


@rule_for(torch.squeeze)
def squeeze(function: Any, input: Any, dim: Any = None) -> Any:
    """Axes of another size stay, as in torch. So does a ragged one, whatever its lengths."""
    if isinstance(dim, (list, tuple)) and not dim:
        return input
    axes = axes_of(dim, input.ndim)
    x = without(input, [n for n in axes if is_regular(input, n) and input.shape[n] == 1])
    return x[0] if dim is not None and axes[0] == 0 and len(x) == 1 else x


@rule_for(torch.transpose, torch.swapdims)
def transpose(function: Any, input: Any, dim0: int, dim1: int) -> Any:
    return input.swapaxes(dim0, dim1)


@rule_for(torch.swapaxes)
def swapaxes(function: Any, input: Any, axis0: int, axis1: int) -> Any:
    return input.swapaxes(axis0, axis1)


@rule_for(torch.permute)
def permute(function: Any, input: Any, dims: Any) -> Any:
    return input.transpose(tuple(dims))


@rule_for(torch.movedim, torch.moveaxis)
def movedim(function: Any, input: Any, source: Any, destination: Any) -> Any:
    return ragged.moveaxis(input, source, destination)


@rule_for(torch.reshape)
def reshape(function: Any, input: Any, shape: Any) -> Any:
    return input.reshape(tuple(shape))


@rule_for(torch.ravel)
def ravel(function: Any, input: Any) -> Any:
    return input.ravel()


@rule_for(torch.flatten)
def flatten(function: Any, input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    first, last = axis_of(start_dim, input.ndim), axis_of(end_dim, input.ndim)
    if first > last:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    if first == last:
        return input
    merged, is_plain = input.shape[first : last + 1], is_regular(input, first)
    size = math.prod(merged) if is_plain and not any(isinstance(n, Dim) for n in merged) else -1
    return input.reshape(*input.shape[:first], size, *input.shape[last + 1 :])


@rule_for(torch.unflatten)
def unflatten(function: Any, input: Any, dim: int, sizes: Any) -> Any:
    if (axis := axis_of(dim, input.ndim)) == 0:
        raise ValueError("a ragged array has one batch axis; torch.split cuts it into parts")
    if is_regular(input, axis):  # Torch works out a size of -1, which `reshape` would make ragged.
        place = axis_in_values(input, axis)
        sizes = input._values.unflatten(place, sizes).shape[place : place + len(sizes)]
    return input.reshape(*input.shape[:axis], *sizes, *input.shape[axis + 1 :])


@rule_for(torch.broadcast_to)
def broadcast_to(function: Any, input: Any, size: Any) -> Any:
    if len(size) == input.ndim:
        kept = zip(input.shape, size, strict=True)
        size = [own if isinstance(new, int) and new == -1 else new for own, new in kept]
    return ragged.broadcast_to(input, tuple(size))


@rule_for(torch.broadcast_tensors)
def broadcast_tensors(function: Any, *tensors: Any) -> Any:
    return ragged.broadcast_arrays(*tensors)


@rule_for(torch.select)
def select(function: Any, input: Any, dim: int, index: int) -> Any:
    return input[at(axis_of(dim, input.ndim), index)]


@rule_for(torch.narrow)
def narrow(function: Any, input: Any, dim: int, start: int, length: int) -> Any:
    size = input.shape[axis := axis_of(dim, input.ndim)]
    needed = max(start + length, -start)
    if length < 0 or start < 0 < start + length or (not isinstance(size, Dim) and size < needed):
        raise ValueError(f"axis {axis} of {input.shape} has no {length} entries from {start} on")
    if isinstance(size, Dim):
        require_length(function, input, axis, needed, "a slice gives a short item what it has")
    stop = None if start < 0 and start + length == 0 else start + length
    return input[at(axis, slice(start, stop))]


@rule_for(torch.flip)
def flip(function: Any, input: Any, dims: Any) -> Any:
    return ragged.flip(input, tuple(dims)).copy()  # Torch's is never a view.


@rule_for(torch.roll)
def roll(function: Any, input: Any, shifts: Any, dims: Any = None) -> Any:
    return ragged.roll(input, shifts, None if dims in ((), []) else dims)


@rule_for(torch.tril, torch.triu)
def triangle(function: Any, input: Any, diagonal: int = 0) -> Any:
    return (ragged.tril if f"{function.__name__}" == "tril" else ragged.triu)(input, diagonal)


@rule_for(torch.diff)
def diff(
    function: Any, input: Any, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    parts = [a for a in (prepend, input, append) if a is not None and n]  # As in torch, at n=0.
    return ragged.diff(torch.cat(parts, dim) if len(parts) > 1 else input, n, dim)


@rule_for(torch.repeat_interleave)
def repeat_interleave(function: Any, input: Any, repeats: Any, dim: int | None = None) -> Any:
    return ragged.repeat(input, repeats, dim)


@rule_for(F.pad)
def pad(function: Any, input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    if mode not in _PADDING or len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ValueError(f"cannot pad {input.shape} by {pad} in mode {mode!r}")
    if mode != "constant" and value:
        raise ValueError(f"mode {mode!r} takes no value")
    widths = [(pad[n], pad[n + 1]) for n in range(0, len(pad), 2)][::-1]
    widths = [(0, 0)] * (input.ndim - len(widths)) + widths
    if mode == "constant":
        return ragged.pad(input, widths, constant_values=value or 0)
    is_autocast = mode == "replicate" or (mode == "reflect" and len(pad) < 6)  # As torch has it.
    x = autocast_to_float32(input, ("cpu",)) if is_autocast else input
    return ragged.pad(x, widths, _PADDING[mode])


@rule_for(torch.take_along_dim)
def take_along_dim(function: Any, input: Any, indices: Any, dim: int | None = None) -> Any:
    return ragged.take_along_axis(input, indices if dim is not None else indices.ravel(), dim)


@rule_for(torch.gather)
def gather(function: Any, input: Any, dim: int, index: Any) -> Any:
    """Unlike `take_along_dim` it never broadcasts: a short axis of the index cuts the input."""
    axis, key = axis_of(dim, input.ndim), []
    for other, (size, wanted) in enumerate(zip(input.shape, index.shape, strict=True)):
        is_whole = other == axis or isinstance(wanted, Dim)
        if not is_whole and isinstance(size, Dim):
            require_length(function, input, other, wanted, "torch.take_along_dim broadcasts")
        elif not is_whole and size < wanted:
            raise ValueError(f"an index of shape {index.shape} is too large for {input.shape}")
        is_whole = is_whole or (not isinstance(size, Dim) and size == wanted)
        key.append(slice(None if is_whole else wanted))
    result = ragged.take_along_axis(input[tuple(key)], index, axis)
    shares_ragged = any(n != axis and isinstance(s, Dim) for n, s in enumerate(index.shape))
    if shares_ragged and not has_shape_of(result, index):  # Lengths of 1 have been broadcast.
        raise ValueError(
            f"an index of shape {index.shape} needs the lengths of {input.shape} on all axes but "
            "dim; slice the input first, or broadcast with torch.take_along_dim"
        )
    return result


@rule_for(torch.index_select)
def index_select(function: Any, input: Any, dim: int, index: Any) -> Any:
    require_ragged(function, input, index)
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        return around(input, function(input.values, axis_in_values(input, axis), index))
    if index.ndim > 1:
        raise ValueError(f"index must be a vector, not of shape {tuple(index.shape)}")
    return ragged.take(input, index.reshape(-1), axis=axis)


@rule_for(torch.masked_select)
def masked_select(function: Any, input: Any, mask: Any) -> Any:
    """One vector for each item, as of a nested tensor."""
    if mask.dtype != torch.bool:
        raise TypeError(f"mask must be of bools, not {mask.dtype}")
    x, mask = ragged.broadcast_arrays(input, mask)
    return x.reshape(len(x), -1)[mask.reshape(len(x), -1)]


@rule_for(torch.index_put)
def index_put(
    function: Any, input: Any, indices: Any, values: Any, accumulate: bool = False
) -> Any:
    """It numbers the elements and indexes the numbers, as `x[key] = value` does."""
    require_ragged(function, input)
    flat = input.values.reshape(-1)
    numbers = torch.arange(flat.shape[0], device=flat.device).reshape(input._values.shape)
    chosen = around(input, numbers)[tuple(indices)]
    new = fitted_to(values if values.ndim else values.to(flat.device), chosen)
    new = new.values if isinstance(new, RaggedArray) else new
    written = flat.index_put((values_of(chosen),), new, accumulate)
    return around(input, written.reshape(numbers.shape))


@rule_for(torch.nonzero)
def nonzero(function: Any, input: Any, *, as_tuple: bool = False) -> Any:
    return ragged.nonzero(input) if as_tuple else ragged.argwhere(input)
