"""The functions of `ragged.nn` that keep the rows. Each `*_step` checks a call, for both passes."""

import math
from typing import Any, NamedTuple

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, namespace, require_host_or_same_device
from ragged._buffers.dtypes import FLOAT64, INT64, is_float, require_real
from ragged._buffers.inputs import dense_beside
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import as_floats, cast, on_device, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import regular_advice
from ragged._core.typing import Kind, Operand
from ragged._nn.seeds import dropout_arguments
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.math.matmul import project
from ragged._primitives.operation import Operation
from ragged.kernels.interface import Activation, Array, Norm


@public(module="ragged.nn", autocast="half")
def linear(x: Operand[Kind], weight: Any, bias: Any = None) -> Kind:
    """`x @ weight.T + bias`.

    Parameters
    ----------
    x : (..., in)
        A ragged or a dense array with a regular last axis.
    weight : (out, in)
        A dense array.
    bias : (out,)
        A dense array, or None for no bias.

    Returns
    -------
    array : (..., out)
        The dtypes promote as in NumPy.

    Examples
    --------
    >>> x = ragged.from_lengths(np.array([[1, 2], [3, 4], [5, 6]]), [2, 1])
    >>> ragged.nn.linear(x, np.array([[10, 1]]), np.array([100])).tolist()
    [[[112], [134]], [[156]]]
    """
    a, weight, bias = linear_operands(x, weight, bias)
    product = project(values_of(a), weight.T, bias, in_layer=True)
    return rewrap(a, product)  # type: ignore[no-any-return]


@public(module="ragged.nn")
def layer_norm(x: Operand[Kind], weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Kind:
    """Give each row mean 0 and variance 1 over its last axis, then scale and shift it.

    Parameters
    ----------
    x : (..., D)
        A ragged or a dense array with a regular last axis.
    weight, bias : (D,)
        The scale and the shift, if any. They are rounded to the dtype of the result.
    eps
        Added to the variance.

    Returns
    -------
    array
        In the shape and dtype of `x`. Integers give float64.

    Examples
    --------
    >>> ragged.nn.layer_norm(ragged.array([np.array([[1.0, 3.0]])])).round(3).tolist()
    [[[-1.0, 1.0]]]
    """
    return norm_step("layer_norm", x, weight, bias, eps).run()  # type: ignore[no-any-return]


@public(module="ragged.nn")
def rms_norm(x: Operand[Kind], weight: Any = None, eps: float = 1e-6) -> Kind:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis.

    Parameters
    ----------
    x : (..., D)
        A ragged or a dense array with a regular last axis.
    weight : (D,)
        The scale, if any. It is rounded to the dtype of the result.
    eps
        Added to the mean square.

    Returns
    -------
    array
        In the shape and dtype of `x`. Integers give float64.

    Examples
    --------
    >>> ragged.nn.rms_norm(ragged.array([np.array([[1.0, 7.0]])])).round(3).tolist()
    [[[0.2, 1.4]]]
    """
    return norm_step("rms_norm", x, weight, None, eps).run()  # type: ignore[no-any-return]


@public(module="ragged.nn")
def normalize(x: Operand[Kind], *, eps: float = 1e-12) -> Kind:
    """Divide each row by its Euclidean length along the last axis.

    Parameters
    ----------
    x : (..., D)
        A ragged or a dense array with a regular last axis.
    eps
        A row that is shorter than this is divided by `eps` instead.

    Returns
    -------
    array
        In the shape and dtype of `x`. Integers give float64.

    Examples
    --------
    >>> ragged.nn.normalize(np.array([[3.0, 4.0], [0.0, 0.0]])).round(6)
    array([[0.6, 0.8],
           [0. , 0. ]])
    """
    return norm_step("normalize", x, None, None, eps).run()  # type: ignore[no-any-return]


@public(module="ragged.nn")
def relu(x: Operand[Kind]) -> Kind:
    """`maximum(x, 0)` as floats. Its gradient at 0 is 0.

    Parameters
    ----------
    x
        A ragged or a dense array.

    Returns
    -------
    array
        In the shape and dtype of `x`. Integers give float64.

    Examples
    --------
    >>> ragged.nn.relu(ragged.array([[-1, 2], [3]])).tolist()
    [[0.0, 2.0], [3.0]]
    """
    return activation_step("relu", x).run()  # type: ignore[no-any-return]


@public(module="ragged.nn")
def silu(x: Operand[Kind]) -> Kind:
    """`x / (1 + exp(-x))`.

    Parameters
    ----------
    x
        A ragged or a dense array.

    Returns
    -------
    array
        In the shape and dtype of `x`. Integers give float64.

    Examples
    --------
    >>> ragged.nn.silu(ragged.array([[-1.0, 0.0], [1.0]])).round(3).tolist()
    [[-0.269, 0.0], [0.731]]
    """
    return activation_step("silu", x).run()  # type: ignore[no-any-return]


@public(module="ragged.nn")
def gelu(x: Operand[Kind], approximate: bool | str = False) -> Kind:
    """`x` times the normal distribution's CDF at `x`.

    Parameters
    ----------
    x
        A ragged or a dense array.
    approximate : False, True, "none" or "tanh"
        True or "tanh" approximates the CDF with tanh.

    Returns
    -------
    array
        In the shape and dtype of `x`. Integers give float64.

    Examples
    --------
    >>> ragged.nn.gelu(ragged.array([[-1.0, 0.0], [1.0]])).round(3).tolist()
    [[-0.159, 0.0], [0.841]]
    """
    return activation_step(gelu_kind(approximate), x).run()  # type: ignore[no-any-return]


@public(module="ragged.nn")
def dropout(x: Operand[Kind], p: float, seed: Any) -> Kind:
    """Zero each element with probability `p`, and divide the others by `1 - p`.

    The mask follows from `seed` and each element's place in `values`, and is the same on every
    device. So give each layer, and each step, a seed of its own.

    Parameters
    ----------
    x
        A ragged or a dense array.
    p
        From 0 to 1.
    seed
        An integer from 0 to `2**64 - 1`. It may be an integer array of no axes, so that one
        compiled function or CUDA graph serves every seed.

    Returns
    -------
    array
        In the shape and dtype of `x`. Integers give float64.

    Examples
    --------
    >>> dropped = ragged.nn.dropout(ragged.ones((2, ragged.Dim([30, 20]))), 0.5, seed=0)
    >>> np.unique(dropped.values)
    array([0., 2.])
    """
    return dropout_step(x, p, seed).run()  # type: ignore[no-any-return]


@public(module="ragged.nn")
def rotary(
    x: Operand[Kind], positions: Any = None, *, base: float = 10000.0, interleaved: bool = False
) -> Kind:
    """Rotary position embedding: turn pair i of D features by `position * base ** (-2 * i / D)`.

    Parameters
    ----------
    x : (B, L*, ..., D)
        A ragged or a dense array, with an even number D of features.
    positions
        Integers or floats that broadcast to `(B, L*)`. By default they count from 0 along the
        ragged axis, or axis 1 of a dense array. With several ragged axes they must be given.
    base
        A finite number above 0.
    interleaved
        Pair i is features 2i and 2i + 1 if this is True, and otherwise i and i + D / 2.

    Returns
    -------
    array
        In the shape and dtype of `x`. Integers give float64.

    Examples
    --------
    >>> x = ragged.from_lengths(np.array([[1.0, 0.0]] * 3), [2, 1])
    >>> ragged.nn.rotary(x).values.round(2)
    array([[1.  , 0.  ],
           [0.54, 0.84],
           [1.  , 0.  ]])
    """
    return rotary_step(x, positions, base, interleaved).run()  # type: ignore[no-any-return]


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
