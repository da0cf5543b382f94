"""The functions of `ragged.nn`."""

import math
from typing import Any

from ragged import _primitives
from ragged._devices import entered
from ragged._dim import Dim
from ragged._dtypes import require_real
from ragged._inputs import dense_beside
from ragged._matmul import project
from ragged._operands import as_floats, cast, rewrap, unwrap
from ragged.kernels.interface import Array


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """`x @ weight.T + bias`, where `weight` is (out, in) and `bias` is (out,).

    >>> x = ragged.from_lengths(np.array([[1, 2], [3, 4], [5, 6]]), [2, 1])
    >>> ragged.nn.linear(x, np.array([[10, 1]]), np.array([100])).tolist()
    [[[112], [134]], [[156]]]
    """
    x, values = unwrap(x)
    features = _features(x, "linear")
    weight = dense_beside(weight, "weight", values, "x")
    if weight.ndim != 2 or weight.shape[1] != features:
        raise ValueError(f"weight must have shape (out, {features}), not {weight.shape}")
    bias = _per_feature(bias, "bias", len(weight), values)
    return rewrap(x, project(values, weight.T, bias))


def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """Give each row mean 0 and variance 1 over its last axis, then scale and shift it.

    `weight` and `bias` are rounded to the dtype of the result: that of `x`, or else float64.
    """
    x, values = unwrap(x)
    features = _features(x, "layer_norm")
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite and not negative, unlike {eps}")
    weight = _per_feature(weight, "weight", features, values)
    bias = _per_feature(bias, "bias", features, values)
    for a in (weight, bias):
        if a is not None:
            require_real(a.dtype, "layer_norm")
    with entered(values):
        rows = as_floats(values, "layer_norm").reshape(math.prod(values.shape[:-1]), features)
    weight, bias = (None if a is None else cast(a, rows.dtype) for a in (weight, bias))
    (out,) = _primitives.layer_norm(rows, weight, bias, eps=float(eps))
    return rewrap(x, out.reshape(values.shape))


def gelu(x: Any, approximate: bool | str = False) -> Any:
    """`x` times the normal distribution's CDF; by tanh if `approximate` is True or "tanh"."""
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate must be True, False, 'tanh' or 'none', not {approximate!r}")
    x, values = unwrap(x)
    with entered(values):
        flat = as_floats(values, "gelu").reshape(-1)
    (out,) = _primitives.gelu(flat, approximate=approximate in (True, "tanh"))
    return rewrap(x, out.reshape(values.shape))


def _features(x: Any, function: str) -> int:
    if x.ndim == 0 or isinstance(x.shape[-1], Dim):
        raise ValueError(f"{function} needs a regular last axis of features, unlike {x.shape}")
    return int(x.shape[-1])


def _per_feature(a: Any, name: str, features: int, values: Array) -> Array | None:
    if a is None:
        return None
    a = dense_beside(a, name, values, "x")
    if a.shape != (features,):
        raise ValueError(f"{name} must have shape ({features},), not {a.shape}")
    return a
