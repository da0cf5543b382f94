"""Operators that have a tensor on one side, and the functions of torch that just spell them."""

from typing import Any

import torch

from ragged._core.array import RaggedArray
from ragged.interop._torch import internals
from ragged.interop._torch.dense import IN_PLACE, OPERATORS

# For each of torch's names of an operator, that of its ufunc. Most are Python's, as in `sub`.
_OPERATORS = {function.__name__.rstrip("_"): ufunc for ufunc, function in OPERATORS.items()}
_OPERATORS |= {ufunc: ufunc for ufunc in ("bitwise_and", "bitwise_or", "bitwise_xor", "remainder")}
_OPERATORS |= {"div": "divide", "matmul": "matmul"}
_BINARY = {
    spelling.format(name): (ufunc, spelling == "__r{}__")
    for name, ufunc in _OPERATORS.items()
    for spelling in ("{}", "__{}__", "__r{}__")
}
_BINARY["__rdiv__"] = "divide", True


def is_operator(name: str, args: Any, options: Any) -> bool:
    return name in _BINARY and len(args) == 2 and not options


def operate(name: str, args: Any) -> Any:
    name, is_reflected = _BINARY[name]
    a, b = (args[1], args[0]) if is_reflected else args
    if torch.compiler.is_dynamo_compiling():
        if name == "matmul" and _is_matmul_operator():
            raise TypeError("under torch.compile, write ragged.matmul for @ beside a dense tensor")
        if _is_augmented_assignment():
            return args[1]._operate(name, args[1], args[0], (args[1],))
    return (a if isinstance(a, RaggedArray) else b)._operate(name, a, b)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_augmented_assignment() -> bool:
    """Dynamo turns both `x + t` and `x += t` into one call on `t` and `x`."""
    return internals.operator_being_traced() in IN_PLACE.values()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_matmul_operator() -> bool:
    """Dynamo gives `x @ t` and `t @ x` the same form. A call of `torch.matmul` keeps its order."""
    return getattr(internals.operator_being_traced(), "__name__", None) in ("matmul", "imatmul")
