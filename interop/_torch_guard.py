"""Refuses a ragged array that would cross a `torch.autograd.Function`, and so lose its gradient.

`Function.apply` follows only bare tensors among its arguments and results, and has no hook. So a
crossing is noticed when the array is used. Reentrant checkpointing is such a Function.
"""

import sys
from collections.abc import Iterator
from typing import Any

import torch

from ragged._array import RaggedArray

_APPLY = torch.autograd.Function.apply.__func__.__code__
_TRACE = "AutogradFunctionApplyVariable.call_function"
_ADVICE = (
    "Only tensors may cross a Function: pass or return x.values, and put it back with "
    "x.detach().with_values. To checkpoint, pass use_reentrant=False"
)
_has_marked = False  # Until some array is marked `_is_cut_off`, calls need not look for one.


def arrays_in(a: Any) -> Iterator[Any]:
    """The tensors, and the ragged arrays of tensors, in nested arguments."""
    if isinstance(a._values if type(a) is RaggedArray else a, torch.Tensor):
        yield a
    elif isinstance(a, (tuple, list, dict)):
        for each in a.values() if isinstance(a, dict) else a:
            yield from arrays_in(each)


def is_needed() -> bool:
    if torch.compiler.is_dynamo_compiling():
        return bool(_is_needed_in_this_trace())
    # Unlike `no_grad`, a Function's `forward` turns off forward mode too.
    return _has_marked or not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def check_used(arguments: Any) -> None:
    for x in arrays_in(arguments):
        if type(x) is not RaggedArray:
            continue
        if x._values.requires_grad:
            if _has_ragged_argument():
                _check_not_given(x)
        elif getattr(x, "_is_cut_off", False) and torch.is_grad_enabled():
            raise TypeError(
                "this ragged array came out of a torch.autograd.Function, which dropped its "
                f"gradient; x.detach() takes it as a constant. {_ADVICE}"
            )


def mark_made(results: Any, arguments: Any) -> None:
    """Mark new float arrays that are made in the `forward` of a Function with a gradient."""
    if _starts_marking():
        old = list(arrays_in(arguments))
        for x in arrays_in(results):
            is_new = type(x) is RaggedArray and not any(x is a for a in old)
            if is_new and x._values.is_floating_point():
                x._is_cut_off = True


@torch.compiler.disable(reason=_ADVICE)  # type: ignore[untyped-decorator]
def _check_not_given(x: RaggedArray) -> None:
    given = _arguments_of_function()
    is_given = any(a is x for a in arrays_in(given))
    if is_given and not any(a is x._values for a in given):
        raise TypeError(
            "a torch.autograd.Function was given a ragged array, whose gradient it would drop. "
            + _ADVICE
        )


# Dynamo runs these three as it traces, and so they see the stack.


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_needed_in_this_trace() -> bool:
    return _has_marked or bool(_arguments_of_function())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_ragged_argument() -> bool:
    return any(type(a) is RaggedArray for a in arrays_in(_arguments_of_function()))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _starts_marking() -> bool:
    global _has_marked
    marks = any(getattr(a, "requires_grad", False) is True for a in _arguments_of_function())
    _has_marked |= marks
    return marks


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _arguments_of_function() -> tuple[Any, ...]:
    """Those of the innermost Function whose `forward` is running or being traced, if any."""
    may_be_traced = torch.compiler.is_compiling() and not torch.is_grad_enabled()
    frame: Any = sys._getframe() if may_be_traced or not torch._C._is_fwd_grad_enabled() else None
    while frame is not None:
        if frame.f_code is _APPLY:
            return *frame.f_locals["args"], frame.f_locals["kwargs"]
        if frame.f_code.co_qualname == _TRACE:  # Its arguments are Dynamo's variables.
            return tuple(getattr(a, "value", a) for a in frame.f_locals["args"])
        frame = frame.f_back
    return ()
