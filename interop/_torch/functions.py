"""What torch's own functions and operators do when they are given a ragged array."""

from typing import Any

import torch

from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged.interop._torch import internals
from ragged.interop._torch.dense import IN_PLACE, OPERATORS

# Torch's functions that treat each row alone, and so can run on the values.
_ROWWISE = frozenset({
    "abs", "dropout", "elu", "embedding", "erf", "exp", "gelu", "hardswish", "hardtanh",
    "layer_norm", "leaky_relu", "linear", "log", "mish", "relu", "relu6", "rms_norm", "rsqrt",
    "selu", "sigmoid", "silu", "softplus", "sqrt", "tanh",
})  # fmt: skip
# For each of torch's names of an operator, that of its ufunc. Most are Python's, as in `sub`.
_OPERATORS = {function.__name__.rstrip("_"): ufunc for ufunc, function in OPERATORS.items()}
_OPERATORS |= {ufunc: ufunc for ufunc in ("bitwise_and", "bitwise_or", "bitwise_xor", "remainder")}
_OPERATORS |= {"div": "divide", "matmul": "matmul"}
_BINARY = {
    spelling.format(name): (ufunc, spelling == "__r{}__")
    for name, ufunc in _OPERATORS.items()
    for spelling in ("{}", "__{}__", "__r{}__")
}


def dispatch(function: Any, args: Any, options: Any) -> Any:
    name = f"{function.__name__}"  # Dynamo treats the name as a constant only in an f-string.
    if name in _ROWWISE and args and isinstance(x := args[0], RaggedArray):
        _check_regular_features(name, x, args, options)
        return x.with_values(function(x.values, *args[1:], **options))
    if name not in _BINARY or len(args) != 2 or options:
        raise TypeError(
            f"torch's {name} does not take a ragged array; use ragged's function, or for one that "
            "treats each row alone, x.with_values(f(x.values))"
        )
    name, is_reflected = _BINARY[name]
    if name == "matmul" and torch.compiler.is_dynamo_compiling():
        # Dynamo gives `x @ tensor` and `tensor @ x` the same form.
        raise TypeError("under torch.compile, write ragged.matmul for @ beside a dense tensor")
    a, b = (args[1], args[0]) if is_reflected else args
    if torch.compiler.is_dynamo_compiling() and _is_augmented_assignment():
        return args[1]._operate(name, args[1], args[0], (args[1],))
    return (a if isinstance(a, RaggedArray) else b)._operate(name, a, b)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_augmented_assignment() -> bool:
    """Dynamo turns both `x + t` and `x += t` into one call on `t` and `x`."""
    return internals.operator_being_traced() in IN_PLACE.values()


def _check_regular_features(name: str, x: RaggedArray, args: Any, options: Any) -> None:
    count = int(name == "linear")
    if name.endswith("_norm"):
        count = len(args[1] if len(args) > 1 else options["normalized_shape"])
    if any(isinstance(size, Dim) for size in x.shape[x.ndim - count :]):
        raise ValueError(f"{name} needs regular last axes of features, unlike {x.shape}")
