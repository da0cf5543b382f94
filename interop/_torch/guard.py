"""Refuses a ragged array that would cross a `torch.autograd.Function`, and so lose its gradient.

`Function.apply` follows only bare tensors among its arguments and results, and has no hook. So a
crossing is noticed when the array's values are used. Reentrant checkpointing is such a Function.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ragged._core.array import RaggedArray
from ragged.interop._torch import internals

_ADVICE = (
    "Only tensors may cross a Function: pass or return x.values, and put it back with "
    "x.detach().with_values. To checkpoint, pass use_reentrant=False"
)


def arrays_in(a: Any) -> Iterator[Any]:
    """The tensors, and the ragged arrays of tensors, in nested arguments."""
    if isinstance(a._values if type(a) is RaggedArray else a, torch.Tensor):
        yield a
    elif isinstance(a, (tuple, list, dict)):
        for each in a.values() if isinstance(a, dict) else a:
            yield from arrays_in(each)


def may_be_inside() -> bool:
    """Whether a Function's `forward` may be running. Torch turns forward mode off there."""
    if torch.compiler.is_dynamo_compiling():
        return not torch.is_grad_enabled() and _is_inside()
    return not (internals.is_forward_grad_enabled() or torch.is_inference_mode_enabled())


def check(x: RaggedArray) -> None:
    """Called for each use of the values of `x`."""
    if x._values.requires_grad:
        if may_be_inside() and _has_ragged_argument():
            _check_not_given(x)
    elif getattr(x, "_is_cut_off", False) and torch.is_grad_enabled():
        _check_not_returned()


def marked(results: Any, arguments: Any) -> Any:
    """`results`, with a mark on each new float array whose gradient a Function would drop."""
    if may_be_inside() and _has_argument_with_gradient():
        operands = list(arrays_in(arguments))
        if not any(_may_have_gradient(a) for a in operands):
            return results
        for x in arrays_in(results):
            is_new = type(x) is RaggedArray and not any(x is a for a in operands)
            if is_new and x._values.is_floating_point():
                x._is_cut_off = True
    return results


def _may_have_gradient(a: Any) -> Any:
    """Inside `forward`, what torch computes from an argument looks like a constant."""
    if type(a) is RaggedArray:
        return a._values.requires_grad or getattr(a, "_is_cut_off", False)
    return a.is_floating_point()


@torch.compiler.disable(reason=_ADVICE)  # type: ignore[untyped-decorator]
def _check_not_given(x: RaggedArray) -> None:
    given = internals.autograd_function_arguments() or ()
    if any(a is x for a in _held_by(given)) and not any(a is x._values for a in given):
        raise TypeError(
            "a torch.autograd.Function was given a ragged array, whose gradient it would drop. "
            + _ADVICE
        )


@torch.compiler.disable(reason=_ADVICE)  # type: ignore[untyped-decorator]
def _check_not_returned() -> None:
    """A Function's own `forward` and `backward` may turn gradients on, and use what it made."""
    if internals.is_forward_grad_enabled() and not internals.in_backward_pass():
        raise TypeError(
            "this ragged array came out of a torch.autograd.Function, which dropped its "
            f"gradient; x.detach() takes it as a constant. {_ADVICE}"
        )


def _held_by(a: Any, depth: int = 4) -> Iterator[RaggedArray]:
    """The ragged arrays in a batch of any form, such as a dataclass. Modules are left alone."""
    if type(a) is RaggedArray:
        yield a
    elif depth and not callable(a):
        members = a if isinstance(a, (tuple, list, Mapping)) else getattr(a, "__dict__", ())
        for each in members.values() if isinstance(members, Mapping) else members:
            yield from _held_by(each, depth - 1)


# Dynamo calls these three rather than tracing them, so they see its stack.


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_inside() -> bool:
    return internals.autograd_function_arguments() is not None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_ragged_argument() -> bool:
    return any(True for _ in _held_by(internals.autograd_function_arguments()))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_argument_with_gradient() -> bool:
    given = internals.autograd_function_arguments() or ()
    return any(getattr(a, "requires_grad", False) is True for a in given)
