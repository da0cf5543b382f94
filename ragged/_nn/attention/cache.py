"""A paged KV cache, for serving requests that come and go."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ragged._buffers.boundary import bridge_of
from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.dim import Int64Array
from ragged._nn.attention.new_rows import NewRows, as_names, new_rows
from ragged._nn.attention.page_allocator import PageAllocator, Request, page_table
from ragged._nn.attention.page_pools import (
    Cached,
    Layer,
    PageTable,
    eagerly,
    on_device_of,
    uploaded_beside,
)
from ragged._nn.attention.pages import Paged
from ragged._nn.attention.problem import MAX_LENGTH
from ragged.kernels.interface import Array

_MOST_PAGES = 2**31  # Their numbers are int32.


class _Step(NamedTuple):
    """One layer's append, worked out. It serves each other layer that is asked for the same."""

    names: tuple[Hashable, ...]
    counts: Any  # As in `NewRows`.
    slots: Array  # Each request's, once.
    before: bytes  # Their lengths.
    after: Array
    rows: Any  # Where in the pool each new row goes.
    table: PageTable


class KVCache:
    """The keys and values of many requests, in pages, for every layer of a model.

    An append writes only its own rows, and makes no wait for a GPU. Heads, dtype, library and
    device follow a layer's first append. Use a cache on one stream, from one thread at a time.

    Parameters
    ----------
    page_size
        The rows of a page. A request wastes less than one page.
    max_rows
        The most rows that a layer holds for all requests together, rounded up to whole pages. The
        pools double as they fill, up to this size.

    Examples
    --------
    >>> cache = ragged.KVCache()
    >>> prompts = ragged.from_lengths(np.array([1.0, 2.0, 30.0]).reshape(3, 1, 1), [2, 1])
    >>> K, V = cache.append(["a", "b"], 0 * prompts, prompts)
    >>> step = np.full((1, 1, 1, 1), 6.0)
    >>> K, V = cache.append(["a"], 0 * step, step)
    >>> ragged.attention(step, K, V, causal=True).ravel().round(6)
    array([3.])
    """

    __module__ = "ragged"

    def __init__(self, *, page_size: int = 16, max_rows: int | None = None) -> None:
        if (page_size := as_int(page_size, "page_size", 1)) > MAX_LENGTH:
            raise ValueError(f"page_size must be at most {MAX_LENGTH}, not {page_size}")
        self._allocator, self._most_pages = PageAllocator(page_size), _MOST_PAGES
        if max_rows is not None:
            pages = self._allocator.pages_for(as_int(max_rows, "max_rows", 0))
            self._most_pages = min(pages, _MOST_PAGES)
        self._requests: dict[Hashable, Request] = {}
        self._layers: dict[int, Layer] = {}
        self._free_slots: list[int] = []
        self._step: _Step | None = None
        self._bridge: Any = None

    def append(
        self, requests: Iterable[Hashable], k: Any, v: Any, layer: int = 0
    ) -> tuple[Paged, Paged]:
        """Add rows to the end of each request, and return all that those requests hold.

        If there is no room, this raises MemoryError and changes nothing. The first layer of a step
        takes the room for all layers, so the same append to another layer never finds it full.

        Parameters
        ----------
        requests
            A hashable name for each item. A new name starts empty. Items of one name are added in
            turn, and each sees the rows up to its own last one.
        k, v : (B, L*, Hkv, D), (B, L*, Hkv, Dv)
            Ragged or dense floats of NumPy, CuPy or torch, which no gradient follows.
        layer
            Each layer has rows of its own, and may have other heads.

        Returns
        -------
        K, V
            Paged keys and values for `attention`. They stay as they are through later appends.
            Once one of their requests is truncated or freed, using them raises ValueError.

        Examples
        --------
        >>> kv = np.ones((2, 3, 4, 64), np.float32)
        >>> K, V = ragged.KVCache().append(["a", "b"], kv, kv)
        >>> ragged.attention(kv[:, -1:], K, V).shape
        (2, 1, 4, 64)
        """
        bridge = bridge_of(k._values if isinstance(k, RaggedArray) else k)
        return eagerly(bridge, KVCache._append, self, requests, k, v, layer, bridge)  # type: ignore[no-any-return]

    def lengths(self, requests: Iterable[Hashable], layer: int = 0) -> Int64Array:
        """How many rows each request has, which is the position of its next token.

        Parameters
        ----------
        requests
            Their names. One that the cache does not hold has no rows.
        layer
            Layers differ only in the middle of a step, or if they are given different rows.

        Returns
        -------
        (B,)
            An int64 NumPy array.

        Examples
        --------
        >>> cache, kv = ragged.KVCache(), np.ones((1, 3, 1, 8))
        >>> K, V = cache.append(["a"], kv, kv)
        >>> cache.lengths(["a", "b"])
        array([3, 0])
        """
        return eagerly(self._bridge, KVCache._count_rows, self, requests, layer)  # type: ignore[no-any-return]

    def fork(self, request: Hashable, new: Hashable) -> None:
        """Start a request with all the rows of another. They share each page until one writes.

        Parameters
        ----------
        request, new
            A name that the cache holds, and one that it does not.

        Examples
        --------
        >>> cache, kv = ragged.KVCache(), np.ones((1, 3, 1, 8))
        >>> K, V = cache.append(["prompt"], kv, kv)
        >>> cache.fork("prompt", "sample")
        >>> cache.lengths(["sample"])
        array([3])
        """
        eagerly(self._bridge, KVCache._fork, self, request, new)

    def truncate(self, request: Hashable, length: int) -> None:
        """Keep only a request's first rows, in every layer.

        Parameters
        ----------
        request
            Its name.
        length
            How many rows to keep, which is at most as many as it has.

        Examples
        --------
        >>> cache, kv = ragged.KVCache(), np.ones((1, 3, 1, 8))
        >>> K, V = cache.append(["a"], kv, kv)
        >>> cache.truncate("a", 1)
        >>> cache.lengths(["a"])
        array([1])
        """
        eagerly(self._bridge, KVCache._truncate, self, request, length)

    def free(self, request: Hashable) -> None:
        """Forget a request. The pages that no fork shares are used again.

        Parameters
        ----------
        request
            Its name.

        Examples
        --------
        >>> cache, kv = ragged.KVCache(max_rows=16), np.ones((1, 16, 1, 8))
        >>> K, V = cache.append(["a"], kv, kv)
        >>> cache.free("a")
        >>> K, V = cache.append(["b"], kv, kv)
        """
        eagerly(self._bridge, KVCache._free, self, request)

    def _append(self, requests: Any, k: Any, v: Any, number: Any, bridge: Any) -> Any:
        names, number = as_names(requests), as_int(number, "layer", 0)
        new, step = new_rows(k, v, len(names)), self._step
        layer = self._layers.get(number) or self._new_layer(new)
        if new.forms != layer.forms:
            raise ValueError(
                f"layer {number} holds keys of {layer.forms[0]} and values of {layer.forms[1]}, "
                f"not {new.forms[0]} and {new.forms[1]}"
            )
        with on_device_of(new.k):
            layer.grow(len(self._allocator.users))
            if step is None or not self._repeats(step, names, new, layer):
                self._step = None
                self._step = step = self._plan(names, new, layer)
            self._layers[number], self._bridge = layer, bridge
            if len(new.k):
                layer.rows[0][step.rows], layer.rows[1][step.rows] = new.k, new.v
        self._lengths_of(layer)[step.slots] = step.after  # Last, so that a failure adds no rows.
        return Cached(layer, 0, step.table), Cached(layer, 1, step.table)

    def _new_layer(self, new: NewRows) -> Layer:
        for other in self._layers.values():
            if (place := other.forms[0].place) != new.forms[0].place:
                raise ValueError(
                    f"this cache is on {place}, but k is on {new.forms[0].place}; make one for each"
                )
        return Layer(new.forms, new.k, new.v, self._allocator.page_size)

    def _repeats(self, step: _Step, names: Any, new: NewRows, layer: Layer) -> bool:
        same = step.names == names and (step.counts is new.counts or step.counts == new.counts)
        return bool(same and self._lengths_of(layer)[step.slots].tobytes() == step.before)

    def _plan(self, names: tuple[Hashable, ...], new: NewRows, layer: Layer) -> _Step:
        """Take the pages for an append, and upload its indices."""
        uploaded_beside(new.k)  # Under capture a pool would grow, but its copy would not run.
        allocator, lengths, counts = self._allocator, self._lengths_of(layer), new.lengths
        by_name = {name: self._get(name) or Request() for name in names}
        requests, ends = [by_name[name] for name in names], []
        writes: dict[Request, tuple[int, int]] = {}
        for request, count in zip(requests, counts.tolist(), strict=True):
            held = int(lengths[request.slot]) if request.slot >= 0 else 0
            start, stop = writes.get(request, (held, held))
            writes[request] = start, stop + count
            ends.append(stop + count)
        if max(ends, default=0) > MAX_LENGTH:
            raise ValueError(f"a request would have {max(ends)} rows; the limit is {MAX_LENGTH}")
        needs = allocator.needs(writes)
        layers = [layer, *(other for other in self._layers.values() if other is not layer)]
        self._make_room(needs.pages, layers)
        if needs.copies:
            moves = uploaded_beside(new.k, *map(np.array, allocator.moves(needs)))
            for each in layers:
                each.copy_pages(*moves)
        allocator.grant(needs)
        for name, request in by_name.items():
            if request.slot < 0:
                self._admit(name, request)

        table, stops = page_table(requests), np.array(ends, np.int64)
        positions = np.arange(len(new.k)) + np.repeat(stops - counts.cumsum(), counts)
        entries, within = np.divmod(positions, allocator.page_size)
        pages = table[np.repeat(np.arange(len(names)), counts), entries].astype(np.int64)
        rows, *parts = uploaded_beside(new.k, pages * allocator.page_size + within, table, stops)
        slots = np.array([request.slot for request in writes], np.int64)
        before, after = np.array([*writes.values()], np.int64).reshape(-1, 2).T
        shared = PageTable(allocator, names, requests, *parts)
        return _Step(names, new.counts, slots, before.tobytes(), after, rows, shared)

    def _make_room(self, pages: int, layers: list[Layer]) -> None:
        allocator = self._allocator
        total, used = len(allocator.users), len(allocator.users) - len(allocator.free)
        if used + pages > self._most_pages:
            raise MemoryError(
                f"the cache is full: this needs {pages} more pages of {allocator.page_size} rows, "
                f"and {self._most_pages - used} of {self._most_pages} are free; free a request, "
                "or raise max_rows"
            )
        if used + pages > total:
            total = min(max(2 * total, used + pages), self._most_pages)
            for layer in layers:
                layer.grow(total)
            allocator.grow(total)

    def _admit(self, name: Hashable, request: Request) -> None:
        request.slot = self._free_slots.pop() if self._free_slots else len(self._requests)
        self._requests[name] = request

    def _lengths_of(self, layer: Layer) -> Array:
        return layer.lengths_for(len(self._requests) + len(self._free_slots))

    def _get(self, name: Hashable) -> Request | None:
        request = self._requests.get(name)
        if request is None and bridge_of(name):  # It hashes by identity, so each would be new.
            raise TypeError("a tensor cannot name a request; use its item(), or tolist() for many")
        return request

    def _find(self, name: Hashable) -> Request:
        """For a change to it, after which the last step serves no more."""
        if self._get(name) is None:
            raise KeyError(f"the cache holds no request named {name!r}")
        self._step = None
        return self._requests[name]

    def _count_rows(self, requests: Any, number: Any) -> Array:
        found = [self._get(name) for name in as_names(requests)]
        if (layer := self._layers.get(as_int(number, "layer", 0))) is None:
            return np.zeros(len(found), np.int64)
        lengths = self._lengths_of(layer)
        return np.array([lengths[request.slot] if request else 0 for request in found], np.int64)

    def _fork(self, name: Hashable, new_name: Hashable) -> None:
        request = self._find(name)
        if self._get(new_name) is not None:
            raise ValueError(f"the cache already holds a request named {new_name!r}; free it first")
        self._admit(new_name, new := Request())
        self._allocator.share(request, new)
        for lengths in map(self._lengths_of, self._layers.values()):
            lengths[new.slot] = lengths[request.slot]

    def _truncate(self, name: Hashable, length: Any) -> None:
        request, length = self._find(name), as_int(length, "length", 0)
        held = [self._lengths_of(layer)[request.slot] for layer in self._layers.values()]
        if length > (most := max(held, default=0)):
            raise ValueError(f"request {name!r} has {most} rows, so it cannot keep {length}")
        if length < most:
            self._cut(request, length)

    def _free(self, name: Hashable) -> None:
        self._cut(request := self._find(name), 0)
        del self._requests[name]
        self._free_slots.append(request.slot)

    def _cut(self, request: Request, length: int) -> None:
        self._allocator.cut(request, length)
        for lengths in map(self._lengths_of, self._layers.values()):
            lengths[request.slot] = min(lengths[request.slot], length)
