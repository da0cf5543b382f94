"""The checks of a layer's call, which its forward and its backward function share."""

import math
from typing import Any, NamedTuple

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, namespace, require_host_or_same_device
from ragged._buffers.dtypes import FLOAT64, INT64, is_float, require_real
from ragged._buffers.inputs import dense_beside
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import as_floats, cast, on_device, rewrap, unwrap, values_of
from ragged._core.shape import regular_advice
from ragged._nn.seeds import dropout_arguments
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._primitives.operation import Operation
from ragged.kernels.interface import Activation, Array, Norm


class Step(NamedTuple):
    """A checked call of a primitive whose result has the shape of `parameters[0]`."""

    parameters: tuple[Any, ...]  # The differentiable arguments, behind the first inputs.
    primitive: Operation
    inputs: tuple[Array, ...]
    options: dict[str, Any]

    def run(self) -> Any:
        (out,), x = self.primitive(*self.inputs, **self.options), self.parameters[0]
        return rewrap(x, out.reshape(values_of(x).shape))


def linear_operands(x: Any, weight: Any, bias: Any) -> tuple[Any, Array, Array | None]:
    x, values = unwrap(x)
    features = features_of(x, "linear")
    weight = dense_beside(weight, "weight", values, "x")
    if weight.ndim != 2 or weight.shape[1] != features:
        raise ValueError(f"weight must have shape (out, {features}), not {weight.shape}")
    return x, weight, _per_feature(bias, "bias", len(weight), values)


_NORMS: dict[str, Norm] = {"layer_norm": "layer", "rms_norm": "rms", "normalize": "l2"}


def norm_step(function: str, x: Any, weight: Any, bias: Any, eps: float) -> Step:
    x, values = unwrap(x)
    features = features_of(x, function)
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite and not negative, unlike {eps}")
    weight = _per_feature(weight, "weight", features, values)
    bias = _per_feature(bias, "bias", features, values)
    rows = floats_in_shape(values, function, math.prod(values.shape[:-1]), features)
    affine = []
    for a in (weight, bias):
        if a is not None and a.dtype != rows.dtype:
            require_real(a.dtype, function)
            a = cast(a, rows.dtype)
        affine.append(a)
    options = {"kind": _NORMS[function], "eps": float(eps)}
    return Step((x, weight, bias), _primitives.norm, (rows, *affine), options)


def gelu_kind(approximate: bool | str) -> Activation:
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate must be True, False, 'tanh' or 'none', not {approximate!r}")
    return "gelu_tanh" if approximate in (True, "tanh") else "gelu"


def activation_step(kind: Activation, x: Any) -> Step:
    x, values = unwrap(x)
    flat = floats_in_shape(values, kind.removesuffix("_tanh"), -1)
    return Step((x,), _primitives.activation, (flat,), {"kind": kind})


def dropout_step(x: Any, p: float, seed: Any) -> Step:
    x, values = unwrap(x)
    held, options = dropout_arguments(p, "p", seed, values)
    return Step((x,), _primitives.dropout, (floats_in_shape(values, "dropout", -1), held), options)


def rotary_step(x: Any, positions: Any, base: float, interleaved: bool) -> Step:
    x, values = unwrap(x)
    if x.ndim < 3 or (size := features_of(x, "rotary")) % 2:
        raise ValueError(
            f"rotary needs a batch, a length and an even number of features, unlike {x.shape}"
        )
    if not 0 < (base := float(base)) < math.inf:
        raise ValueError(f"base must be finite and above 0, not {base}")
    flat = _positions(x, positions)
    heads = math.prod(values.shape[1 if isinstance(x, RaggedArray) else 2 : -1])
    rows = floats_in_shape(values, "rotary", flat.shape[0], heads, size)
    options = {"base": base, "interleaved": bool(interleaved), "inverse": False}
    return Step((x,), _primitives.rotary, (rows, flat), options)


def _positions(x: Any, positions: Any) -> Array:
    """One for each row, in int64 or float64."""
    values = values_of(x)
    dims = x._layout.levels.dims if isinstance(x, RaggedArray) else x.shape[1:2]
    if positions is None and len(dims) > 1:
        raise ValueError(f"with several ragged axes, as in {x.shape}, rotary needs positions")
    if positions is None and isinstance(x, RaggedArray):
        return x.positions(x._layout.axes[0])._values
    with device_guard(values):
        positions = namespace(values).arange(dims[0]) if positions is None else positions
        positions, numbers = unwrap(positions, "positions", "cpu")
        require_real(numbers.dtype, "rotary")
        require_host_or_same_device(values, "x", numbers, "positions")
        numbers = cast(numbers, FLOAT64 if is_float(numbers.dtype) else INT64)
        positions = on_device(rewrap(positions, numbers), device_of(values))
        return values_of(fitted(positions, (len(x), *dims))).reshape(-1)


def floats_in_shape(values: Array, function: str, *shape: int) -> Array:
    with device_guard(values):
        return as_floats(values, function).reshape(shape)


def features_of(x: Any, function: str) -> int:
    if not (shape := x.shape) or isinstance(shape[-1], Dim):
        advice = regular_advice(shape)
        raise ValueError(
            f"{function} needs a regular last axis of features, unlike {x.shape}{advice}"
        )
    return int(shape[-1])


def _per_feature(a: Any, name: str, features: int, values: Array) -> Array | None:
    if a is None:
        return None
    a = dense_beside(a, name, values, "x")
    if a.shape != (features,):
        raise ValueError(f"{name} must have shape ({features},), not {a.shape}")
    return a
