"""The memory of a KVCache: each layer's pools, and the indices that the layers of a step share.

Pools are arrays of the caller's own library. NumPy, CuPy and torch write to them by one syntax.
"""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.boundary import bridge_of, bridged
from ragged._buffers.devices import device_guard, device_of, is_cupy, move, namespace
from ragged._buffers.streams import is_capturing
from ragged._buffers.tracer import untraced
from ragged._nn.attention.page_allocator import PageAllocator, Request, page_table
from ragged._nn.attention.pages import Paged
from ragged.kernels.interface import Array


def _zeros(like: Array, shape: tuple[int, ...]) -> Array:
    if not is_cupy(like):
        return allocation.zeros(shape, like.dtype)
    with device_guard(like):
        return namespace(like).zeros(shape, dtype=like.dtype)


def _uploaded(like: Array, *arrays: Array) -> tuple[Array, ...]:
    """With no arrays, this only refuses a stream that is being captured."""
    if is_cupy(like) and is_capturing(untraced(like).data.device_id):
        raise RuntimeError(
            "a KVCache counts its rows on the host, so a CUDA graph cannot replay it; use "
            "ragged.paged, with a table and lengths on the GPU that you rewrite in place"
        )
    return tuple(move(a, device_of(like)) for a in arrays)


# Both give arrays of the library of `like`, on its device and in its stream, with no wait.
zeros_beside = bridged(_zeros, by_first=True)
uploaded_beside = bridged(_uploaded, by_first=True)


def on_device_of(a: Any) -> contextlib.AbstractContextManager[object]:
    return device_guard(a) if is_cupy(a) else contextlib.nullcontext()


class Form(NamedTuple):
    """What all the rows of a pool have in common."""

    place: str  # The framework if there is one, and the device.
    dtype: Any
    heads: int
    size: int

    def __str__(self) -> str:
        return f"{self.heads} heads of {self.size} in {self.dtype} on {self.place}"


class Layer:
    """`pages` has the pools of k and v, and `rows` has views of them with all pages end to end."""

    def __init__(self, forms: tuple[Form, Form], k: Any, v: Any, page_size: int) -> None:
        self.forms, self._by_slot = forms, np.zeros(0, np.int64)
        self._hold([zeros_beside(a, (0, page_size, *a.shape[1:])) for a in (k, v)])

    def __getstate__(self) -> dict[str, Any]:
        """A copy of `rows` would be no view of the copy of `pages`, so it is made anew."""
        return vars(self) | {"rows": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._hold(self.pages)

    def _hold(self, pools: list[Any]) -> None:
        self.pages = pools
        self.rows = [a.reshape(len(a) * a.shape[1], *a.shape[2:]) for a in pools]

    def grow(self, pages: int) -> None:
        if len(self.pages[0]) >= pages:
            return
        bridge = bridge_of(self.pages[0])
        with bridge.staying_writable() if bridge else contextlib.nullcontext():
            grown = [zeros_beside(old, (pages, *old.shape[1:])) for old in self.pages]
            for new, old in zip(grown, self.pages, strict=True):
                new[: len(old)] = old
            self._hold(grown)

    def copy_pages(self, sources: Any, targets: Any) -> None:
        for pool in self.pages:
            pool[targets] = pool[sources]

    def lengths_for(self, slots: int) -> Array:
        """The rows in each of at least so many slots. Those that it has not met are empty."""
        if len(self._by_slot) < slots:
            self._by_slot = np.concatenate([self._by_slot, np.zeros(slots, np.int64)])
        return self._by_slot


class PageTable:
    """The pages and lengths of some requests, as an append left them, beside the pools."""

    def __init__(
        self, allocator: PageAllocator, names: Sequence[Any], requests: Sequence[Request],
        table: Any, lengths: Any,
    ) -> None:  # fmt: skip
        self._allocator, self._names, self._requests = allocator, names, requests
        self._cuts = [request.cuts for request in requests]
        self.epoch, self.table, self.lengths = allocator.epoch, table, lengths

    def refresh(self) -> None:
        """Pages have changed hands. A request that lost no rows has them in its present pages."""
        for name, request, cuts in zip(self._names, self._requests, self._cuts, strict=True):
            if request.cuts != cuts:
                raise ValueError(
                    f"these keys are of request {name!r}, which has since been truncated or freed; "
                    "use those of a later append, which may add no rows"
                )
        table = page_table(self._requests)[:, : self.table.shape[1]]  # The keys keep their shape.
        (self.table,) = uploaded_beside(self.lengths, table.copy())
        self.epoch = self._allocator.epoch


class Cached(Paged):
    """The keys (`which` is 0) or values (1) that an append returns. They follow their pages."""

    __slots__ = ("_layer", "_shared", "_which")

    def __init__(self, layer: Layer, which: int, shared: PageTable) -> None:
        self._layer, self._which, self._shared = layer, which, shared

    def _parts(self) -> dict[str, Any]:
        shared = self._shared
        if shared.epoch.is_over:
            eagerly(bridge_of(shared.table), PageTable.refresh, shared)
        pages = self._layer.pages[self._which]
        return {"pages": pages, "table": shared.table, "lengths": shared.lengths, "trusted": True}


def eagerly(bridge: Any, function: Any, *args: Any) -> Any:
    """A compiler must run the cache's bookkeeping each time, rather than trace it."""
    return function(*args) if bridge is None else bridge.eagerly(function, *args)
