"""How an operation meets traced arrays, and forward mode. Reverse mode is in `tape.py`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ragged._buffers.allocation import astype
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import is_float
from ragged._buffers.tracer import Tracer, refuse_abstract, refuse_leaving, untraced
from ragged._primitives.operation import Call, Operation, as_array
from ragged._primitives.reduce import even_offsets
from ragged.kernels.interface import Array


class Trace(ABC):
    """One call of `vjp` or `jvp`. It holds all state, so threads share nothing."""

    is_open = True

    def apply(self, operation: Operation, inputs: Sequence[Any], options: Any) -> list[Any]:
        links = list(map(self.link_of, inputs))
        values = list(map(untraced, inputs))
        with device_guard(next(a for a in inputs if type(a) is Tracer)):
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
                    f"{operation.name(**options)} has no gradient rule for "
                    f"{operation.operand_name(place)}; "
                    "ragged.detach stops the gradient, if that is meant"
                )
        made = self.follow(operation, Call(values, outputs, options, wanted), links)
        is_scalar = outputs[0].ndim == 0 and operation.gives_scalar(inputs[0], **options)
        return [
            Tracer(out, self, link, is_scalar) if moves and link is not None else out
            for out, moves, link in zip(outputs, moving, made, strict=True)
        ]

    def link_of(self, a: Any) -> Any:
        if type(a) is not Tracer:
            return None
        if a._trace is not self or not self.is_open:
            refuse_tracer(a if self.is_open else None)
        return a._link

    def is_followed(self, link: Any) -> bool:
        return True

    def expects_gradient(self, link: Any, /) -> bool:
        """Whether a backward pass is likely to follow."""
        return False

    def is_abstract(self, link: Any, /) -> bool:
        """Whether it stands for values to come, as under a compiler."""
        return False

    def constant(self, a: Tracer) -> Array:
        """The values of `a`, for a use that no gradient can follow."""
        return a._value

    def concrete(self, a: Tracer) -> Array:
        if type(values := self.constant(a)) is Tracer:
            refuse_abstract("values")
        return values

    def detached(self, a: Tracer) -> Array:
        with device_guard(a):
            return a._value.copy()

    def has_symbolic_sizes(self, a: Tracer) -> bool:
        """Whether the sizes of `a` may be symbols, as under `torch.compile`."""
        return False

    def takes_sparse_gradient(self, link: Any, /) -> bool:
        return False

    def even_offsets(self, beside: Tracer, items: int, length: int) -> Array:
        """Those of items of one length. A bridge may have symbols for these sizes."""
        return even_offsets(beside._value, items, length)

    def check_count(self, count: int) -> None:  # noqa: B027
        """Raise if traced integers cannot number this many things."""

    def released(self, a: Tracer) -> Array:
        """The values of `a`, which are about to become Python's numbers."""
        refuse_leaving()

    def unfollowed(self, a: Tracer) -> Array:
        """`released`, for a conversion that the user did not ask for: it may lose no gradient."""
        refuse_leaving()

    @abstractmethod
    def follow(self, operation: Operation, call: Call, links: list[Any]) -> list[Any]:
        """The link of each output, from those of the inputs. None leaves an array untraced."""


def refuse_tracer(a: Tracer | None) -> NoReturn:
    if a is not None and a._outline is not a._value:
        raise TypeError(f"{a._trace.name} arrays cannot meet those of another kind of autodiff")
    if a is None or not a._trace.is_open:
        raise RuntimeError(
            "a traced array was used after its function returned; return it instead (has_aux=True "
            "allows that beside a loss), or keep ragged.detach of it"
        )
    raise NotImplementedError(
        "higher derivatives are not supported, and this array is being differentiated already; "
        "ragged.detach makes it a constant"
    )


class Forward(Trace):
    """A link is the tangent."""

    def follow(self, operation: Operation, call: Call, links: list[Any]) -> list[Any]:
        with device_guard(call.outputs[0]), np.errstate(all="ignore"):
            pairs = zip(operation.jvp(call, *links), call.outputs, strict=True)
            return [
                None if t is None else astype(as_array(t), out.dtype, copy=False)
                for t, out in pairs
            ]
