"""Any primitive under torch's autograd, in two forms.

An `autograd.Function` serves `torch.func` too, but does not compile. A custom operator compiles,
but gives zeros under `torch.func.jvp`.
"""

import base64
import functools
import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ragged._autodiff.snapshots import Snapshot
from ragged._buffers.devices import is_dense
from ragged._primitives.lookups import sparse_bag
from ragged.interop._bridge.plan import Plan, spread
from ragged.interop._torch import internals
from ragged.interop._torch.memory import torch_dtype, view
from ragged.interop._torch.steps import in_torchs_stream, planned_forward

# A backward pass may run inside a compiled function, and Dynamo must not trace NumPy's calls.
_on_views = torch.compiler.disable(in_torchs_stream)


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


def run_backward_step(step: Callable[..., Sequence[Any]], *arrays: Any) -> Any:
    may_be_followed = torch.is_grad_enabled() or internals.is_intercepted()
    return (_Opaque.apply if may_be_followed else _on_views)(step, *arrays)


class _NonTensors:
    """A plan and its NumPy or CuPy inputs. It is no tuple, as `torch.func` would flatten one."""

    def __init__(self, plan: Plan, inputs: Sequence[Any]) -> None:
        self.plan = plan
        self.constants = [a if is_dense(a) else None for a in inputs]

    def filled(self, places: Sequence[int], tensors: Sequence[Any]) -> list[Any]:
        pairs = zip(places, tensors, strict=True)
        return [self.constants[p] if t is None and p < self.plan.arity else t for p, t in pairs]


class _Kept(NamedTuple):
    """A plan, and the places of the tensors and of the plain arrays that its `vjp` reads."""

    plan: Plan
    tensors: list[int]
    plain: list[int]
    may_change: bool  # Torch notices writes to its tensors, but plain arrays need snapshots.

    @staticmethod
    def of(plan: Plan, inputs: Sequence[Any], may_change: bool) -> "_Kept":
        plan = plan.wanting([isinstance(a, torch.Tensor) and a.requires_grad for a in inputs])
        kept = _Kept(plan, [], [], may_change)
        for place in plan.kept() if any(plan.wanted) else ():
            is_tensor = place >= plan.arity or isinstance(inputs[place], torch.Tensor)
            (kept.tensors if is_tensor else kept.plain).append(place)
        return kept

    def save(self, ctx: Any, arrays: Sequence[Any]) -> None:
        plain = map(arrays.__getitem__, self.plain)
        ctx.kept = self, list(map(Snapshot, plain) if self.may_change else plain)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*map(arrays.__getitem__, self.tensors))


class _Reverse(torch.autograd.Function):  # type: ignore[misc]
    """Reverse mode alone. With no `setup_context`, `apply` takes a fraction of the time."""

    @staticmethod
    def forward(ctx: Any, held: tuple[Callable[..., Any], _Kept], *inputs: Any) -> Any:
        step, kept = held
        outputs = step(*inputs)
        kept.save(ctx, inputs + outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        (kept, plain), found = ctx.kept, {}
        plan, snapshots = kept.plan, plain if kept.may_change else []
        if any(grad is not None for grad in grads):
            saved = [*ctx.saved_tensors, *([a.values for a in snapshots] or plain)]
            by_place = dict(zip(kept.tensors + kept.plain, saved, strict=True))
            is_sparse = plan.operation is sparse_bag and plan.wanted[0]
            rule = plan.sparse_vjp if is_sparse else plan.vjp

            def step(*arrays: Any) -> Any:
                for snapshot in snapshots:
                    snapshot.check()  # Here, as a step runs in torch's stream.
                return rule(arrays[: len(saved)], arrays[len(saved) :])

            made = run_backward_step(step, *map(by_place.get, sorted(by_place)), *grads)
            if is_sparse:
                shape = plan.arrays[0].shape
                d_table = torch.sparse_coo_tensor(
                    *made[:2], shape, device=made[1].device, check_invariants=False
                )
                made = d_table, *made[2:]
            found = dict(zip(plan.sources, made, strict=True))
        return None, *map(found.get, range(plan.arity))


_apply_reverse = internals.bare_apply(_Reverse)


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    """Both modes, and `torch.func`."""

    backward = staticmethod(_Reverse.backward)

    @staticmethod
    def forward(held: _NonTensors, *tensors: Any) -> Any:
        return _on_views(held.plan.forward, *held.filled(range(len(tensors)), tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.held, *tensors = inputs
        given = ctx.held.filled(range(len(tensors)), tensors)
        _Kept.of(ctx.held.plan, given, may_change=True).save(ctx, [*given, *output])
        ctx.save_for_forward(*tensors, *output)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        plan = ctx.held.plan.wanting([t is not None for t in tangents])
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
    tensors = [a for a in inputs if isinstance(a, torch.Tensor)]
    if internals.is_intercepted() or not all(map(internals.has_storage, tensors)):
        if internals.in_functorch_transform() or any(map(is_followed, tensors)):
            given = [a if isinstance(a, torch.Tensor) else None for a in inputs]
            return _Eager.apply(_NonTensors(plan, inputs), *given)
        return _on_views(plan.forward, *inputs)
    step = functools.partial(in_torchs_stream, plan.forward)
    return _with_gradient(step, plan, inputs, may_change=True)(*inputs)


def prepared(plan: Plan, inputs: Sequence[Any]) -> Callable[..., Any]:
    """`run_eagerly` for inputs like these, in `torch_stream`. Nobody writes to the plain ones."""
    return _with_gradient(planned_forward(plan, inputs), plan, inputs, may_change=False)


def _with_gradient(
    step: Callable[..., Any], plan: Plan, inputs: Sequence[Any], may_change: bool
) -> Callable[..., Any]:
    if torch.is_grad_enabled():
        for a in inputs:
            if isinstance(a, torch.Tensor) and a.requires_grad:
                return functools.partial(_apply_reverse, (step, _Kept.of(plan, inputs, may_change)))
    return step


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
