"""What torch's own functions do when they are given a ragged array.

A *rule* takes torch's function and then that function's arguments, under torch's names. So a
keyword that a rule does not know is a TypeError. Where a call treats each row alone, its rule runs
torch's own function on the values. Otherwise it calls our public functions.

Dynamo traces all of this, so rules read no lengths that they can do without.
"""

import functools
from typing import Any

import torch

import ragged.interop._torch.functions.joining
import ragged.interop._torch.functions.layers
import ragged.interop._torch.functions.losses
import ragged.interop._torch.functions.products
import ragged.interop._torch.functions.reductions
import ragged.interop._torch.functions.scans
import ragged.interop._torch.functions.shapes
import ragged.interop._torch.functions.sorting  # noqa: F401
from ragged._core.array import RaggedArray
from ragged._core.operands import values_of
from ragged.interop._torch import internals
from ragged.interop._torch.bridge import fitted_to
from ragged.interop._torch.compile import checkpoint_in_graph
from ragged.interop._torch.functions import operators, pointwise
from ragged.interop._torch.functions.common import NUMBERS, RULES, has_shape_of

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}  # Torch takes both.
_POINTWISE = NUMBERS[torch.isclose]


def dispatch(function: Any, args: Any, options: Any) -> Any:
    name = f"{function.__name__}"  # Dynamo treats the name as a constant only in an f-string.
    if name in internals.CHECKPOINTS:
        return checkpoint_in_graph(function, args, options)
    if operators.is_operator(name, args, options):
        return operators.operate(name, args)
    is_compiling = torch.compiler.is_dynamo_compiling()
    number = _constant_rule_number(function) if is_compiling else _rule_number(function)
    if number < 0:
        raise TypeError(
            f"torch's {name} does not take a ragged array. Call ragged's function if it has one, "
            "or give torch each item as a batch of one: [f(item[None]) for item in x]"
        )
    _require_tensors(name, args)
    if not options:
        return RULES[number](function, *args)
    _require_tensors(name, list(options.values()))
    options = {_NUMPY_KEYWORDS.get(key, key): a for key, a in options.items()}
    out = options.pop("out", None)
    if out is not None and not _has_ragged((*args, *options.values())):
        raise TypeError(f"torch's {name} of tensors gives a tensor; write it to out=x.values")
    result = RULES[number](function, *args, **options)
    return result if out is None else _into(out, result, name, casts=number == _POINTWISE)


@functools.lru_cache(maxsize=1024)
def _rule_number(function: Any) -> int:
    """Its place in RULES, or -1."""
    if function in NUMBERS:
        return NUMBERS[function]
    return _POINTWISE if pointwise.is_tagged(function) else -1


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _constant_rule_number(function: Any) -> int:
    return _rule_number(function)


def _require_tensors(name: str, arguments: Any) -> None:
    for a in arguments:
        if isinstance(a, RaggedArray):
            if not isinstance(a._values, torch.Tensor):
                raise TypeError(
                    f"torch's {name} needs a ragged array of tensors; see ragged.interop.to_torch"
                )
        elif isinstance(a, (list, tuple)):
            _require_tensors(name, a)


def _has_ragged(a: Any) -> bool:
    if isinstance(a, (list, tuple)):
        return any(_has_ragged(each) for each in a)
    return isinstance(a, RaggedArray)


def _into(out: Any, result: Any, name: str, *, casts: bool) -> Any:
    """`out`, with the result written to it. Only a pointwise function `casts` to its dtype."""
    if isinstance(result, (list, tuple)):
        parts = [_into(*pair, name, casts=casts) for pair in zip(out, result, strict=True)]
        return type(result)(parts)
    target, values = values_of(out), values_of(result)
    if torch.is_grad_enabled() and (target.requires_grad or values.requires_grad):
        raise RuntimeError(f"{name} with out= has no gradient, as in torch; use its result")
    if target.dtype != values.dtype and not (casts and torch.can_cast(values.dtype, target.dtype)):
        raise TypeError(f"{name} gives {values.dtype}, but out is of {target.dtype}")
    if target is out and values is result and not out.numel():
        out.resize_(result.shape)
    if not has_shape_of(out, result):
        raise ValueError(f"{name} gives shape {result.shape}, but out has {out.shape}")
    target.copy_(values_of(fitted_to(result, out)))
    return out
