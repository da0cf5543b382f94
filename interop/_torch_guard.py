"""Refuses a ragged array that would cross a `torch.autograd.Function`, and so lose its gradient.

`Function.apply` follows only bare tensors among its arguments and results, and has no hook. So a
crossing is noticed when the array is used. Reentrant checkpointing is such a Function.
"""

import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from ragged._array import RaggedArray

_APPLY = torch.autograd.Function.apply.__func__.__code__
_ADVICE = (
    "Only tensors may cross a Function: pass or return x.values, and put it back with "
    "x.detach().with_values. To checkpoint, pass use_reentrant=False"
)
# By their ids, the float arrays that were made in the `forward` of a Function with a gradient.
_made_inside: weakref.WeakValueDictionary[int, RaggedArray] = weakref.WeakValueDictionary()


def arrays_in(a: Any) -> Iterator[Any]:
    """The tensors, and the ragged arrays of tensors, in nested arguments."""
    if isinstance(a._values if type(a) is RaggedArray else a, torch.Tensor):
        yield a
    elif isinstance(a, (tuple, list, dict)):
        for each in a.values() if isinstance(a, dict) else a:
            yield from arrays_in(each)


def is_needed() -> bool:
    """Unlike `no_grad`, a Function's `forward` turns off forward mode too."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return bool(_made_inside) or not (
        torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
    )


def check_used(arguments: Any) -> None:
    for x in arrays_in(arguments):
        if type(x) is not RaggedArray:
            continue
        if x._values.requires_grad:
            _check_not_given(x)
        elif id(x) in _made_inside and torch.is_grad_enabled():
            raise TypeError(
                "this ragged array came out of a torch.autograd.Function, which dropped its "
                f"gradient; x.detach() takes it as a constant. {_ADVICE}"
            )


def _check_not_given(x: RaggedArray) -> None:
    given = _arguments_of_function()
    is_given = any(a is x for a in arrays_in(given))
    if is_given and not any(a is x._values for a in given):
        raise TypeError(
            "a torch.autograd.Function was given a ragged array, whose gradient it would drop. "
            + _ADVICE
        )


def note_made(results: Any, arguments: Any) -> None:
    if any(isinstance(a, torch.Tensor) and a.requires_grad for a in _arguments_of_function()):
        old = set(map(id, arrays_in(arguments)))
        for x in arrays_in(results):
            if type(x) is RaggedArray and x._values.is_floating_point() and id(x) not in old:
                _made_inside[id(x)] = x


def _arguments_of_function() -> tuple[Any, ...]:
    """Those of the innermost Function whose `forward` is running, if there is one."""
    frame: Any = None if torch._C._is_fwd_grad_enabled() else sys._getframe()
    while frame is not None and frame.f_code is not _APPLY:
        frame = frame.f_back
    return () if frame is None else (*frame.f_locals["args"], frame.f_locals["kwargs"])
