"""The engine. Reverse mode records calls on a tape; forward mode carries a tangent beside each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ragged._devices import entered, is_dense
from ragged._dtypes import DType, is_float
from ragged._operation import Call, Operation, Patch, as_array, or_zeros
from ragged._tracer import Tracer, untraced
from ragged.kernels.interface import Array


class Trace(ABC):
    """One call of `vjp` or `jvp`. It holds all state, so threads share nothing."""

    is_open = True

    def apply(self, operation: Operation, inputs: Sequence[Any], options: Any) -> list[Any]:
        links = list(map(self.link_of, inputs))
        values = list(map(untraced, inputs))
        with entered(next(a for a in inputs if type(a) is Tracer)):
            outputs = list(map(as_array, operation.compute(*values, **options)))
        moving = [is_float(out.dtype) for out in outputs]
        if any(out.dtype.kind == "c" for out in outputs):
            raise NotImplementedError(f"{operation.name(**options)} has no complex gradient rule")
        if not any(moving):  # Integers and truth values are constant between their steps.
            return outputs
        wanted = [link is not None for link in links]
        for place, is_wanted in enumerate(wanted):
            if is_wanted and place not in operation.differentiable:
                raise NotImplementedError(
                    f"{operation.name(**options)} has no gradient rule for operand {place}; "
                    "ragged.detach stops the gradient, if that is meant"
                )
        made = self.follow(operation, Call(values, outputs, options, wanted), links)
        return [
            Tracer(out, self, link) if moves and link is not None else out
            for out, moves, link in zip(outputs, moving, made, strict=True)
        ]

    def link_of(self, a: Any) -> Any:
        if type(a) is not Tracer:
            return None
        if a._trace is not self or not self.is_open:
            refuse_tracer(a if self.is_open else None)
        return a._link

    @abstractmethod
    def follow(self, operation: Operation, call: Call, links: list[Any]) -> list[Any]:
        """The link of each output, from those of the inputs. None leaves an array untraced."""


def refuse_tracer(a: Tracer | None) -> NoReturn:
    if a is None or not a._trace.is_open:
        raise RuntimeError(
            "a traced array was used after its function returned; return it instead (has_aux=True "
            "allows that beside a loss), or keep ragged.detach of it"
        )
    raise NotImplementedError(
        "higher derivatives are not supported, and this array is being differentiated already; "
        "ragged.detach makes it a constant"
    )


def _in_dtype(a: Array, dtype: DType) -> Array:
    return as_array(a).astype(dtype, copy=False)


class Forward(Trace):
    """A link is the tangent."""

    def follow(self, operation: Operation, call: Call, links: list[Any]) -> list[Any]:
        with entered(call.outputs[0]), np.errstate(all="ignore"):
            pairs = zip(operation.jvp(call, *links), call.outputs, strict=True)
            return [None if t is None else _in_dtype(t, out.dtype) for t, out in pairs]


class Outline:
    """What the tape keeps of an array whose elements the rule does not read."""

    __slots__ = ("dtype", "ndim", "shape")

    def __init__(self, a: Array) -> None:
        self.shape, self.ndim, self.dtype = a.shape, a.ndim, a.dtype


class _Entry(NamedTuple):
    operation: Operation
    call: Call
    sources: list[Any]
    results: list[Any]


class Tape(Trace):
    """A link is a mere token, under which the backward pass gathers that array's gradient."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def follow(self, operation: Operation, call: Call, links: list[Any]) -> list[Any]:
        needed = set(map(id, operation.residuals(call)))
        outputs = [a if id(a) in needed else Outline(a) for a in call.outputs]
        inputs = [
            Outline(a)
            if place in operation.differentiable and is_dense(a) and id(a) not in needed
            else a
            for place, a in enumerate(call.inputs)
        ]
        results = [object() for _ in outputs]
        kept = Call(inputs, outputs, call.options, call.wanted)
        self._entries.append(_Entry(operation, kept, links, results))
        return results

    def residuals(self) -> Iterator[Array]:
        for entry in self._entries:
            yield from filter(is_dense, (*entry.call.inputs, *entry.call.outputs))

    def take_entries(self, keep: bool) -> list[_Entry]:
        entries = self._entries
        self._entries = list(entries) if keep else []
        return entries


class Gradients:
    """The backward pass: the gradient so far of each link."""

    def __init__(self) -> None:
        self._sums: dict[Any, Array] = {}
        self._own: set[Any] = set()  # The links whose sums were made here, and so may be added to.

    def add(self, link: Any, grad: Array | Patch, like: Any) -> None:
        before = self._sums.get(link)
        if isinstance(grad, Patch):
            if link not in self._own:
                self._sums[link] = (
                    or_zeros(None, like, grad.values) if before is None else before.copy()
                )
                self._own.add(link)
            self._sums[link][grad.key] += grad.values
            return
        with entered(grad := as_array(grad)):
            grad = _in_dtype(grad, like.dtype)
            if before is None:
                self._sums[link] = grad
            elif link in self._own:
                before += grad
            else:
                self._sums[link] = as_array(before + grad)
                self._own.add(link)

    def pop(self, link: Any) -> Array | None:
        return self._sums.pop(link, None)

    def run(self, entries: list[_Entry]) -> None:
        """Empty `entries`, last first. Each residual and gradient is let go once it is used."""
        with np.errstate(all="ignore"):
            while entries:
                self._pull(entries.pop())

    def _pull(self, entry: _Entry) -> None:
        grads = list(map(self.pop, entry.results))
        if (beside := next((grad for grad in grads if grad is not None), None)) is None:
            return
        with entered(beside):
            found = entry.operation.vjp(entry.call, *grads)
            for place, link in enumerate(entry.sources):
                if link is not None and found[place] is not None:
                    self.add(link, found[place], entry.call.inputs[place])
