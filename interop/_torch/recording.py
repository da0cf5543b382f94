"""Turn what the shape logic of one eager call does into a `Program`, where that is safe."""

import functools
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ragged._buffers.devices import is_dense
from ragged._buffers.tracer import Tracer
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._primitives import dense
from ragged._primitives.base import Primitive
from ragged._primitives.operation import Operation
from ragged.interop._bridge.bridge import empty_array
from ragged.interop._bridge.plan import Plan
from ragged.interop._torch import autograd
from ragged.interop._torch.dense import KINDS
from ragged.interop._torch.replay import Lookup, Program, RaggedResult, Step
from ragged.interop._torch.signature import Signature

_MOST_STEPS = _MOST_ENTRIES = 64
_IMMUTABLE = (
    type(None), type(...), int, float, complex, str, range, type, types.BuiltinFunctionType,
    np.dtype, np.number, np.bool_, np.ufunc,
)  # fmt: skip


class _Unrepeatable(Exception):
    """The call has used something that the next one, with the same key, may have otherwise."""


class Recording:
    """Follows the Tracers of one call, and makes a `Program` if they explain all that it did."""

    def __init__(self, call: Signature) -> None:
        self.is_spoilt = False
        self.program: Program | None = None
        self._call = call
        self._slots: list[Any] = []
        self._lookups: list[Lookup] = []
        self._steps: list[Step] = []
        self._named: dict[int, tuple[weakref.ref[Any], int]] = {}  # Arrays by id, and their slots.
        self._of_kernels: set[int] = set()  # The slots of primitives' results.
        self._given: list[RaggedArray] = []

    def given(self, a: Tracer) -> Tracer:
        """Note the next of the arguments' tensors."""
        self._name(a, self._new_slot())
        return a

    def made_by(self, make: Callable[[], Any]) -> Any:
        """A plain array for kernels to read, which each replay will make anew."""
        self._name(a := make(), slot := self._new_slot())
        self._steps.append(Step(make, [], slice(slot, slot + 1), []))
        return a

    def note(self, operation: Operation, inputs: Any, options: Any, results: list[Tracer]) -> None:
        if not self.is_spoilt:
            try:
                self._note(operation, inputs, options, results)
            except _Unrepeatable:
                self.is_spoilt = True

    def run(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """The public function, on traced arguments."""
        try:
            result = function(*args, **options)
        except BaseException:
            self.is_spoilt = True  # The bridge may yet answer the call in another way.
            raise
        if not self.is_spoilt:
            self._given = [a for a in _leaves((args, options)) if type(a) is RaggedArray]
            try:
                self.program = self._finished(result)
            except _Unrepeatable:
                self.is_spoilt = True
            self._given = []
        return result

    def _note(self, operation: Operation, inputs: Any, options: Any, results: list[Tracer]) -> None:
        # The target of a transfer may have come from the current device.
        if operation is dense.transfer or len(self._steps) >= _MOST_STEPS or not _is_fixed(options):
            raise _Unrepeatable
        slots = [self._slot_of(a, isinstance(operation, Primitive)) for a in inputs]
        run: Callable[..., Any]
        if isinstance(operation, Primitive):
            plan = Plan.of(operation, inputs, options)
            if operation.is_custom or [a.dtype for a in results] != [a.dtype for a in plan.outputs]:
                raise _Unrepeatable
            run = autograd.prepared(plan, [a._link if type(a) is Tracer else a for a in inputs])
            slots = list(map(self._before_idle_reshape, slots))
            self._of_kernels.update(range(len(self._slots), len(self._slots) + len(results)))
        elif operation is dense.reshape and results[0].shape == inputs[0].shape:
            if slots[0] in self._of_kernels:  # Nobody else has it, so it needs no view.
                return self._name(results[0], slots[0])
            run = _idle_reshape
        elif operation is dense.reshape and results[0].ndim:
            run = operator.methodcaller("reshape", *results[0].shape)  # Torch is slow with a tuple.
        else:
            run = functools.partial(KINDS[dense.KINDS[operation]], **options)
        first = len(self._slots)
        for a in results:
            self._name(a, self._new_slot())
        self._steps.append(Step(run, slots, slice(first, len(self._slots)), []))

    def _before_idle_reshape(self, slot: int) -> int:
        for step in self._steps:
            if step.run is _idle_reshape and step.outputs.start == slot:
                return step.inputs[0]
        return slot

    def _new_slot(self, constant: Any = None) -> int:
        self._slots.append(constant)
        return len(self._slots) - 1

    def _name(self, a: Any, slot: int) -> None:
        self._named[id(a)] = weakref.ref(a), slot

    def _slot_of(self, a: Any, takes_offsets: bool = False) -> int:
        if a is None or type(a) in (bool, int, float, complex):
            return self._new_slot(a)
        if type(a) is not Tracer and not (takes_offsets and is_dense(a)):
            raise _Unrepeatable
        if id(a) in self._named and self._named[id(a)][0]() is a:
            return self._named[id(a)][1]
        return self._looked_up(a)

    def _looked_up(self, a: Any) -> int:
        """Any other plain array would have to be kept, and a CUDA graph might outlive it."""
        device = self._call.device
        for argument, levels in enumerate(self._call.levels):
            for level, dim in list(levels._runs.items()):
                segments = dim._by_device.get(device)
                for name in ("offsets", "lengths", "starts") if segments else ():
                    if getattr(segments, name) is a:
                        self._name(a, slot := self._new_slot())
                        beside = empty_array(a.dtype, device)
                        self._lookups.append(Lookup(slot, argument, level, name, beside))
                        return slot
        raise _Unrepeatable

    def _finished(self, result: Any) -> Program:
        needed: set[int] = set()
        outline, steps = self._outline(result, needed), []
        if not needed:  # A call that returns no array is made for its checks.
            raise _Unrepeatable
        for step in reversed(self._steps):
            if step.run is not _idle_reshape or step.outputs.start in needed:
                made = range(step.outputs.start, step.outputs.stop)
                step.last_reads.extend({*step.inputs, *made} - needed)
                needed.update(step.inputs)
                steps.append(step)
        return Program(self._slots[len(self._call.tensors) :], self._lookups, steps[::-1], outline)

    def _outline(self, a: Any, needed: set[int]) -> Any:
        """`a` as a `Program.result`. The slots that it reads are added to `needed`."""
        if isinstance(a, tuple | list):
            return type(a), [self._outline(entry, needed) for entry in a]
        values = a._values if type(a) is RaggedArray else a
        if type(values) is not Tracer or any(a is x for x in self._given):
            raise _Unrepeatable
        needed.add(slot := self._slot_of(values))
        if a is values:
            return slot
        for argument, levels in enumerate(self._call.levels):
            if _are_same(levels, a._layout.levels):
                sizes = tuple(None if type(size) is Dim else size for size in a._shape)
                place = values._trace.place_of(values._link)
                return RaggedResult(slot, argument, a._layout.axes, sizes, place)
        raise _Unrepeatable


def _idle_reshape(a: Any) -> Any:
    """A reshape that changes nothing. Kernels read its input instead."""
    return a.reshape(a.shape)


def _are_same(a: Levels, b: Levels) -> bool:
    return a.count == b.count and all(x is y for x, y in zip(a.dims, b.dims, strict=True))


def _leaves(a: Any) -> list[Any]:
    if isinstance(a, tuple | list | dict):
        return [
            leaf for each in (a.values() if isinstance(a, dict) else a) for leaf in _leaves(each)
        ]
    return [a.start, a.stop, a.step] if type(a) is slice else [a]


def _is_fixed(options: Any) -> bool:
    """Whether they are small, and hold nothing that could change or keep an array alive."""
    leaves = _leaves(options)
    return len(leaves) <= _MOST_ENTRIES and all(
        isinstance(a, _IMMUTABLE) or (type(a) is np.ndarray and a.ndim == 0) for a in leaves
    )
