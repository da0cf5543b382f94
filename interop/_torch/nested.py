"""To and from torch's nested tensors."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

import ragged
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.rows import Runs
from ragged._numpy.creation.from_items import as_axes
from ragged.interop._bridge.crossing import ragged_axes as axes_of
from ragged.interop._bridge.hand_off import to_torch

if TYPE_CHECKING:
    from torch import Tensor


def to_nested(x: RaggedArray) -> "Tensor":
    """A nested tensor of the same items, through which gradients flow.

    Parameters
    ----------
    x
        A ragged array of any library, whose items are dense.

    Returns
    -------
    torch.Tensor
        With one ragged axis it has the jagged layout and is no copy, and arrays that share a `Dim`
        give tensors that combine. With several, as in images, it is a copy in the strided layout.

    Examples
    --------
    >>> nested = ragged.interop.to_nested(ragged.array([[1, 2], [3]]))
    >>> nested.layout, nested.offsets()
    (torch.jagged, tensor([0, 2, 3]))
    """
    import torch

    if not isinstance(x, RaggedArray):
        raise TypeError(f"to_nested needs a RaggedArray, not {type(x).__name__}")
    axis, *others = axes = axes_of(x)
    if deep := [axis for axis in others if x.shape[axis].depth]:
        raise ValueError(
            f"the items of a nested tensor are dense, but axis {deep[0]} has a length for each "
            "row of an earlier axis; pad it first"
        )
    x = to_torch(x)
    if others:
        return torch.nested.as_nested_tensor(
            _dense_items(x, axes), x.dtype, x.values.device, torch.strided
        )
    # Nested tensors combine only if their offsets are one object, which must outlive this mode.
    shared, key = x.shape[axis]._exports, _key(x)
    if key not in shared:
        with torch.inference_mode(False):
            shared.setdefault(key, x.offsets)
    return torch.nested.nested_tensor_from_jagged(
        x.values.movedim(0, axis - 1),
        shared[key],
        jagged_dim=axis,
        min_seqlen=x.min_length,
        max_seqlen=x.max_length,
    )


def from_nested(tensor: Any, *, ragged_axes: int | Iterable[int] | None = None) -> RaggedArray:
    """The items of a nested tensor as a ragged array, through which gradients flow.

    Parameters
    ----------
    tensor
        A nested tensor. The jagged layout is not copied unless it has holes. The strided one is.
    ragged_axes
        All the axes that are ragged. By default that is the jagged axis; or, for the strided
        layout, axis 1 and any other that varies, as in `ragged.array`.

    Returns
    -------
    RaggedArray
        Of torch values, with the axes of `tensor`.

    Examples
    --------
    >>> import torch
    >>> nested = torch.nested.nested_tensor_from_jagged(torch.arange(3), torch.tensor([0, 2, 3]))
    >>> ragged.interop.from_nested(nested).tolist()
    [[0, 1], [2]]
    """
    import torch

    if not isinstance(tensor, torch.Tensor) or not tensor.is_nested:
        kind = "a dense one" if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise TypeError(f"from_nested needs a nested tensor, not {kind}; see ragged.from_dense")
    if tensor.layout == torch.jagged:
        x = _from_jagged(tensor)
        wanted = as_axes(ragged_axes)
        return x if wanted in (None, tuple(axes_of(x))) else ragged.array(x, ragged_axes=wanted)
    if tensor.size(0) == 0:  # It has no other axes.
        return ragged.from_lengths(tensor.values(), np.zeros(0, np.int64))
    if tensor.dim() == 1:
        raise ValueError("the items of this nested tensor are scalars; use torch.stack on them")
    return ragged.array(list(tensor.unbind()), ragged_axes=ragged_axes)


def _key(x: RaggedArray) -> str:
    return f"nested {x.device}"


def _dense_items(x: RaggedArray, axes: list[int]) -> list[Any]:
    """By one split, since the gradient of each `x[i]` would be as large as all of `x`."""
    sizes = np.stack([x.shape[axis].lengths for axis in axes], 1)
    places = tuple(axis - 1 for axis in axes)
    parts = x.values.split(sizes.prod(1).tolist()) if len(x) else ()
    return [
        part.unflatten(0, size).movedim(tuple(range(len(axes))), places)
        for part, size in zip(parts, sizes.tolist(), strict=True)
    ]


def _from_jagged(tensor: Any) -> RaggedArray:
    from ragged.interop._torch import internals

    axis = next(axis for axis, size in enumerate(tensor.shape) if not isinstance(size, int))
    rows, offsets = tensor.values().movedim(axis - 1, 0), tensor.offsets()
    if tensor.lengths() is not None:
        packed = _without_holes(rows, offsets, Dim(tensor.lengths()))
    else:
        packed = ragged.from_offsets(rows, offsets)
        _check_longest(packed.shape[1], internals.stated_max_seqlen(tensor))
        if len(packed.values) == len(rows):  # So that results can go back and meet `tensor`.
            packed.shape[1]._exports[_key(packed)] = offsets
    items, dim, *features = packed.shape
    return RaggedArray(packed.values, (items, *features[: axis - 1], dim, *features[axis - 1 :]))


def _check_longest(dim: Dim, stated: int | None) -> None:
    """`torch.nested.narrow` can take a view for packed though a hole precedes its last item."""
    if stated is not None and dim.max > stated:
        raise ValueError(
            f"item {dim.lengths.argmax()} has {dim.max} rows, but the nested tensor's max_seqlen "
            f"is {stated}. If it is from torch.nested.narrow, that has lost a hole: give the "
            "lengths to torch.nested.nested_tensor_from_jagged instead"
        )


def _without_holes(rows: Any, offsets: Any, dim: Dim) -> RaggedArray:
    starts = offsets[:-1].cpu().numpy().astype(np.int64)
    if (outside := (dim.lengths > 0) & ((starts < 0) | (starts + dim.lengths > len(rows)))).any():
        item = int(outside.argmax())
        raise ValueError(
            f"item {item} starts at row {starts[item]} and has length {dim.lengths[item]}, "
            f"but the nested tensor has {len(rows)} rows"
        )
    index = Runs(dim, starts, 1).numbers()
    return ragged.from_lengths(rows[to_torch(index).to(rows.device)], dim)
