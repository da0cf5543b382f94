"""Neural-network layers as plain functions. Each takes ragged or dense input, features last."""

import math
from typing import Any

from ragged import _devices, _inputs, _matmul, _operands, _primitives
from ragged._array import RaggedArray
from ragged.kernels.interface import Array

__all__ = ["gelu", "layer_norm", "linear"]


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """`x @ weight.T + bias`, where `weight` is (out, in) and `bias` is (out,)."""
    x, values = _with_features(x, "linear")
    weight = _inputs.as_dense(weight, "weight", _devices.device_of(values))
    if weight.ndim != 2 or weight.shape[1] != x.shape[-1]:
        raise ValueError(f"weight must have shape (out, {x.shape[-1]}), not {weight.shape}")
    _devices.common_device(x=values, weight=weight)
    bias = _per_feature(bias, "bias", len(weight), values)
    return _operands.rewrap(x, _matmul.project(values, weight.T, bias))


def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """Give each row mean 0 and variance 1 over its last axis, then scale and shift it."""
    x, values = _with_features(x, "layer_norm")
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite and not negative, unlike {eps}")
    features = x.shape[-1]
    given = [
        _per_feature(a, name, features, values) for name, a in [("weight", weight), ("bias", bias)]
    ]
    values = _operands.as_floats(values, "layer_norm")
    weight, bias = (
        None if a is None else _operands.cast(_operands.as_floats(a, "layer_norm"), values.dtype)
        for a in given
    )
    with _devices.entered(values):
        rows = values.reshape(math.prod(values.shape[:-1]), features)
    (out,) = _primitives.layer_norm(rows, weight, bias, eps=float(eps))
    return _operands.rewrap(x, out.reshape(values.shape))


def gelu(x: Any, approximate: bool | str = False) -> Any:
    """`x` times the normal distribution's CDF; by tanh if `approximate` is True or "tanh"."""
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate must be True, False, 'tanh' or 'none', not {approximate!r}")
    x, values = _operands.unwrap(x)
    with _devices.entered(values):
        flat = _operands.as_floats(values, "gelu").reshape(-1)
    (out,) = _primitives.gelu(flat, approximate=approximate in (True, "tanh"))
    return _operands.rewrap(x, out.reshape(values.shape))


def _with_features(x: Any, function: str) -> tuple[Any, Array]:
    x, values = _operands.unwrap(x)
    if x.ndim == 0 or (isinstance(x, RaggedArray) and x._axis == x.ndim - 1):
        raise ValueError(
            f"{function} needs a regular last axis of features, unlike shape {x.shape}"
        )
    return x, values


def _per_feature(a: Any, name: str, features: int, values: Array) -> Array | None:
    if a is None:
        return None
    a = _inputs.as_dense(a, name, _devices.device_of(values))
    if a.shape != (features,):
        raise ValueError(f"{name} must have shape ({features},), not {a.shape}")
    _devices.common_device(**{"x": values, name: a})
    return a
