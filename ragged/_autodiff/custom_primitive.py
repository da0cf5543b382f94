"""One call of a `custom_op` as a primitive: it puts shapes back on for the rules, and checks them.

The inputs are the values of each argument that is not None, then the offsets of each traced Dim.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged._autodiff.custom_options import Handle, restored
from ragged._buffers import allocation
from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import device_guard, device_of, namespace
from ragged._buffers.dtypes import DType, is_float
from ragged._buffers.memory import is_read_only, read_only
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import assemble, has_shape, is_array, is_traced, values_of
from ragged._core.shape import Shape, parse_shape
from ragged._primitives.base import Outputs, Primitive, is_packed, packed
from ragged._primitives.operation import Call, as_array, or_zeros
from ragged.kernels.interface import Array, Kernels

_LIKE = ". The result is like the first argument, unless like= says otherwise"


class Rules(NamedTuple):
    name: str
    forward: Callable[..., Any]
    vjp: Callable[..., Any] | None
    jvp: Callable[..., Any] | None
    like: Callable[..., Any] | None
    in_graphs: set[Handle]  # Options that torch's graphs name, and cannot keep alive.


class _TracedDim(NamedTuple):
    number: int  # Among the traced Dims of the call.


class Spec(NamedTuple):
    """All of an array but its elements."""

    sizes: Shape  # With a `_TracedDim` for each Dim whose lengths the host does not have.
    shape: tuple[int, ...]  # Of the values.
    dtype: DType

    @staticmethod
    def of(a: Any, traced_dims: list[Dim]) -> "Spec":
        """Adds to `traced_dims` those of `a` that are new."""

        def entry(size: Any) -> Any:
            if not (isinstance(size, Dim) and size._is_abstract):
                return size
            if size not in traced_dims:
                traced_dims.append(size)
            return _TracedDim(traced_dims.index(size))

        return Spec(tuple(map(entry, a.shape)), tuple(values_of(a).shape), a.dtype)

    def full_shape(self, dims: Sequence[Dim]) -> Shape:
        return tuple(dims[size.number] if type(size) is _TracedDim else size for size in self.sizes)

    def around(self, values: Array, dims: Sequence[Dim]) -> Any:
        """The array as a rule gets it: contiguous, and read-only as far as its library can say."""
        values = packed(values)
        if not isinstance(values, np.ndarray):  # The mark covers a base, so give it a new one.
            values = type(values)(values.shape, values.dtype, values.data)
        return assemble(read_only(values.view()), *parse_shape(self.full_shape(dims))[1])


class Custom(Primitive):
    is_custom = True

    def __init__(
        self,
        handle: Handle,
        options: dict[str, Any],
        arguments: list[Spec | None],
        results: list[Spec],
        totals: list[int],
        is_tuple: bool,
    ) -> None:
        """`handle` holds the Rules, `options` are `stored`, and `totals` are the traced Dims'."""
        self._handle, self._options, self._totals = handle, options, totals
        self._arguments, self._results, self._is_tuple = arguments, results, is_tuple
        self._places = [place for place, spec in enumerate(arguments) if spec is not None]
        is_real = all(spec.dtype.kind != "c" for spec in results)
        self.differentiable = [
            n for n, place in enumerate(self._places) if is_real and _is_float(arguments[place])
        ]

    def name(self, **options: Any) -> str:
        return str(self._handle.target.name)

    def operand_name(self, place: int) -> str:
        return f"argument {self._places[place]}, as complex arguments and results have none"

    def gives_scalar(self, first: Any, **options: Any) -> bool:
        return not any(spec.shape for spec in self._results)

    def outputs(self, *inputs: Any, **options: Any) -> Outputs:
        return [(spec.shape, spec.dtype) for spec in self._results]

    def forward(self, kernels: Kernels, *inputs_then_outputs: Any, **options: Any) -> None:
        raise AssertionError("the user's function allocates its results, so `compute` calls that")

    def compute(self, *inputs: Any, **options: Any) -> list[Array]:
        with device_guard(inputs[0]):
            dims, arrays = self._given(inputs)
            found = self._handle.target.forward(*arrays, **restored(self._options))
            each = self._for_each_result(found, "forward", "result")
            made = [_checked(a, spec, dims, inputs[0], what, _LIKE) for a, spec, what in each]
            return _apart(made, inputs)

    def residuals(self, call: Call) -> Iterable[Any]:
        return *call.inputs, *call.outputs

    def vjp(self, call: Call, /, *grads: Any, **_: Any) -> Sequence[Any]:
        rule, beside = self._rule("vjp", "a gradient"), call.inputs[0]
        dims, arrays = self._given(call.inputs)
        grad = self._as_result(_derivatives(grads, self._results, dims, beside))
        found = rule(grad, *arrays, **self._keywords(call, dims))

        floats = [place for place, spec in enumerate(self._arguments) if _is_float(spec)]
        found = found if isinstance(found, tuple | list) else [found]
        places = range(len(arrays)) if len(found) == len(arrays) else floats
        if len(found) != len(places):
            raise TypeError(
                f"the vjp of {self.name()} must return a gradient or None for each of its "
                f"{len(arrays)} arguments, but returned {len(found)}"
            )
        what = f"the gradient that the vjp of {self.name()} returned for argument"
        made = {
            place: _derivative(a, self._arguments[place], dims, beside, f"{what} {place}")
            for place, a in zip(places, found, strict=True)
        }
        by_input = [*map(made.get, self._places), *[None] * len(dims)]
        return _apart(by_input, [*call.inputs, *call.outputs, *grads])

    def jvp(self, call: Call, /, *tangents: Any, **_: Any) -> Sequence[Any]:
        rule, beside = self._rule("jvp", "forward mode"), call.inputs[0]
        dims, arrays = self._given(call.inputs)
        given = _derivatives(self._by_place(tangents), self._arguments, dims, beside)
        found = rule(tuple(given), *arrays, **self._keywords(call, dims))
        if found is None:
            return [None] * len(self._results)
        each = self._for_each_result(found, "jvp", "tangent")
        made = [_derivative(a, spec, dims, beside, what) for a, spec, what in each]
        return _apart(made, [*call.inputs, *call.outputs, *tangents])

    def _rule(self, kind: str, purpose: str) -> Any:
        if (rule := getattr(self._handle.target, kind)) is None:
            raise NotImplementedError(
                f"{self.name()} has no {kind} rule, which {purpose} needs; pass {kind}= to "
                "ragged.custom_op, or detach its arguments"
            )
        return rule

    def _by_place(self, inputs: Sequence[Any]) -> list[Any]:
        """An entry for each argument, from one for each input."""
        present = dict(zip(self._places, inputs, strict=False))
        return list(map(present.get, range(len(self._arguments))))

    def _given(self, inputs: Sequence[Any]) -> tuple[list[Dim], list[Any]]:
        """The traced Dims, which have their offsets by now, and the arguments."""
        dims = list(map(Dim._lent, inputs[len(self._places) :], self._totals))
        pairs = zip(self._arguments, self._by_place(inputs), strict=True)
        return dims, [None if spec is None else spec.around(a, dims) for spec, a in pairs]

    def _keywords(self, call: Call, dims: Sequence[Dim]) -> dict[str, Any]:
        results = [
            spec.around(a, dims) for spec, a in zip(self._results, call.outputs, strict=True)
        ]
        return {"result": self._as_result(results), **restored(self._options)}

    def _as_result(self, arrays: list[Any]) -> Any:
        return tuple(arrays) if self._is_tuple else arrays[0]

    def _for_each_result(self, found: Any, rule: str, noun: str) -> list[tuple[Any, Spec, str]]:
        """What a rule returned for each, with what it should be like, and its name in an error."""
        source, count = f"the {rule} of {self.name()}", len(self._results)
        is_tuple = isinstance(found, tuple | list)
        if is_tuple != self._is_tuple or (is_tuple and len(found) != count):
            raise TypeError(
                f"{source} must return {f'a tuple of {count}' if self._is_tuple else 'one array'}, "
                f"as its like= says, not a {type(found).__name__}"
                + (f" of {len(found)}" if is_tuple else "")
            )
        if not is_tuple:
            return [(found, self._results[0], f"the {noun} that {source} returned")]
        pairs = enumerate(zip(found, self._results, strict=True))
        return [(a, spec, f"{noun} {n} that {source} returned") for n, (a, spec) in pairs]


def _is_float(spec: Spec | None) -> bool:
    return spec is not None and is_float(spec.dtype)


def _derivatives(
    given: Sequence[Any], specs: Sequence[Any], dims: Sequence[Dim], beside: Array
) -> list[Any]:
    """As a rule gets them: zeros for floats that have none, and None for all other arrays."""
    return [
        spec.around(or_zeros(as_array(a), spec, beside), dims) if _is_float(spec) else None
        for a, spec in zip(given, specs, strict=True)
    ]


def _derivative(a: Any, spec: Any, dims: Sequence[Dim], beside: Array, what: str) -> Array | None:
    if a is None:
        return None
    if not _is_float(spec):
        raise TypeError(f"{what} must be None, as only arrays of floats have derivatives")
    return _checked(a, spec, dims, beside, what)


def _checked(
    a: Any, spec: Spec, dims: Sequence[Dim], beside: Array, what: str, advice: str = ""
) -> Array:
    """The values of what a rule returned."""
    a, shape = as_array(a), spec.full_shape(dims)
    if is_traced(a) or bridge_of(values_of(a)) is not None:
        raise TypeError(
            f"{what} must have NumPy or CuPy values, but is traced, or torch's or JAX's; pass such "
            "arrays to the op as arguments"
        )
    if not is_array(a):
        raise TypeError(f"{what} must be an array, not {type(a).__name__}")
    if (device := device_of(values_of(a))) != device_of(beside):
        raise ValueError(f"{what} must be on {device_of(beside)}, not on {device}")
    if not isinstance(a, RaggedArray) and any(isinstance(size, Dim) for size in shape):
        raise TypeError(f"{what} must be ragged, not dense; x.with_values makes it so{advice}")
    if not has_shape(a, shape):
        raise ValueError(f"{what} must have shape {shape}, not {a.shape}{advice}")
    if a.dtype != spec.dtype:
        raise TypeError(f"{what} must be of {spec.dtype}, not {a.dtype}{advice}")
    values = values_of(a)
    return np.asarray(values) if isinstance(values, np.ndarray) else values  # No subclass.


def _apart(made: list[Any], given: Sequence[Any]) -> list[Any]:
    """Each array packed, writable and in memory of its own: a copy only if it is not so already.

    Addresses tell, since a view that has been through Numba or DLPack does not show its owner.
    """
    taken, results = [as_array(a) for a in given if a is not None], []
    for a in made:
        if a is not None:
            overlaps = namespace(a).may_share_memory
            if not is_packed(a) or is_read_only(a) or any(overlaps(a, other) for other in taken):
                a = allocation.copy(a)
            taken.append(a)
        results.append(a)
    return results
