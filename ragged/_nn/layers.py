"""The functions of `ragged.nn` that keep the rows."""

from typing import Any

from ragged._core.operands import rewrap, values_of
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._nn.steps import (
    activation_step,
    dropout_step,
    gelu_kind,
    linear_operands,
    norm_step,
    rotary_step,
)
from ragged._numpy.math.matmul import project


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
