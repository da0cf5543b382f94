"""The bridge to JAX. Importing it registers RaggedArray as a pytree."""

import contextvars
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ragged._buffers.devices import is_dense
from ragged._buffers.dtypes import INT64, DType, check_dtype
from ragged._buffers.memory import is_private
from ragged._buffers.tracer import Tracer
from ragged._core.array import RaggedArray
from ragged._core.operands import values_of
from ragged._numpy.creation.from_buffers import from_offsets
from ragged._numpy.manipulation.axes import moveaxis
from ragged._primitives.base import Primitive
from ragged._primitives.operation import as_array
from ragged.interop._bridge import crossing
from ragged.interop._bridge.bridge import Bridge
from ragged.interop._bridge.plan import Plan
from ragged.interop._jax import memory, primitive
from ragged.kernels.interface import Array


def _elementwise(
    *operands: Any, ufunc: Any, function: Any = None, dtype: Any = None, casting: Any = None
) -> Any:
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc or not hasattr(jnp, name):
        raise TypeError(f"JAX has no twin of {name}")
    if dtype is not None:
        operands = tuple(jnp.asarray(a, memory.held_as(check_dtype(dtype))) for a in operands)
    return getattr(jnp, name)(*operands)


_KINDS: dict[str, Callable[..., Any]] = {
    "broadcast": jnp.broadcast_to,
    "concatenate": lambda *parts, axis: jnp.concatenate(parts, axis),
    "convert": lambda a, dtype, order: a.astype(memory.held_as(dtype)),
    "elementwise": _elementwise,
    "product": lambda a, b, bias, **_: a @ b if bias is None else a @ b + bias,
    "reshape": jnp.reshape,
    "transfer": lambda a, device, **_: jax.device_put(a, memory.jax_device(device)),
    "transpose": lambda a, order: a.transpose(order),
    "view": lambda a, key: a[key],
    "where": jnp.where,
}


_LINEAR = ("add", "subtract", "multiply", "divide")
_notes: dict[int, dict[Any, Any]] = {}  # By the id of an array, as JAX's take no attributes.
# The results of the checks that the current call has made.
_checks: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("checks")


def _depending_on(checks: Sequence[Any], results: Any) -> Any:
    """The same results, made to depend on checked offsets, so that XLA keeps the checks.

    An effect would keep the checks alive too, but would slow each call and fail when sharded.
    """
    passed = sum(offsets[0] for offsets in checks) == 0  # Always true, but XLA cannot tell.

    def depending(a: Any) -> Any:
        if type(a) is RaggedArray:
            return a._holding(depending(a._values))
        return jnp.where(passed, a, jnp.zeros_like(a)) if isinstance(a, jax.Array) else a

    return jax.tree.map(depending, results, is_leaf=lambda a: type(a) is RaggedArray)


class _Jax(Bridge):
    name, dense_operations, operators = "JAX", _KINDS, vars(jnp)
    view = staticmethod(memory.view)
    stop_gradient = staticmethod(jax.lax.stop_gradient)

    def owns(self, a: Any) -> bool:
        return isinstance(a, jax.Array)

    def describe(self, a: Any) -> tuple[DType, str]:
        if jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
            raise TypeError("a JAX key is no array of numbers; jax.random.bits(key) makes a seed")
        return check_dtype(a.dtype, "the dtype of a JAX array"), memory.device_of(a)

    def is_abstract(self, a: Any) -> bool:
        return isinstance(a, jax.core.Tracer)

    def is_followed(self, link: Any) -> bool:
        return self.is_abstract(link)

    def operand(self, a: Any) -> Any:
        if type(a) is Tracer or not is_dense(a := as_array(a)):
            return super().operand(a)
        # JAX reads it later and assumes that it never changes, so copy what its owner can write to.
        may_change, a = not is_private(a), memory.narrowed(a)
        is_scalar = isinstance(a, np.ndarray) and a.ndim == 0  # It may join any device.
        return jnp.array(a) if is_scalar else self.adopt(a, copy=may_change or None)

    def shareable(self, offsets: Any) -> Any:
        if self.is_abstract(offsets):
            return offsets
        with jax.ensure_compile_time_eval():  # Donation would delete what other arrays share.
            return memory.copied(offsets)

    def adopt(self, a: Array, copy: bool | None = None) -> Any:
        with jax.ensure_compile_time_eval():
            return memory.adopt(a, copy)

    def result(self, a: Any, arguments: Sequence[Any]) -> Any:
        if type(a) is Tracer or not is_dense(a := as_array(a)):
            return self.operand(a)
        with jax.ensure_compile_time_eval():
            return memory.as_result(a, arguments)

    def place_of(self, a: Any) -> str:
        return f"{super().place_of(a)} {memory.committed_device([a])}"

    def notes_on(self, a: Any) -> dict[Any, Any]:
        if id(a) not in _notes:
            weakref.finalize(a, _notes.pop, id(a), None)
        return _notes.setdefault(id(a), {})

    def scope_of(self, a: Any) -> Any:
        return get_opaque_trace_state()

    def reference_to(self, a: Any) -> Callable[[], Any]:
        """A tracer must not outlive its trace."""
        return weakref.ref(a) if self.is_abstract(a) else super().reference_to(a)

    def keep(self, check: Tracer) -> None:
        _checks.get().append(check._link)

    def check_count(self, count: int) -> None:
        memory.require_fit(np.array(count), memory.held_as(INT64))

    def run_primitive(self, operation: Primitive, inputs: Sequence[Any], options: Any) -> Any:
        plan = Plan.of(operation, inputs, options)
        results = primitive.run(plan, [self.operand(a) for a in inputs if a is not None])
        return [self.traced(a, out.dtype) for a, out in zip(results, plan.outputs, strict=True)]

    def operator(self, name: str, a: Any, b: Any, in_place: bool) -> Any:
        """A gradient or a tangent has no lengths. Nor has its product, as `custom_jvp` demands."""
        for derivative, other in ((a, b), (b, a)):
            is_derivative = type(derivative) is RaggedArray and derivative._shape is None
            if is_derivative and name in _LINEAR and _lines_up(derivative, other):
                return derivative._holding(self.operators[name](values_of(a), values_of(b)))
        return super().operator(name, a, b, in_place)

    def call(self, number: int, args: Any, options: Any) -> Any:
        if (results := self.try_fast_path(number, args, options)) is not None:
            return results
        checks: list[Any] = []
        token = _checks.set(checks)
        try:
            results = super().call(number, args, options)
        finally:
            _checks.reset(token)
        return _depending_on(checks, results) if checks else results

    def full_dtype(self, result: Any, inputs: Sequence[Any], options: Any) -> DType | None:
        """Without x64, a result of 64-bit operands still counts as 64 bits, as offsets must."""
        given = [a.dtype for a in inputs if type(a) is Tracer or hasattr(a, "dtype")]
        meant = [check_dtype(options["dtype"])] if options.get("dtype") is not None else given
        fitting = [dtype for dtype in meant if memory.held_as(dtype) == result.dtype]
        return max(fitting, key=lambda dtype: dtype.itemsize, default=None)


def _lines_up(derivative: RaggedArray, other: Any) -> bool:
    """Whether the values of the two broadcast just as the arrays would."""
    values = derivative._values
    axis: Any = derivative._dim  # `_unflatten` keeps it there.
    if type(axis) is not int:
        return False
    if type(other) is not RaggedArray:
        return bool(np.ndim(other) <= values.ndim - axis)
    if not isinstance(other._values, jax.Array) or other._values.ndim != values.ndim:
        return False
    if other._shape is None:
        axes, offsets = [other._dim], other._segments[0]
    else:
        axes, offsets = crossing.ragged_axes(other), other._segments
    has_sizes = offsets.shape == derivative._segments[0].shape and len(other._values) == len(values)
    return bool(axes == [axis] and has_sizes)


def _flatten(x: RaggedArray) -> tuple[tuple[Any, ...], Any]:
    """With one ragged axis the offsets are a leaf. With several, the Dims are static."""
    if x._shape is None:
        return (x._values, *x._segments), x._dim
    if len(axes := crossing.ragged_axes(x)) == 1:
        return (x._values, x.offsets), axes[0]
    return (x._values,), crossing.ragged_sizes(x)


def _unflatten(context: Any, leaves: Any) -> RaggedArray:
    if all(isinstance(leaf, jax.Array) for leaf in leaves):
        if isinstance(context, int) and leaves[0].ndim >= context and _are_offsets(leaves[1]):
            return crossing.wrap_offsets(*leaves, context)  # type: ignore[call-arg]
        if not isinstance(context, int) and leaves[0].ndim == context.count(None) + 1:
            return crossing.with_regular_sizes_of(leaves[0], context)
    elif list(map(type, leaves)) == [np.ndarray] * 2 and _are_offsets(leaves[1]):
        return moveaxis(from_offsets(*leaves), 1, context)  # type: ignore[no-any-return]
    # JAX may fill a tree with any objects. The result then has values, but no shape.
    x = object.__new__(RaggedArray)
    x._values, x._segments, x._dim = leaves[0], tuple(leaves[1:]), context
    x._shape = x._layout = None  # type: ignore[assignment]
    return x


def _are_offsets(a: Any) -> bool:
    return bool(a.ndim == 1 and a.dtype.kind == "i")


BRIDGE = _Jax()
jax.tree_util.register_pytree_node(RaggedArray, _flatten, _unflatten)
