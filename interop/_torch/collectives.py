"""All-gather and all-to-all of ragged arrays over `torch.distributed`, with gradients.

Ranks first exchange shapes, or the error that one of them met. So all raise, and none is left
waiting for the others.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from ragged._buffers.boundary import bridge_of
from ragged._buffers.inputs import host_integers
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import assemble
from ragged._numpy.manipulation.joining import concatenate
from ragged.interop._bridge.arguments import optional_library
from ragged.interop._bridge.hand_off import to_cupy, to_numpy, to_torch


def all_gather(x: RaggedArray, *, group: Any = None) -> RaggedArray:
    """Every rank's items, in the order of the ranks.

    The gradient of a rank's items is the sum of those that all ranks find for them.

    Parameters
    ----------
    x : (B, L*, ...)
        This rank's items. Only the batch size and the lengths may differ among the ranks.
    group
        A process group of `torch.distributed`, by default that of all ranks.

    Returns
    -------
    RaggedArray
        (N, L*, ...), for the N items of all ranks, in the library and on the device of `x`.

    Examples
    --------
    >>> import torch.distributed as dist
    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> ragged.interop.all_gather(ragged.array([[1, 2], [3]])).tolist()
    [[1, 2], [3]]
    >>> dist.destroy_process_group()
    """
    return _exchange(x, lambda ranks: [x] * ranks, group)[0]


@overload
def all_to_all(
    x: RaggedArray, parts: Sequence[Any], *, group: Any = None, return_counts: Literal[False] = ...
) -> RaggedArray: ...
@overload
def all_to_all(
    x: RaggedArray, parts: Sequence[Any], *, group: Any = None, return_counts: Literal[True]
) -> tuple[RaggedArray, list[int]]: ...
@overload
def all_to_all(x: RaggedArray, parts: Any, *, group: Any = None, return_counts: bool) -> Any: ...
def all_to_all(
    x: RaggedArray, parts: Sequence[Any], *, group: Any = None, return_counts: bool = False
) -> Any:
    """Send each rank some items, and receive those that all ranks send to this one.

    Parameters
    ----------
    x : (B, L*, ...)
        This rank's items. Only the batch size and the lengths may differ among the ranks.
    parts
        What each rank gets: the indices of its items, as `balanced_split` gives them; or the number
        of its items, which are then consecutive.
    group
        A process group of `torch.distributed`, by default that of all ranks.
    return_counts
        Whether to return `counts` too.

    Returns
    -------
    received : (N, L*, ...)
        The items, in the order of the ranks that sent them.
    counts : list of int
        How many came from each rank. Pass them as `parts` to send results back.

    Examples
    --------
    >>> import torch.distributed as dist
    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> x = ragged.array([[1, 2], [3], [4]])
    >>> received, counts = ragged.interop.all_to_all(x, [[2, 0]], return_counts=True)
    >>> received.tolist(), counts
    ([[4], [1, 2]], [2])
    >>> dist.destroy_process_group()
    """

    def cut(ranks: int) -> list[RaggedArray]:
        if len(parts) != ranks:
            raise ValueError(f"parts has {len(parts)} entries for {ranks} ranks")
        if all(hasattr(part, "__len__") and getattr(part, "ndim", 1) for part in parts):
            return [x[host_integers(part, "each of parts")] for part in parts]
        ends = Dim(parts).offsets.tolist()
        if ends[-1] != len(x):
            raise ValueError(f"parts adds up to {ends[-1]}, but x has {len(x)} items")
        return [x[ends[rank] : ends[rank + 1]] for rank in range(ranks)]

    received, counts = _exchange(x, cut, group)
    return (received, counts) if return_counts else received


class _Offer(NamedTuple):
    kind: str  # All that the ranks must agree on.
    outlines: list[RaggedArray]  # What each rank will get, with no features.
    needs_gradient: bool


def _exchange(x: Any, cut: Callable[[int], Any], group: Any) -> tuple[RaggedArray, list[int]]:
    """`cut(world_size)` gives the items for each rank. Returns those received, and their counts."""
    torch = optional_library("torch", "torch")
    return torch.compiler.disable(_send)(torch, x, cut, group)  # type: ignore[no-any-return]


def _send(torch: Any, x: Any, cut: Callable[[int], Any], group: Any) -> tuple[Any, list[int]]:
    from ragged.interop._torch.exchange import Exchange

    ranks, rank = torch.distributed.get_world_size(group), torch.distributed.get_rank(group)
    if rank < 0:
        raise ValueError("this process is not in the group")
    offer: _Offer | str
    try:
        offer, values = _prepare(torch, x, cut, ranks)
    except Exception as error:
        offer = f"{type(error).__name__}: {error}"
    offers: list[Any] = [None] * ranks
    torch.distributed.all_gather_object(offers, offer, group)
    for other, theirs in enumerate(offers):
        if isinstance(theirs, str):
            raise ValueError(f"rank {other} cannot send its items. {theirs}")
    for other, theirs in enumerate(offers):
        if theirs.kind != offers[0].kind:
            raise ValueError(f"rank 0 has {offers[0].kind}, but rank {other} has {theirs.kind}")

    incoming = [theirs.outlines[rank] for theirs in offers]
    sent, received = ([len(a.values) for a in each] for each in (offers[rank].outlines, incoming))
    # The backward pass is a collective too, so if one rank has it then all must.
    if any(theirs.needs_gradient for theirs in offers):
        values.requires_grad_()
    rows = Exchange.apply(values, sent, received, group)
    outline = concatenate(incoming)
    sizes = iter(outline.shape[1:-1])
    shape = [next(sizes) if isinstance(size, Dim) else size for size in x.shape[1:]]
    result = RaggedArray(rows, (len(outline), *shape))
    if bridge_of(x.values) is None:
        result = (to_numpy if x.device == "cpu" else to_cupy)(result)
    return result, list(map(len, incoming))


def _prepare(torch: Any, x: Any, cut: Callable[[int], Any], ranks: int) -> tuple[_Offer, Any]:
    if not isinstance(x, RaggedArray):
        raise TypeError(f"x must be a RaggedArray, not {type(x).__name__}")
    if bridge_of(x.values) is not None and not isinstance(x.values, torch.Tensor):
        raise TypeError("JAX values cannot be sent; pass them through to_torch")
    parts = cut(ranks)
    values = torch.cat([to_torch(part.values) for part in parts])
    sizes = ", ".join("ragged" if isinstance(size, Dim) else str(size) for size in x.shape[1:])
    kind = f"items of shape ({sizes}) and {values.dtype}, on {values.device.type}"
    outlines = {id(part): _outline(part) for part in parts}
    return _Offer(kind, [outlines[id(part)] for part in parts], values.requires_grad), values


def _outline(x: RaggedArray) -> Any:
    levels = x._full_layout().levels
    return assemble(np.empty((levels.rows, 0), bool), levels, range(1, levels.count + 1))
