"""One call of a primitive as both bridges see it: three opaque steps on plain arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged._autodiff.checks import Allocations, as_own
from ragged._buffers.allocation import astype
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import is_float
from ragged._primitives.base import Primitive
from ragged._primitives.lookups import sparse_bag
from ragged._primitives.operation import Call, or_zeros
from ragged.interop._bridge.bridge import ArraySpec
from ragged.kernels.interface import Array


class Plan(NamedTuple):
    """`arrays` are the inputs, then the outputs. `wanted` says which inputs have derivatives."""

    operation: Primitive
    options: dict[str, Any]
    arrays: tuple[Any, ...]  # An ArraySpec of each, or None for an input that is left out.
    arity: int  # How many are inputs.
    wanted: tuple[bool, ...] = ()

    @staticmethod
    def of(operation: Primitive, inputs: Sequence[Any], options: dict[str, Any]) -> "Plan":
        given = [None if a is None else ArraySpec(a.shape, a.dtype) for a in inputs]
        made = [ArraySpec(*output) for output in operation.outputs(*given, **options)]
        return Plan(operation, options, (*given, *made), len(given))

    @property
    def outputs(self) -> tuple[ArraySpec, ...]:
        return self.arrays[self.arity :]

    @property
    def float_outputs(self) -> list[int]:
        """The places, among the outputs, of those that have derivatives."""
        return [place for place, out in enumerate(self.outputs) if is_float(out.dtype)]

    @property
    def sources(self) -> list[int]:
        """The places of the inputs that have derivatives."""
        return [place for place, is_wanted in enumerate(self.wanted) if is_wanted]

    def present(self, count: int) -> list[int]:
        """The places of those of the first `count` arrays that are not left out."""
        return [place for place in range(count) if self.arrays[place] is not None]

    def with_gaps(self, given: Sequence[Any]) -> list[Any]:
        """An entry for each input, from one for each that is present."""
        return spread(self.present(self.arity), given, self.arity)

    def wanting(self, wanted: Sequence[bool]) -> "Plan":
        for place, is_wanted in enumerate(wanted):
            if is_wanted and place not in self.operation.differentiable:
                raise NotImplementedError(
                    f"{self.operation.name()} has no gradient rule for "
                    f"{self.operation.operand_name(place)}"
                )
        return self._replace(wanted=tuple(wanted))

    def kept(self) -> list[int]:
        """The places of the arrays that `vjp` reads."""
        needed = set(map(id, self.operation.residuals(self._call(self.arrays))))
        fixed = [p for p in range(self.arity) if p not in self.operation.differentiable]
        return [
            place
            for place, a in enumerate(self.arrays)
            if a is not None and (place in fixed or id(a) in needed)
        ]

    def forward(self, *inputs: Array | None) -> list[Array]:
        return self.operation.compute(*map(_widened, inputs, self.arrays), **self.options)

    def vjp(self, kept: Sequence[Array], grads: Sequence[Array | None]) -> list[Array]:
        """From the arrays of `kept` and a gradient for each output, one for each of `sources`."""
        grads = list(map(_widened, grads, self.outputs))
        beside = next(grad for grad in grads if grad is not None)
        with device_guard(beside), np.errstate(all="ignore"):
            found = self.operation.vjp(self._call_of_kept(kept), *grads)
            pairs = [(found[place], self.arrays[place]) for place in self.sources]
            return _owned(pairs, [*kept, *grads], beside)

    def sparse_vjp(self, kept: Sequence[Array], grads: Sequence[Array]) -> list[Array]:
        """`vjp` of `sparse_bag`. The table's gradient comes as two arrays: ids, and their rows."""
        with device_guard(grads[0]), np.errstate(all="ignore"):
            ids, rows = sparse_bag.row_gradients(self._call_of_kept(kept), grads[0])
            rows = astype(rows, self.arrays[0].dtype, "C", copy=not len(rows))
        others = self._replace(wanted=(False, *self.wanted[1:]))
        return [ids[None], rows, *(others.vjp(kept, grads) if any(others.wanted) else ())]

    def jvp(self, arrays: Sequence[Any], tangents: Sequence[Array | None]) -> list[Array]:
        """From all arrays and a tangent for each input, one for each of `float_outputs`."""
        with device_guard(arrays[-1]), np.errstate(all="ignore"):
            found = self.operation.jvp(self._call(arrays), *map(_widened, tangents, self.arrays))
            pairs = [(found[place], self.outputs[place]) for place in self.float_outputs]
            return _owned(pairs, [*arrays, *tangents], arrays[-1])

    def _call_of_kept(self, kept: Sequence[Array]) -> Call:
        arrays = list(self.arrays)
        for place, a in zip(self.kept(), kept, strict=True):
            arrays[place] = a
        return self._call(arrays)

    def _call(self, arrays: Sequence[Any]) -> Call:
        arrays = list(map(_widened, arrays, self.arrays))
        return Call(arrays[: self.arity], arrays[self.arity :], self.options, self.wanted)


def spread(places: Sequence[int], given: Sequence[Any], count: int) -> list[Any]:
    """A list of `count`, with what is `given` at these places and None at the others."""
    return list(map(dict(zip(places, given, strict=True)).get, range(count)))


def _widened(a: Any, spec: ArraySpec) -> Any:
    """`a` in the dtype that kernels expect, as JAX may hold 64-bit values in 32 bits."""
    if a is None or a.dtype == spec.dtype:
        return a
    with device_guard(a):
        return a.astype(spec.dtype)


def _owned(found: list[tuple[Any, ArraySpec]], given: list[Any], beside: Array) -> list[Array]:
    """Frameworks need results that are packed, writable, and no view of an input."""
    taken = Allocations()
    for a in given:
        if a is not None:
            taken.add(a)
    return [
        as_own(taken.apart(or_zeros(a, like, beside)).reshape(like.shape), like.dtype)
        for a, like in found
    ]
