"""All that the bridge takes from torch's private or experimental modules.

A new release of torch may change any of these, so no other module names them. Most are aliases:
an eager call pays nothing for one, and Dynamo knows it for the function that it stands for.
"""

import sys
from typing import Any

import torch
import torch._dynamo
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch._subclasses import fake_tensor
from torch.utils import _pytree

register_pytree_node, tree_map = _pytree.register_pytree_node, _pytree.tree_map
"""`torch.func` and checkpointing use this registry of containers, which has no public name."""

in_functorch_transform = torch._C._are_functorch_transforms_active
"""Whether `torch.func.grad`, `jvp` or `vmap` is running. `torch.func` has no such query."""

is_functorch_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
"""Whether a transform tracks a tensor. The public `debug_unwrap` is not for use inside one."""

no_functorch = torch._C._DisableFuncTorch
"""Tensors made in this context may outlive a transform. Under `no_grad` it still wraps them."""

is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
"""False inside a Function's `forward`. `is_grad_enabled` cannot tell that from `no_grad`."""

is_fake = fake_tensor.is_fake
"""Whether a tensor has no values. It reports a real device, so `is_meta` does not show that."""

maybe_mark_dynamic = torch._dynamo.maybe_mark_dynamic
"""Make one size of a tensor symbolic. `dynamic=True` does it for all, and is the user's to set."""

nonstrict_trace = torch._dynamo.nonstrict_trace
"""Dynamo records such a function as one call. `allow_in_graph` takes no dicts as arguments."""

graph_break = torch._dynamo.graph_break
"""Ends the graph, with a message for this call. That of `torch.compiler.disable` is fixed."""

CHECKPOINTS = ("tag_activation_checkpoint", "wrap_activation_checkpoint")
"""The names under which Dynamo passes `torch.utils.checkpoint` to `__torch_function__`."""

assert_async = torch._assert_async
"""An assertion that a graph keeps, and that runs on the device. A public one would wait for it."""

is_any_autocast_enabled = torch._C._is_any_autocast_enabled
"""On any kind of device. The public query takes one kind, and finding that costs more."""

has_storage = torch._C._has_storage
"""False for sparse tensors and for `torch.func`'s wrappers. A public test takes several calls."""

is_zero_tensor = torch.Tensor._is_zerotensor
"""Whether it is zeros with no memory, as the gradient of `sgn` is. Nothing public shows that."""

_APPLY = torch.autograd.Function.apply.__func__.__code__
_TRACED_APPLY = "AutogradFunctionApplyVariable.call_function"


def in_fake_mode() -> bool:
    """Whether new tensors have no values. `is_compiling` misses a bare `FakeTensorMode`."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def make_fx_mode() -> Any:
    """The mode with which `make_fx` is recording, or None. No stable module offers it."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)


def in_dual_level() -> bool:
    """Whether forward mode is on. The public `unpack_dual` asks about one tensor only."""
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_intercepted() -> bool:
    """Whether a mode, a transform, a tracer or forward mode sees torch's operations."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or in_functorch_transform()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def bare_apply(function: Any) -> Any:
    """A Function's `apply`, without the Python by which it serves `torch.func` and its wrappers."""
    return super(torch.autograd.Function, function).apply


def current_stream_handle(index: int) -> int:
    """That of a GPU. The public `current_stream` builds an object, for several microseconds."""
    return torch._C._cuda_getCurrentRawStream(index)  # type: ignore[no-any-return]


def in_backward_pass() -> bool:
    """Whether autograd's engine has called this code. It has no public query."""
    return bool(torch._C._current_graph_task_id() >= 0)


def version_of(tensor: Any) -> Any:
    """The count of writes to a tensor. Public code can only increment it."""
    return tensor._version


def stated_max_seqlen(nested: Any) -> Any:
    """The `max_seqlen` that a jagged tensor was made with, or None. It has no public getter."""
    return nested._maybe_max_seqlen


def never_compile_frames_of(function: Any) -> None:
    """Dynamo still inlines it into a caller's graph, which `torch.compiler.disable` would break."""
    skip = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
    torch._dynamo.eval_frame.set_code_exec_strategy(function.__code__, skip)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def autograd_function_arguments() -> tuple[Any, ...] | None:
    """Those of the innermost Function whose `forward` is running or being traced, if any.

    `Function.apply` has no hook, so this looks for its frame on the stack.
    """
    frame: Any = sys._getframe()
    while frame is not None:
        if frame.f_code is _APPLY and not is_forward_grad_enabled():
            return *frame.f_locals["args"], frame.f_locals["kwargs"]
        if frame.f_code.co_qualname == _TRACED_APPLY:  # Its arguments are Dynamo's variables.
            return tuple(getattr(a, "value", a) for a in frame.f_locals["args"])
        frame = frame.f_back
    return None


def operator_being_traced() -> Any:
    """The function of `operator` that Dynamo is tracing, such as `iadd`; or None.

    `__torch_function__` is not told, so this looks for Dynamo's own frame on the stack.
    """
    frame: Any = sys._getframe()
    while frame is not None:
        function = getattr(frame.f_locals.get("self"), "__dict__", {}).get("fn")
        if getattr(function, "__module__", None) == "_operator":
            return function
        frame = frame.f_back
    return None
