"""Any primitive as a JAX primitive, with rules for jit, jvp, transposition and vmap."""

import contextlib
import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla
from jax.sharding import NamedSharding, PartitionSpec

from ragged._buffers import dlpack
from ragged._primitives.base import fill
from ragged.interop._bridge.plan import Plan, spread
from ragged.interop._bridge.streams import on_external_stream
from ragged.interop._jax import memory
from ragged.kernels.interface import Array


class _Step:
    """A function from plain arrays to those of the given `specs`.

    JAX caches compiled code by it. Two are equal if their plans are, and the same outputs have
    gradients (`graded`).
    """

    def __init__(
        self, plan: Plan, compute: Callable[..., Sequence[Array]], specs: Any, graded: Any = None
    ) -> None:
        self.plan, self.compute, self._graded = plan, compute, graded
        self.results = [jax.ShapeDtypeStruct(a.shape, memory.held_as(a.dtype)) for a in specs]

    @functools.cached_property
    def _key(self) -> bytes:
        return pickle.dumps((self.plan, self._graded, [a.dtype.name for a in self.results]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Step) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return self.plan.operation.name()


def run(plan: Plan, arrays: Sequence[Any]) -> Sequence[Any]:
    """`arrays` are the inputs that are not left out."""

    def compute(*inputs: Array) -> Sequence[Array]:
        return plan.forward(*plan.with_gaps(inputs))

    if jax.sharding.get_abstract_mesh().explicit_axes:  # A kernel sees its operands whole.
        arrays = [jax.sharding.reshard(a, PartitionSpec()) for a in arrays]
    return list(_forward.bind(*_varying_alike(arrays), step=_Step(plan, compute, plan.outputs)))


def _varying_alike(arrays: Sequence[Any]) -> Sequence[Any]:
    """Under `shard_map`, each as varying over every mesh axis that any of them varies over.

    The transpose of that cast sums a replicated operand's gradient over the devices.
    """
    varying = [jax.typeof(a).manual_axis_type.varying for a in arrays]
    if not (axes := frozenset().union(*varying)):
        return arrays
    pairs = zip(arrays, varying, strict=True)
    return [jax.lax.pcast(a, tuple(sorted(axes - own)), to="varying") for a, own in pairs]


def _abstract_eval(*types: Any, step: _Step) -> list[Any]:
    """Results vary over the mesh as the operands do."""
    whole = NamedSharding(jax.sharding.get_abstract_mesh(), PartitionSpec())
    varying = types[0].manual_axis_type
    return [
        jax.core.ShapedArray(a.shape, a.dtype, sharding=whole, manual_axis_type=varying)
        for a in step.results
    ]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, step: _Step) -> tuple[Any, Any]:
    outputs, plan = _forward.bind(*primals, step=step), step.plan
    given = plan.with_gaps([None if type(t) is ad.Zero else t for t in tangents])
    found: dict[int, Any] = {}
    is_inexact = plan.float_outputs or any(out.dtype.kind == "c" for out in plan.outputs)
    if is_inexact and any(t is not None for t in given):
        plan = plan.wanting([t is not None for t in given])
        places = plan.present(len(plan.arrays))

        def compute(*arrays: Array) -> Sequence[Array]:
            fixed = spread(places, arrays[: len(places)], len(plan.arrays))
            return plan.jvp(fixed, spread(plan.sources, arrays[len(places) :], plan.arity))

        linear = _Step(plan, compute, [plan.outputs[place] for place in plan.float_outputs])
        made = _tangent.bind(*primals, *outputs, *(given[p] for p in plan.sources), step=linear)
        found = dict(zip(plan.float_outputs, made, strict=True))
    zeros = (ad.Zero(jax.typeof(out).to_tangent_aval()) for out in outputs)
    return outputs, [found.get(place, zero) for place, zero in enumerate(zeros)]


def _transpose(grads: Sequence[Any], *arrays: Any, step: _Step) -> list[Any]:
    plan = step.plan
    places, kept = plan.present(len(plan.arrays)), plan.kept()
    pairs = zip(plan.float_outputs, grads, strict=True)
    given = {place: grad for place, grad in pairs if type(grad) is not ad.Zero}
    if not given:
        return [None] * len(arrays)
    graded = list(given)

    def compute(*plain: Array) -> Sequence[Array]:
        return plan.vjp(plain[: len(kept)], spread(graded, plain[len(kept) :], len(plan.outputs)))

    found = _gradient.bind(
        *(arrays[places.index(place)] for place in kept),
        *given.values(),
        step=_Step(plan, compute, [plan.arrays[place] for place in plan.sources], graded),
    )
    pairs = zip(arrays[len(places) :], found, strict=True)
    return [None] * len(places) + [g if ad.is_undefined_primal(t) else None for t, g in pairs]


def _impl(primitive: Any, *arrays: Any, step: _Step) -> Any:
    """On a GPU, run as a compiled graph of one step, to use XLA's stream and memory.

    The CPU has no stream, so there the kernel is called directly and nothing is compiled.
    """
    arrays = tuple(map(jax.numpy.asarray, arrays))
    if any(memory.device_of(a) != "cpu" for a in arrays):
        memory.release_finished()
        return xla.apply_primitive(primitive, *arrays, step=step)
    return [memory.as_result(a, arrays) for a in step.compute(*map(memory.view, arrays))]


def _lowering(*arrays: Any, step: _Step) -> Any:
    def callback(context: Any, results: Any, *buffers: Any) -> None:
        kind, device = results[0].__dlpack_device__()
        on_gpu = kind in dlpack.CUDA_DEVICES
        with on_external_stream(device, context.stream) if on_gpu else contextlib.nullcontext():
            plain = dlpack.to_dense if on_gpu else _on_the_host
            # A user's function may cache what it computes on the way, so that must not be XLA's.
            found = fill(
                list(map(plain, results)),
                lambda: step.compute(*map(plain, buffers)),
                offer=not step.plan.operation.is_custom,
            )
            for a, result in zip(found, step.results, strict=True):
                memory.require_fit(a, result.dtype)

    return buffer_callback(callback, step.results)(*arrays)


def _on_the_host(buffer: Any) -> Array:
    return buffer.__array__()


def _no_higher_derivative(*args: Any, **options: Any) -> Any:
    raise NotImplementedError("ragged's kernels have no higher derivatives")


def _declare(name: str) -> Any:
    primitive = Primitive(name)
    primitive.multiple_results = True

    @functools.partial(jax.jit, static_argnums=(1, 2))  # Or each call would compile its loop.
    def one_by_one(arrays: Sequence[Any], axes: Sequence[Any], step: _Step) -> Any:
        mapped = {
            place: jax.numpy.moveaxis(a, axis, 0)
            for place, (a, axis) in enumerate(zip(arrays, axes, strict=True))
            if axis is not None
        }
        return jax.lax.map(
            lambda each: primitive.bind(*(each.get(p, a) for p, a in enumerate(arrays)), step=step),
            mapped,
        )

    primitive.def_impl(functools.partial(_impl, primitive))
    primitive.def_abstract_eval(_abstract_eval)
    mlir.register_lowering(primitive, mlir.lower_fun(_lowering, multiple_results=True))
    batching.primitive_batchers[primitive] = lambda arrays, axes, step: (
        one_by_one(arrays, tuple(axes), step),
        [0] * len(step.results),
    )
    ad.primitive_jvps[primitive] = _no_higher_derivative
    return primitive


_forward, _tangent, _gradient = map(_declare, ["ragged", "ragged_tangent", "ragged_gradient"])
ad.primitive_jvps[_forward] = _jvp
ad.primitive_transposes[_tangent] = _transpose
