"""Reverse mode: the record of a function's calls, and the backward pass over it."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged._autodiff.checks import Allocations
from ragged._autodiff.snapshots import Snapshot
from ragged._autodiff.traces import Trace
from ragged._buffers.allocation import astype, call_ufunc, zeros
from ragged._buffers.devices import device_guard, is_dense, namespace
from ragged._buffers.dtypes import wide_dtype
from ragged._primitives.operation import Call, Operation, Patch, as_array
from ragged.kernels.interface import Array

# The bytes that one tape may spend on copies of its arguments, which are kept at each use.
_ROOM_FOR_ARGUMENTS = 16 * 2**20


class Outline:
    """What the tape keeps of an array whose elements the rule does not read."""

    __slots__ = ("dtype", "ndim", "shape")

    def __init__(self, a: Array) -> None:
        self.shape, self.ndim, self.dtype = a.shape, a.ndim, a.dtype


class Entry(NamedTuple):
    operation: Operation
    call: Call
    sources: list[Any]
    results: list[Any]
    snapshots: list[Snapshot]  # Of the inputs that the caller can reach.


class Tape(Trace):
    """A link is a mere token, under which the backward pass gathers that array's gradient.

    The caller can write to constants, and to `arguments` and their views, so the tape keeps
    snapshots of those. Any other traced array is out of reach.
    """

    def __init__(self) -> None:
        self.arguments, self._room = Allocations(), _ROOM_FOR_ARGUMENTS
        self._entries: list[Entry] = []

    def expects_gradient(self, link: Any, /) -> bool:
        return True

    def follow(self, operation: Operation, call: Call, links: list[Any]) -> list[Any]:
        needed = set(map(id, operation.residuals(call)))
        snapshots: dict[int, Snapshot] = {}

        def kept(place: int, a: Any) -> Any:
            if not is_dense(a):
                return a
            if place in operation.differentiable and id(a) not in needed:
                return Outline(a)
            if call.wanted[place] and a not in self.arguments:
                return a
            if id(a) not in snapshots:
                snapshots[id(a)] = self._of_argument(a) if call.wanted[place] else Snapshot(a)
            return snapshots[id(a)].values

        inputs = [kept(place, a) for place, a in enumerate(call.inputs)]
        outputs = [a if id(a) in needed else Outline(a) for a in call.outputs]
        options = {name: _as_it_is_now(option) for name, option in call.options.items()}
        results = [object() for _ in outputs]
        record = Call(inputs, outputs, options, call.wanted)
        self._entries.append(Entry(operation, record, links, results, [*snapshots.values()]))
        return results

    def _of_argument(self, a: Array) -> Snapshot:
        snapshot = Snapshot(a, self._room)
        self._room -= snapshot.copied_bytes
        return snapshot

    def close(self) -> list[Entry]:
        """Hand the entries over, so that a traced array that is left behind holds no residual."""
        entries, self._entries, self.is_open = self._entries, [], False
        self.arguments = Allocations()
        return entries


def _as_it_is_now(option: Any) -> Any:
    """An axis or the bound of a slice may be an array of no axes, such as a counter."""
    kind = type(option)
    if kind is tuple:
        return tuple(map(_as_it_is_now, option))
    if kind is slice:
        bounds = option.start, option.stop, option.step
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    return option.copy() if kind is np.ndarray else option


def residuals_of(entries: Sequence[Entry]) -> Iterator[Array]:
    for entry in entries:
        yield from filter(is_dense, (*entry.call.inputs, *entry.call.outputs))


class Gradients:
    """The backward pass: the gradient so far of each link. Sums of halves are kept in float32."""

    def __init__(self) -> None:
        self._sums: dict[Any, Array] = {}
        self._own: set[Any] = set()  # The links whose sums were made here, and so may be added to.

    def add(self, link: Any, grad: Array | Patch, like: Any) -> None:
        values = as_array(grad.values if isinstance(grad, Patch) else grad)
        wide, before = wide_dtype(like.dtype), self._sums.get(link)
        with device_guard(values):
            if values.dtype != wide:
                values = astype(values, like.dtype, copy=False)
            if link in self._own:
                self._sums[link][grad.key if isinstance(grad, Patch) else ...] += values
            elif isinstance(grad, Patch):
                if before is not None:
                    start = astype(before, wide)
                elif type(values) is np.ndarray:
                    start = zeros(like.shape, wide)
                else:
                    start = namespace(values).zeros(like.shape, dtype=wide)
                start[grad.key] += values
                self._sums[link] = start
                self._own.add(link)
            elif before is None:
                self._sums[link] = values
            else:
                before = astype(before, wide, copy=False)
                self._sums[link] = as_array(call_ufunc(np.add, before, values))
                self._own.add(link)

    def pop(self, link: Any) -> Array | None:
        return self._sums.pop(link, None)

    def run(self, entries: list[Entry]) -> None:
        """Empty `entries`, last first. Each residual and gradient is let go once it is used."""
        with np.errstate(all="ignore"):
            while entries:
                self._pull(entries.pop())

    def _pull(self, entry: Entry) -> None:
        operation, call, sources, results, snapshots = entry
        grads = list(map(self.pop, results))
        if all(grad is None for grad in grads):
            return
        for snapshot in snapshots:
            snapshot.check()
        with device_guard(next(grad for grad in grads if grad is not None)):
            if not operation.takes_wide_gradients:
                grads = [
                    None if grad is None else astype(grad, out.dtype, copy=False)
                    for grad, out in zip(grads, call.outputs, strict=True)
                ]
            found = operation.vjp(call, *grads)
            for place, link in enumerate(sources):
                if link is not None and found[place] is not None:
                    self.add(link, found[place], call.inputs[place])
