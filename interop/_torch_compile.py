"""A public call under `torch.compile`.

Dynamo records the call whole, without reading our shape logic, and AOTAutograd then runs it on fake
tensors. So arguments must be what a graph can hold: anything else travels as a dict with one tag.
"""

from typing import Any

import torch
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch.autograd import forward_ad
from torch.utils._pytree import MappingKey, tree_flatten_with_path

import ragged
from ragged._array import RaggedArray
from ragged._boundary import FUNCTIONS, bridge_among
from ragged._bridge import outside, ragged_axes
from ragged._dim import Dim

# A call that breaks the graph runs as it would uncompiled. All bridged functions share this code.
set_code_exec_strategy(ragged.sum.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))


def call_in_graph(number: int, args: Any, options: Any) -> Any:
    if _has_one_ragged_axis(args) and _has_one_ragged_axis(options):
        result = _call_unread(number, _packed(args), _packed(options))
        if not (isinstance(result, dict) and "<refused>" in result):
            return _unpacked(result, [])
    return _call_outside(number, args, options)


def _call(number: int, args: Any, options: Any) -> Any:
    return bridge_among((*args, *options.values())).call(number, args, options)


_call_outside = torch.compiler.disable(
    _call,
    reason="under torch.compile only sizes are known, and this call of ragged needs lengths, has "
    "several ragged axes, is under torch.func, or is wrong; run it outside the compiled function",
)


@torch._dynamo.nonstrict_trace  # type: ignore[untyped-decorator]
def _call_unread(number: int, args: Any, options: Any) -> Any:
    arrays: list[RaggedArray] = []
    try:
        if is_compiling():
            _check_compiles(number, (args, options))
        return _packed(_call(number, _unpacked(args, arrays), _unpacked(options, arrays)))
    except (IndexError, NotImplementedError, TypeError, ValueError):
        if not is_compiling():
            raise
        return {"<refused>": 0}  # Dynamo would put a message of its own in the error's place.


def _check_compiles(number: int, packed: Any) -> None:
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        raise NotImplementedError("a custom operator has no forward rule, and would give zeros")
    paths = [path for path, _ in tree_flatten_with_path(packed)[0]]
    has_dim = any(MappingKey("<dim>") in path for path in paths)
    if has_dim and FUNCTIONS[number].__name__ not in ("broadcast_to", "reshape"):
        raise NotImplementedError("this Dim need not be that of the first ragged argument")


def _has_one_ragged_axis(a: Any) -> bool:
    if isinstance(a, RaggedArray):
        return len(ragged_axes(a)) == 1 and isinstance(a._values, torch.Tensor)
    if isinstance(a, (tuple, list, dict)):
        return all(
            _has_one_ragged_axis(each) for each in (a.values() if isinstance(a, dict) else a)
        )
    return True


def is_compiling() -> bool:
    """Whether tensors are fake, and so have no values."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def is_recording() -> bool:
    """Whether `make_fx` is recording operators."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def _packed(a: Any) -> Any:
    if isinstance(a, RaggedArray):
        axes = ragged_axes(a)
        if len(axes) > 1:
            raise NotImplementedError("a result has several ragged axes")
        return {"<ragged>": (a._values, a._segments, axes[0])}
    if isinstance(a, Dim):
        return {"<dim>": 0}
    if isinstance(a, slice):
        return {"<slice>": _packed((a.start, a.stop, a.step))}
    if a is None or a is ...:
        return {"<none>" if a is None else "<ellipsis>": 0}
    if isinstance(a, (tuple, list)):
        return type(a)([_packed(each) for each in a])
    if isinstance(a, dict):
        return {key: _packed(each) for key, each in a.items()}
    return a


def _unpacked(a: Any, arrays: list[RaggedArray]) -> Any:
    """A Dim stands for that of the first ragged argument: only sizes can be checked here."""
    if isinstance(a, (tuple, list)):
        return (tuple if isinstance(a, tuple) else list)([_unpacked(each, arrays) for each in a])
    if not isinstance(a, dict):
        return a
    if "<ragged>" in a:
        arrays.append(outside(*a["<ragged>"]))
        return arrays[-1]
    if "<dim>" in a and not arrays:
        raise NotImplementedError("under torch.compile, use x.with_values or x.offsets, not a Dim")
    if "<dim>" in a:
        return arrays[0]._dim
    if "<slice>" in a:
        return slice(*_unpacked(a["<slice>"], arrays))
    if "<none>" in a or "<ellipsis>" in a:
        return None if "<none>" in a else ...
    return {key: _unpacked(each, arrays) for key, each in a.items()}
