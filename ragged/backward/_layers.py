"""The fused layers of `ragged.nn`."""

from collections.abc import Callable
from typing import Any, Literal

from ragged import _primitives
from ragged._autodiff.checks import accept, refuse_traced, shaped_like
from ragged._buffers.devices import device_guard, namespace
from ragged._buffers.dtypes import wide_dtype
from ragged._core.operands import values_of
from ragged._core.typing import Kind, Operand
from ragged._nn import losses, steps
from ragged._primitives.operation import Call
from ragged.backward._common import floats, gradients, has_gradient, pull
from ragged.kernels.interface import Array


def layer_norm(
    grad: Any, x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> tuple[Any, ...]:
    """The backward pass of `ragged.nn.layer_norm`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, weight, bias, eps
        As in the forward call.

    Returns
    -------
    d_x, d_weight, d_bias
        Each is in the shape and dtype of its argument, or None if that was left out or is not of
        floats.

    Examples
    --------
    >>> x = ragged.array([[[3.0, 4.0]], []])
    >>> d_x, d_weight, d_bias = ragged.backward.layer_norm(ragged.ones_like(x), x, np.ones(2))
    >>> d_weight.round(3), d_bias
    (array([-1.,  1.]), None)
    """
    return _through(steps.norm_step("layer_norm", x, weight, bias, eps), grad)


def rms_norm(grad: Any, x: Any, weight: Any = None, eps: float = 1e-6) -> tuple[Any, ...]:
    """The backward pass of `ragged.nn.rms_norm`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, weight, eps
        As in the forward call.

    Returns
    -------
    d_x, d_weight
        Each is in the shape and dtype of its argument, or None if that was left out or is not of
        floats.

    Examples
    --------
    >>> x = ragged.array([[[3.0, 4.0]], []])
    >>> d_x, d_weight = ragged.backward.rms_norm(ragged.ones_like(x), x, np.ones(2))
    >>> d_weight.round(2)
    array([0.85, 1.13])
    """
    return _through(steps.norm_step("rms_norm", x, weight, None, eps), grad)[:2]


def normalize(grad: Any, x: Operand[Kind], *, eps: float = 1e-12) -> Kind:
    """The backward pass of `ragged.nn.normalize`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, eps
        As in the forward call.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[[3.0, 4.0]], []])
    >>> ragged.backward.normalize(ragged.ones_like(x), x).values.round(3)
    array([[ 0.032, -0.024]])
    """
    return _only_x(grad, x, lambda a: steps.norm_step("normalize", a, None, None, eps))


def relu(grad: Any, x: Operand[Kind]) -> Kind:
    """The backward pass of `ragged.nn.relu`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x
        As in the forward call.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[-1.0, 0.0], [2.0]])
    >>> ragged.backward.relu(ragged.ones_like(x), x).tolist()
    [[0.0, 0.0], [1.0]]
    """
    return _only_x(grad, x, lambda a: steps.activation_step("relu", a))


def silu(grad: Any, x: Operand[Kind]) -> Kind:
    """The backward pass of `ragged.nn.silu`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x
        As in the forward call.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[-1.0, 0.0], [2.0]])
    >>> ragged.backward.silu(ragged.ones_like(x), x).values.round(2)
    array([0.07, 0.5 , 1.09])
    """
    return _only_x(grad, x, lambda a: steps.activation_step("silu", a))


def gelu(grad: Any, x: Operand[Kind], approximate: bool | str = False) -> Kind:
    """The backward pass of `ragged.nn.gelu`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, approximate
        As in the forward call.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[-1.0, 0.0], [2.0]])
    >>> ragged.backward.gelu(ragged.ones_like(x), x).values.round(2)
    array([-0.08,  0.5 ,  1.09])
    """
    return _only_x(grad, x, lambda a: steps.activation_step(steps.gelu_kind(approximate), a))


def dropout(grad: Any, x: Operand[Kind], p: float, seed: Any) -> Kind:
    """The backward pass of `ragged.nn.dropout`.

    The same `seed` makes the same mask again.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, p, seed
        As in the forward call.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[1.0, 1.0, 1.0], [1.0]])
    >>> d_x = ragged.backward.dropout(ragged.ones_like(x), x, 0.5, seed=7)
    >>> ragged.array_equal(d_x, ragged.nn.dropout(x, 0.5, seed=7))
    True
    """
    return _only_x(grad, x, lambda a: steps.dropout_step(a, p, seed))


def rotary(
    grad: Any,
    x: Operand[Kind],
    positions: Any = None,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
) -> Kind:
    """The backward pass of `ragged.nn.rotary`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, positions, base, interleaved
        As in the forward call.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[[1.0, 2.0], [3.0, 4.0]]])
    >>> ragged.allclose(ragged.backward.rotary(ragged.nn.rotary(x), x), x)
    True
    """
    return _only_x(grad, x, lambda a: steps.rotary_step(a, positions, base, interleaved))


def _only_x(grad: Any, x: Operand[Kind], step_of: Callable[[Any], steps.Step]) -> Kind:
    return _through(step_of(floats(x)[0]), grad)[0]  # type: ignore[no-any-return]


def _through(step: steps.Step, grad: Any) -> tuple[Any, ...]:
    wanted, rows = list(map(has_gradient, step.parameters)), step.inputs[0]
    grad = values_of(accept(grad, "grad", step.parameters[0].shape, rows))
    with device_guard(grad):
        grad = grad.reshape(rows.shape)
    found = pull(step.primitive, Call(step.inputs, [], step.options, wanted), grad)
    return gradients(step.parameters, found, grad)


def cross_entropy(
    grad: Any,
    logits: Operand[Kind],
    targets: Any,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    check: bool = True,
) -> Kind:
    """The backward pass of `ragged.nn.cross_entropy`.

    To start a backward pass at the loss, pass 1 as `grad`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    logits, targets, ignore_index, reduction, check
        As in the forward call.

    Returns
    -------
    d_logits
        In the shape and dtype of `logits`.

    Examples
    --------
    >>> logits = ragged.array([[[0.0, 0.0]], []])
    >>> ragged.backward.cross_entropy(1, logits, [[1], []]).tolist()
    [[[0.5, -0.5]], []]
    """
    logits, _ = floats(logits, "logits")
    problem = losses.classification(logits, targets, ignore_index, reduction, check)
    grad = _of_each_loss(grad, problem)
    outputs = _primitives.cross_entropy(*problem.inputs, **problem.options)
    call = Call(problem.inputs, outputs, problem.options, (True, False))
    rows = pull(_primitives.cross_entropy, call, grad)[0]
    return shaped_like(logits, rows)  # type: ignore[no-any-return]


def linear_cross_entropy(
    grad: Any,
    x: Operand[Kind],
    weight: Any,
    targets: Any,
    *,
    bias: Any = None,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    check: bool = True,
) -> tuple[Kind, Any, Any]:
    """The backward pass of `ragged.nn.linear_cross_entropy`, which makes the logits again.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, weight, targets, bias, ignore_index, reduction, check
        As in the forward call.

    Returns
    -------
    d_x, d_weight, d_bias
        In the shapes and dtypes of their parameters. The last is None if there is no bias.

    Examples
    --------
    >>> x = ragged.array([[[2.0]], []])
    >>> ragged.backward.linear_cross_entropy(1, x, np.zeros((2, 1)), [[1], []])[1].tolist()
    [[1.0], [-1.0]]
    """
    refuse_traced(x, weight, bias)
    problem = losses.linear_classification(x, weight, targets, bias, ignore_index, reduction, check)
    grad, wanted = _of_each_loss(grad, problem), list(map(has_gradient, problem.parameters))
    call = Call(problem.inputs, (), problem.options | {"ahead": (False,) * 3}, wanted)
    return gradients(problem.parameters, pull(_primitives.linear_cross_entropy, call, grad), grad)


def _of_each_loss(grad: Any, problem: losses.Classification) -> Array:
    """The gradient of each row's loss, from that of the reduced result."""
    rows, dtype = problem.inputs[0], wide_dtype(problem.inputs[0].dtype)
    shape = problem.parameters[0].shape[:-1] if problem.reduction == "none" else ()
    grad = values_of(accept(grad, "grad", shape, rows, dtype)).reshape(-1)
    with device_guard(rows):
        grad = grad * problem.share(dtype) if problem.reduction == "mean" else grad
        return namespace(rows).broadcast_to(grad, (len(rows),))
