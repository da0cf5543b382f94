"""Reverse mode: the record of a function's calls, and the backward pass over it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged._devices import entered, is_dense, namespace
from ragged._dtypes import DType, is_float, wide_dtype
from ragged._memory import is_constant
from ragged._operation import Call, Operation, Patch, as_array
from ragged._traces import Trace
from ragged.kernels.interface import Array

# Larger constants of floats are most likely frozen weights, which must not take memory twice.
_LARGEST_COPIED = 4 * 2**20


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


class Tape(Trace):
    """A link is a mere token, under which the backward pass gathers that array's gradient."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []

    def follow(self, operation: Operation, call: Call, links: list[Any]) -> list[Any]:
        needed = set(map(id, operation.residuals(call)))

        def kept(place: int, a: Any) -> Any:
            if not is_dense(a):
                return a
            if place in operation.differentiable and id(a) not in needed:
                return Outline(a)
            return a if call.wanted[place] else snapshot(a)

        inputs = [kept(place, a) for place, a in enumerate(call.inputs)]
        outputs = [a if id(a) in needed else Outline(a) for a in call.outputs]
        results = [object() for _ in outputs]
        self._entries.append(
            Entry(operation, Call(inputs, outputs, call.options, call.wanted), links, results)
        )
        return results

    def close(self) -> list[Entry]:
        """Hand the entries over, so that a traced array that is left behind holds no residual."""
        entries, self._entries, self.is_open = self._entries, [], False
        return entries


def snapshot(a: Array) -> Array:
    """An untraced array as it is now: the caller may go on to change a mask or a counter."""
    if is_constant(a):
        return a
    stored = a[(*(slice(None if step else 1) for step in a.strides), ...)]
    if is_float(a.dtype) and stored.nbytes > _LARGEST_COPIED:
        return a
    with entered(a):
        copy = stored.copy(order="K")
    return copy if copy.shape == a.shape else namespace(a).broadcast_to(copy, a.shape)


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
        with entered(values):
            if values.dtype != wide:
                values = values.astype(like.dtype, copy=False)
            if link in self._own:
                self._sums[link][grad.key if isinstance(grad, Patch) else ...] += values
            elif isinstance(grad, Patch):
                self._start_sum(link, before, like.shape, wide, values)[grad.key] += values
            elif before is None:
                self._sums[link] = values
            else:
                self._sums[link] = as_array(before.astype(wide, copy=False) + values)
                self._own.add(link)

    def _start_sum(
        self, link: Any, before: Array | None, shape: tuple[int, ...], dtype: DType, beside: Array
    ) -> Array:
        start = (
            namespace(beside).zeros(shape, dtype=dtype) if before is None else before.astype(dtype)
        )
        self._sums[link] = start
        self._own.add(link)
        return start

    def pop(self, link: Any) -> Array | None:
        return self._sums.pop(link, None)

    def run(self, entries: list[Entry]) -> None:
        """Empty `entries`, last first. Each residual and gradient is let go once it is used."""
        with np.errstate(all="ignore"):
            while entries:
                self._pull(*entries.pop())

    def _pull(
        self, operation: Operation, call: Call, sources: list[Any], results: list[Any]
    ) -> None:
        grads = list(map(self.pop, results))
        if all(grad is None for grad in grads):
            return
        with entered(next(grad for grad in grads if grad is not None)):
            if not operation.takes_wide_gradients:
                grads = [
                    None if grad is None else grad.astype(out.dtype, copy=False)
                    for grad, out in zip(grads, call.outputs, strict=True)
                ]
            found = operation.vjp(call, *grads)
            for place, link in enumerate(sources):
                if link is not None and found[place] is not None:
                    self.add(link, found[place], call.inputs[place])
