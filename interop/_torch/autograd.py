"""Any primitive under torch's autograd, in two forms.

An `autograd.Function` serves `torch.func` too, but does not compile. A custom operator compiles,
but gives zeros under `torch.func.jvp`.
"""

import base64
import functools
import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ragged._autodiff.snapshots import Snapshot
from ragged._buffers.devices import is_dense
from ragged.interop._bridge.plan import Plan, spread
from ragged.interop._torch import internals, memory
from ragged.interop._torch.memory import adopt_result, brief_view, torch_dtype, torch_stream, view


def _in_this_stream(step: Callable[..., Sequence[Any]], *arrays: Any) -> tuple[Any, ...]:
    """Run `step` on NumPy or CuPy views of the tensors. Other arguments pass as they are."""
    views = [brief_view(a) if isinstance(a, torch.Tensor) else a for a in arrays]
    return tuple(map(adopt_result, step(*views)))


def _in_torchs_stream(step: Callable[..., Sequence[Any]], *arrays: Any) -> tuple[Any, ...]:
    with torch_stream(memory.device_of(next(filter(torch.is_tensor, arrays)))):
        return _in_this_stream(step, *arrays)


# A backward pass may run inside a compiled function, and Dynamo must not trace NumPy's calls.
_on_views = torch.compiler.disable(_in_torchs_stream)


class _Opaque(torch.autograd.Function):  # type: ignore[misc]
    """A step with no derivative. `torch.func` unwraps its tensors only inside a Function."""

    forward = staticmethod(_on_views)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is kept."""

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise NotImplementedError("ragged's kernels have no higher derivatives")

    jvp = backward


class _NonTensors:
    """A plan and its NumPy or CuPy inputs. It is no tuple, as `torch.func` would flatten one."""

    def __init__(self, plan: Plan, inputs: Sequence[Any]) -> None:
        self.plan = plan
        self.constants = [a if is_dense(a) else None for a in inputs]

    def filled(self, places: Sequence[int], tensors: Sequence[Any]) -> list[Any]:
        pairs = zip(places, tensors, strict=True)
        return [self.constants[p] if t is None and p < self.plan.arity else t for p, t in pairs]


class _Reverse(torch.autograd.Function):  # type: ignore[misc]
    """Reverse mode alone. With no `setup_context`, `apply` takes a fraction of the time."""

    @staticmethod
    def forward(ctx: Any, held: tuple[Any, ...], *inputs: Any) -> Any:
        """`held` is the forward step, the plan, its `kept`, and whether to take snapshots."""
        step, plan, kept, may_change = held
        outputs = step(*inputs)
        _save(ctx, plan, kept, (*inputs, *outputs), may_change)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        plan, found = ctx.plan, {}
        if any(grad is not None for grad in grads):
            pairs = zip(ctx.constants, ctx.saved_tensors, strict=True)
            kept = [tensor if constant is None else constant for constant, tensor in pairs]

            def step(*arrays: Any) -> Any:
                for snapshot in ctx.snapshots:
                    snapshot.check()  # Here, as a step runs in torch's stream.
                return plan.vjp(arrays[: len(kept)], arrays[len(kept) :])

            may_be_followed = torch.is_grad_enabled() or internals.is_intercepted()
            run = _Opaque.apply if may_be_followed else _on_views
            found = dict(zip(plan.sources, run(step, *kept, *grads), strict=True))
        return None, *map(found.get, range(plan.arity))


def _save(ctx: Any, plan: Plan, kept: list[int], arrays: Sequence[Any], may_change: bool) -> None:
    """Torch notices writes to its tensors. NumPy's or CuPy's arrays need snapshots."""
    tensors, constants, snapshots = [], [], []
    for place in kept:
        is_tensor = isinstance(a := arrays[place], torch.Tensor)
        if may_change and not is_tensor:
            snapshots.append(Snapshot(a))
            a = snapshots[-1].values
        tensors.append(a if is_tensor else None)
        constants.append(None if is_tensor else a)
    ctx.plan, ctx.constants, ctx.snapshots = plan, constants, snapshots
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    """Both modes, and `torch.func`."""

    backward = staticmethod(_Reverse.backward)

    @staticmethod
    def forward(held: _NonTensors, *tensors: Any) -> Any:
        return _on_views(held.plan.forward, *held.filled(range(len(tensors)), tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.held, *tensors = inputs
        plan = ctx.held.plan.wanting([t is not None and t.requires_grad for t in tensors])
        arrays = [*ctx.held.filled(range(len(tensors)), tensors), *output]
        _save(ctx, plan, plan.kept() if any(plan.wanted) else [], arrays, may_change=True)
        ctx.save_for_forward(*tensors, *output)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        plan = ctx.plan.wanting([t is not None for t in tangents])
        arrays = ctx.held.filled(range(len(plan.arrays)), ctx.saved_tensors)
        step = _flat(plan.jvp, len(arrays))
        made = _Opaque.apply(step, *arrays, *tangents) if plan.float_outputs else ()
        return tuple(spread(plan.float_outputs, made, len(plan.outputs)))


def _flat(rule: Callable[[Any, Any], Any], count: int) -> Callable[..., Any]:
    """`rule(first, rest)` as a function of flat arguments, of which `count` are the first."""
    return lambda *arrays: rule(arrays[:count], arrays[count:])


def is_followed(tensor: Any) -> bool:
    """Whether autograd, in any of its forms, may be tracking it."""
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or internals.is_functorch_wrapper(tensor)
        or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


def plain_view(tensor: Any) -> Any:
    """`view` for the tensors of `torch.func` too."""
    if not internals.in_functorch_transform():
        return view(tensor)
    found: list[Any] = []
    _Opaque.apply(lambda a: found.append(a) or [a[:0] if a.ndim else a[None][:0]], tensor.detach())  # type: ignore[func-returns-value]
    return found[0]


def run_eagerly(plan: Plan, inputs: Sequence[Any]) -> Any:
    if internals.is_intercepted():
        tensors = [a if isinstance(a, torch.Tensor) else None for a in inputs]
        given = (tensor for tensor in tensors if tensor is not None)
        if internals.in_functorch_transform() or any(map(is_followed, given)):
            return _Eager.apply(_NonTensors(plan, inputs), *tensors)
        return _on_views(plan.forward, *inputs)
    step = functools.partial(_in_torchs_stream, plan.forward)
    return _with_gradient(step, plan, inputs, may_change=True)(*inputs)


def prepared(plan: Plan, inputs: Sequence[Any]) -> Callable[..., Any]:
    """`run_eagerly` for inputs like these, in `torch_stream`. Nobody writes to the plain ones."""
    compute = functools.partial(plan.operation.compute, **plan.options)
    return _with_gradient(functools.partial(_in_this_stream, compute), plan, inputs, False)


def _with_gradient(
    step: Callable[..., Any], plan: Plan, inputs: Sequence[Any], may_change: bool
) -> Callable[..., Any]:
    if not torch.is_grad_enabled():
        return step
    if not any(wanted := [isinstance(a, torch.Tensor) and a.requires_grad for a in inputs]):
        return step
    plan = plan.wanting(wanted)
    return functools.partial(_Reverse.apply, (step, plan, plan.kept(), may_change))


def _encoded(plan: Plan) -> tuple[str, list[Any]]:
    """A plan as text, which a cached graph can keep, and the symbolic sizes that it refers to."""
    sizes: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, a: Any) -> int | None:
            if not isinstance(a, torch.SymInt):
                return None
            sizes.append(a)
            return len(sizes) - 1

        def reducer_override(self, a: Any) -> Any:
            """A float that follows from a size, such as attention's scale, becomes a constant."""
            return (float, (float(a),)) if isinstance(a, torch.SymFloat) else NotImplemented

    Writer(buffer := io.BytesIO()).dump(plan)
    return base64.b64encode(buffer.getvalue()).decode(), sizes


class _Reader(pickle.Unpickler):
    sizes: Sequence[Any]

    def persistent_load(self, place: Any) -> Any:
        return self.sizes[place]


def _decoded(text: str, sizes: Sequence[Any]) -> Any:
    reader = _Reader(io.BytesIO(base64.b64decode(text)))
    reader.sizes = sizes
    return reader.load()


_SCHEMA = "(str plan, SymInt[] sizes, Tensor[] tensors) -> Tensor[]"


@torch.library.custom_op("ragged::forward", mutates_args=(), schema=_SCHEMA)  # type: ignore[untyped-decorator]
def _forward(plan: str, sizes: list[int], tensors: list[Any]) -> list[Any]:
    decoded = _decoded(plan, sizes)
    return list(_on_views(decoded.forward, *decoded.with_gaps(tensors)))


@torch.library.custom_op("ragged::vjp", mutates_args=(), schema=_SCHEMA)  # type: ignore[untyped-decorator]
def _vjp(plan: str, sizes: list[int], tensors: list[Any]) -> list[Any]:
    decoded = _decoded(plan, sizes)
    return list(_on_views(_flat(decoded.vjp, len(decoded.kept())), *tensors))


def _fake_tensors(specs: Sequence[Any], beside: Any) -> list[Any]:
    return [beside.new_empty(a.shape, dtype=torch_dtype(a.dtype)) for a in specs]


def _fake_vjp(plan: str, sizes: list[int], tensors: list[Any]) -> list[Any]:
    decoded = _decoded(plan, sizes)
    return _fake_tensors([decoded.arrays[place] for place in decoded.sources], tensors[0])


def _setup_context(ctx: Any, inputs: Any, output: Any) -> None:
    plan, ctx.sizes = _decoded(*inputs[:2]), inputs[1]
    tensors = plan.with_gaps(inputs[2])
    ctx.plan = plan.wanting([t is not None and t.requires_grad for t in tensors])
    ctx.save_for_backward(*([*tensors, *output][place] for place in ctx.plan.kept()))


def _backward(ctx: Any, grads: list[Any]) -> tuple[Any, ...]:
    plan = ctx.plan
    made = _vjp(*_encoded(plan), [*ctx.saved_tensors, *grads])
    found = dict(zip(plan.sources, made, strict=True))
    return None, None if ctx.sizes else [], list(map(found.get, plan.present(plan.arity)))


_forward.register_fake(
    lambda plan, sizes, tensors: _fake_tensors(_decoded(plan, sizes).outputs, tensors[0])
)
_vjp.register_fake(_fake_vjp)
_forward.register_autograd(_backward, setup_context=_setup_context)


def run_compiled(plan: Plan, tensors: Sequence[Any]) -> list[Any]:
    return list(_forward(*_encoded(plan), [a for a in tensors if a is not None]))
