"""An operation on dense arrays, and its two derivative rules."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged._buffers.allocation import astype
from ragged._buffers.devices import device_guard, namespace
from ragged._buffers.dtypes import FLOAT32, is_half
from ragged._buffers.tracer import Tracer
from ragged.kernels.interface import Array


class Call(NamedTuple):
    """One use of an operation, as its rules see it. Nothing in it is traced."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    options: dict[str, Any]
    wanted: Sequence[bool]  # For each input, whether a derivative follows it.


class Patch(NamedTuple):
    """A gradient that is `values` at a key that gives a view, and 0 elsewhere."""

    key: Any
    values: Array


class Operation(ABC):
    """Arrays are positional and everything else is a keyword. The results are a list.

    Rules run on the device of the results, with NumPy's warnings off. They must not write to what
    they are given. What they return may be a view, and is cast to the right dtype for them.
    """

    differentiable: Sequence[int] = (0,)  # The places of the inputs that the rules cover.
    takes_wide_gradients = False  # Whether `vjp` may be given float32 for a result of halves.

    def __call__(self, *inputs: Any, **options: Any) -> list[Array]:
        for a in inputs:
            if type(a) is Tracer:
                traced: list[Array] = a._trace.apply(self, inputs, options)
                return traced
        return self.compute(*inputs, **options)

    @abstractmethod
    def compute(self, *inputs: Any, **options: Any) -> list[Array]:
        """The results, from plain arrays."""

    def name(self, **options: Any) -> str:
        return type(self).__name__.lstrip("_")

    def operand_name(self, place: int) -> str:
        return f"operand {place}"

    def gives_scalar(self, first: Any, **options: Any) -> bool:
        """Whether NumPy would give a result of no axes as a scalar, which nothing can write to."""
        return True

    def residuals(self, call: Call) -> Iterable[Any]:
        """The outputs and differentiable inputs that `vjp` reads. It gets outlines of the rest."""
        return ()

    def vjp(self, call: Call, /, *grads: Any, **_: Any) -> Sequence[Any]:
        """A gradient for each input, up to the last that is wanted, from one for each output.

        None stands for 0 in both, but some output has a gradient.
        """
        raise NotImplementedError(f"{self.name(**call.options)} has no reverse rule")

    def jvp(self, call: Call, /, *tangents: Any, **_: Any) -> Sequence[Any]:
        """A tangent for each output, from one for each input. None stands for 0 in both."""
        raise NotImplementedError(f"{self.name(**call.options)} has no forward rule")


class Linear(Operation):
    """Linear in its first input, so that it is its own forward rule."""

    def jvp(self, call: Call, tangent: Array, *_: Any) -> Sequence[Array]:
        return self.compute(tangent, *call.inputs[1:], **call.options)


def as_array(a: Any) -> Array:
    """NumPy gives scalars where CuPy gives arrays of no axes."""
    return np.asarray(a) if isinstance(a, np.generic) else a


def widened(a: Array) -> Array:
    """Halves as float32, so that a rule of several steps rounds once."""
    return astype(a, FLOAT32) if is_half(a.dtype) else a


def or_zeros(a: Array | None, like: Any, beside: Array) -> Array:
    """A tangent or a gradient in full, where None stood for 0."""
    if a is not None:
        return a
    with device_guard(beside):
        return namespace(beside).zeros(like.shape, dtype=like.dtype)


def in_places(arrays: Sequence[Array], present: Sequence[bool]) -> list[Any]:
    """An entry for each flag: the next array where it is set, and None elsewhere."""
    rest = iter(arrays)
    return [next(rest) if is_present else None for is_present in present]


def total(terms: Iterable[Array | None]) -> Array | None:
    """The sum of the terms that are not None."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None
